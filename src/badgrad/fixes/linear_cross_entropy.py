"""The output projection and its cross entropy as one op, on a part of the rows at a time."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from badgrad.fixes.cross_entropy import (
    LossOptions,
    allocate_rows,
    check_options,
    check_tensors,
    launch_backward,
    launch_forward,
    refuse_double_backward,
)
from badgrad.fixes.ownership import is_sole_owner, release_saved_tensors


@torch.library.custom_op("badgrad::add_product", mutates_args=("total",))
def add_product(total: Tensor, a: Tensor, b: Tensor, keep: bool) -> None:
    """Set the float32 `total` to a @ b, plus its old value if `keep`, without rounding."""
    if a.is_cuda and a.dtype != torch.float32:
        torch.addmm(total, a, b, out_dtype=torch.float32, beta=int(keep), out=total)
    else:  # Only CUDA has a product whose output is wider than its operands.
        total.addmm_(a.float(), b.float(), beta=int(keep))


def allocate_results(
    hidden: Tensor, head: Tensor, wants: list[bool], *_: object
) -> list[Tensor]:
    """Losses, statistics, and float32 gradients, which are empty where they are not wanted."""
    shapes = hidden.shape, head.shape, head.shape[:1]
    allocate = hidden.new_empty if hidden.shape[0] else hidden.new_zeros
    grads = [
        allocate(s if w else 0, dtype=torch.float32) for s, w in zip(shapes, wants, strict=True)
    ]
    return [*allocate_rows(hidden), *grads]


def run_chunks(
    hidden: Tensor, head: Tensor, wants: list[bool], bias: Tensor | None, target: Tensor,
    weight: Tensor | None, grad_loss: Tensor, dtype: torch.dtype, ignore_index: int,
    smoothing: float,
) -> list[Tensor]:  # fmt: skip
    """Make a chunk of logits, take its loss, turn it into its gradient, and pass that on."""
    results = allocate_results(hidden, head, wants)
    loss, stats, grad_hidden, grad_head, grad_bias = results
    grad_bias.zero_()
    head, bias = head.to(dtype), None if bias is None else bias.to(dtype)
    # Each chunk reads and writes all of grad_head, so chunks should be few.
    size = min(max((len(hidden) + 3) // 4, 1), 4096)
    for start in range(0, len(hidden), size):
        rows = slice(start, start + size)
        part, labels = hidden[rows].to(dtype), target[rows]
        with torch.autocast("cuda" if part.is_cuda else "cpu", enabled=False):
            logits = F.linear(part, head, bias)
        loss[rows], stats[rows] = launch_forward(
            logits, labels, weight, ignore_index, smoothing
        )
        if any(wants):  # These logits were made here, so nothing else can have seen them.
            per_row = stats[rows], grad_loss[rows]
            launch_backward(logits, logits, labels, weight, *per_row, ignore_index, smoothing)
        if wants[0]:
            add_product(grad_hidden[rows], logits, head, False)
        if wants[1]:
            add_product(grad_head, logits.T, part, start > 0)
        if wants[2]:
            grad_bias += logits.sum(0, dtype=torch.float32)
        del logits  # Before the next chunk is made.
    return results


# The compiler gets the loop as one op, so it neither unrolls it nor keeps its chunks.
opaque_chunks = torch.library.custom_op("badgrad::loss_chunks", run_chunks, mutates_args=())
allocate_fake_chunks = opaque_chunks.register_fake(allocate_results)


def scale_gradient(grad: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
    if torch.compiler.is_compiling():
        return (grad * scale).to(dtype)
    reuse = grad.dtype == dtype and is_sole_owner(grad)
    return torch.mul(grad, scale, out=grad if reuse else torch.empty_like(grad, dtype=dtype))


class HeadLoss(torch.autograd.Function):
    """The summed loss, or one for each row, and the rows' statistics.

    A sum's gradients are known but for one factor, so forward computes and saves them.
    Rows with factors of their own cannot share `grad_head`, so their backward starts again.
    """

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, head: Tensor, bias: Tensor | None, target: Tensor,
        weight: Tensor | None, summed: bool, training: bool, dtype: torch.dtype,
        ignore_index: int, smoothing: float,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        ctx.options, ctx.summed = (dtype, ignore_index, smoothing), summed
        ctx.dtypes = hidden.dtype, head.dtype, None if bias is None else bias.dtype
        wants = [summed and training and need for need in ctx.needs_input_grad[:3]]
        ones = hidden.new_ones((), dtype=torch.float32).expand(target.shape)
        run = opaque_chunks if torch.compiler.is_compiling() else run_chunks
        loss, stats, *grads = run(hidden, head, wants, bias, target, weight, ones, *ctx.options)
        ctx.save_for_backward(*(grads if summed else (hidden, head, bias, target, weight)))
        ctx.mark_non_differentiable(stats)
        return loss.sum() if summed else loss, stats

    @staticmethod
    def backward(ctx: Any, grad_loss: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        refuse_double_backward()
        wants = list(ctx.needs_input_grad[:3])
        if ctx.summed:
            grads = [grad.detach() for grad in ctx.saved_tensors]
            release_saved_tensors(ctx)
            scale = grad_loss
        else:
            hidden, head, bias, target, weight = ctx.saved_tensors
            run = opaque_chunks if torch.compiler.is_compiling() else run_chunks
            grads = run(hidden, head, wants, bias, target, weight, grad_loss, *ctx.options)[2:]
            scale = grad_loss.new_ones(())
        scaled = [
            scale_gradient(grad, scale, dtype) if want else None
            for grad, dtype, want in zip(grads, ctx.dtypes, wants, strict=True)
        ]
        return *scaled, *[None] * 7


def check_head(hidden: Tensor, head_weight: Tensor, bias: Tensor | None) -> torch.dtype:
    """Returns the dtype that `F.linear` would give the logits."""
    given = {"hidden": hidden, "head_weight": head_weight}
    for name, tensor in (given if bias is None else given | {"bias": bias}).items():
        if not isinstance(tensor, Tensor) or hasattr(tensor, "device_mesh"):
            raise TypeError(f"{name} must be a local tensor, got {type(tensor).__name__}")
        if tensor.device != hidden.device:
            raise ValueError(f"{name} is on {tensor.device}, but hidden is on {hidden.device}")
        if tensor.dtype not in (torch.float32, torch.float16, torch.bfloat16):
            raise TypeError(f"{name} must be float32, float16 or bfloat16, got {tensor.dtype}")
    if hidden.dim() != 2:
        raise ValueError(
            f"hidden must have shape (rows, width), got {tuple(hidden.shape)}; merge batch "
            "and sequence with hidden.flatten(0, -2)"
        )
    if head_weight.dim() != 2 or head_weight.shape[1] != hidden.shape[1]:
        raise ValueError(
            f"head_weight must have shape (classes, {hidden.shape[1]}), "
            f"got {tuple(head_weight.shape)}"
        )
    if bias is not None and bias.shape != head_weight.shape[:1]:
        raise ValueError(f"bias must have shape ({len(head_weight)},), got {tuple(bias.shape)}")
    if not hidden.is_meta and torch.is_autocast_enabled(hidden.device.type):
        return torch.get_autocast_dtype(hidden.device.type)
    for name, other in ("head_weight", head_weight), ("bias", bias):
        if other is not None and other.dtype != hidden.dtype:
            raise TypeError(
                f"outside autocast, {name} must be {hidden.dtype}, got {other.dtype}"
            )
    return hidden.dtype


def linear_cross_entropy(
    hidden: Tensor,
    head_weight: Tensor,
    target: Tensor,
    *,
    bias: Tensor | None = None,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`cross_entropy(F.linear(hidden, head_weight, bias), target)`, without all the logits.

    Takes (N, H) hidden states, a (V, H) head and (N,) class indices, and writes to none.
    """
    dtype = check_head(hidden, head_weight, bias)
    logits_like = hidden.new_empty(()).expand(hidden.shape[0], head_weight.shape[0])
    check_tensors(logits_like, target, weight)
    check_options(ignore_index, reduction, label_smoothing)
    unit: Tensor | float = 1.0
    if weight is not None:
        # No loss scale reaches a gradient made in forward, so keep it within float16's range.
        unit = weight.float().abs().max().clamp(min=2.0**-100)
        weight = (weight.float() / unit).contiguous()
    loss: Tensor
    loss, stats = HeadLoss.apply(
        hidden, head_weight, bias, target.long().contiguous(), weight, reduction != "none",
        torch.is_grad_enabled(), dtype, int(ignore_index), float(label_smoothing),
    )  # fmt: skip
    if reduction == "mean":
        # The mean of nothing is NaN, but as in PyTorch its gradients are zero.
        count = stats[:, 0].sum()
        loss = torch.where(count == 0, torch.nan, loss / torch.where(count == 0, 1.0, count))
    else:
        loss = loss * unit
    autocast = not hidden.is_meta and torch.is_autocast_enabled(hidden.device.type)
    return loss if autocast else loss.to(dtype)


class LinearCrossEntropyLoss(LossOptions):
    """`linear_cross_entropy` as a module. The head stays the model's, so it can be tied."""

    def forward(
        self, hidden: Tensor, head_weight: Tensor, target: Tensor, *, bias: Tensor | None = None
    ) -> Tensor:
        return linear_cross_entropy(hidden, head_weight, target, bias=bias, **self._options())
