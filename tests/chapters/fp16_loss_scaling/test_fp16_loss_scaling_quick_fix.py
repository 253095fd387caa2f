"""Each block of the quick fix lets a scaled step move the weights as far as it should."""

import pytest
import torch
from torch import nn

from quick_fixes import blocks
from support import DEVICE

to_float32, in_order = blocks("fp16-loss-scaling")


def loss_of(model):
    with torch.autocast(DEVICE, torch.float16):
        return model(torch.full((2, 4), 4.0, device=DEVICE)).float().sum()


def scaled_step(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    optimizer.zero_grad()
    scaler = torch.amp.GradScaler(DEVICE, init_scale=16)
    scaler.scale(loss_of(model)).backward()
    scaler.step(optimizer)


def test_only_trainable_weights_become_float32_and_the_scaler_steps():
    torch.manual_seed(0)
    frozen, trained = nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 4)
    model = nn.Sequential(frozen, trained).to(DEVICE).half()
    with pytest.raises(ValueError, match="Attempting to unscale FP16 gradients"):
        scaled_step(model)
    to_float32.paste(model=model)
    before = trained.weight.detach().clone()
    scaled_step(model)
    assert not trained.weight.equal(before)
    assert frozen.weight.dtype == torch.float16


def test_every_step_is_clipped_to_max_norm_and_no_further():
    model = nn.Linear(4, 4, bias=False).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=1024)
    for _ in range(2):
        before = model.weight.detach().clone()
        in_order.paste(model=model, optimizer=optimizer, scaler=scaler, loss=loss_of(model))
        assert (model.weight - before).norm().item() == pytest.approx(1, rel=1e-3)


def test_no_gradient_is_carried_into_the_next_step():
    model = nn.Linear(4, 4, bias=False).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=1)
    for factor in 1, 0:
        before, loss = model.weight.detach().clone(), factor * loss_of(model)
        in_order.paste(model=model, optimizer=optimizer, scaler=scaler, loss=loss)
        assert model.weight.equal(before) == (factor == 0)


def test_a_step_that_overflows_is_skipped_and_lowers_the_scale():
    model = nn.Linear(4, 4, bias=False).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=2**20)
    before = model.weight.detach().clone()
    in_order.paste(model=model, optimizer=optimizer, scaler=scaler, loss=loss_of(model))
    assert model.weight.equal(before) and scaler.get_scale() == 2**19
