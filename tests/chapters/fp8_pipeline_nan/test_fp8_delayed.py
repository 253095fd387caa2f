"""The reconstruction of Transformer Engine's layer, with no pipeline."""

import pytest
import torch

from badgrad import Fp8Linear, check
from badgrad.chapters.fp8_pipeline_nan.delayed import FaultyLinear, PatchedLinear
from badgrad.reader.expect import relative_error
from support import DEVICE


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(64, 64, device=DEVICE)


@pytest.mark.parametrize("grad", [False, True])
def test_the_maintainers_two_calls(x, grad):
    layer = FaultyLinear(64, 64).to(DEVICE)
    layer.cache.zero_()
    with torch.set_grad_enabled(grad):
        first, second = layer(x, True, "forward"), layer(x, False, "forward")
    assert first.any()
    assert second.any() == layer.cache.any() == grad


def test_the_checker_finds_the_bug(x):
    faulty, fixed = FaultyLinear(64, 64).to(DEVICE), Fp8Linear(64, 64, device=DEVICE)
    faulty.cache.fill_(0xFF)
    example, probes = (x.requires_grad_(),), ["checkpoint", "optimizer_step"]
    report = check(lambda x: (faulty(x, True), faulty(x, False)), example, probes=probes[:1])
    assert ("output[1]", torch.inf) in [(f.tensor, f.error) for f in report.findings]
    report = check(lambda x: (fixed(x), fixed(x)), example, probes=probes, strict=True)
    assert report.ok, report


def test_delayed_scaling_clamps_a_spike_and_current_scaling_does_not(x):
    delayed, current = PatchedLinear(64, 64).to(DEVICE), Fp8Linear(64, 64, False, DEVICE)
    current.weight = delayed.weight

    def error(layer, batch):
        return relative_error(layer(batch), batch.double() @ layer.weight.double().T)

    before, spike, after = (error(delayed, batch) for batch in (x, 100 * x, x))
    assert spike > 0.9
    assert max(before, after, error(current, 100 * x)) < 0.05
