"""transformers' RMS norm, keeping only its input. The stock one also keeps it normalised."""

from typing import Any

import torch
from torch import Tensor


def normalised(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """In float32, with the factor of each row."""
    wide = x.float()
    factor = torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)
    return wide * factor, factor


class LeanNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.eps = eps
        return weight * normalised(x, eps)[0].to(x.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None, None]:
        x, weight = ctx.saved_tensors
        unit, factor = normalised(x, ctx.eps)
        grad_unit = (grad * weight).float()
        grad_x = factor * (grad_unit - unit * (grad_unit * unit).mean(-1, keepdim=True))
        grad_weight = (
            (grad * unit).sum_to_size(weight.shape) if ctx.needs_input_grad[1] else None
        )
        return grad_x, grad_weight, None
