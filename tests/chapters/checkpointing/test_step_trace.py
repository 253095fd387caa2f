"""The tracer of steps, and the private autograd APIs that it rests on."""

from functools import partial

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from badgrad.chapters.checkpointing.step_trace import names_in, trace_step
from badgrad.measure.memory import peak_allocated
from support import DEVICE

X = torch.ones(256, 256, device=DEVICE)


def chain(x):
    for _ in range(20):
        x = x.tanh()
    return x


def test_views_are_left_out_and_freed_memory_is_not_counted():
    ops = trace_step(lambda x: x.T.neg().neg().neg().T, X)
    forward = [(op.name, op.live_bytes / X.nbytes) for op in ops if op.phase == "forward"]
    assert forward == [("neg", 1), ("neg", 2), ("neg", 2)]


def test_the_peak_is_the_allocators():
    traced = max(op.live_bytes for op in trace_step(chain, X))
    upstream = torch.ones_like(X)
    real = peak_allocated(lambda: chain(X.detach().requires_grad_()).backward(upstream), DEVICE)
    assert traced == pytest.approx(real, rel=0.01)


@pytest.mark.parametrize(
    ("reentrant", "starter", "call"),
    [(True, "CheckpointFunctionBackward", 2), (False, "TanhBackward0", 1)],
)
def test_each_op_knows_its_node_and_its_backward_call(reentrant, starter, call):
    ops = trace_step(partial(checkpoint, torch.tanh, use_reentrant=reentrant), X)
    assert [(op.phase, op.node, op.backward_call) for op in ops] == [
        ("forward", "", 0),
        ("recomputation", starter, 1),
        ("backward", "TanhBackward0", call),
    ]
    assert names_in(ops, "backward") == ["tanh_backward"]
