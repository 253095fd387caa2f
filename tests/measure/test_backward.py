"""The trace of a backward has the real order of nodes, and sees only writes that matter."""

import torch

from badgrad.measure.backward import trace_backward


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, grad):
        return grad.mul_(2)


def trace(program):
    x = torch.randn(3, requires_grad=True)
    return trace_backward(program(x), torch.ones(3)), x


def spoiled(found):
    return [(h.receiver, h.overwritten) for h in found.handoffs if h.overwritten is not None]


def test_an_addition_sends_one_buffer_twice_and_later_ops_run_first():
    found, x = trace(lambda x: x.sin() + x.cos())
    assert found.nodes[:3] == ["AddBackward0", "CosBackward0", "SinBackward0"]
    timeline = [(h.buffer, h.sent, h.read) for h in found.handoffs]
    assert timeline == [(0, 0, 2), (0, 0, 1), (1, 1, 2.5), (2, 2, 2.5)]
    assert not spoiled(found)
    torch.testing.assert_close(x.grad, x.cos() - x.sin())


def test_a_write_under_a_waiting_gradient_is_seen():
    found, x = trace(lambda x: x.sin() + Double.apply(x))
    assert spoiled(found) == [("SinBackward0", 1)]
    torch.testing.assert_close(x.grad, 2 * x.cos() + 2)


def test_a_write_just_before_the_sum_is_seen():
    found, x = trace(lambda x: x + Double.apply(x))
    assert spoiled(found) == [("torch::autograd::AccumulateGrad", 1)]
    assert x.grad.tolist() == [4, 4, 4]


def test_a_write_after_the_last_read_is_harmless():
    found, x = trace(lambda x: Double.apply(x) + x.sin())
    assert not spoiled(found)
    torch.testing.assert_close(x.grad, x.cos() + 2)


def test_a_freed_gradient_is_not_mistaken_for_a_shared_one():
    found, _ = trace(lambda x: x.neg().neg().neg().neg())
    assert [(h.buffer, h.received) for h in found.handoffs] == [(n, n + 1) for n in range(4)]


def test_a_sum_sends_one_number_with_strides_of_zero():
    x = torch.randn(3, requires_grad=True)
    found = trace_backward((x + x.sin()).sum(), torch.ones(()))
    assert [(h.buffer, h.strides) for h in found.handoffs[:3]] == 3 * [(0, (0,))]
