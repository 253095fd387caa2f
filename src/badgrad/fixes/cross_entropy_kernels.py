"""The two Triton kernels of cross entropy, and their launchers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from badgrad.fixes.launch import launch_device
from badgrad.fixes.loss_arguments import assert_in_bounds

# In the loops, exp2(x * LOG2_E) saves the three instructions that exp spends on denormals.
LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def split_row(
    row_start: tl.tensor, n_classes: tl.tensor, LANES: tl.constexpr, VECTOR: tl.constexpr
) -> tl.tuple:
    """Cut a row into a body of whole, aligned vectors and the few columns on either side."""
    body_start = (row_start + VECTOR - 1) // VECTOR * VECTOR
    n_before = (body_start - row_start).to(tl.int32)
    n_body = tl.maximum(n_classes - n_before, 0) // VECTOR * VECTOR
    lanes = tl.arange(0, LANES)[:, None]
    edge_cols = tl.where(lanes < n_before, lanes, lanes + n_body)
    return body_start, n_before, n_body, edge_cols


@triton.jit
def load_logits(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(pointers, mask, other=float("-inf")).to(tl.float32)


@triton.jit
def load_weights(weight_ptr: tl.tensor, cols: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return 1.0 if weight_ptr is None else tl.load(weight_ptr + cols, mask, other=0.0)


@triton.jit
def fold_tile(
    lane_max: tl.tensor, lane_rest: tl.tensor, logits: tl.tensor, is_target: tl.tensor
) -> tl.tuple:
    """One step of online softmax. Each lane has its own maximum, so no thread waits."""
    logits = tl.where(is_target, float("-inf"), logits)
    new_max = tl.maximum(lane_max, tl.max(logits, axis=1))
    tile_rest = tl.sum(tl.exp2((logits - new_max[:, None]) * LOG2_E), axis=1)
    return new_max, lane_rest * tl.exp2((lane_max - new_max) * LOG2_E) + tile_rest


@triton.jit
def sum_gaps(
    pivot: tl.tensor, logits: tl.tensor, weight_ptr: tl.tensor, cols: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    gaps = tl.where(mask, pivot - logits, 0.0)
    return tl.sum(gaps * load_weights(weight_ptr, cols, mask), axis=1)


@triton.jit
def scan_row(
    logits_ptr: tl.tensor, weight_ptr: tl.tensor, row_start: tl.tensor, n_classes: tl.tensor,
    target: tl.tensor, target_logit: tl.tensor,
    SMOOTH: tl.constexpr, LANES: tl.constexpr, VECTOR: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Read a row once, for its maximum and `rest`, the sum of exp(logit - max) off the target.

    Label smoothing also needs `gap`, the weighted sum of target_logit - logit.
    """
    body_start, n_before, n_body, edge_cols = split_row(row_start, n_classes, LANES, VECTOR)
    # Finite starting points, because -inf minus -inf is NaN.
    pivot = tl.where(target_logit == float("-inf"), 0.0, target_logit)
    lane_rest = tl.full([LANES], 0.0, tl.float32)
    lane_max = lane_rest + tl.maximum(target_logit, -3.4028234e38)

    in_edge = edge_cols < n_classes
    edge = load_logits(logits_ptr + row_start + edge_cols, in_edge)
    lane_max, lane_rest = fold_tile(lane_max, lane_rest, edge, edge_cols == target)
    lane_gap = tl.full([LANES], 0.0, tl.float32)
    if SMOOTH:
        lane_gap += sum_gaps(pivot, edge, weight_ptr, edge_cols, in_edge)

    tile = tl.arange(0, LANES)[:, None] * VECTOR + tl.arange(0, VECTOR)[None, :]
    for start in range(0, n_body, LANES * VECTOR):
        offsets = start + tile
        cols, in_body = n_before + offsets, offsets < n_body
        logits = load_logits(logits_ptr + body_start + offsets, in_body)
        lane_max, lane_rest = fold_tile(lane_max, lane_rest, logits, cols == target)
        if SMOOTH:
            lane_gap += sum_gaps(pivot, logits, weight_ptr, cols, in_body)

    row_max = tl.max(lane_max)
    return row_max, tl.sum(lane_rest * tl.exp(lane_max - row_max)), tl.sum(lane_gap)


