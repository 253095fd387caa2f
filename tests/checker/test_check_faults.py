"""Each kind of fault is found by the probe meant for it, and correct code raises no alarm."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao.quantization import FakeQuantize
from torch.utils.checkpoint import checkpoint

import badgrad
from badgrad.chapters.check_your_kernel.specimens import (
    SPECIMENS,
    Layer,
    function,
    leaf,
    saving,
)
from checking import made
from support import DEVICE, ROOT

FOUND_BY = {
    "forward overwrites its input": "writes",
    "backward overwrites its incoming gradient": "writes",
    "backward rescales what forward saved": "second_backward",
    "input kept on ctx": "late_edit",
    "input strides ignored": "strides",
    "gradient strides ignored": "strides",
    "padding never written": "uninitialised",
    "token weights averaged": "derivative",
    "loss scale ignored": "upstream",
    "kernel without a backward": "derivative",
    "backward draws another mask": "derivative",
    "weight gradient needs a trainable input": "frozen",
    "reentrant checkpoint of a frozen input": "derivative",
    "recomputation counts again": "checkpoint",
    "recomputation draws another mask": "checkpoint",
    "recomputation below autograd": "checkpoint",
    "call state kept on self": "two_forwards",
    "cache unfilled under no grad": "second_call",
    "tuning trials add into the output": "second_call",
    "weight cache outlives the step": "optimizer_step",
    "backward outside autocast": "autocast",
    "autocast rounds positions": "autocast",
    "sum kept in half precision": "low_precision",
    "op without a fake": "compile",
    "fake with the wrong strides": "compile",
}
CHAPTERS = {
    "forward overwrites its input": "inplace-cross-entropy",
    "backward overwrites its incoming gradient": "shared-grad-output",
    "backward rescales what forward saved": "inplace-cross-entropy",
    "input kept on ctx": "saved-tensors",
    "input strides ignored": "strided-kernel-input",
    "gradient strides ignored": "strided-kernel-input",
    "weight gradient needs a trainable input": "frozen-input-checkpoint",
    "reentrant checkpoint of a frozen input": "frozen-input-checkpoint",
    "recomputation counts again": "recompute-side-effects",
    "recomputation draws another mask": "recompute-dropout-mask",
    "recomputation below autograd": "swiglu-checkpoint-amp",
    "cache unfilled under no grad": "fp8-pipeline-nan",
    "weight cache outlives the step": "stale-weight-cache",
    "backward outside autocast": "autocast-custom-function",
    "autocast rounds positions": "rope-in-bf16",
    "sum kept in half precision": "autocast",
    "op without a fake": "compile-fsdp-attention",
    "fake with the wrong strides": "compile-fsdp-attention",
}


@pytest.mark.parametrize("name", SPECIMENS)
def test_a_fault_is_found_by_its_probe_alone(name):
    report = badgrad.check(*made(SPECIMENS[name], True), probes=[FOUND_BY[name]])
    if name == "fake with the wrong strides" and torch.__version__ < "2.7":
        assert "needs torch 2.7" in report.not_checked["compile"] and not report.passed
        return
    assert {finding.probe for finding in report.findings} == {FOUND_BY[name]}, report
    assert all(finding.error > 0.01 for finding in report.findings)
    assert report.findings[0].chapter == CHAPTERS.get(name)


def test_the_chapters_that_findings_name_exist():
    assert set(CHAPTERS.values()) <= {path.stem for path in ROOT.glob("book/*/*.md")}


@pytest.mark.parametrize("name", SPECIMENS)
def test_its_twin_passes(name):
    skip = {"compile"} - {FOUND_BY[name]}
    report = badgrad.check(*made(SPECIMENS[name], False), skip=skip, seconds=600)
    is_decided = FOUND_BY[name] != "compile" or torch.__version__ >= "2.7"
    assert report.ok and (FOUND_BY[name] in report.passed) == is_decided, report


def through(rounding):
    return lambda x: x + (rounding(x) - x).detach()


def shuffled_sum(x, order=random.SystemRandom()):  # noqa: B008
    return x[order.sample(range(len(x)), len(x))].cumsum(0)[-1]


def mixture(layer, x):
    weight, expert = layer.linear(x).softmax(-1).topk(2)
    return (weight[..., None] * layer.weight[expert] * x[:, None]).sum(1)


def around(middle):
    return Layer(lambda layer, x: layer.linear(middle(layer.linear(x)))), (leaf(8, 6),)


def declared_write(ctx, x):
    ctx.mark_dirty(x)
    x.data.mul_(2)
    return x


def permuted():
    linear, order = nn.Linear(8, 8), torch.tensor([6, 7, 0, 3, 1, 2, 5, 4])
    return lambda x: linear(x[:, order]), (leaf(3, 8),)


CORRECT = {
    "dropout": lambda: (nn.Sequential(nn.Linear(6, 6), nn.Dropout()), (leaf(8, 6),)),
    "rounding estimator": lambda: around(through(lambda x: (8 * x).round() / 8)),
    "sign estimator": lambda: around(saving(torch.sign, lambda g, x: g * (x.abs() < 1))),
    "spike estimator": lambda: around(saving(lambda x: (x > 0).to(x), lambda g, x: g)),
    "hard gumbel": lambda: around(lambda x: x + F.gumbel_softmax(x, hard=True)),
    "fp8 rounding": lambda: around(
        through(lambda x: x.clamp(-448, 448).to(torch.float8_e4m3fn).to(x.dtype))
    ),
    "bf16 inside": lambda: around(lambda x: x.bfloat16().sin().to(x.dtype)),
    "observer": lambda: (nn.Sequential(nn.Linear(6, 6), FakeQuantize()), (leaf(8, 6),)),
    "in-place op": lambda: (torch.relu_, (leaf(8, 6),)),
    "mark_dirty": lambda: (function(declared_write, lambda ctx, g: 2 * g), (leaf(8, 6),)),
    "unordered sum": lambda: (shuffled_sum, (leaf(200, 6),)),
    "on a kink": lambda: (torch.relu, (torch.zeros(8, 6, requires_grad=True),)),
    "routing": lambda: (Layer(mixture), (leaf(16, 6),)),
    "own checkpoint": lambda: around(lambda x: checkpoint(F.gelu, x, use_reentrant=False)),
    "zero gradient": lambda: around(lambda x: x.softmax(-1).sum(-1, keepdim=True) + x),
    "masked scores": lambda: (lambda x: x.masked_fill(x.new_ones(6, 6).triu(1) > 0, -torch.inf),
                              (leaf(6, 6),)),
    "sparse gradient": lambda: (nn.Embedding(9, 4, sparse=True), (torch.tensor([3, 1, 3]),)),
    "complex": lambda: (torch.fft.rfft, (leaf(4, 8),)),
    "bfloat16": lambda: (nn.TransformerEncoderLayer(8, 2, 16).bfloat16(),
                         (leaf(4, 8).bfloat16(),)),
    "float16": lambda: (nn.LayerNorm(8).half(), (leaf(4, 8).half(),)),
    "float64": lambda: (nn.GRU(4, 4).double(), (leaf(3, 4).double(),)),
    "log-probabilities": lambda: (
        lambda x: x.exp() / x.exp().sum(-1, keepdim=True),
        (leaf(4, 6).log_softmax(-1).detach().requires_grad_(),),
    ),
    "a bounded domain": lambda: (lambda x: (2 - x.square()).acosh(), (leaf(4, 6) / 9,)),
    "masked log-probabilities": lambda: (
        lambda x: x.masked_fill(x.new_ones(6, 6).triu(1) > 0, -torch.inf).log_softmax(-1),
        (leaf(6, 6),),
    ),
    "half directions": lambda: (lambda x: F.normalize(x.float()).to(x), (leaf(4, 6).half(),)),
    "a permutation": permuted,
    "a norm of its own": lambda: (
        saving(lambda x: x / x.norm(), lambda g, x: (g - x * (g @ x) / (x @ x)) / x.norm()),
        (leaf(8),),
    ),
    "no gradients": lambda: (torch.argsort, (torch.randn(5),)),
}  # fmt: skip


@pytest.mark.parametrize("name", CORRECT)
def test_no_false_alarm(name):
    report = badgrad.check(*made(CORRECT[name]), skip="compile")
    assert report.ok, report


def test_compiled_dropout_is_compared_and_passes():
    report = badgrad.check(*made(CORRECT["dropout"]), probes=["compile"])
    assert report.ok, report
    assert DEVICE == "cuda" or not report.not_checked, report


def test_a_write_to_an_inner_saved_tensor_is_found():
    kernel, args = made(SPECIMENS["forward overwrites its input"], True)
    (finding,) = badgrad.check(lambda x: kernel(x.exp()), args, probes=["writes"]).findings
    assert finding.tensor == "a saved tensor of shape (4, 6)"


def test_a_cache_that_grows_in_recomputation_is_found():
    layer = Layer(lambda layer, x: layer.kept.append(x.detach()) or layer.linear(x))
    layer.kept = []
    (finding,) = badgrad.check(layer, (leaf(4, 6),), probes=["checkpoint"]).findings
    assert finding.tensor == "length of kept"


def test_a_real_fused_step_leaves_the_specimen_stale_too():
    layer, (x,) = made(SPECIMENS["weight cache outlives the step"], True)
    layer(x).sum().backward()
    torch.optim.AdamW(layer.parameters(), lr=0.1, fused=True).step()
    assert not torch.allclose(layer(x), layer.linear(x), atol=1e-2)


def test_one_wrong_weight_among_many_is_named():
    halved = saving(torch.clone, lambda grad, x: grad / 2)
    wrong = Layer(lambda layer, x: F.linear(x, layer.weight, halved(layer.bias)))
    model = nn.Sequential(*(nn.Linear(6, 6) for _ in range(4)), wrong, nn.Linear(6, 6))
    (finding,) = badgrad.check(model, (leaf(4, 6),), probes=["derivative"]).findings
    assert finding.tensor == "gradient of 4.bias"


@pytest.mark.parametrize("name", ["op without a fake", "fake with the wrong strides"])
def test_a_specimen_registers_its_op_once(name):
    assert SPECIMENS[name](True)[0] is SPECIMENS[name](True)[0]
