"""Reading AOTAutograd's private graphs."""

import pytest
import torch

from badgrad.chapters.dispatcher.aot_graphs import split


def layer(x, w):
    return torch.mm(w, x).cos().sin()  # Dynamo meets the arguments in the other order.


@pytest.mark.parametrize(
    ("budget", "saved", "recomputed"),
    [(1, ["x", "mm"], ["cos"]), (0, ["w", "x"], ["mm", "cos"])],
)
def test_saved_and_recomputed_steps_are_named(budget, saved, recomputed):
    x, w = torch.randn(8, 32), torch.randn(8, 8, requires_grad=True)
    graphs = split(layer, x=x, w=w, memory_budget=budget)
    assert graphs.captured == ["mm", "cos", "sin"]
    assert [step.label for step in graphs.saved] == saved
    assert [step.label for step in graphs.recomputed] == recomputed

    # The weight's gradient reads a transpose of x, which counts as x.
    (name,) = [step.name for step in graphs.forward if step.label == "x"]
    assert name in graphs.backward[-1].reads
