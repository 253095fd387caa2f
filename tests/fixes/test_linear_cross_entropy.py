"""`badgrad.linear_cross_entropy` against a linear layer and `F.cross_entropy` in float64."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import badgrad
from badgrad.fixes.linear_cross_entropy import chunks_save_memory, run_chunks
from badgrad.fixes.wide_sum import add_product, allocate_sum, float32_parts, round_sum
from badgrad.measure.memory import peak_allocated
from badgrad.measure.traffic import count_traffic
from badgrad.reader.expect import relative_error
from support import DEVICE

REDUCTIONS = ["mean", "sum", "none"]


def unfused(hidden, head, target, bias=None, weight=None, **options):
    weight = None if weight is None else weight.to(hidden.dtype)
    return F.cross_entropy(F.linear(hidden, head, bias), target, weight=weight, **options)


def batch(rows=6, width=2, classes=37, dtype=torch.float32):
    shapes = (rows, width), (classes, width), (classes,)
    tensors = [torch.randn(shape, device=DEVICE).mul(0.6).to(dtype) for shape in shapes]
    return tensors, torch.randint(classes, (rows,), device=DEVICE)


def results(fn, tensors, target, trained=(True, True, True), scale=3.0, **options):
    leaves = [
        t if t is None else t.detach().requires_grad_(train)
        for t, train in zip(tensors, trained, strict=True)
    ]
    loss = fn(*leaves[:2], target, bias=leaves[2], **options)
    upstream = scale * torch.arange(1, loss.numel() + 1, device=DEVICE).view(loss.shape)
    wanted = [leaf for leaf in leaves if leaf is not None and leaf.requires_grad]
    return loss, *(torch.autograd.grad(loss, wanted, upstream.to(loss.dtype)) if wanted else ())


def assert_matches(tensors, target, fn=badgrad.linear_cross_entropy, limit=1e-5, **options):
    before = [t if t is None else t.clone() for t in tensors]
    ours = results(fn, tensors, target, **options)
    exact = results(
        unfused, [t if t is None else t.double() for t in tensors], target, **options
    )
    for found, expected in zip(ours, exact, strict=True):
        assert relative_error(found, expected) < limit
    torch.testing.assert_close(tensors, before, rtol=0, atol=0)
    return ours


@settings(max_examples=50)
@given(
    seed=st.integers(0, 2**16),
    rows=st.integers(1, 9),
    width=st.sampled_from([1, 3, 8]),  # Only the narrow ones are cut into chunks.
    classes=st.sampled_from([5, 16, 37, 259]),
    dtype=st.sampled_from([torch.float32, torch.float16, torch.bfloat16]),
    biased=st.booleans(),
    weighted=st.booleans(),
    strided=st.booleans(),
    trained=st.tuples(*3 * [st.booleans()]),
    reduction=st.sampled_from(REDUCTIONS),
    label_smoothing=st.sampled_from([0.0, 0.1]),
    ignore_index=st.sampled_from([-100, 77777]),
)
def test_any_mix_of_options(
    seed, rows, width, classes, dtype, biased, weighted, strided, **options
):
    torch.manual_seed(seed)
    tensors, target = batch(rows, width, classes, dtype)
    if strided:
        tensors = [t.repeat_interleave(2, -1)[..., ::2] for t in tensors]
    target[1::3] = options["ignore_index"]
    found = assert_matches(
        tensors if biased else [*tensors[:2], None],
        target,
        limit=max(3 * torch.finfo(dtype).eps, 1e-5),
        weight=torch.rand(classes, device=DEVICE) + 0.5 if weighted else None,
        **options,
    )
    assert {tensor.dtype for tensor in found} == {dtype}


def test_frozen_hidden_states_still_train_the_head():
    _, grad_head, grad_bias = assert_matches(*batch(), trained=(False, True, True))
    assert grad_head.any()
    assert grad_bias.any()


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_every_backward_gives_the_same(reduction):
    (hidden, head, _), target = batch()
    leaves = hidden.requires_grad_(), head.requires_grad_()
    loss = 3 * badgrad.linear_cross_entropy(*leaves, target, reduction=reduction).sum()
    first, second, last = (
        torch.autograd.grad(loss, leaves, retain_graph=k) for k in (True, True, False)
    )
    torch.testing.assert_close((second, last), (first, first), rtol=0, atol=0)


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_checkpointing_changes_no_bit(reduction, reentrant):
    (hidden, head, _), target = batch()
    loss_fn = partial(badgrad.linear_cross_entropy, reduction=reduction)
    grads = []
    for run in loss_fn, partial(checkpoint, loss_fn, use_reentrant=reentrant):
        leaves = [tensor.clone().requires_grad_() for tensor in (hidden, head)]
        run(leaves[0].tanh(), leaves[1], target).sum().backward()
        grads.append([leaf.grad for leaf in leaves])
    torch.testing.assert_close(*grads, rtol=0, atol=0)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("rows", [0, 3, 6])
def test_no_row_counts(rows, reduction):
    tensors, target = batch(rows)
    ours, theirs = (
        results(fn, tensors, target.fill_(-100), reduction=reduction)
        for fn in (badgrad.linear_cross_entropy, unfused)
    )
    torch.testing.assert_close(ours, theirs, equal_nan=True)


@pytest.mark.parametrize("class_weight", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_with_a_loss_scale(dtype, class_weight):
    def under_autocast(*args, **options):
        with torch.autocast(DEVICE, dtype):
            return badgrad.linear_cross_entropy(*args, **options)

    weight = torch.full((37,), class_weight, device=DEVICE)
    limit = 3 * torch.finfo(dtype).eps
    found = assert_matches(*batch(), under_autocast, limit, scale=2.0**14, weight=weight)
    assert {tensor.dtype for tensor in found} == {torch.float32}


def test_the_head_gradient_is_summed_in_float32():
    # The first and last chunks cancel. In bfloat16 they would swallow the ones between.
    hidden = torch.tensor([[4096.0], [1.0], [1.0], [-4096.0]], device=DEVICE).bfloat16()
    head = hidden.new_zeros(32, 1)
    tensors, target = [hidden, head, None], torch.zeros(4, device=DEVICE).long()
    grad_head = results(badgrad.linear_cross_entropy, tensors, target, reduction="sum")[2]
    assert grad_head.ravel().tolist() == [-3 * 2 * 31 / 32] + 31 * [3 * 2 / 32]


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_holds_a_quarter_of_the_logits_and_never_syncs(reduction):
    (hidden, head, _), target = batch(32, 1, 2048)
    with count_traffic() as traffic:
        results(badgrad.linear_cross_entropy, [hidden, head, None], target, reduction=reduction)
    assert 0.25 < traffic.peak_bytes / (32 * 2048 * 4) < 0.35
    assert traffic.host_syncs == 0


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_evaluation_computes_no_gradient(mode, monkeypatch):
    monkeypatch.delattr("badgrad.fixes.linear_cross_entropy.launch_backward")
    (hidden, head, _), target = batch()
    assert chunks_save_memory(hidden, head.requires_grad_())
    with mode():
        loss = badgrad.linear_cross_entropy(hidden, head, target)
        torch.testing.assert_close(loss, unfused(hidden, head, target))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_compiles_as_one_graph(reduction):
    torch.compiler.reset()
    compiled = torch.compile(badgrad.linear_cross_entropy, fullgraph=True, dynamic=True)
    assert_matches(*batch(6), compiled, reduction=reduction)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_matches(*batch(9), compiled, reduction=reduction)


def test_the_custom_ops_pass_opcheck():
    (hidden, head, bias), target = batch(2)
    ones, wants = torch.ones(2, device=DEVICE), [True, True, False]
    arguments = hidden, head, wants, torch.float32, bias, target, None, ones, -100, 0.0
    torch.library.opcheck(run_chunks, arguments)
    torch.library.opcheck(round_sum, (head.half(), head.half(), head.clone(), ones[0]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(1, 1), (17, 3), (259, 8)], ids=str)
def test_a_sum_is_rounded_once_inside_its_own_memory(shape, dtype):
    total, scale = torch.randn(shape, device=DEVICE), torch.tensor(0.3, device=DEVICE)
    result, overflow = allocate_sum(total, len(total), dtype)
    first, others = float32_parts(result, overflow)
    first[:], others[:] = total[: len(first)], total[len(first) :]
    round_sum(result, result, overflow, scale)
    assert torch.equal(result, (total * scale).to(dtype))


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("rows", [2, 8], ids=["whole", "in chunks"])
@pytest.mark.parametrize("autocast", [False, True])
def test_a_loss_scale_protects_small_float16_gradients(rows, reduction, autocast):
    (hidden, head, _), _ = batch(rows, 4, 64, torch.float32 if autocast else torch.float16)
    hidden[:, 0], hidden[:, 1:], head[:8, 0], head[8:, 0] = 4, 0.1, 0, -4  # 16 logits behind.
    target, weight = torch.randint(1, 8, (rows,), device=DEVICE), torch.ones(64, device=DEVICE)
    weight[0] = 1000  # For a class that is not in the batch.
    options = {"scale": 2.0**12 / rows, "weight": weight, "reduction": reduction}
    options["trained"] = False, True, False
    fused = torch.autocast(DEVICE, torch.float16, autocast)(badgrad.linear_cross_entropy)
    got = results(fused, [hidden, head, None], target, **options)[1]
    want = results(unfused, [hidden.double(), head.double(), None], target, **options)[1]
    assert relative_error(got[8:], want[8:]) < 0.05


@pytest.mark.parametrize("rows", [2, 8], ids=["whole", "in chunks"])
@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("allow_mutation", [False, True])
@pytest.mark.parametrize("kept", ["products", "everything"])
def test_inside_a_selective_checkpoint(rows, reduction, allow_mutation, kept):
    products = [torch.ops.aten.mm.default, torch.ops.aten.addmm.default]
    policy = products if kept == "products" else lambda *args, **kwargs: True
    contexts = partial(create_selective_checkpoint_contexts, policy, allow_mutation)
    fn = partial(
        checkpoint, badgrad.linear_cross_entropy, use_reentrant=False, context_fn=contexts
    )
    assert_matches(*batch(rows), fn, reduction=reduction)


class Head(torch.nn.Linear):
    def forward(self, hidden, target, loss_fn):
        return loss_fn(hidden, self.weight, target).sum()


def simulated_peak(loss_fn, rows, width, classes, dtype, autocast=None, frozen=False):
    """In one forward and backward, beyond the weight and the batch."""
    head = Head(width, classes, bias=False, device="meta", dtype=dtype)
    head.requires_grad_(not frozen).register_parameter("x", torch.nn.Parameter(torch.ones(1)))
    hidden = torch.empty(rows, width, dtype=dtype, device="meta", requires_grad=True)
    timeline = badgrad.estimate_memory(
        head, (hidden, torch.empty(rows, dtype=torch.long), loss_fn),
        mixed_precision=autocast, device="cpu",
    ).timeline  # fmt: skip
    step = [m.total for m in timeline if m.step == 1 and m.phase != "optimizer"]
    return max(step) - step[0]


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    "dtypes",
    [(torch.bfloat16,), (torch.float16,), (torch.float32,), (torch.float32, torch.bfloat16)],
    ids=str,
)
def test_never_takes_more_memory_than_eager(dtypes, frozen):
    llama = [(rows, 4096, 128256) for rows in (1, 512, 2048, 4096, 8191, 8192, 16384)]
    for sizes in *llama, (2048, 768, 50257), (8192, 4096, 16384), (8192, 4096, 1000):
        ours, eager = (
            simulated_peak(fn, *sizes, *dtypes, frozen=frozen)
            for fn in (badgrad.linear_cross_entropy, unfused)
        )
        assert ours <= (0.3 if sizes == llama[-1] and len(dtypes) == 1 else 1) * eager, sizes


def test_the_llama_head_takes_half_of_the_logits_and_gradients_that_a_compiler_holds():
    rows, width, classes = 16384, 4096, 128256
    peak = simulated_peak(badgrad.linear_cross_entropy, rows, width, classes, torch.bfloat16)
    assert peak < 0.5 * 2 * (rows * classes + classes * width + rows * width)


def test_the_head_gradient_takes_four_bytes_a_weight_in_all(monkeypatch):
    width = 1024 if DEVICE == "cuda" else 32  # A GPU's allocator rounds sizes up.
    monkeypatch.setattr("badgrad.fixes.linear_cross_entropy.CHUNK_ROWS", width // 8)
    (hidden, head, _), target = batch(2 * width, width, 32 * width, torch.bfloat16)
    run = partial(results, badgrad.linear_cross_entropy, [hidden, head, None], target)
    assert 4 < peak_allocated(run, DEVICE) / head.numel() < 5.7


def test_the_module_passes_its_options():
    options = {"ignore_index": 3, "reduction": "sum", "label_smoothing": 0.2}
    weight = torch.rand(37, device=DEVICE)
    (hidden, head, bias), target = batch()
    target[0] = 3
    torch.testing.assert_close(
        badgrad.LinearCrossEntropyLoss(weight, **options)(hidden, head, target, bias=bias),
        unfused(hidden, head, target, bias, weight, **options),
    )


def test_double_backward_is_refused():
    (hidden, head, _), target = batch()
    loss = badgrad.linear_cross_entropy(hidden.requires_grad_(), head, target)
    with pytest.raises(RuntimeError, match="no double backward"):
        torch.autograd.grad(loss, hidden, create_graph=True)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"hidden": torch.zeros(2, 4, 8)}, ValueError, r"\(rows, width\), got \(2, 4, 8\)"),
        ({"hidden": torch.zeros(4, 8).double()}, TypeError, "hidden must be float32"),
        ({"head_weight": torch.zeros(8, 37)}, ValueError, r"\(classes, 8\), got \(8, 37\)"),
        ({"head_weight": torch.nn.Linear(8, 37)}, TypeError, "tensor, got Linear"),
        ({"head_weight": torch.zeros(37, 8).half()}, TypeError, "outside autocast"),
        ({"bias": torch.zeros(1)}, ValueError, r"bias must have shape \(37,\)"),
        ({"bias": torch.zeros(37, device="meta")}, ValueError, "bias is on meta"),
        ({"target": torch.zeros(3).long()}, ValueError, r"target must have shape \(4,\)"),
        ({"reduction": "avg"}, ValueError, "reduction must be"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    arguments = {"hidden": torch.zeros(4, 8), "head_weight": torch.zeros(37, 8)}
    with pytest.raises(error, match=message):
        badgrad.linear_cross_entropy(**arguments | {"target": torch.zeros(4).long()} | change)


@pytest.mark.parametrize(("capability", "widened"), [((7, 5), True), ((8, 0), False)])
def test_a_card_without_a_widening_product_gets_float32_operands(
    monkeypatch, capability, widened
):
    dtypes, a = set(), torch.ones(4, 4, dtype=torch.bfloat16)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch, "addmm", lambda total, a, b, **_: dtypes.add(a.dtype))
    add_product(a.float(), a, a, False)
    assert dtypes == {torch.float32 if widened else torch.bfloat16}
