"""The Quick fix blocks keep less for backward, change no gradient, and predict the peak."""

from copy import deepcopy

import pytest
import torch
from torch import nn

from badgrad import estimate_memory
from badgrad.measure.memory import saved_bytes
from badgrad.measure.ops import op_names
from quick_fixes import Block, blocks
from support import DEVICE

whole_blocks, selective, estimate = blocks("selective-checkpoint-oom")


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16)) for _ in range(2)
        )

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x.sum()


def gradients(model, loss):
    return torch.autograd.grad(loss, list(model.parameters()))


def test_checkpointing_whole_blocks_saves_less_and_keeps_the_gradients():
    model, x = Model().to(DEVICE), torch.randn(32, 16, device=DEVICE)

    def pasted(x):
        return whole_blocks.paste(blocks=model.blocks, x=x)["x"].sum()

    plain_bytes, expected = saved_bytes(model, x), gradients(model, model(x))
    model.forward = pasted
    assert saved_bytes(model, x) < plain_bytes / 4
    torch.testing.assert_close(gradients(model, model(x)), expected, rtol=0, atol=0)


def test_the_selective_policy_recomputes_and_keeps_the_gradients():
    model, x = Model().to(DEVICE), torch.randn(32, 16, device=DEVICE)
    expected, calls = gradients(model, model(x)), []
    selective.paste(model=model)
    for block in model.blocks:
        block[1].register_forward_hook(lambda *_: calls.append("GELU"))
    torch.testing.assert_close(gradients(model, model(x)), expected, rtol=0, atol=0)
    assert len(calls) == 2 * len(model.blocks), f"the GELUs ran {len(calls)} times"


def test_selective_recomputes_less_and_full_saves_more():
    def costs(block):
        model, x = Model().to(DEVICE), torch.randn(4096, 16, device=DEVICE)
        model.blocks.extend(deepcopy(model.blocks))
        block.paste(model=model)
        with op_names() as ops:
            model(x).backward()
        return ops.notes.count("aten::addmm"), estimate_memory(model, x).peak

    products, peak = costs(selective)
    full_products, full_peak = costs(Block(selective.code.replace('"selective"', '"full"')))
    assert products < full_products
    assert peak > full_peak


def test_the_estimate_tells_a_batch_that_fits_from_one_that_does_not(capsys):
    for rows, fits in (32, True), (2**28, False):
        estimate.paste(model=Model(), batch=torch.empty(rows, 16, device="meta"))
        assert capsys.readouterr().out.endswith(f"80 GiB: {fits}\n")


def test_the_estimate_is_for_eight_ranks_in_bfloat16(capsys):
    model, batch = Model(), torch.empty(2**16, 16, device="meta")
    pasted = estimate.paste(model=model, batch=batch)["estimate"]
    assert str(pasted) in capsys.readouterr().out
    assert pasted.breakdown["gathered"] > 0, "nothing is sharded"
    assert pasted.peak < 0.7 * estimate_memory(model, batch, ranks=8).peak


def test_a_model_that_returns_no_loss_needs_loss_fn():
    model, batch = nn.Sequential(*Model().blocks), torch.empty(32, 16, device="meta")
    with pytest.raises((TypeError, ValueError), match="loss_fn"):
        estimate.paste(model=model, batch=batch)
    assert estimate_memory(model, batch, loss_fn=lambda model, x: model(x).sum()).fits(80)
