"""What surrounds a model's own code: the global generators, and PyTorch's own layers."""

from collections.abc import Iterator

import torch
from torch import nn


def generators() -> list[torch.Generator]:
    cuda = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    return [torch.default_generator, *cuda]


def is_stock(module: nn.Module) -> bool:
    """Whether its forward is PyTorch's own."""
    return str(getattr(module.forward, "__module__", "")).startswith("torch.")


# Not as methods, since a module may keep a list of its own under either name.
def modules_of(model: nn.Module) -> Iterator[nn.Module]:
    return nn.Module.modules(model)


def parameters_of(model: nn.Module, recurse: bool = True) -> Iterator[nn.Parameter]:
    return nn.Module.parameters(model, recurse)
