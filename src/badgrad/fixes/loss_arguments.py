"""The arguments that both cross entropies take: checking them, and keeping them in a module."""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn

from badgrad.measure.internals import assert_on_device


def check_tensors(logits: Tensor, target: Tensor, weight: Tensor | None) -> None:
    given = {"logits": logits, "target": target} | (
        {} if weight is None else {"weight": weight}
    )
    for name, tensor in given.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, got {type(tensor).__name__}")
        if tensor.device != logits.device:
            raise ValueError(f"{name} is on {tensor.device}, the logits on {logits.device}")
    if logits.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise TypeError(f"logits must be float32, float16 or bfloat16, got {logits.dtype}")
    if target.dtype not in (torch.int64, torch.uint8):
        raise TypeError(f"target must hold class indices as int64, got {target.dtype}")
    if logits.dim() != 2 or not 0 < logits.shape[1] <= 2**30:
        raise ValueError(
            f"logits must have shape (rows, classes), with 1 to 2**30 classes, got "
            f"{tuple(logits.shape)}; merge batch and sequence with logits.flatten(0, -2)"
        )
    n_rows, n_classes = logits.shape
    if target.shape != (n_rows,):
        raise ValueError(f"target must have shape ({n_rows},), got {tuple(target.shape)}")
    if weight is None:
        return
    if weight.shape != (n_classes,):
        raise ValueError(f"weight must have shape ({n_classes},), got {tuple(weight.shape)}")
    if not weight.is_floating_point():
        raise TypeError(f"weight must be floating point, got {weight.dtype}")
    if weight.requires_grad and torch.is_grad_enabled():
        raise ValueError("weight requires a gradient but gets none; pass weight.detach()")


def assert_in_bounds(valid: Tensor, target: Tensor, n_classes: int, ignore_index: int) -> None:
    """Fail as PyTorch does if `valid` is zero: IndexError, or on CUDA a device-side assert."""
    rule = f"A target must be from 0 to {n_classes - 1}, or ignore_index ({ignore_index})."
    try:
        assert_on_device(valid, f"badgrad's cross entropy: target out of bounds. {rule}")
    except RuntimeError:
        if not target.is_cpu:
            raise
        outside = ((target < 0) | (target >= n_classes)) & (target != ignore_index)
        raise IndexError(f"Target {int(target[outside][0])} is out of bounds. {rule}") from None


def check_options(ignore_index: int, reduction: str, label_smoothing: float) -> None:
    if not isinstance(ignore_index, Integral):
        raise TypeError(f"ignore_index must be an integer, got {ignore_index!r}")
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, got {label_smoothing}")


class LossOptions(nn.Module):
    """What the loss modules store. As in `nn.CrossEntropyLoss`, `weight` is a buffer."""

    weight: Tensor | None

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__()
        check_options(ignore_index, reduction, label_smoothing)
        self.register_buffer("weight", weight)
        self.ignore_index = ignore_index
        self.reduction = reduction
        self.label_smoothing = label_smoothing

    def _options(self) -> dict[str, Any]:
        names = "weight", "ignore_index", "reduction", "label_smoothing"
        return {name: getattr(self, name) for name in names}
