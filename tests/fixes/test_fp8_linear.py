"""Fp8Linear computes what it says, whatever came before and however it is recomputed."""

import copy
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

from badgrad import Fp8Linear
from badgrad.reader import language_model as lm
from badgrad.reader.expect import relative_error
from support import DEVICE

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
DTYPES = [torch.float32, torch.bfloat16, torch.float16]
# Tensor cores sum FP8 products with fewer bits than float32 has.
SUM_ERROR = 2e-3 if DEVICE == "cuda" else 1e-6
randn = partial(torch.randn, device=DEVICE)


def results(layer, x, grad, call=None):
    """The output, then the gradient of the input and of each parameter."""
    x = x.detach().requires_grad_()
    layer.zero_grad()
    y = (call or layer)(x)
    y.backward(grad)
    return [y.detach(), x.grad, *(p.grad for p in layer.parameters())]


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def rounded(tensor, dtype):
    scale = (torch.finfo(dtype).max / tensor.detach().abs().max().double()).float()
    return (tensor.detach().float() * scale).to(dtype).double() / scale


def mlp():
    return nn.Sequential(Fp8Linear(32, 48), nn.GELU(), Fp8Linear(48, 32)).to(DEVICE)


@settings(max_examples=40)
@given(
    tokens=st.lists(st.integers(1, 19), max_size=2),
    sizes=st.tuples(*2 * [st.sampled_from([16, 48, 80])]),
    dtype=st.sampled_from(DTYPES),
    bias=st.booleans(),
    stride=st.sampled_from([1, 2]),
)
def test_matches_float64_products_of_the_rounded_operands(tokens, sizes, dtype, bias, stride):
    torch.manual_seed(0)
    layer = Fp8Linear(*sizes, bias, DEVICE, dtype)
    x, grad = (randn(*tokens, size * stride, dtype=dtype)[..., ::stride] for size in sizes)
    x8, w8, g8 = rounded(x, E4M3), rounded(layer.weight, E4M3), rounded(grad, E5M2)
    exact = [
        x8 @ w8.T + (layer.bias.double() if bias else 0),
        g8 @ w8,
        g8.reshape(-1, sizes[1]).T @ x8.reshape(-1, sizes[0]),
        grad.double().reshape(-1, sizes[1]).sum(0),
    ]
    for actual, expected in zip(results(layer, x, grad), exact[: 3 + bias], strict=True):
        assert actual.dtype == dtype
        assert relative_error(actual, expected) < SUM_ERROR + torch.finfo(dtype).eps


def test_is_a_drop_in_for_linear():
    plain, layer = nn.Linear(64, 32, device=DEVICE), Fp8Linear(64, 32, device=DEVICE)
    layer.load_state_dict(plain.state_dict())
    plain.load_state_dict(layer.state_dict())
    x, grad = randn(50, 64), randn(50, 32)
    errors = list(map(relative_error, results(layer, x, grad), results(plain, x, grad)))
    assert 0.01 < min(errors[:3]) < max(errors) < 0.08
    layer(x).relu_().sum().backward()


def test_agrees_with_torchao():
    float8 = pytest.importorskip("torchao.float8")
    layer = Fp8Linear(64, 32, device=DEVICE)
    oracle = nn.Sequential(nn.Linear(64, 32, device=DEVICE))
    oracle[0].load_state_dict(layer.state_dict())
    float8.convert_to_float8_training(oracle, config=float8.Float8LinearConfig(emulate=True))
    x, grad = randn(3, 16, 64), randn(3, 16, 32)
    assert (
        max(map(relative_error, results(layer, x, grad), results(oracle, x, grad))) < SUM_ERROR
    )


