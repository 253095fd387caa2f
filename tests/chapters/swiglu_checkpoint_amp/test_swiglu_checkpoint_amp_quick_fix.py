"""The Quick fix blocks give the gradients of a step with no checkpoint."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import CheckpointError, checkpoint

import badgrad
from badgrad.chapters.swiglu_checkpoint_amp.repro import Broken
from quick_fixes import blocks
from support import DEVICE

reentrant, own_op, replacement = blocks("swiglu-checkpoint-amp")


@pytest.mark.parametrize("bias", [True, False])
def test_the_replacement_matches_xformers_under_a_checkpoint(bias):
    from xformers.ops import SwiGLU

    original = SwiGLU(16, 24, 8, bias=bias).to(DEVICE)
    ours = replacement.paste(xformers_block=original)["block"]
    assert isinstance(ours, badgrad.SwiGLU)
    x = torch.randn(4, 16, device=DEVICE, requires_grad=True)
    with torch.autocast(DEVICE, torch.float16):
        y = checkpoint(ours, x, use_reentrant=False)
    torch.testing.assert_close(
        torch.autograd.grad(y.sum(), [x, *ours.parameters()]),
        torch.autograd.grad(original(x).sum(), [x, *original.parameters()]),
        rtol=1e-2,
        atol=1e-2,
    )


def test_the_replacement_keeps_the_dtype_of_the_weights():
    from xformers.ops import SwiGLU

    original = SwiGLU(16, 24).to(DEVICE, torch.float16)
    block = replacement.paste(xformers_block=original)["block"]
    torch.testing.assert_close(block.state_dict(), original.state_dict(), rtol=0, atol=0)


def test_a_reentrant_checkpoint_avoids_the_bug():
    x = torch.randn(8, 8, device=DEVICE)
    weights = [*nn.Linear(8, 12).to(DEVICE).parameters()]
    weights += nn.Linear(6, 8).to(DEVICE).parameters()

    def block(x):
        return Broken.apply(*(tensor.half() for tensor in (x, *weights)))

    with pytest.raises(CheckpointError):
        checkpoint(block, x, use_reentrant=False).sum().backward()
    expected = torch.autograd.grad(block(x).sum(), weights)
    reentrant.paste(block=block, x=x)["y"].sum().backward()
    torch.testing.assert_close([weight.grad for weight in weights], expected, rtol=0, atol=0)


def test_an_op_that_reads_first_can_be_checkpointed_after_a_cast():
    square = own_op.paste()["Square"]
    x = torch.arange(8.0, device=DEVICE, requires_grad=True)
    checkpoint(lambda x: square.apply(x.half()), x, use_reentrant=False).sum().backward()
    assert torch.equal(x.grad, 2 * x)


@pytest.mark.parametrize("optimizer_first", [False, True])
def test_the_replacement_trains_only_with_an_optimizer_made_after_it(optimizer_first):
    from xformers.ops import SwiGLU

    original = SwiGLU(16, 24).to(DEVICE)
    block = replacement.paste(xformers_block=original)["block"]
    optimizer = torch.optim.SGD((original if optimizer_first else block).parameters(), lr=0.1)
    before = block.w3.weight.detach().clone()
    block(torch.randn(4, 16, device=DEVICE)).sum().backward()
    optimizer.step()
    assert torch.equal(block.w3.weight, before) == optimizer_first
