"""A reconstruction of Transformer Engine's FP8 linear layer, before and after release 1.4.

It knows nothing of schedules. Its caller says whether this is a step's first microbatch, and
which pass of a checkpoint it is, as Transformer Engine's callers do.
"""

from collections import deque
from typing import Any

import torch
from torch import Tensor, nn

from badgrad.fixes.fp8_linear import fp8_matmul

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


def to_fp8(tensor: Tensor, scale: Tensor, dtype: torch.dtype = E4M3) -> Tensor:
    largest = torch.finfo(dtype).max
    return (tensor.detach() * scale).clamp(-largest, largest).to(dtype)


class DelayedScale(nn.Module):
    """Gives the scale that earlier tensors called for, and notes this one's amax for later."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.largest = torch.finfo(dtype).max
        self.history: Tensor = nn.Buffer(torch.zeros(16))

    def forward(self, tensor: Tensor) -> Tensor:
        seen = self.history.max()
        amax = tensor.detach().abs().max().nan_to_num(nan=0, posinf=0)
        self.history = torch.cat([amax[None], self.history[:-1]])
        return torch.where(seen > 0, self.largest / seen, 1.0)


class DelayedProduct(torch.autograd.Function):
    """Forward multiplies by `weight8`, and backward by the layer's cached transpose."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, weight8: Tensor, x_scale: Tensor, w_scale: Tensor,
        layer: nn.Module,
    ) -> Tensor:  # fmt: skip
        x8 = to_fp8(x, x_scale)
        ctx.layer = layer
        ctx.save_for_backward(x8, x_scale, w_scale)
        return fp8_matmul(x8, weight8.view(E4M3), (1 / x_scale, 1 / w_scale), x.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x8, x_scale, w_scale = ctx.saved_tensors
        scale = ctx.layer.grad_scaler(grad)
        g8 = to_fp8(grad, scale, E5M2).contiguous()
        w8_t, g8_t, x8_t = ctx.layer.cache_t.view(E4M3), g8.T.contiguous(), x8.T.contiguous()
        grad_x = fp8_matmul(g8, w8_t, (1 / scale, 1 / w_scale), grad.dtype)
        grad_weight = fp8_matmul(g8_t, x8_t, (1 / scale, 1 / x_scale), grad.dtype)
        return grad_x, grad_weight, None, None, None, None


class DelayedLinear(nn.Module):
    """Everything but `refresh`, which casts the weight and returns the bytes to multiply by."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.weight = nn.Linear(in_features, out_features, bias=False).weight
        self.cache = nn.Buffer(torch.empty(out_features, in_features, dtype=torch.uint8))
        self.cache_t = nn.Buffer(torch.empty(in_features, out_features, dtype=torch.uint8))
        self.x_scaler, self.w_scaler, self.grad_scaler = map(DelayedScale, (E4M3, E4M3, E5M2))
        self.stash: deque[tuple[Tensor, Tensor]] = deque()

    def forward(self, x: Tensor, first: bool = True, phase: str = "plain") -> Tensor:
        """`phase` is "forward" or "recompute" inside a checkpoint, and "plain" outside."""
        x_scale, w_scale = self.scales(x, first, phase)
        weight8 = self.refresh(w_scale, phase) if first else self.cache
        y: Tensor = DelayedProduct.apply(x, self.weight, weight8, x_scale, w_scale, self)
        return y

    def scales(self, x: Tensor, first: bool, phase: str) -> tuple[Tensor, Tensor]:
        if phase == "recompute":
            return self.stash.popleft()  # Scale replay: use what this microbatch used before.
        if first:
            self.w_scale: Tensor = self.w_scaler(self.weight)
        scales = self.x_scaler(x), self.w_scale
        if phase == "forward":
            self.stash.append(scales)
        return scales

    def refresh(self, scale: Tensor, phase: str) -> Tensor:
        raise NotImplementedError


class FaultyLinear(DelayedLinear):
    """Before 1.4. Both branches return the right bytes, but only the first stores them."""

    def refresh(self, scale: Tensor, phase: str) -> Tensor:
        weight8: Tensor = self.cache
        if torch.is_grad_enabled():  # A backward will follow, and it needs the transpose.
            weight8.copy_(to_fp8(self.weight, scale).view(torch.uint8))
            self.cache_t.copy_(weight8.T)
        else:  # BUG: this makes a new tensor, and leaves self.cache unfilled.
            weight8 = to_fp8(self.weight, scale).view(torch.uint8)
        return weight8


class PatchedLinear(DelayedLinear):
    """From 1.4. A checkpoint's first pass writes the transpose too: a backward will follow."""

    def refresh(self, scale: Tensor, phase: str) -> Tensor:
        self.cache.copy_(to_fp8(self.weight, scale).view(torch.uint8))
        if torch.is_grad_enabled() or phase == "forward":
            self.cache_t.copy_(self.cache.T)
        return self.cache
