"""The tracer of checkpoints, and the private dispatcher APIs that it rests on."""

import torch
from torch.autograd.graph import saved_tensors_hooks

from badgrad.chapters.swiglu_checkpoint_amp.checkpoint_trace import Trace
from badgrad.measure.internals import below_autograd, excluded_keys
from support import DEVICE


def trace_of(region):
    trace = Trace()
    x = torch.ones(2, device=DEVICE, requires_grad=True)
    events = trace.run(trace.watch(region), x, autocast=False)
    return [(event["phase"], event["what"], event["count"]) for event in events]


def test_the_guard_excludes_autograd_whatever_the_grad_mode():
    x = torch.ones(2, requires_grad=True)
    with below_autograd(), torch.enable_grad():
        assert excluded_keys() == ["AutogradFunctionality", "ADInplaceOrView"]
        assert not x.sin().requires_grad
    assert excluded_keys() == []


def test_the_first_unpack_starts_the_recomputation():
    install = saved_tensors_hooks.__init__
    assert trace_of(lambda x: x.sin().sin()) == [
        ("forward", "op: 1 of 1 need grad", 1),
        ("forward", "pack", 2),
        ("backward", "unpack", 1),
        ("recomputation", "op: 1 of 1 need grad", 1),
        ("recomputation", "pack", 2),
        ("backward", "unpack", 1),
    ]
    assert saved_tensors_hooks.__init__ is install


def test_a_checkpoint_error_is_the_last_event():
    runs = iter([torch.sin, torch.neg])
    assert trace_of(lambda x: next(runs)(x))[-1] == ("caller", "error", 1)
