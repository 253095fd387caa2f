"""CausalSelfAttention against float64, eagerly and compiled."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint

from attention_reference import LIMITS, assert_matches, exact_layer, in_float64
from badgrad import CausalSelfAttention
from badgrad.measure.dynamo_graphs import RecordingBackend
from support import DEVICE, run_python


def check(layer, x, call=None, dtype=None):
    x = x.requires_grad_()
    out = (layer if call is None else call)(x)
    assert out.dtype == (dtype or x.dtype)
    upstream = torch.randn_like(out)
    layer.zero_grad()
    out.backward(upstream)

    weights = {name: in_float64(weight) for name, weight in layer.named_parameters()}
    exact_x = in_float64(x)
    exact = exact_layer(exact_x, weights, layer.num_heads)
    exact_grads = torch.autograd.grad(exact, [exact_x, *weights.values()], upstream.double())
    grads = [tensor.grad for tensor in (x, *layer.parameters())]
    assert_matches([out, *grads], [exact, *exact_grads], out.dtype)


@pytest.fixture
def layer():
    torch.compiler.reset()
    return CausalSelfAttention(32, 4).to(DEVICE)


def batch(tokens=13):
    return torch.randn(2, tokens, 32, device=DEVICE)


@settings(max_examples=30)
@given(st.integers(1, 3), st.integers(1, 70), st.integers(1, 4), st.integers(3, 17))
def test_any_shape(batch_size, tokens, heads, head_dim):
    torch.manual_seed(0)
    layer = CausalSelfAttention(heads * head_dim, heads).to(DEVICE)
    check(layer, torch.randn(batch_size, tokens, layer.dim, device=DEVICE))


@pytest.mark.parametrize("dtype", LIMITS)
def test_dtypes_with_a_strided_input(layer, dtype):
    check(layer.to(dtype), torch.randn(32, 13, 2).to(DEVICE, dtype).permute(2, 1, 0))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(layer, dtype):
    check(layer, batch(), torch.autocast(DEVICE, dtype)(layer), dtype)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(layer, reentrant):
    check(layer, batch(), lambda x: checkpoint(layer, x, use_reentrant=reentrant))


def test_later_tokens_do_not_reach_earlier_ones(layer):
    x = batch().requires_grad_()
    layer(x)[:, 6].sum().backward()
    assert x.grad[:, :7].all() and not x.grad[:, 7:].any()


@pytest.mark.parametrize("shape", [(0, 5, 32), (2, 0, 32)])
def test_empty_inputs(layer, shape):
    out = layer(torch.zeros(shape, device=DEVICE))
    out.sum().backward()
    assert out.shape == shape and not layer.qkv.weight.grad.any()


def test_weights_have_the_layout_of_multihead_attention(layer):
    theirs = nn.MultiheadAttention(32, 4, batch_first=True).to(DEVICE)
    nn.init.normal_(theirs.in_proj_bias)
    renamed = {
        name.replace("in_proj_", "qkv.").replace("out_proj", "out"): weight
        for name, weight in theirs.state_dict().items()
    }
    assert list(renamed) == ["qkv.weight", "qkv.bias", "out.weight", "out.bias"]
    layer.load_state_dict(renamed)
    x, future = batch(), torch.ones(13, 13, dtype=torch.bool, device=DEVICE).triu(1)
    assert_matches([layer(x)], theirs(x, x, x, attn_mask=future)[:1], torch.float32)


@pytest.mark.parametrize(
    ("dynamic", "name", "compiles"), [(None, "aot_eager", 2), (True, "inductor", 1)]
)
def test_new_lengths_do_not_recompile(layer, dynamic, name, compiles):
    backend = RecordingBackend(name)
    compiled = torch.compile(layer, backend=backend, fullgraph=True, dynamic=dynamic)
    for tokens in 13, 2, 3, 8, 31, 32, 33, 64, 100, 257:
        check(layer, batch(tokens), compiled)
    assert len(backend.graphs) == compiles


@pytest.mark.parametrize(
    ("dim", "heads", "error", "message"),
    [
        (100, 3, ValueError, "dim must be divisible by num_heads, got 100 and 3"),
        (4, 8, ValueError, "divisible"),
        (0, 1, ValueError, "dim must be at least 1, got 0"),
        (8, -2, ValueError, "num_heads must be at least 1, got -2"),
        (8, 2.0, TypeError, "num_heads must be an int, got 2.0"),
        (8, True, TypeError, "num_heads must be an int"),
    ],
)
def test_bad_sizes(dim, heads, error, message):
    with pytest.raises(error, match=message):
        CausalSelfAttention(dim, heads)


@pytest.mark.parametrize("shape", [(5, 32), (2, 5, 31), (1, 2, 5, 32)])
def test_bad_inputs(layer, shape):
    with pytest.raises(ValueError, match=r"x must be \(batch, tokens, 32\), got"):
        layer(torch.zeros(shape, device=DEVICE))


def test_it_runs_on_the_cpu_without_the_interpreter():
    printed = run_python("""
import torch, badgrad
print(badgrad.CausalSelfAttention(8, 2)(torch.ones(1, 3, 8)).shape)
""")
    assert "[1, 3, 8]" in printed
