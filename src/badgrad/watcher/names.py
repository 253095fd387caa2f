"""The names that the reader knows modules and parameters by."""

import gc
import re
from typing import TypeVar

from torch import Tensor, nn

T = TypeVar("T")
WRAPPERS = re.compile(r"^(module\.)+|(_orig_mod|_\w+_wrapped_module)\.")


def alive(kind: type[T]) -> list[T]:
    """Every object of this kind. It takes a good part of a second, so ask seldom."""
    return [thing for thing in gc.get_objects() if issubclass(type(thing), kind)]


def models() -> list[nn.Module]:
    """The modules that are inside no other, whether or not they are ever called."""
    modules = [module for module in alive(nn.Module) if "_modules" in vars(module)]
    inner = {id(child) for module in modules for child in module.children()}
    return [module for module in modules if id(module) not in inner]


def unwrapped(name: str) -> str:
    """Without what DDP, FSDP, a checkpoint or the compiler adds."""
    return WRAPPERS.sub("", name + ".").rstrip(".")


def name_of(thing: nn.Module | Tensor) -> str:
    for model in models():
        named = model.named_parameters() if isinstance(thing, Tensor) else model.named_modules()
        for name, candidate in named:
            if candidate is thing:
                name, kind = unwrapped(name), type(thing).__name__
                return f"{name} ({kind})" if name.isdigit() else name or kind
    if isinstance(thing, Tensor):
        return f"a tensor of shape {tuple(thing.shape)}"
    return type(thing).__name__
