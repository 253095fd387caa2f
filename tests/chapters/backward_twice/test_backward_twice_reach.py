"""The trace counts each saved activation once, and leaves the weights out."""

import pytest
import torch
from torch import nn

from badgrad.chapters.backward_twice.reach import trace_reach


@pytest.mark.parametrize(
    ("retain", "read", "held"),
    [(True, [{1}, {1, 2}], [2 * 16, 3 * 16]), (False, [{1}, {2}], [16, 16])],
)
def test_two_steps_of_a_recurrence(retain, read, held):
    model = nn.Linear(4, 4)

    def steps():
        state = torch.ones(1, 4)
        for _ in range(2):
            state = model(state).tanh()
            state.sum().backward(retain_graph=retain)
            state = state if retain else state.detach()
            yield

    reach = trace_reach(steps(), model)
    assert (reach.read, reach.held) == (read, held)
