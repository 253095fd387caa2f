"""The fixed kernels and modules of the Bad Gradients book.

The names in `__all__` are the whole public API. Every submodule is private.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from badgrad.measure import versions as _versions

if TYPE_CHECKING:
    from badgrad.checker.run import check
    from badgrad.estimator.batch_search import largest_batch
    from badgrad.estimator.memory_estimate import estimate_memory
    from badgrad.fixes.attention import CausalSelfAttention
    from badgrad.fixes.checkpointing import checkpoint_blocks
    from badgrad.fixes.cross_entropy import CrossEntropyLoss, cross_entropy
    from badgrad.fixes.fp8_linear import Fp8Linear
    from badgrad.fixes.linear_cross_entropy import LinearCrossEntropyLoss, linear_cross_entropy
    from badgrad.fixes.patching import patch
    from badgrad.fixes.swiglu import SwiGLU
    from badgrad.watcher.block import watch

__all__ = [
    "CausalSelfAttention",
    "CrossEntropyLoss",
    "Fp8Linear",
    "LinearCrossEntropyLoss",
    "SwiGLU",
    "check",
    "checkpoint_blocks",
    "cross_entropy",
    "estimate_memory",
    "largest_batch",
    "linear_cross_entropy",
    "patch",
    "watch",
]

# Loaded on first use: Triton reads TRITON_INTERPRET when it is imported, and the command line
# should not wait for torch.
_HOMES = {
    "CausalSelfAttention": "badgrad.fixes.attention",
    "CrossEntropyLoss": "badgrad.fixes.cross_entropy",
    "Fp8Linear": "badgrad.fixes.fp8_linear",
    "LinearCrossEntropyLoss": "badgrad.fixes.linear_cross_entropy",
    "SwiGLU": "badgrad.fixes.swiglu",
    "check": "badgrad.checker.run",
    "checkpoint_blocks": "badgrad.fixes.checkpointing",
    "cross_entropy": "badgrad.fixes.cross_entropy",
    "estimate_memory": "badgrad.estimator.memory_estimate",
    "largest_batch": "badgrad.estimator.batch_search",
    "linear_cross_entropy": "badgrad.fixes.linear_cross_entropy",
    "patch": "badgrad.fixes.patching",
    "watch": "badgrad.watcher.block",
}
_WITHOUT_TRITON = "CausalSelfAttention", "checkpoint_blocks", "estimate_memory", "largest_batch"


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'badgrad' has no attribute {name!r}")
    if name in ("check", "watch"):
        _versions.require_for_tools(name)
    elif name in _WITHOUT_TRITON:
        _versions.require_for_fixes(name)
    else:
        _versions.require_for_kernels(name)
    return getattr(_import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
