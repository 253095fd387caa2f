"""What the page says in prose and does not show in a cell."""

from collections import OrderedDict
from functools import cache

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import CheckpointError, checkpoint, set_checkpoint_early_stop

import badgrad
from badgrad.chapters.swiglu_checkpoint_amp.checkpoint_trace import Trace
from badgrad.chapters.swiglu_checkpoint_amp.repro import Broken
from badgrad.reader.swiglu_costs import checkpointed_flops
from support import DEVICE


@pytest.mark.parametrize(
    ("dtype", "after", "inside_the_guard"),
    [(torch.float32, torch.clone, True), (torch.float16, torch.sin, False)],
    ids=["float32", "a later op"],
)
def test_the_two_ways_in_which_the_broken_op_survives(dtype, after, inside_the_guard):
    weights = [*nn.Sequential(nn.Linear(8, 12), nn.Linear(6, 8)).to(DEVICE).parameters()]

    def region(x):
        return after(Broken.apply(*(tensor.to(dtype) for tensor in (x, *weights))))

    x = torch.randn(4, 8, device=DEVICE, requires_grad=True)
    events = Trace().run(region, x, autocast=False)
    guarded = {bool(event["excluded"]) for event in events if event["phase"] == "recomputation"}
    assert guarded == {inside_the_guard}
    assert events[-1]["what"] == "unpack"


def first_difference(region, before_backward=lambda: None):
    x = torch.randn(4, 8, device=DEVICE, requires_grad=True)
    with pytest.raises(CheckpointError), badgrad.watch(trace=True) as run:
        y = checkpoint(region, x, use_reentrant=False)
        before_backward()
        y.sum().backward()
    return run.report.findings[0].lines[0]


def test_the_trace_names_a_module_that_was_switched_to_eval():
    model = nn.Sequential(OrderedDict(dropout=nn.Dropout(), tanh=nn.Tanh()))
    assert first_difference(model, model.eval).module == "dropout"


def test_the_trace_names_a_value_that_the_first_run_cached():
    bias = torch.zeros(8, device=DEVICE, requires_grad=True)

    @cache
    def scale():
        return bias.exp()

    assert "bias.exp()" in first_difference(lambda x: scale() * x).source


def test_two_autograd_functions_spare_the_recomputation_one_projection():
    block = badgrad.SwiGLU(8, 24).to(DEVICE)
    x = torch.randn(4, 8, device=DEVICE, requires_grad=True)
    with set_checkpoint_early_stop(False):
        to_the_end = checkpointed_flops(block, x)
    assert to_the_end - checkpointed_flops(block, x) == 2 * x.numel() * 24