@triton.jit
def log1p(x: tl.tensor) -> tl.tensor:
    """log(1 + x), with the rounding of 1 + x divided out. The interpreter has no libdevice."""
    kept = (1 + x) - 1
    return tl.where(kept == 0, x, tl.log(1 + x) * (x / tl.where(kept == 0, 1.0, kept)))


@triton.jit
def forward_kernel(
    logits_ptr: tl.tensor, target_ptr: tl.tensor, weight_ptr: tl.tensor,
    weight_sum_ptr: tl.tensor, loss_ptr: tl.tensor, stats_ptr: tl.tensor, valid_ptr: tl.tensor,
    row_stride: tl.tensor, n_classes: tl.tensor, ignore_index: tl.tensor, smoothing: tl.tensor,
    SMOOTH: tl.constexpr, LANES: tl.constexpr, VECTOR: tl.constexpr,
) -> None:  # fmt: skip
    """One block a row. It writes the row's loss and four statistics, and never the logits."""
    row = tl.program_id(0).to(tl.int64)
    target = tl.load(target_ptr + row)
    if target == ignore_index:
        return  # The row's loss and statistics stay zero.
    if (target < 0) | (target >= n_classes):
        tl.store(valid_ptr, 0)  # The launcher raises for this.
        return
    target = target.to(tl.int32)
    target_weight = 1.0 if weight_ptr is None else tl.load(weight_ptr + target)
    target_logit = tl.load(logits_ptr + row * row_stride + target).to(tl.float32)

    row_max, rest, gap = scan_row(
        logits_ptr, weight_ptr, row * row_stride, n_classes, target, target_logit,
        SMOOTH, LANES, VECTOR,
    )  # fmt: skip
    target_exp = tl.exp(target_logit - row_max)
    total = rest + target_exp
    # On a confident row `total` rounds to 1, and only `rest` still holds the answer.
    nll = (row_max - target_logit) + log1p(rest + (target_exp - 1))
    hard = (1 - smoothing) * target_weight
    loss, exp_scale, target_grad = hard * nll, hard / total, -hard * rest / total
    if SMOOTH:
        share = smoothing / n_classes
        soft = smoothing if weight_ptr is None else share * tl.load(weight_sum_ptr)
        loss += soft * nll + share * gap
        exp_scale += soft / total
        target_grad += soft * target_exp / total - share * target_weight

    tl.store(loss_ptr + row, loss)
    tl.store(stats_ptr + row * 4, target_weight)  # For the mean; the rest are for backward.
    tl.store(stats_ptr + row * 4 + 1, row_max)
    tl.store(stats_ptr + row * 4 + 2, exp_scale)
    tl.store(stats_ptr + row * 4 + 3, target_grad)


