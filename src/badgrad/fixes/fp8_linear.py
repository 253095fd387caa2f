"""A linear layer with FP8 matrix products, whose result depends only on its arguments."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from badgrad.fixes.fp8_cache import cast_weight, forget_casts, keeping_casts
from badgrad.fixes.fp8_cast import ALIGNMENT, fp8_cast


def fp8_matmul(
    a: Tensor, b: Tensor, unscales: tuple[Tensor, Tensor], dtype: torch.dtype,
    bias: Tensor | None = None, fast: bool = False,
) -> Tensor:  # fmt: skip
    """`a @ b.T + bias` for row-major FP8 matrices, the only layout that an H100 takes.

    `fast` leaves the whole sum in the tensor cores, which keep fewer bits than float32 does.
    """
    if bias is not None and dtype == torch.float32:  # cuBLAS fuses a bias only in 16 bits.
        # Not add_: compiled by torch 2.11, an output written in place gets a zero gradient.
        return fp8_matmul(a, b, unscales, dtype, fast=fast) + bias
    bias = None if bias is None else bias.to(dtype).contiguous()
    # The CPU emulates this product with ordinary ops, which autocast would round.
    with torch.autocast("cpu", enabled=False):
        # Private, but the one FP8 product that every supported torch has on both devices.
        return torch._scaled_mm(
            a, b.t(), *unscales, bias=bias, out_dtype=dtype, use_fast_accum=fast
        )


class Fp8Product(torch.autograd.Function):
    """(tokens, in) to (tokens, out). Saves the FP8 transposes of the input and the weight."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype,
        training: bool,
    ) -> Tensor:  # fmt: skip
        wants_x, wants_weight = (training and need for need in ctx.needs_input_grad[:2])
        x8, x8_t, x_unscale = fp8_cast(x, torch.float8_e4m3fn, wants_weight)
        w8, w8_t, w_unscale = cast_weight(weight, wants_x)
        ctx.save_for_backward(x8_t, x_unscale, w8_t, w_unscale)
        ctx.dtypes = x.dtype, weight.dtype
        return fp8_matmul(x8, w8, (x_unscale, w_unscale), dtype, bias, fast=True)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("Fp8Linear has no second derivative; got create_graph=True")
        x8_t, x_unscale, w8_t, w_unscale = ctx.saved_tensors
        x_dtype, w_dtype = ctx.dtypes
        wants_x, wants_weight, wants_bias = ctx.needs_input_grad[:3]
        g8, g8_t, unscale = fp8_cast(grad, torch.float8_e5m2, wants_weight)
        return (
            fp8_matmul(g8, w8_t, (unscale, w_unscale), x_dtype) if wants_x else None,
            fp8_matmul(g8_t, x8_t, (unscale, x_unscale), w_dtype) if wants_weight else None,
            grad.sum(0, dtype=torch.float32) if wants_bias else None,
            None,
            None,
        )


def check_features(in_features: int, out_features: int) -> None:
    for name, size in ("in_features", in_features), ("out_features", out_features):
        if size <= 0 or size % ALIGNMENT:
            raise ValueError(
                f"{name} must be a positive multiple of {ALIGNMENT} for FP8 tensor cores, "
                f"got {size}. Pad it, or keep nn.Linear for this layer."
            )


def check_operands(x: Tensor, weight: Tensor) -> None:
    check_features(weight.shape[1], weight.shape[0])
    for name, tensor in ("input", x), ("weight", weight):
        if hasattr(tensor, "device_mesh"):
            raise TypeError(f"{name} must be a local tensor, got a DTensor")
        if tensor.dtype not in (torch.float32, torch.bfloat16, torch.float16):
            raise TypeError(f"{name} must be float32, bfloat16 or float16, got {tensor.dtype}")
    if x.shape[-1:] != weight.shape[1:]:
        raise ValueError(f"input must be (..., {weight.shape[1]}), got {tuple(x.shape)}")
    if x.device != weight.device:
        raise ValueError(f"input must be on {weight.device}, as the weight is, got {x.device}")


def output_dtype(x: Tensor, weight: Tensor) -> torch.dtype:
    if not x.is_meta and torch.is_autocast_enabled(x.device.type):
        return torch.get_autocast_dtype(x.device.type)
    if x.dtype != weight.dtype:
        raise TypeError(f"outside autocast, input must be {weight.dtype}, got {x.dtype}")
    return x.dtype


class Fp8Linear(nn.Linear):
    """`nn.Linear` with its three matrix products in FP8. It adds no state to train or save."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True,
        device: torch.device | str | None = None, dtype: torch.dtype | None = None,
    ) -> None:  # fmt: skip
        check_features(in_features, out_features)
        super().__init__(in_features, out_features, bias, device, dtype)
        # FSDP loads into a shard, and hides the write from the gathered weight's counter.
        self.register_load_state_dict_post_hook(forget_casts)

    @staticmethod
    def reuse_weight_casts() -> AbstractContextManager[None]:
        """A block in which each weight is cast once. Do not write to a weight inside it."""
        return keeping_casts()

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        check_operands(input, weight)
        dtype = output_dtype(input, weight)
        if input.numel() == 0:  # No tokens, so no largest value to scale by.
            return nn.functional.linear(input, weight, self.bias)
        tokens, training = input.reshape(-1, input.shape[-1]), torch.is_grad_enabled()
        output: Tensor = Fp8Product.apply(tokens, weight, self.bias, dtype, training)
        return output.view(*input.shape[:-1], -1)