def test_a_language_model_tracks_bfloat16():
    def train(linear):
        model = lm.LanguageModel(lambda: lm.Block(linear)).to(DEVICE)
        loss_fn = torch.autocast(DEVICE, torch.bfloat16)(lm.next_character_loss)
        return lm.train(model, lm.batches(60, DEVICE), loss_fn)

    plain, fp8 = train(nn.Linear), train(Fp8Linear)
    assert fp8[-10:].mean() < 0.6 * fp8[0]
    assert 0 < relative_error(fp8, plain) < 0.01


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("bias", [True, False])
def test_every_product_is_one_that_an_h100_takes(dtype, bias, monkeypatch):
    real, formats = torch._scaled_mm, []

    def strict(a, b, a_unscale, b_unscale, *, bias, out_dtype, use_fast_accum):
        assert a.stride() == (a.shape[1], 1) and b.stride() == (1, b.shape[0])
        assert b.shape[0] % 16 == b.shape[1] % 16 == 0
        assert a_unscale.dtype == b_unscale.dtype == torch.float32
        assert bias is None or bias.dtype == out_dtype != torch.float32
        formats.append((a.dtype, b.dtype, use_fast_accum))
        return real(a, b, a_unscale, b_unscale, bias=bias, out_dtype=out_dtype)

    monkeypatch.setattr(torch, "_scaled_mm", strict)
    x, grad = randn(32, 7, dtype=dtype).T, randn(1, 1, dtype=dtype).expand(7, 16)
    results(Fp8Linear(32, 16, bias, DEVICE, dtype), x, grad)
    assert formats == [(E4M3, E4M3, True), (E5M2, E4M3, False), (E5M2, E4M3, False)]


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"use_reentrant": True},
        {"use_reentrant": False},
        {
            "use_reentrant": False,
            "context_fn": lambda: create_selective_checkpoint_contexts(
                lambda ctx, op, *args, **kwargs: (
                    CheckpointPolicy.MUST_SAVE
                    if op.namespace == "badgrad"
                    else CheckpointPolicy.PREFER_RECOMPUTE
                )
            ),
        },
    ],
    ids=["reentrant", "non-reentrant", "selective"],
)
def test_checkpointing_changes_no_bit(options, autocast):
    model, x, grad = mlp(), randn(9, 32), randn(9, 32)

    def run(function):
        def call(x):
            with torch.autocast(DEVICE, torch.bfloat16, enabled=autocast):
                return function(x).float()

        return results(model, x, grad, call)

    assert_identical(run(partial(checkpoint, model, **options)), run(model))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_sets_the_output_dtype_only(dtype):
    layer, x, grad = Fp8Linear(32, 16, device=DEVICE), randn(5, 32), randn(5, 16, dtype=dtype)
    y, *grads = results(layer, x, grad, torch.autocast(DEVICE, dtype)(layer))
    exact, *exact_grads = results(layer, x, grad.float())
    assert y.dtype == dtype
    assert relative_error(y, exact) < torch.finfo(dtype).eps
    assert_identical(grads, exact_grads)


@pytest.mark.parametrize("autocast", [False, True])
def test_no_tokens(autocast):
    layer = Fp8Linear(32, 16, device=DEVICE)
    call = torch.autocast(DEVICE, torch.bfloat16, enabled=autocast)(layer)
    y, grad_x, *grads = results(layer, randn(2, 0, 32), randn(2, 0, 16), call)
    assert (y.shape, grad_x.shape) == ((2, 0, 16), (2, 0, 32))
    assert y.dtype == (torch.bfloat16 if autocast else torch.float32)
    assert not any(grad.any() for grad in grads)


@pytest.mark.parametrize("factor", [0.0, 2.0**-80, 2.0**100])
def test_any_finite_magnitude(factor):
    layer, x, grad = Fp8Linear(32, 16, False, DEVICE), randn(5, 32), randn(5, 16)
    y, grad_x, grad_weight = results(layer, x, grad)
    expected = [y * factor, grad_x, grad_weight * factor]
    assert max(map(relative_error, results(layer, x * factor, grad), expected)) < SUM_ERROR


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("where", ["input", "gradient"])
def test_a_non_finite_value_is_reported_and_then_forgotten(value, where):
    layer, x, grad = Fp8Linear(32, 16, device=DEVICE), randn(5, 32), randn(5, 16)
    expected = results(copy.deepcopy(layer), x, grad)
    bad = {"input": x.clone(), "gradient": grad.clone()}
    bad[where][2, 3] = value
    assert not results(layer, *bad.values())[2].isfinite().all()
    assert_identical(results(layer, x, grad), expected)


