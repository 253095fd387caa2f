"""Liger's real kernels with small inputs, ready for `badgrad.check`."""

from functools import partial
from typing import Any

import torch
from liger_kernel.transformers import LigerRMSNorm
from liger_kernel.transformers import functional as liger


def liger_kernels(device: str) -> dict[str, tuple[Any, tuple[torch.Tensor, ...]]]:
    leaf = partial(torch.randn, device=device, requires_grad=True)
    target = torch.tensor([5, 2], device=device)
    angles = torch.rand(1, 2, 4, device=device).repeat(1, 1, 2)
    heads = leaf(1, 2, 2, 8), leaf(1, 2, 2, 8)
    return {
        "cross entropy": (liger.liger_cross_entropy, (leaf(2, 8), target)),
        "fused linear cross entropy": (
            liger.liger_fused_linear_cross_entropy,
            (leaf(2, 8), leaf(8, 8), target),
        ),
        "RMSNorm": (LigerRMSNorm(8).to(device), (leaf(2, 8),)),
        "SwiGLU": (liger.liger_swiglu, (leaf(2, 8), leaf(2, 8))),
        "GeGLU": (liger.liger_geglu, (leaf(2, 8), leaf(2, 8))),
        "RoPE": (partial(rope, liger.liger_rope), (*heads, angles.cos(), angles.sin())),
    }


def rope(rotate: Any, q: torch.Tensor, k: torch.Tensor, *tables: torch.Tensor) -> Any:
    """Attention projects to (batch, tokens, heads, width), and passes a transposed view."""
    return rotate(q.transpose(1, 2), k.transpose(1, 2), *tables)
