"""Detaching gives each step its own graph, and anomaly mode finds the tensor that is shared."""

import pytest
import torch
from torch import nn

from quick_fixes import blocks
from support import DEVICE

detach, find = blocks("backward-twice")


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
def test_a_detached_state_keeps_its_values_and_drops_its_graph(kind):
    model, x = kind(4, 4), torch.randn(3, 2, 4)
    output, state = model(x)
    output.sum().backward()
    with pytest.raises(RuntimeError, match="a second time"):
        model(x, state)[0].sum().backward()

    with torch.no_grad():
        constant = model(x)[1]
    exact = torch.autograd.grad(model(x, constant)[0].sum(), [*model.parameters()])
    model.zero_grad()
    model(x, detach.paste(state=state)["state"])[0].sum().backward()
    torch.testing.assert_close([p.grad for p in model.parameters()], exact)


def test_anomaly_mode_names_the_line_that_filled_the_cache():
    weight = torch.ones(4, device=DEVICE, requires_grad=True)
    with torch.autograd.set_detect_anomaly(False):  # Puts the setting back afterwards.
        find.paste()
        cached = weight.exp()
        cached.sum().backward()
        with (
            pytest.warns(UserWarning, match=r"cached = weight\.exp\(\)"),
            pytest.raises(RuntimeError, match="a second time"),
        ):
            cached.sum().backward()


def test_anomaly_mode_does_not_stop_at_a_nan():
    zero = torch.zeros((), device=DEVICE, requires_grad=True)
    with torch.autograd.set_detect_anomaly(False):
        find.paste()
        (0 * zero.sqrt()).backward()
    assert zero.grad.isnan()
