"""Measure tensors, and make the variants of them that probes pass in."""

import math
import zlib
from collections.abc import Sequence

import torch
from torch import Tensor


def is_plain(tensor: Tensor) -> bool:
    """Whether its memory holds its values, unlike a quantised tensor's or a DTensor's."""
    wraps = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return not (wraps or tensor.is_quantized or tensor.is_nested)


def is_real(tensor: Tensor) -> bool:
    """Whether it holds floats that torch can do arithmetic on, which FP8 is not."""
    return tensor.is_floating_point() and tensor.element_size() > 1 and is_plain(tensor)


def is_dense(tensor: Tensor) -> bool:
    """Whether it has real values that can be varied one by one."""
    return is_real(tensor) and tensor.layout == torch.strided and tensor.numel() > 0


def is_signed(tensor: Tensor) -> bool:
    """Finite values of both signs, and not whole: activations, as far as one can tell."""
    if not is_dense(tensor) or not tensor.isfinite().all() or (tensor == tensor.round()).all():
        return False
    return bool(tensor.min() < 0 < tensor.max())


def has_values(tensor: Tensor | None) -> bool:
    return tensor is not None and bool(as_float64(tensor).isfinite().any())


def has_nan(tensor: Tensor | None) -> bool:
    return tensor is not None and bool(as_float64(tensor).isnan().any())


def as_float64(tensor: Tensor) -> Tensor:
    """The values as dense, real float64."""
    tensor = tensor.detach().to_dense()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor.double()


def norm(tensor: Tensor | None) -> float:
    """The L2 norm of the finite values."""
    return 0.0 if tensor is None else as_float64(tensor).nan_to_num(0, 0, 0).norm().item()


def rms(tensor: Tensor | None) -> float:
    return 0.0 if tensor is None else norm(tensor) / math.sqrt(tensor.numel() or 1)


def distance(got: Tensor | None, want: Tensor | None) -> float:
    """L2 distance. A missing gradient counts as zeros, and NaN equals only NaN."""
    if got is None or want is None:
        present = [as_float64(tensor) for tensor in (got, want) if tensor is not None]
        return distance(present[0], present[0] * 0) if present else 0.0
    if got.shape != want.shape:
        return math.inf
    plain = got.layout == want.layout == torch.strided and got.dtype == want.dtype
    if plain and got.device == want.device and is_real(got) and torch.equal(got, want):
        return 0.0
    a, b = as_float64(got), as_float64(want).to(got.device)
    gap = (a - b).masked_fill((a == b) | (a.isnan() & b.isnan()), 0).norm().item()
    return math.inf if math.isnan(gap) else gap


def relative(got: Tensor | None, want: Tensor | None) -> float:
    return distance(got, want) / (norm(want) or norm(got) or 1.0)


def noise_like(tensor: Tensor, key: str) -> Tensor:
    """Normal values that depend only on `key` and the shape. No global generator moves."""
    generator = torch.Generator().manual_seed(zlib.crc32(key.encode()))
    dtype = torch.complex64 if tensor.is_complex() else torch.float32
    values = torch.randn(tensor.shape, generator=generator, dtype=dtype, device="cpu")
    return values.to(tensor.device)


def jitter(tensor: Tensor, size: float, key: str) -> Tensor:
    """Move each value as rounding would. Whole numbers are positions or labels, and stay."""
    if not is_real(tensor) or tensor.is_sparse or bool((tensor == tensor.round()).all()):
        return tensor
    moved = (tensor.double() * (1 + size * noise_like(tensor, key).double())).to(tensor.dtype)
    known = tensor[~tensor.isnan()]
    return moved.clamp(known.min(), known.max()) if known.numel() > 1 else moved


def last_bit(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        name: jitter(tensor.detach(), torch.finfo(tensor.dtype).eps / 2, f"last bit {name}")
        if is_real(tensor)
        else tensor
        for name, tensor in tensors.items()
    }


def another(tensor: Tensor, key: str) -> Tensor:
    """Other values that are as valid: probabilities stay so, and offsets stay in order."""
    if tensor.is_sparse or tensor.numel() == 0:
        return tensor
    if is_real(tensor) and not bool((tensor == tensor.round()).all()):
        shrunk = tensor * noise_like(tensor, key).sigmoid().add(1).div(2).to(tensor.dtype)
        return shrunk.roll(1, 0) if tensor.ndim and tensor.requires_grad else shrunk
    if tensor.ndim == 0 or tensor.is_floating_point() or tensor.is_complex():
        return tensor
    steps = tensor.long().diff()
    ordered = tensor.dtype != torch.bool and bool((steps >= 0).all() or (steps <= 0).all())
    return tensor if ordered else tensor.roll(1, -1)


def dense_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(max(n, 1) for n in shape[i + 1 :]) for i in range(len(shape))]


def laid_out(tensor: Tensor, strides: Sequence[int], offset: int = 0) -> Tensor:
    """Room for `tensor` with these strides, and enough for a kernel that ignores them.

    The gaps hold NaN, so that a stray read shows, or for integers 0, which is a valid index.
    """
    span = sum(max(n - 1, 0) * step for n, step in zip(tensor.shape, strides, strict=True))
    size = offset + span + 1 + tensor.numel()
    fill = math.nan if is_real(tensor) else 0
    memory = torch.full((size,), fill, dtype=tensor.dtype, device=tensor.device)
    return memory.as_strided(tensor.shape, tuple(strides), offset).detach()


def same_layout(tensor: Tensor) -> Tensor:
    """Room for a copy with the same strides, unless they make elements share memory."""
    reach = 1
    for step, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and step < reach:
            return laid_out(tensor, dense_strides(tensor.shape))
        reach += step * max(size - 1, 0)
    return laid_out(tensor, tensor.stride())
