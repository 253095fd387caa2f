"""Only a write between a save and its read spoils a span."""

import torch

from badgrad.chapters.inplace_on_saved_tensor.lifetimes import trace_lifetimes


def test_writes_before_inside_and_after_a_span():
    x, watched = torch.ones(3, requires_grad=True), torch.ones(3)

    def step():
        watched.mul_(2)
        first, second = (x * watched).sum(), (x * watched).sum()
        first.backward()
        watched[0].zero_()
        torch.ones(3).zero_()  # Other memory.
        second.backward()
        torch._foreach_mul_([watched], 2)

    found = trace_lifetimes(step, watched)
    assert (found.spans, found.writes) == ([(1, 3), (2, 5)], [0, 4, 6])
    assert found.spoiled() == [(2, 5)]