@triton.jit
def tile_gradient(
    logits: tl.tensor, cols: tl.tensor, mask: tl.tensor, target: tl.tensor,
    stats: tl.tuple, weight_ptr: tl.tensor, SMOOTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    row_max, exp_scale, target_grad, share = stats
    grad = tl.exp2((logits - row_max) * LOG2_E) * exp_scale
    if SMOOTH:
        grad -= share * load_weights(weight_ptr, cols, mask)
    return tl.where(cols == target, target_grad, grad)


@triton.jit
def backward_kernel(
    grad_ptr: tl.tensor, logits_ptr: tl.tensor, target_ptr: tl.tensor, weight_ptr: tl.tensor,
    stats_ptr: tl.tensor, grad_loss_ptr: tl.tensor, grad_loss_stride: tl.tensor,
    row_stride: tl.tensor, n_classes: tl.tensor, ignore_index: tl.tensor, smoothing: tl.tensor,
    SAME_STRIDE: tl.constexpr, SMOOTH: tl.constexpr, LANES: tl.constexpr, VECTOR: tl.constexpr,
) -> None:  # fmt: skip
    """`grad_ptr` may be `logits_ptr`: each element is read once, just before it is written."""
    row = tl.program_id(0).to(tl.int64)
    target = tl.load(target_ptr + row)
    counted = target != ignore_index  # An ignored row is not read, and is written as zeros.
    target = target.to(tl.int32)
    grad_loss = tl.load(grad_loss_ptr + row * grad_loss_stride, counted, other=0.0)
    stats = (
        tl.load(stats_ptr + row * 4 + 1),
        tl.load(stats_ptr + row * 4 + 2) * grad_loss,
        tl.load(stats_ptr + row * 4 + 3) * grad_loss,
        smoothing / n_classes * grad_loss,
    )
    row_start = row * row_stride
    body_start, n_before, n_body, edge_cols = split_row(row_start, n_classes, LANES, VECTOR)
    # Limits, not `mask & counted`, which Triton 3.9's interpreter turns into integers.
    n_read, n_body_read = tl.where(counted, n_classes, 0), tl.where(counted, n_body, 0)

    in_edge = edge_cols < n_classes
    edge = load_logits(logits_ptr + row_start + edge_cols, edge_cols < n_read)
    edge_grad = tile_gradient(edge, edge_cols, in_edge, target, stats, weight_ptr, SMOOTH)
    grad_row_start = row_start if SAME_STRIDE else row * n_classes
    tl.store(grad_ptr + grad_row_start + edge_cols, edge_grad, in_edge)

    # Equal at the same stride, but the compiler can only prove that the first is aligned.
    grad_start = body_start if SAME_STRIDE else grad_row_start + n_before
    tile = tl.arange(0, LANES)[:, None] * VECTOR + tl.arange(0, VECTOR)[None, :]
    for start in range(0, n_body, LANES * VECTOR):
        offsets = start + tile
        cols, in_body = n_before + offsets, offsets < n_body
        logits = load_logits(logits_ptr + body_start + offsets, offsets < n_body_read)
        grad = tile_gradient(logits, cols, in_body, target, stats, weight_ptr, SMOOTH)
        tl.store(grad_ptr + grad_start + offsets, grad, in_body)


def tiling(logits: Tensor) -> dict[str, int]:
    """A lane moves one 16-byte vector a step, and a thread runs up to four lanes at once."""
    vector = 16 // logits.element_size()
    lanes = min(max(triton.next_power_of_2(logits.shape[1] // vector), 32), 512)
    return {"VECTOR": vector, "LANES": lanes, "num_warps": max(lanes // 128, 1)}


@torch.library.custom_op("badgrad::cross_entropy_rows", mutates_args=())
def launch_forward(
    logits: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, smoothing: float
) -> tuple[Tensor, Tensor]:
    """(N, V) logits with unit column stride in; (N,) losses and (N, 4) statistics out."""
    loss, stats = allocate_rows(logits)
    weight_sum = weight.sum() if weight is not None and smoothing > 0 else None
    valid = target.new_ones(())
    with launch_device(forward_kernel, logits):
        forward_kernel[(len(logits),)](
            logits, target, weight, weight_sum, loss, stats, valid,
            logits.stride(0), logits.shape[1], ignore_index, smoothing,
            SMOOTH=smoothing > 0, **tiling(logits),
        )  # fmt: skip
    assert_in_bounds(valid, target, logits.shape[1], ignore_index)
    return loss, stats


@launch_forward.register_fake
def allocate_rows(logits: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    loss = logits.new_zeros(logits.shape[0], dtype=torch.float32)
    return loss, loss.new_zeros(logits.shape[0], 4)


@torch.library.custom_op("badgrad::cross_entropy_gradient", mutates_args=("grad",))
def launch_backward(
    grad: Tensor, logits: Tensor, target: Tensor, weight: Tensor | None, stats: Tensor,
    grad_loss: Tensor, ignore_index: int, smoothing: float,
) -> None:  # fmt: skip
    """Fill `grad`, which is contiguous or is `logits`. Declared, so its version is bumped."""
    with launch_device(backward_kernel, logits):
        backward_kernel[(len(logits),)](
            grad, logits, target, weight, stats, grad_loss, grad_loss.stride(0),
            logits.stride(0), logits.shape[1], ignore_index, smoothing,
            SAME_STRIDE=logits.stride(0) == grad.stride(0), SMOOTH=smoothing > 0,
            **tiling(logits),
        )  # fmt: skip
