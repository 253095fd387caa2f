"""Causal attention written out, which shares no kernel with the code under test."""

from importlib.util import find_spec

import pytest
import torch

from badgrad.reader.expect import relative_error
from support import DEVICE

# Not importorskip: load_xformers must be the first to import it.
needs_a_kernel = pytest.mark.skipif(
    DEVICE == "cuda" and not find_spec("xformers"), reason="on a GPU, the op needs xformers"
)
LIMITS = {torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}


def exact_attention(query, key, value):
    """Over (batch, tokens, heads, head_dim)."""
    scores = torch.einsum("bqhd,bkhd->bhqk", query, key) / query.shape[-1] ** 0.5
    future = torch.ones_like(scores, dtype=torch.bool).triu(1)
    weights = scores.masked_fill(future, -torch.inf).softmax(-1)
    return torch.einsum("bhqk,bkhd->bqhd", weights, value)


def exact_layer(x, weights, num_heads):
    """Without "qkv" weights, the input is its own query, key and value."""
    qkv = 3 * [x]
    if "qkv.weight" in weights:
        qkv = (x @ weights["qkv.weight"].T + weights["qkv.bias"]).chunk(3, -1)
    mixed = exact_attention(*(tensor.unflatten(-1, (num_heads, -1)) for tensor in qkv))
    return mixed.flatten(2) @ weights["out.weight"].T + weights["out.bias"]


def in_float64(tensor):
    return tensor.detach().double().requires_grad_()


def assert_matches(actual, exact, dtype):
    for got, wanted in zip(actual, exact, strict=True):
        assert relative_error(got, wanted) < LIMITS[dtype]
