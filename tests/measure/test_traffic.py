"""The counter behind the book's passes, peak memory and host syncs."""

from functools import partial

import pytest
import torch
import triton
import triton.language as tl

import badgrad
from badgrad.fixes.swiglu_kernels import launch_gate
from badgrad.measure.traffic import Traffic, count_traffic
from badgrad.reader.loss_costs import count_costs, time_costs
from support import DEVICE, run_python

THREE_PASSES = {"passes": 3, "passes, scaled loss": 3, "peak memory": 1, "host syncs": 0}


def batch(classes=4099):
    return torch.randn(2, classes, device=DEVICE), torch.tensor([1, 2], device=DEVICE)


def test_pytorch_ops():
    x = torch.ones(1000, device=DEVICE)
    with count_traffic() as traffic:
        torch.zeros_like(x)  # One write, and freed at once.
        x.view(10, 100).neg().mul_(2)  # Two reads and two writes.
        x[0].item()
    assert traffic == Traffic(bytes_moved=5 * 4000 + 4, peak_bytes=2 * 4000, host_syncs=1)


@triton.jit
def fill_rows(pointer, rows):
    for row in range(rows):
        tl.store(pointer + 16 * row + tl.arange(0, 16), 1.0)


def test_a_kernel_with_a_loop_and_a_buffer_that_no_op_has_seen():
    x = torch.zeros(4, 16, device=DEVICE)
    with count_traffic() as traffic:
        fill_rows[(1,)](x, 3)
    assert traffic == Traffic(bytes_moved=3 * 64, peak_bytes=4 * 64)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_cross_entropy_takes_three_passes_one_buffer_and_no_sync(reduction):
    loss_fn = partial(badgrad.cross_entropy, reduction=reduction, label_smoothing=0.1)
    assert count_costs(loss_fn, *batch()) == THREE_PASSES


def test_pytorchs_loss_is_not_charged_for_what_it_only_indexes():
    # Two for log_softmax, one for nll_loss's gradient, and three for log_softmax's.
    assert count_costs(torch.nn.functional.cross_entropy, *batch())["passes"] == 6


def test_a_kept_reference_shows_as_a_second_buffer():
    kept = []
    costs = count_costs(lambda x, y: kept.append(x) or badgrad.cross_entropy(x, y), *batch())
    assert costs == THREE_PASSES | {"peak memory": 2}


def test_counts_compiled_kernels_and_leaves_them_compilable(tmp_path):
    """What happens on a GPU, where the interpreter is off."""
    code = f"""
import contextlib, torch
from badgrad.measure import machine_code
from badgrad.fixes import cross_entropy as fix, cross_entropy_kernels as kernels
from badgrad.reader.loss_costs import count_costs

logits, target = torch.randn(2, 4099), torch.tensor([1, 2])
kernels.launch_device = lambda *_: contextlib.nullcontext()
costs = count_costs(fix.cross_entropy, logits, target)
assert costs == {THREE_PASSES}, costs
with machine_code.compiled_launches(kernels) as launches:
    fix.cross_entropy(logits, target)
assert "LDG.E.128" in launches[0]["instructions"]
"""
    run_python(code, TRITON_CACHE_DIR=str(tmp_path))


@pytest.mark.gpu
def test_cuda_itself_sees_no_sync():
    logits, target = batch()
    weight = torch.rand(4099, device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        badgrad.cross_entropy(logits.requires_grad_(), target, weight=weight).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert logits.grad.isfinite().all()


@pytest.mark.gpu
def test_timing_runs():
    assert list(time_costs(badgrad.cross_entropy, *batch())) == ["ms", "ms, scaled loss"]


def test_an_op_of_ours_that_takes_a_list_is_counted():
    gate, up = torch.randn(2, 4, 256, device=DEVICE)
    with count_traffic() as traffic:
        launch_gate([gate, up])
    assert traffic.bytes_moved == 3 * gate.nbytes
