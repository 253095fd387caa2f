"""The hooks that a fused op would go round."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn


def hooks_on(module: nn.Module) -> list[Callable[..., Any]]:
    """Every hook that a call of `module` runs. PyTorch has no public way to ask."""
    everywhere = torch.nn.modules.module
    tables: list[Any] = [
        module._forward_pre_hooks, everywhere._global_forward_pre_hooks,
        module._forward_hooks, everywhere._global_forward_hooks,
        module._backward_pre_hooks, everywhere._global_backward_pre_hooks,
        module._backward_hooks, everywhere._global_backward_hooks,
    ]  # fmt: skip
    hooks = [hook for table in tables for hook in table.values()]
    # Watching a run must not change which kernels it uses.
    return [hook for hook in hooks if not getattr(hook, "only_watches", False)]
