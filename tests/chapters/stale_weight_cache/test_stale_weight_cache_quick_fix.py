from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from quick_fixes import blocks
from support import DEVICE

short_region, clear_after_step, clear_after_swap, declare_step = blocks("stale-weight-cache")
autocast = partial(torch.autocast, DEVICE, torch.bfloat16)


class CachedLinear(nn.Linear):
    version = None

    def forward(self, x):
        if self.weight._version != self.version:
            self.version, self.copy = self.weight._version, self.weight.detach().clone()
        return F.linear(x, self.copy + (self.weight - self.weight.detach()))


def loss_fn(model, batch):
    return F.mse_loss(model(batch).float(), batch)


def readers_objects(kind=nn.Linear, fused=True):
    model = kind(4, 4, bias=False, device=DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, fused=fused)
    data = 30 * [torch.randn(64, 4, device=DEVICE)]
    return {"model": model, "optimizer": optimizer, "data": data, "loss_fn": loss_fn}


def share_of_loss_left(model, optimizer, data, loss_fn):
    losses = []
    for batch in data:
        loss = loss_fn(model, batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses[-1] / losses[0]


def test_the_loop_learns_and_still_computes_in_bfloat16():
    objects, dtypes = readers_objects(), set()
    objects["model"].register_forward_hook(lambda module, args, out: dtypes.add(out.dtype))
    assert short_region.paste(**objects)["loss"] < 0.01
    assert dtypes == {torch.bfloat16}


def test_the_loop_refuses_an_outer_region():
    with autocast(), pytest.raises(AssertionError, match="outer autocast block"):
        short_region.paste(**readers_objects())


def test_the_hook_repairs_a_region_around_the_loop():
    with autocast():
        assert share_of_loss_left(**readers_objects()) == 1
    with clear_after_step.paste()["hook"], autocast():
        assert share_of_loss_left(**readers_objects()) < 0.01


def test_forward_sees_the_swapped_weights():
    model, other = nn.Linear(4, 4, device=DEVICE), nn.Linear(4, 4, device=DEVICE)
    x = torch.randn(8, 4, device=DEVICE)
    with autocast():
        assert not torch.equal(model(x), other(x))
        clear_after_swap.paste(model=model, other_weights=other.state_dict())
        torch.testing.assert_close(model(x), other(x))


def test_the_hook_repairs_a_cache_keyed_on_the_version():
    assert share_of_loss_left(**readers_objects(CachedLinear)) == 1
    with declare_step.paste()["hook"]:
        assert share_of_loss_left(**readers_objects(CachedLinear)) < 0.01


def test_the_hook_marks_the_weights_of_every_group():
    weights = [nn.Parameter(torch.ones(4, device=DEVICE)) for _ in range(2)]
    optimizer = torch.optim.SGD([{"params": [weight]} for weight in weights], fused=True)
    sum(weights).sum().backward()
    optimizer.step()
    assert [weight._version for weight in weights] == [0, 0]
    with declare_step.paste()["hook"]:
        optimizer.step()
    assert [weight._version for weight in weights] == [1, 1]


def test_an_optimizer_that_is_not_fused_shows_that_the_cache_was_stale():
    assert share_of_loss_left(**readers_objects(CachedLinear, fused=False)) < 0.01
