"""The Quick fix blocks keep less for backward, change no gradient, and predict the peak."""

import torch
from torch import nn

from badgrad.measure.memory import saved_bytes
from quick_fixes import blocks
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
    assert len(calls) == 2 * len(model.blocks), "each GELU should run again in backward"


def test_the_estimate_tells_a_batch_that_fits_from_one_that_does_not(capsys):
    for rows, fits in (32, True), (2**28, False):
        estimate.paste(model=Model(), batch=torch.empty(rows, 16, device="meta"))
        assert capsys.readouterr().out.endswith(f"80 GiB: {fits}\n")
