"""The custom op around a borrowed kernel. On the CPU, this tests two private aten ops too."""

from importlib.util import find_spec

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.checkpoint import checkpoint

from attention_reference import (
    LIMITS,
    assert_matches,
    exact_attention,
    in_float64,
    needs_a_kernel,
)
from badgrad.fixes import attention_op as module
from badgrad.fixes.attention_op import attention_backward_op, attention_op, causal_attention
from badgrad.measure.dynamo_graphs import RecordingBackend
from support import DEVICE, run_python

pytestmark = needs_a_kernel

LAYOUTS = {
    "contiguous": lambda t: t,
    "heads first": lambda t: t.transpose(1, 2).contiguous().transpose(1, 2),
    "slice of a projection": lambda t: torch.stack([t, t, t], 2)[:, :, 1],
    "spaced elements": lambda t: torch.stack([t, t], -1)[..., 0],
    "shared by the batch": lambda t: t[:1].expand_as(t),
}


def draw(shape=(2, 13, 3, 16), dtype=torch.float32, layout="contiguous"):
    """Query, key and value."""
    tensors = (torch.randn(shape).to(DEVICE, dtype) for _ in range(3))
    return [LAYOUTS[layout](tensor).detach().requires_grad_() for tensor in tensors]


def check(qkv, attend=causal_attention, layout="contiguous"):
    out = attend(*qkv)
    upstream = LAYOUTS[layout](torch.randn_like(out))
    out.backward(upstream)
    inputs = [in_float64(tensor) for tensor in qkv]
    exact = exact_attention(*inputs)
    exact_grads = torch.autograd.grad(exact, inputs, upstream.double())
    assert_matches([out, *(tensor.grad for tensor in qkv)], [exact, *exact_grads], out.dtype)
    return out


@settings(max_examples=40)
@given(
    st.tuples(
        st.integers(1, 3), st.integers(2, 70), st.integers(1, 3), st.sampled_from([8, 40])
    ),
    st.sampled_from(list(LIMITS)),
    st.sampled_from(list(LAYOUTS)),
    st.sampled_from(list(LAYOUTS)),
)
def test_any_shape_dtype_and_layout(shape, dtype, layout, upstream_layout):
    torch.manual_seed(0)
    check(draw(shape, dtype, layout), layout=upstream_layout)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("layout", ["contiguous", "heads first", "slice of a projection"])
def test_opcheck(dtype, layout):
    qkv = draw(dtype=dtype, layout=layout)
    assert set(torch.library.opcheck(attention_op, qkv).values()) == {"SUCCESS"}
    qkv = [tensor.detach() for tensor in qkv]
    saved = torch.randn_like(qkv[0]), *qkv, *attention_op(*qkv)
    assert set(torch.library.opcheck(attention_backward_op, saved).values()) == {"SUCCESS"}


def test_a_padded_log_sum_exp_is_trimmed(monkeypatch):
    """xformers' float32 kernel pads it to a multiple of 32."""

    def padded(*qkv, kernel=module.kernel_forward):
        out, lse = kernel(*qkv)
        return out, F.pad(lse, (0, -lse.shape[2] % 32), value=torch.inf)

    monkeypatch.setattr(module, "kernel_forward", padded)
    torch.library.opcheck(attention_op, draw(), test_utils="test_faketensor")
    check(draw())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("compiled", [False, True])
def test_autocast_is_followed(dtype, compiled):
    torch.compiler.reset()
    attend = causal_attention
    if compiled:
        attend = torch.compile(attend, fullgraph=True, backend="aot_eager")
    qkv = draw()
    qkv[2] = (
        qkv[2].detach().to(dtype).requires_grad_()
    )  # As after a float32 rotation of q and k.
    assert check(qkv, torch.autocast(DEVICE, dtype)(attend)).dtype == dtype


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant):
    check(draw(), lambda *qkv: checkpoint(causal_attention, *qkv, use_reentrant=reentrant))


def test_inductor_compiles_one_graph_for_every_length():
    torch.compiler.reset()
    backend = RecordingBackend("inductor")
    compiled = torch.compile(causal_attention, backend=backend, fullgraph=True, dynamic=True)
    for tokens in 13, 32, 33, 100:
        check(draw((2, tokens, 3, 16), layout="slice of a projection"), compiled)
    assert backend.graphs == [["causal_attention"]]


def test_a_second_backward_agrees_and_a_second_derivative_raises():
    qkv = draw()
    loss = causal_attention(*qkv).square().sum()
    first = torch.autograd.grad(loss, qkv, create_graph=True)
    torch.testing.assert_close(torch.autograd.grad(loss, qkv, retain_graph=True), first)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        first[0].sum().backward()


def test_the_log_sum_exp_takes_no_gradient():
    out, lse = attention_op(*draw())
    assert out.requires_grad and not lse.requires_grad


@pytest.mark.parametrize("shape", [(0, 5, 2, 8), (2, 0, 2, 8), (2, 5, 0, 8)])
def test_empty_inputs(shape):
    qkv = draw(shape)
    causal_attention(*qkv).sum().backward()
    assert [tensor.grad.shape for tensor in qkv] == 3 * [shape]


def test_one_token_returns_its_value():
    qkv = draw((2, 1, 3, 16))
    assert_matches([causal_attention(*qkv)], qkv[2:], torch.float32)


@pytest.mark.parametrize(
    ("index", "change", "error", "message"),
    [
        (0, lambda t: t[0], ValueError, r"query must be \(batch, tokens, heads"),
        (0, torch.Tensor.double, TypeError, "query must be float32.*got torch.float64"),
        (1, lambda t: t[:, :5], ValueError, "key must have query's shape"),
        (2, torch.Tensor.half, ValueError, "value must have query's dtype"),
        (2, lambda t: t.to("meta"), ValueError, "value must have query's device"),
    ],
)
def test_bad_inputs(index, change, error, message):
    qkv = draw()
    qkv[index] = change(qkv[index])
    with pytest.raises(error, match=message):
        causal_attention(*qkv)


@pytest.mark.skipif(
    torch.version.cuda is not None or not find_spec("xformers"),
    reason="needs xformers beside a torch on which its extension cannot load",
)
def test_an_xformers_without_its_extension_names_the_remedy():
    printed = run_python("""
from badgrad.fixes.attention_kernels import load_xformers
try:
    load_xformers()
except ImportError as error:
    print(error)
""")
    assert "pip install nvidia-cuda-runtime-cu12" in printed


@pytest.mark.gpu
def test_float32_does_not_depend_on_xformers_which_lacks_it_on_the_newest_cards(monkeypatch):
    monkeypatch.delattr("badgrad.fixes.attention_kernels.load_xformers")
    check(draw())
