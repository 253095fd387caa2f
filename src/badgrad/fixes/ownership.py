"""Whether a backward may overwrite a tensor that its forward saved.

PyTorch has no public way to ask, so the two private APIs that answer it are kept here.
Where one is missing, the answer is no.
"""

import sys
from typing import Any

import torch
from torch import Tensor

COUNTED_TYPES: tuple[type, ...] = (Tensor,)


def release_saved_tensors(ctx: Any) -> None:
    """Drop this node's saved tensors now rather than on return. A retained graph keeps them."""
    if not torch.compiler.is_compiling() and hasattr(ctx, "maybe_clear_saved_tensors"):
        ctx.maybe_clear_saved_tensors()


def count_references(tensor: Tensor) -> tuple[int, int]:
    """Count the tensors on this storage, and the Python names for the storage object itself."""
    storage = tensor.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata), sys.getrefcount(storage)


def is_sole_owner(alias: Tensor) -> bool:
    """Whether nothing but `alias`, which the caller has just detached, can see its memory."""
    if torch.compiler.is_compiling() or type(alias) not in COUNTED_TYPES:
        return False  # A compiler or a tensor subclass decides what shares memory.
    if not hasattr(torch._C, "_storage_Use_Count"):
        return False
    # Memory from NumPy, a file or another process has owners that no count includes.
    if not alias.untyped_storage().resizable() or (alias.is_cpu and alias.is_shared()):
        return False
    return count_references(alias) == count_references(torch.empty(0, device="cpu"))
