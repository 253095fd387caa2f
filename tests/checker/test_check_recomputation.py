"""A recomputation that goes wrong is sent to the chapter on its cause."""

import random
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch._functorch.config
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import badgrad
from badgrad.chapters.check_your_kernel.specimens import SPECIMENS, Layer, leaf, saving
from support import DEVICE

MASK, STATE = "recompute-dropout-mask", "recompute-side-effects"


@pytest.fixture(autouse=True)
def on_the_device():
    torch.manual_seed(0)
    with torch.device(DEVICE):
        yield


def chapters(fn, *others, probe="checkpoint"):
    """The chapter of each finding, by the first word of its tensor."""
    report = badgrad.check(fn, (leaf(8, 6), *others), probes=[probe])
    assert not report.not_checked, report
    return {(finding.tensor.split()[0], finding.chapter) for finding in report.findings}


def private_dropout():
    generator = torch.Generator(DEVICE).manual_seed(0)
    return lambda x: x * (torch.rand(x.shape, generator=generator, device=x.device) < 0.5)


def counting(body):
    layer = Layer(lambda layer, x: body(x, float(layer.calls.add_(1))))
    layer.register_buffer("calls", torch.zeros(()))
    return layer


def test_a_gradient_spoilt_by_state_is_not_blamed_on_a_mask():
    layer = counting(lambda x, calls: (x * calls).sin())
    assert chapters(layer) == {("gradient", STATE), ("buffer", STATE)}


def test_a_crash_from_a_cache_that_grew_is_blamed_on_state():
    def attend(x, cache):
        cache.keys.append(x.detach())
        return (x @ torch.cat(cache.keys).T).softmax(-1).square().sum(-1)

    assert chapters(attend, SimpleNamespace(keys=[])) >= {("backward", STATE)}


def test_a_crash_with_neither_cause_keeps_its_chapter():
    fn, args = SPECIMENS["recomputation below autograd"](True)
    (finding,) = badgrad.check(fn, args, probes=["checkpoint"]).findings
    assert finding.chapter == "swiglu-checkpoint-amp"


def test_a_mask_and_a_buffer_in_one_block_are_told_apart():
    norm, dropout = counting(lambda x, calls: x.sin()), private_dropout()
    assert chapters(lambda x: dropout(norm(x))) == {("gradient", MASK), ("buffer", STATE)}


def test_a_seed_from_python_is_blamed_on_the_mask():
    def dropout(x):
        generator = torch.Generator(DEVICE).manual_seed(random.getrandbits(31))
        return x * (torch.rand(x.shape, generator=generator, device=x.device) < 0.5)

    (finding,) = badgrad.check(dropout, (leaf(8, 6),), probes=["checkpoint"]).findings
    assert finding.chapter == MASK
    assert "draws again" in repr(finding)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("preserve", [False, True])
def test_the_codes_own_checkpoint_must_preserve_the_random_state(reentrant, preserve):
    fn = partial(checkpoint, F.dropout, use_reentrant=reentrant, preserve_rng_state=preserve)
    assert chapters(fn) == (set() if preserve else {("gradient", MASK)})


def test_a_backward_that_draws_without_recomputing_is_no_finding():
    noisy = saving(torch.clone, lambda grad, x: grad + torch.randn_like(grad))
    assert chapters(noisy) == set()


@pytest.mark.parametrize(("budget", "found"), [(0.0, {("gradient", MASK)}), (1.0, set())])
def test_a_compiled_backward_that_draws_again(budget, found, monkeypatch):
    # This backend shares Inductor's partitioner, and needs no C++ compiler.
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    with torch._functorch.config.patch(activation_memory_budget=budget):
        assert chapters(lambda x: F.dropout(x).sin(), probe="compile") == found
