"""The private APIs that the checker needs. `tests/checker/test_check.py` exercises each."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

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


def base_of(tensor: Tensor) -> Tensor | None:
    return tensor._base


def gradient_hooks(tensor: Tensor) -> list[dict[int, Any]]:
    """The live tables, since a hook can otherwise be removed only through its handle."""
    tables = tensor._backward_hooks, tensor._post_accumulate_grad_hooks
    return [{} if table is None else table for table in tables]


def inside_function() -> bool:
    """Forward of an autograd.Function turns off forward-mode AD, which `no_grad` leaves on."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def is_importing(thread: int) -> bool:
    frames = traceback.walk_stack(sys._current_frames()[thread])
    modules = (frame.f_globals.get("__name__") for frame, _ in frames)
    # The check itself may be running inside an import.
    return "importlib._bootstrap" in takewhile("badgrad.checker.run".__ne__, modules)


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
