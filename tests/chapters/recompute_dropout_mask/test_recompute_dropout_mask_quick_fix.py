"""The Quick fix blocks replay the mask, and the quick test notices when it is lost."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch._functorch import config
from torch.utils.checkpoint import checkpoint

from quick_fixes import blocks
from support import DEVICE

option, own_checkpointing, budget, kernel_seed, quick_test = blocks("recompute-dropout-mask")


@pytest.fixture
def x():
    return torch.ones(256, device=DEVICE, requires_grad=True)


def dropped(x):
    """At all ones, its gradient is twice its output if both use one mask."""
    return F.dropout(x) * x


def assert_one_mask(y, x):
    y.sum().backward()
    assert y.any() and not y.all(), "some elements should be dropped, and some kept"
    assert torch.equal(x.grad, 2 * y)


def test_the_default_option_replays_the_mask(x):
    assert_one_mask(option.paste(block=dropped, x=x)["y"], x)


def as_in_transformers_4(model):
    """It has only the older name, and its checkpoints are reentrant unless told otherwise."""

    def enable(gradient_checkpointing_kwargs=None):
        options = gradient_checkpointing_kwargs or {"use_reentrant": True}
        model.activation_checkpointing_enable(options)

    return SimpleNamespace(gradient_checkpointing_enable=enable)


@pytest.mark.filterwarnings("error:.*gradient_checkpointing_enable")
@pytest.mark.parametrize("version", [lambda m: m, as_in_transformers_4], ids=["today", "4"])
def test_transformers_own_checkpointing_keeps_the_gradients(version):
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"vocab_size": 32, "n_embd": 16, "n_head": 2, "n_layer": 1}
    model = GPT2LMHeadModel(GPT2Config(**sizes, use_cache=False)).to(DEVICE)
    tokens, calls = torch.randint(32, (2, 8), device=DEVICE), []
    model.transformer.h[0].mlp.register_forward_pre_hook(lambda *_: calls.append("mlp"))

    def gradients():
        torch.manual_seed(0)
        calls.clear()
        return torch.autograd.grad(model(tokens, labels=tokens).loss, list(model.parameters()))

    expected = gradients()
    own_checkpointing.paste(model=version(model))
    torch.testing.assert_close(gradients(), expected)
    assert len(calls) == 2, "the block should run again in backward"


def test_the_default_budget_keeps_the_mask(x):
    torch.compiler.reset()
    with config.patch(activation_memory_budget=0.0):
        budget.paste()
        assert_one_mask(torch.compile(dropped, backend="aot_eager")(x), x)


def test_a_seed_from_torch_is_replayed_and_then_moves_on(x):
    seeds = []

    def region(x):
        seeds.append(kernel_seed.paste()["seed"])
        return x.sin()

    for _ in range(2):
        checkpoint(region, x, use_reentrant=False).sum().backward()
    first, first_again, second, second_again = seeds
    assert first == first_again != second == second_again


def test_the_quick_test_fails_only_when_the_mask_is_lost(x):
    def loss(preserve):
        return checkpoint(dropped, x, use_reentrant=False, preserve_rng_state=preserve).sum()

    quick_test.paste(loss=loss(preserve=True))
    with pytest.raises(AssertionError, match="backward drew"):
        quick_test.paste(loss=loss(preserve=False))
