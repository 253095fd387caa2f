"""Following a call through the dispatcher's private hooks."""

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensorMode

from badgrad.chapters.dispatcher.dispatch_keys import Visit, visits_of

MM = torch.ops.aten.mm.default


def test_a_watched_call_gives_its_usual_result_and_gradient():
    x = torch.randn(4, 4, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        usual = torch.mm(x, x)
        with visits_of(MM) as visits:
            watched = torch.mm(x, x)
    assert visits == [
        Visit("Autocast", torch.float32),
        Visit("Autograd", torch.bfloat16),
        Visit("CPU", torch.bfloat16),
    ]
    assert watched.equal(usual)
    assert torch.equal(*(torch.autograd.grad(y.sum(), x)[0] for y in (watched, usual)))


def test_calls_before_and_after_leave_no_mark():
    x = torch.ones(2, 2)
    with enable_python_dispatcher():
        x.mm(x)  # Fills the op's cache of kernels.
        with visits_of(MM) as visits:
            x.mm(x)
        x.mm(x)
    assert [visit.key for visit in visits] == ["Autograd", "CPU"]


def test_cuda_keys_lose_their_suffix_and_a_repeated_fake_call_is_seen_in_full():
    with FakeTensorMode():
        x = torch.ones(2, 2, device="cuda")
        x.mm(x)
        with visits_of(MM) as visits:
            x.mm(x)
    assert [visit.key for visit in visits] == ["Autograd", "Python", "Meta"]
