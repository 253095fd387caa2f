"""`badgrad.cross_entropy` against `F.cross_entropy` in float64."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import badgrad
from support import DEVICE

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
REDUCTIONS = ["mean", "sum", "none"]
LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.T.contiguous().T,
    "padded rows": lambda x: F.pad(x, (0, 3), value=math.nan)[:, : x.shape[1]],
    "misaligned": lambda x: F.pad(x.flatten(), (1, 0), value=math.nan)[1:].view(x.shape),
    "every other column": lambda x: x.repeat_interleave(2, dim=1)[:, ::2],
    "one row repeated": lambda x: x[:1].expand(x.shape),
}


def batch(rows=4, classes=37, dtype=torch.float32):
    logits = 3 * torch.randn(rows, classes, device=DEVICE)
    return logits.to(dtype), torch.randint(classes, (rows,), device=DEVICE)


def loss_and_grad(loss_fn, logits, target, upstream=None, **options):
    logits = logits.detach().requires_grad_()
    loss = loss_fn(logits, target, **options)
    upstream = torch.ones_like(loss) if upstream is None else upstream.to(loss.dtype)
    return loss.detach(), torch.autograd.grad(loss, logits, upstream)[0]


def assert_matches_float64(logits, target, upstream=None, fn=None, weight=None, **options):
    before = logits.clone()
    loss, grad = loss_and_grad(
        fn or badgrad.cross_entropy, logits, target, upstream, weight=weight, **options
    )
    weight = None if weight is None else weight.double()
    exact_loss, exact_grad = loss_and_grad(
        F.cross_entropy, logits.double(), target, upstream, weight=weight, **options
    )
    assert loss.dtype == grad.dtype == logits.dtype
    torch.testing.assert_close(logits, before, rtol=0, atol=0, equal_nan=True)
    # One unit in the last place for 16 bits, because the interpreter truncates to bfloat16.
    rtol = max(torch.finfo(logits.dtype).eps * 1.01, 1e-5)
    for ours, exact in (loss, exact_loss), (grad, exact_grad):
        # The smoothed gradient is a difference, so its error scales with the terms.
        atol = 1e-6 if options.get("label_smoothing") else 1e-7
        torch.testing.assert_close(ours.double(), exact, rtol=rtol, atol=atol, equal_nan=True)


@settings(max_examples=120)
@given(
    seed=st.integers(0, 2**16),
    rows=st.integers(1, 5),
    classes=st.integers(1, 70) | st.sampled_from([255, 256, 2049, 4096, 4111]),
    dtype=st.sampled_from(DTYPES),
    layout=st.sampled_from(sorted(LAYOUTS)),
    reduction=st.sampled_from(REDUCTIONS),
    label_smoothing=st.sampled_from([0.0, 0.1, 1.0]),
    ignore_index=st.sampled_from([-100, 0, 1, 2**40]),
    weighted=st.booleans(),
)
@pytest.mark.slow
def test_any_mix_of_options(seed, rows, classes, dtype, layout, weighted, **options):
    torch.manual_seed(seed)
    logits, target = batch(rows, classes, dtype)
    target[torch.rand(rows) < 0.25] = options["ignore_index"]
    weight = torch.rand(2 * classes, device=DEVICE).add(0.1)[::2] if weighted else None
    upstream = torch.randn(2 * rows, device=DEVICE).to(dtype)[::2]
    assert_matches_float64(
        LAYOUTS[layout](logits),
        target.repeat_interleave(2)[::2],
        upstream if options["reduction"] == "none" else upstream[0],
        weight=weight,
        **options,
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_target_in_every_column_at_every_alignment(dtype):
    logits, _ = batch(8 * 19, 19, dtype)
    target = torch.arange(19, device=DEVICE).repeat_interleave(8)
    assert_matches_float64(logits, target, reduction="none")


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_real_ragged_vocabulary(dtype):
    logits, target = batch(3, 50257, dtype)
    target[1] = 50256
    weight = torch.rand(50257, device=DEVICE)
    assert_matches_float64(logits, target, weight=weight, label_smoothing=0.1)


@pytest.mark.parametrize("label_smoothing", [0.0, 0.1])
@pytest.mark.parametrize("masked", ["leading block", "all but one", "target", "whole row"])
def test_minus_infinity(masked, label_smoothing):
    logits, target = batch(2, 5000)
    target[:] = 4999
    columns = {
        "leading block": slice(4500),
        "all but one": slice(4999),
        "target": slice(4999, None),
        "whole row": slice(None),
    }
    logits[0, columns[masked]] = -math.inf
    assert_matches_float64(logits, target, reduction="none", label_smoothing=label_smoothing)


@pytest.mark.parametrize("column", [0, 20, 36])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_nan_and_infinity_spoil_their_own_row_only(value, column):
    logits, target = batch(2)
    target[0], logits[0, column] = 20, value
    assert_matches_float64(logits, target, reduction="none")


@pytest.mark.parametrize("offset", [-1e4, 1e4, torch.finfo(torch.float32).min])
def test_logits_far_from_zero(offset):
    logits, target = batch()
    assert_matches_float64(logits + offset, target, label_smoothing=0.1)


@pytest.mark.parametrize("margin", [12.0, 25.0, 60.0])
def test_a_confident_row_keeps_its_relative_precision(margin):
    logits = torch.zeros(1, 100, device=DEVICE)
    logits[0, 7] = margin
    loss, grad = loss_and_grad(badgrad.cross_entropy, logits, torch.tensor([7], device=DEVICE))
    rest = 99 * math.exp(-margin)
    assert loss.item() == pytest.approx(math.log1p(rest), rel=1e-5, abs=0)
    assert grad[0, 7].item() == pytest.approx(-rest / (1 + rest), rel=1e-5, abs=0)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("rows", [0, 3])
def test_no_row_counts(rows, reduction):
    logits, target = batch(rows)
    assert_matches_float64(logits, target.fill_(-100), reduction=reduction)


def test_an_ignored_row_is_not_read():
    logits, target = batch()
    target[1], logits[1] = -100, math.nan
    loss, grad = loss_and_grad(badgrad.cross_entropy, logits, target)
    assert loss.isfinite()
    assert not grad[1].any()


def test_byte_targets():
    logits, target = batch()
    assert_matches_float64(logits, target.byte())


def test_rows_beyond_two_to_the_31():
    # Only the pages that these rows touch are ever mapped on a CPU.
    memory = torch.empty(2**31 + 2**20, dtype=torch.float16, device=DEVICE)
    for rows, stride in (3, 2**30 + 1), (2, 2**31 + 1):
        logits, target = batch(rows, dtype=torch.float16)
        assert_matches_float64(memory.as_strided((rows, 37), (stride, 1)).copy_(logits), target)


@pytest.mark.skipif(DEVICE == "cuda", reason="a GPU runs every row, in the next test")
def test_the_last_row_of_more_than_two_to_the_31_elements(monkeypatch):
    from triton.runtime.interpreter import InterpretedFunction, interpreter_builder

    # Launch only the last block: the interpreter would take an hour over all of them.
    rows, classes, launch = 16400, 131073, InterpretedFunction.run
    monkeypatch.setattr(
        InterpretedFunction, "run", lambda *args, grid, **kw: launch(*args, grid=(1,), **kw)
    )
    monkeypatch.setattr(
        interpreter_builder,
        "set_grid_idx",
        lambda *_: setattr(interpreter_builder, "grid_idx", (rows - 1, 0, 0)),
    )
    logits = torch.empty(rows, classes, dtype=torch.float16)
    target = torch.randint(classes, (rows,))
    logits[-1].normal_()
    loss, grad = loss_and_grad(badgrad.cross_entropy, logits, target, reduction="none")
    exact = loss_and_grad(F.cross_entropy, logits[-1:].double(), target[-1:], reduction="none")
    ours = loss[-1:].double(), grad[-1:].double()
    torch.testing.assert_close(ours, exact, rtol=1e-3, atol=1e-7)


@pytest.mark.gpu
def test_more_than_two_to_the_31_elements():
    rows, classes = 16400, 131073
    logits = torch.randn(rows, classes, dtype=torch.bfloat16, device="cuda")
    target = torch.randint(classes, (rows,), device="cuda")
    loss, grad = loss_and_grad(badgrad.cross_entropy, logits, target, reduction="none")
    exact = loss_and_grad(F.cross_entropy, logits[-4:].double(), target[-4:], reduction="none")
    torch.testing.assert_close(
        (loss[-4:].double(), grad[-4:].double()), exact, rtol=8e-3, atol=0
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_gives_a_float32_loss_that_can_be_scaled(dtype):
    hidden, target = batch()
    head = torch.nn.Linear(37, 37, device=DEVICE)
    results = []
    for loss_fn in badgrad.cross_entropy, lambda x, y: F.cross_entropy(x.float(), y):
        with torch.autocast(DEVICE, dtype):
            loss = loss_fn(head(hidden), target)
        results.append((loss, torch.autograd.grad(loss * 1024, head.weight)[0]))
    (loss, grad), (exact_loss, exact_grad) = results
    torch.testing.assert_close(loss, exact_loss)
    assert (grad - exact_grad).norm() < torch.finfo(dtype).eps * exact_grad.norm()


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.slow
def test_compiles_as_one_graph(dynamic):
    torch.compiler.reset()
    compiled = torch.compile(badgrad.cross_entropy, fullgraph=True, dynamic=dynamic)
    for rows, layout in (4, "contiguous"), (5, "padded rows"), (3, "transposed"):
        logits, target = batch(rows)
        target[0] = -100
        weight = torch.rand(37, device=DEVICE)
        assert_matches_float64(
            LAYOUTS[layout](logits), target, fn=compiled, weight=weight, label_smoothing=0.1
        )


@pytest.mark.parametrize("backend", ["eager", "inductor"])
def test_compiles_behind_an_op_that_saves_the_logits(backend):
    criterion = badgrad.CrossEntropyLoss()
    scores, target = batch()
    compiled = torch.compile(
        lambda x, y: criterion(x.tanh(), y), fullgraph=True, backend=backend
    )
    torch.testing.assert_close(
        loss_and_grad(compiled, scores, target),
        loss_and_grad(lambda x, y: F.cross_entropy(x.tanh(), y), scores, target),
    )


def test_the_custom_ops_pass_opcheck():
    from badgrad.fixes.cross_entropy_kernels import launch_backward, launch_forward

    logits, target = batch(2)
    torch.library.opcheck(launch_forward, (logits, target, None, -100, 0.1))
    loss, stats = launch_forward(logits, target, None, -100, 0.1)
    grad = torch.zeros_like(logits)
    torch.library.opcheck(launch_backward, (grad, logits, target, None, stats, loss, -100, 0.1))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_evaluation(mode):
    with mode():
        logits, target = batch()
        loss = badgrad.cross_entropy(logits, target)
    torch.testing.assert_close(loss, F.cross_entropy(logits, target))


def test_the_module_loads_and_matches_pytorchs():
    options = {"ignore_index": 3, "reduction": "sum", "label_smoothing": 0.2}
    theirs = torch.nn.CrossEntropyLoss(torch.rand(37), **options).to(DEVICE)
    ours = badgrad.CrossEntropyLoss(torch.ones(37), **options).to(DEVICE)
    ours.load_state_dict(theirs.state_dict())
    logits, target = batch()
    target[0] = 3
    torch.testing.assert_close(ours(logits, target), theirs(logits, target))


def test_double_backward_is_refused():
    logits, target = batch()
    loss = badgrad.cross_entropy(logits.requires_grad_(), target)
    with pytest.raises(RuntimeError, match="no double backward"):
        torch.autograd.grad(loss, logits, create_graph=True)


@pytest.mark.parametrize("edited", ["logits", "target", "weight"])
def test_an_input_edited_after_forward_is_noticed(edited):
    logits, target = batch()
    inputs = {"logits": logits.requires_grad_() * 1, "target": target, "weight": logits[0] > 0}
    inputs["weight"] = inputs["weight"].float()
    loss = badgrad.cross_entropy(**inputs)
    inputs[edited].zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"logits": torch.zeros(2, 4, 37)}, ValueError, r"\(rows, classes\).*\(2, 4, 37\)"),
        ({"logits": torch.zeros(4, 0)}, ValueError, r"logits must have shape"),
        ({"logits": torch.zeros(4, 37).double()}, TypeError, "logits must be.*float64"),
        ({"logits": [[0.0]]}, TypeError, "logits must be a tensor, got list"),
        ({"target": torch.zeros(3).long()}, ValueError, r"shape \(4,\), got \(3,\)"),
        ({"target": torch.zeros(4, 1).long()}, ValueError, r"got \(4, 1\)"),
        ({"target": torch.zeros(4, 37)}, TypeError, "class indices as int64"),
        ({"target": torch.zeros(4, device="meta")}, ValueError, "target is on meta"),
        ({"weight": torch.ones(36)}, ValueError, r"weight must have shape \(37,\)"),
        ({"weight": torch.ones(37).long()}, TypeError, "weight must be floating point"),
        ({"weight": torch.ones(37, device="meta")}, ValueError, "weight is on meta"),
        ({"weight": torch.ones(37, requires_grad=True)}, ValueError, "weight.detach"),
        ({"reduction": "avg"}, ValueError, "reduction must be.*'avg'"),
        ({"ignore_index": None}, TypeError, "ignore_index must be an integer"),
        ({"label_smoothing": 1.5}, ValueError, "label_smoothing must be from 0 to 1"),
        ({"label_smoothing": math.nan}, ValueError, "label_smoothing must be from 0 to 1"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    arguments = {"logits": torch.zeros(4, 37), "target": torch.zeros(4).long()} | change
    with pytest.raises(error, match=message):
        badgrad.cross_entropy(**arguments)
