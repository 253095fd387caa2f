"""Causal self-attention from PyTorch's own ops, so that torch.compile traces all of it."""

import torch.nn.functional as F
from torch import Tensor, nn


def check_heads(dim: int, num_heads: int) -> None:
    for name, value in ("dim", dim), ("num_heads", num_heads):
        if not isinstance(value, int) or isinstance(value, bool):
            raise TypeError(f"{name} must be an int, got {value!r}")
        if value < 1:
            raise ValueError(f"{name} must be at least 1, got {value}")
    if dim % num_heads:
        raise ValueError(f"dim must be divisible by num_heads, got {dim} and {num_heads}")


class CausalSelfAttention(nn.Module):
    """(batch, tokens, dim) to the same. Each token attends to itself and those before it."""

    def __init__(self, dim: int, num_heads: int) -> None:
        super().__init__()
        check_heads(dim, num_heads)
        self.dim, self.num_heads = dim, num_heads
        self.qkv = nn.Linear(dim, 3 * dim)
        self.out = nn.Linear(dim, dim)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 3 or x.shape[2] != self.dim:
            raise ValueError(f"x must be (batch, tokens, {self.dim}), got {tuple(x.shape)}")
        # Split before transposing: backward then stacks the gradients in qkv's own layout.
        qkv = self.qkv(x).unflatten(2, (3, self.num_heads, -1)).unbind(2)
        query, key, value = (tensor.transpose(1, 2) for tensor in qkv)
        # A flag, not a mask tensor, which would rule out the flash kernel.
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        out: Tensor = self.out(mixed.transpose(1, 2).flatten(2))
        return out

    def extra_repr(self) -> str:
        return f"dim={self.dim}, num_heads={self.num_heads}"
