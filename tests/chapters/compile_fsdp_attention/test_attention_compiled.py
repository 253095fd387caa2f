"""What the chapter says about compiling, where no cell of the chapter shows it."""

import pytest
import torch
from torch import Tensor

import badgrad
from attention_reference import needs_a_kernel
from badgrad.fixes.attention_op import attention_op, causal_attention, empty_outputs
from badgrad.measure.dynamo_graphs import RecordingBackend
from support import DEVICE


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def draw(dtype):
    return [torch.randn(2, 16, 2, 32).to(DEVICE, dtype).requires_grad_() for _ in "qkv"]


@needs_a_kernel
def test_a_fake_with_the_wrong_dtype_passes_opcheck_in_float32_alone():
    def careless_fake(query, key, value):
        out, lse = empty_outputs(query, key, value)
        return out, lse.to(query.dtype)

    attention_op.register_fake(careless_fake)
    try:
        torch.library.opcheck(attention_op, draw(torch.float32))
        with pytest.raises(Exception, match=r"test_faketensor failed.*Dtypes"):
            torch.library.opcheck(attention_op, draw(torch.float16))
    finally:
        attention_op.register_fake(empty_outputs)


@needs_a_kernel
def test_the_checker_passes_the_tuned_op():
    qkv = draw(torch.float32)
    report = badgrad.check(causal_attention, qkv, probes=["compile"], strict=True, seconds=600)
    assert report.ok, report


def test_only_the_second_length_and_a_single_token_compile_again():
    layer, backend = badgrad.CausalSelfAttention(32, 4).to(DEVICE), RecordingBackend("eager")
    compiled, counts = torch.compile(layer, backend=backend, fullgraph=True), []
    for tokens in 100, 7, 33, 1000, 1:
        x = torch.randn(2, tokens, 32, device=DEVICE)
        torch.testing.assert_close(compiled(x), layer(x))
        counts.append(len(backend.graphs))
    assert counts == [1, 2, 2, 2, 3]


def test_the_cache_keeps_an_old_backward_rule_unless_it_is_off(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))

    @torch.library.custom_op("edited::double", mutates_args=())
    def double(x: Tensor) -> Tensor:
        return 2 * x

    def slope(rule, **options):
        torch.compiler.reset()
        double.register_autograd(rule)
        x = torch.ones(1, device=DEVICE, requires_grad=True)
        torch.compile(lambda x: double(x), options=options)(x).backward()
        return x.grad.item()

    double.register_fake(lambda x: torch.empty_like(x))
    assert slope(lambda ctx, grad: double(double(grad))) == 4
    assert slope(lambda ctx, grad: double(grad)) == 4
    assert slope(lambda ctx, grad: double(grad), fx_graph_cache=False) == 2
