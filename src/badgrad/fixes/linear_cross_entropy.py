"""The output projection and its cross entropy as one op, on a part of the rows at a time."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from badgrad.fixes.cross_entropy import cross_entropy, refuse_double_backward
from badgrad.fixes.cross_entropy_kernels import allocate_rows, launch_backward, launch_forward
from badgrad.fixes.loss_arguments import LossOptions, check_options, check_tensors
from badgrad.fixes.ownership import is_sole_owner, release_saved_tensors
from badgrad.fixes.wide_sum import add_product, allocate_sum, float32_parts, round_sum

# Each chunk reads and writes the head's whole gradient, so smaller ones are slower.
CHUNK_ROWS = 1024


def chunks_save_memory(hidden: Tensor, head: Tensor) -> bool:
    """Chunks spare the logits, but need float32 sums, which few or short rows do not repay."""
    (rows, width), classes = hidden.shape, head.shape[0]
    trains_head = head.requires_grad and torch.is_grad_enabled()
    return classes >= 4 * width > 0 and 2 * rows >= (4 if trains_head else 1) * width


def allocate_results(
    hidden: Tensor, head: Tensor, wants: list[bool], head_dtype: torch.dtype, *_: object
) -> list[Tensor]:
    """A chunk of logits, the losses, their statistics, and room for each wanted gradient."""
    (rows, width), classes = hidden.shape, head.shape[0]
    # Matrix products are several times slower on rows that start off a 16-byte boundary.
    chunk = head.new_empty(torch.sym_min((rows + 3) // 4, CHUNK_ROWS), (classes + 7) // 8 * 8)
    return [
        chunk,
        *allocate_rows(hidden),
        hidden.new_empty(rows if wants[0] else 0, width, dtype=torch.float32),
        *allocate_sum(head, classes if wants[1] else 0, head_dtype),
        head.new_zeros(classes if wants[2] else 0, dtype=torch.float32),
    ]


# One op, so that no compiler unrolls the loop, and no checkpoint keeps a chunk to be rewritten.
@torch.library.custom_op("badgrad::loss_chunks", mutates_args=())
def run_chunks(
    hidden: Tensor, head: Tensor, wants: list[bool], head_dtype: torch.dtype,
    bias: Tensor | None, target: Tensor, weight: Tensor | None, grad_loss: Tensor,
    ignore_index: int, smoothing: float,
) -> list[Tensor]:  # fmt: skip
    """Make a chunk of logits, take its loss, turn it into its gradient, and pass that on."""
    results = allocate_results(hidden, head, wants, head_dtype)
    chunk, loss, stats, grad_hidden, *grad_head, grad_bias = results
    for start in range(0, len(hidden), len(chunk)):
        rows = slice(start, start + len(chunk))
        part, labels = hidden[rows].to(head.dtype), target[rows]
        logits = project(part, head, bias, chunk)
        loss[rows], stats[rows] = launch_forward(
            logits, labels, weight, ignore_index, smoothing
        )
        if any(wants):  # These logits were made here, so nothing else can have seen them.
            per_row = stats[rows], grad_loss[rows]
            launch_backward(logits, logits, labels, weight, *per_row, ignore_index, smoothing)
        if wants[0]:
            add_product(grad_hidden[rows], logits, head, False)
        if wants[1]:
            first, others = float32_parts(*grad_head)
            add_product(first, logits.T[: len(first)], part, start > 0)
            add_product(others, logits.T[len(first) :], part, start > 0)
        if wants[2]:
            grad_bias += logits.sum(0, dtype=torch.float32)
    chunk[:, len(head) :] = 0
    return results  # With the chunk, so that a simulation of memory counts it.


allocate_fake_chunks = run_chunks.register_fake(allocate_results)


def project(part: Tensor, head: Tensor, bias: Tensor | None, chunk: Tensor) -> Tensor:
    logits = chunk[: len(part), : len(head)]
    if bias is None:
        return torch.mm(part, head.T, out=logits)
    return torch.addmm(bias.to(head.dtype), part, head.T, out=logits)


def scale_gradient(grad: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
    if torch.compiler.is_compiling():
        return (grad * scale).to(dtype)
    reuse = grad.dtype == dtype and is_sole_owner(grad)
    return torch.mul(grad, scale, out=grad if reuse else torch.empty_like(grad, dtype=dtype))


def scale_head_gradient(result: Tensor, overflow: Tensor, scale: Tensor) -> Tensor:
    out = result if is_sole_owner(result) else torch.empty_like(result)
    round_sum(out, result, overflow, scale)
    return out


class HeadLoss(torch.autograd.Function):
    """The summed loss, or one for each row, and the rows' statistics.

    A sum's gradients are known but for one factor, so forward computes and saves them. Backward
    starts again if each row has its own factor, or in float16, where small gradients are lost
    unless the factor, a loss scale, is applied before they are rounded.
    """

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, head: Tensor, bias: Tensor | None, target: Tensor,
        weight: Tensor | None, summed: bool, training: bool, dtype: torch.dtype,
        ignore_index: int, smoothing: float,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        ctx.options, ctx.early = (ignore_index, smoothing), summed and dtype != torch.float16
        ctx.dtypes = hidden.dtype, head.dtype, None if bias is None else bias.dtype
        wants = [ctx.early and training and need for need in ctx.needs_input_grad[:3]]
        ones = hidden.new_ones((), dtype=torch.float32).expand(target.shape)
        head = head.to(dtype)
        loss, stats, *grads = run_chunks(
            hidden, head, wants, ctx.dtypes[1], bias, target, weight, ones, *ctx.options
        )[1:]
        if ctx.early:
            ctx.save_for_backward((target != ignore_index).any(), *grads)
        else:
            ctx.save_for_backward(hidden, head, bias, target, weight)
        ctx.mark_non_differentiable(stats)
        return loss.sum() if summed else loss, stats

    @staticmethod
    def backward(ctx: Any, grad_loss: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        refuse_double_backward()
        wants = list(ctx.needs_input_grad[:3])
        if ctx.early:
            has_labels, *grads = [saved.detach() for saved in ctx.saved_tensors]
            release_saved_tensors(ctx)
            # With no label the gradients are zero, though a sum divided by 0 sends infinity.
            scale = torch.where(has_labels, grad_loss, 0.0)
        else:
            hidden, head, bias, target, weight = ctx.saved_tensors
            per_row, scale = grad_loss.expand(target.shape), grad_loss.new_ones(())
            grads = run_chunks(
                hidden, head, wants, ctx.dtypes[1], bias, target, weight, per_row, *ctx.options
            )[3:]
        return (
            scale_gradient(grads[0], scale, ctx.dtypes[0]) if wants[0] else None,
            scale_head_gradient(grads[1], grads[2], scale) if wants[1] else None,
            scale_gradient(grads[3], scale, ctx.dtypes[2]) if wants[2] else None,
            *[None] * 7,
        )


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
    """`cross_entropy(F.linear(hidden, head_weight, bias), target)`, in less memory.

    Takes (N, H) hidden states, a (V, H) head and (N,) class indices, and writes to none.
    """
    dtype = check_head(hidden, head_weight, bias)
    logits_like = hidden.new_empty(()).expand(hidden.shape[0], head_weight.shape[0])
    check_tensors(logits_like, target, weight)
    check_options(ignore_index, reduction, label_smoothing)
    if not chunks_save_memory(hidden, head_weight):
        return cross_entropy(
            F.linear(hidden, head_weight, bias), target, weight=weight,
            ignore_index=ignore_index, reduction=reduction, label_smoothing=label_smoothing,
        )  # fmt: skip
    weight = None if weight is None else weight.float().contiguous()
    loss: Tensor
    loss, stats = HeadLoss.apply(
        hidden, head_weight, bias, target.long().contiguous(), weight, reduction != "none",
        torch.is_grad_enabled(), dtype, int(ignore_index), float(label_smoothing),
    )  # fmt: skip
    if reduction == "mean":
        # The mean of nothing is NaN, but as in PyTorch its gradients are zero.
        count = stats[:, 0].sum()
        loss = torch.where(count == 0, torch.nan, loss / torch.where(count == 0, 1.0, count))
    autocast = not hidden.is_meta and torch.is_autocast_enabled(hidden.device.type)
    return loss if autocast else loss.to(dtype)


class LinearCrossEntropyLoss(LossOptions):
    """`linear_cross_entropy` as a module. The head stays the model's, so it can be tied."""

    def forward(
        self, hidden: Tensor, head_weight: Tensor, target: Tensor, *, bias: Tensor | None = None
    ) -> Tensor:
        return linear_cross_entropy(hidden, head_weight, target, bias=bias, **self._options())
