"""The private APIs that the checker needs. `tests/checker/test_check.py` exercises each."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

# The only way to see the ops of a backward pass.
from torch.utils._python_dispatch import TorchDispatchMode

__all__ = ["TorchDispatchMode"]


def version(tensor: Tensor) -> int:
    """How many writes autograd has been told of."""
    return 0 if tensor.is_inference() else tensor._version


def set_version(tensor: Tensor, count: int) -> None:
    """Keep the caller's live graphs valid, once the values that they saved are back."""
    if version(tensor) != count:
        torch._C._autograd._unsafe_set_version_counter((tensor,), (count,))


def is_persistent(module: nn.Module, buffer_name: str) -> bool:
    """Asking `state_dict` instead would run its hooks."""
    return buffer_name not in module._non_persistent_buffers_set


@contextmanager
def interpreted_launches() -> Iterator[list[object]]:
    """Collect the launches of Triton's interpreter, without importing Triton."""
    launches: list[object] = []
    interpreter = sys.modules.get("triton.runtime.interpreter")
    if interpreter is None:
        yield launches
        return
    launch = interpreter.GridExecutor.__call__

    def note(self: object, *args: Any, **kwargs: Any) -> Any:
        launches.append(self)
        return launch(self, *args, **kwargs)

    with patch.object(interpreter.GridExecutor, "__call__", note):
        yield launches


@contextmanager
def fresh_compilation() -> Iterator[None]:
    """Draw eager's random numbers, and bypass graph caches, which ignore a changed fake."""
    import torch._functorch.config
    import torch._inductor.config

    with (
        torch._inductor.config.patch(fallback_random=True, fx_graph_cache=False),
        torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        yield
