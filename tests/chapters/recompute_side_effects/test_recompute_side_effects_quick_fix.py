"""The Quick fix blocks count each token once, and keep a checkpointed Llama's gradient."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from quick_fixes import blocks
from support import DEVICE

returned_counts, no_cache = blocks("recompute-side-effects")


def test_returned_counts_are_added_once():
    gate, x = nn.Linear(8, 4).to(DEVICE), torch.randn(16, 8, device=DEVICE)
    load, calls = torch.zeros(4, dtype=torch.long, device=DEVICE), []

    def router(x):
        scores = gate(x)
        calls.append(F.one_hot(scores.argmax(-1), 4).sum(0))
        return scores.softmax(-1), calls[-1]

    returned_counts.paste(block=router, x=x, load=load)["y"].square().sum().backward()
    in_forward, in_recomputation = calls
    assert torch.equal(load, in_forward) and torch.equal(load, in_recomputation)
    assert load.sum() == len(x)


def test_without_its_cache_a_wrapped_llama_has_the_right_gradient():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=32, num_hidden_layers=1, **sizes)
    model, tokens = LlamaForCausalLM(config).to(DEVICE), torch.randint(32, (2, 8)).to(DEVICE)
    expected = torch.autograd.grad(model(tokens, labels=tokens).loss, list(model.parameters()))

    (layer,) = model.model.layers
    forward = layer.forward
    layer.forward = lambda x, *args, **kwargs: checkpoint(
        lambda x: forward(x, *args, **kwargs), x, use_reentrant=True
    )
    model(tokens, labels=tokens).loss.backward()
    with pytest.raises(AssertionError, match="not close"):
        torch.testing.assert_close([weight.grad for weight in model.parameters()], expected)

    model.zero_grad()
    no_cache.paste(model=model, tokens=tokens)["output"].loss.backward()
    torch.testing.assert_close([parameter.grad for parameter in model.parameters()], expected)
