"""Cross entropy in three passes: forward reads the logits, backward reads and writes them."""

from typing import Any

import torch
from torch import Tensor

from badgrad.fixes.cross_entropy_kernels import launch_backward, launch_forward
from badgrad.fixes.loss_arguments import LossOptions, check_options, check_tensors
from badgrad.fixes.ownership import is_sole_owner, release_saved_tensors


def refuse_double_backward() -> None:
    # once_differentiable would stay silent unless the incoming gradient required one itself.
    if torch.is_grad_enabled():
        raise RuntimeError(
            "badgrad's cross entropy has no double backward (create_graph=True); "
            "use torch.nn.functional.cross_entropy for that"
        )


class RowLosses(torch.autograd.Function):
    """Each row's loss and four statistics, in float32. Saves those and its inputs."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, target: Tensor, weight: Tensor | None,
        ignore_index: int, smoothing: float,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        loss, stats = launch_forward(logits, target, weight, ignore_index, smoothing)
        ctx.save_for_backward(logits, target, weight, stats)
        ctx.options = ignore_index, smoothing
        ctx.mark_non_differentiable(stats)
        return loss, stats

    @staticmethod
    def backward(ctx: Any, grad_loss: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        refuse_double_backward()
        logits, target, weight, stats = ctx.saved_tensors
        # Trade our reference for a new one, so that every other holder shows in the count.
        logits = logits.detach()
        release_saved_tensors(ctx)
        reuse = is_sole_owner(logits) and logits.is_contiguous()
        grad = logits if reuse else logits.new_empty(logits.shape)
        launch_backward(grad, logits, target, weight, stats, grad_loss, *ctx.options)
        return grad, None, None, None, None


def cross_entropy(
    logits: Tensor,
    target: Tensor,
    *,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`F.cross_entropy` for (N, V) logits and (N,) class indices.

    The loss has the dtype of the logits, or float32 under autocast. No tensor that anything
    else can see is ever written. A target out of range raises, as in PyTorch.
    """
    check_tensors(logits, target, weight)
    check_options(ignore_index, reduction, label_smoothing)
    if logits.stride(1) != 1:
        logits = logits.contiguous()  # Backward then owns this copy, and reuses it.
    weight = None if weight is None else weight.float().contiguous()
    loss: Tensor
    loss, stats = RowLosses.apply(
        logits, target.long().contiguous(), weight, int(ignore_index), float(label_smoothing)
    )
    if reduction != "none":
        loss = loss.sum()
    if reduction == "mean":
        # NaN as in PyTorch: with smoothing, labels of no weight would give infinity.
        total_weight = stats[:, 0].sum()
        loss = loss / total_weight.masked_fill(total_weight == 0, torch.nan)
    autocast = not logits.is_meta and torch.is_autocast_enabled(logits.device.type)
    return loss if autocast else loss.to(logits.dtype)


class CrossEntropyLoss(LossOptions):
    """`cross_entropy` as a module."""

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(logits, target, **self._options())