@pytest.mark.parametrize("frozen", ["input", "weight", "bias"])
def test_frozen_operands_leave_the_other_gradients_alone(frozen):
    layer, x, grad = Fp8Linear(32, 16, device=DEVICE), randn(5, 32), randn(5, 16)
    operands = {"input": x.requires_grad_(), "weight": layer.weight, "bias": layer.bias}
    expected = torch.autograd.grad(layer(x), list(operands.values()), grad)
    expected = [g for name, g in zip(operands, expected, strict=True) if name != frozen]
    operands.pop(frozen).requires_grad_(False)
    assert_identical(torch.autograd.grad(layer(x), list(operands.values()), grad), expected)


def test_a_retained_graph_gives_the_same_gradients_twice():
    model, x = mlp(), randn(5, 32)
    loss, parameters = model(x).square().sum(), list(model.parameters())
    first = torch.autograd.grad(loss, parameters, retain_graph=True)
    assert_identical(torch.autograd.grad(loss, parameters), first)


def test_resumed_training_continues_bit_for_bit(tmp_path):
    def start():
        model = mlp()
        return model, torch.optim.AdamW(model.parameters(), lr=0.01, fused=True)

    def advance(model, optimizer, batches):
        for batch in batches:
            optimizer.zero_grad()
            for microbatch in batch:
                model(microbatch).square().mean().backward()
            optimizer.step()

    batches, original, resumed = randn(6, 2, 5, 32), start(), start()
    advance(*original, batches[:3])
    torch.save([part.state_dict() for part in original], tmp_path / "state")
    advance(*original, batches[3:])
    for part, state in zip(resumed, torch.load(tmp_path / "state"), strict=True):
        part.load_state_dict(state)
    advance(*resumed, batches[3:])
    assert_identical(resumed[0].state_dict(), original[0].state_dict())


def test_compiles_whole_and_follows_the_weights():
    model, x, grad = mlp(), randn(9, 32), randn(9, 32)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1, fused=True)
    for tokens in 9, 5:
        batch = x[:tokens], grad[:tokens]
        assert_identical(results(model, *batch, compiled), results(model, *batch))
        optimizer.step()


def test_runs_on_the_meta_device():
    layer = Fp8Linear(32, 16, device="meta")
    x, grad = torch.empty(5, 32, device="meta"), torch.empty(5, 16, device="meta")
    assert [t.shape for t in results(layer, x, grad)] == [(5, 16), (5, 32), (16, 32), (16,)]


@pytest.mark.gpu
def test_no_host_sync():
    model, x, grad = mlp(), randn(9, 32), randn(9, 32)
    results(copy.deepcopy(model), x, grad)  # Compiles the kernels.
    torch.cuda.set_sync_debug_mode("error")
    try:
        actual = results(model, x, grad)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(tensor.isfinite().all() for tensor in actual)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ((30, 16), "in_features must be a positive multiple of 16.*got 30"),
        ((16, 50257), "out_features must be a positive multiple of 16.*got 50257"),
        ((0, 16), "in_features must be a positive multiple of 16.*got 0"),
    ],
)
def test_feature_sizes_that_an_h100_rejects(sizes, message):
    with pytest.raises(ValueError, match=message):
        Fp8Linear(*sizes)


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (torch.zeros(4, 16), ValueError, r"input must be \(\.\.\., 32\), got \(4, 16\)"),
        (torch.zeros(()), ValueError, r"input must be \(\.\.\., 32\), got \(\)"),
        (torch.zeros(4, 32).double(), TypeError, "input must be float32.*got torch.float64"),
        (torch.zeros(4, 32).half(), TypeError, "outside autocast, input must be torch.float32"),
        (torch.zeros(4, 32, device="meta"), ValueError, "input must be on cpu.*got meta"),
    ],
)
def test_bad_input(x, error, message):
    with pytest.raises(error, match=message):
        Fp8Linear(32, 16)(x)


def test_a_second_derivative_is_refused():
    x = randn(4, 32, requires_grad=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(mlp()(x).sum(), x, create_graph=True)
