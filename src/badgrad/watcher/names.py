"""The names that the reader knows modules and parameters by."""

import gc
import re
from collections.abc import Callable, Iterator
from itertools import compress
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.fx import GraphModule

from badgrad.measure.ambient import children_of, named_modules_of, named_parameters_of
from badgrad.measure.internals import objects_own_their_tensors, uncompiled
from badgrad.report import printable
from badgrad.watcher.holders import readers_scopes

T = TypeVar("T")
WRAPPERS = re.compile(r"^(_forward_module\.|module\.)+|(_orig_mod|_\w+_wrapped_module)\.")


def alive(kind: type[T]) -> list[T]:
    """Every object of this kind. It takes a good part of a second, so ask seldom."""
    if objects_own_their_tensors() or not issubclass(kind, Tensor):
        return of_kind(kind, gc.get_objects())
    scopes = readers_scopes()  # First: a frame's snapshot is cleared only if nothing lists it.
    things = gc.get_objects()
    # A collective's thread may free a tensor that only C++ holds while it is being read.
    held = {*map(id, of_kind(kind, gc.get_referents(*things, *scopes)))}
    return [each for each in of_kind(kind, things) if id(each) in held]


def of_kind(kind: type[T], things: list[Any]) -> list[T]:
    kinds = {*with_subclasses(kind)}
    return [*compress(things, map(kinds.__contains__, map(type, things)))]


def with_subclasses(kind: type) -> Iterator[type]:
    yield kind
    subclasses: list[type] = type.__subclasses__(kind)
    for subclass in subclasses:
        yield from with_subclasses(subclass)


def models() -> list[nn.Module]:
    """The modules that are inside no other, whether or not they are ever called."""
    modules = alive(nn.Module)
    inner = {id(child) for module in modules for child in children_of(module)}
    outermost = [module for module in modules if id(module) not in inner]
    # The compiler's graphs hold the same weights, under names of its own.
    return sorted(outermost, key=lambda module: issubclass(type(module), GraphModule))


def unwrapped(name: str) -> str:
    """Without what DDP, FSDP, a checkpoint or the compiler adds."""
    return WRAPPERS.sub("", name + ".").rstrip(".")


def module_names(has_run: Callable[[nn.Module], bool]) -> dict[int, str]:
    """By id, as `get_submodule` takes them. A model itself goes by its class."""
    names: dict[int, str] = {}
    for model in sorted(models(), key=lambda model: not has_run(model)):
        for name, module in named_modules_of(model):
            names.setdefault(id(module), unwrapped(name) or type(module).__name__)
    return names


def variable_of(thing: object) -> str | None:
    """The reader's own name for it, if a function that is under way has one."""
    scopes = reversed(readers_scopes())  # The outermost name is the one that it was given.
    names = (name for scope in scopes for name, value in scope.items() if value is thing)
    return next((printable(n) for n in names if n.strip("_") not in ("", "self")), None)


def label_of(model: nn.Module) -> str:
    return variable_of(model) or type(uncompiled(model)).__name__


def with_its_model(weight: Tensor) -> str:
    """For a sentence about two models, whose weights may have the same names."""
    owners = (m for m in models() if any(w is weight for _, w in named_parameters_of(m)))
    model, name = next(owners, None), name_of(weight)
    return name if model is None else f"{label_of(model)}.{name}"


def name_of(thing: nn.Module | Tensor) -> str:
    for model in models():
        named = named_parameters_of if isinstance(thing, Tensor) else named_modules_of
        for name, candidate in named(model):
            if candidate is thing:
                name, kind = unwrapped(name), type(thing).__name__
                return f"{name} ({kind})" if name.isdigit() else name or kind
    if isinstance(thing, Tensor):
        return f"a tensor of shape {tuple(thing.shape)}"
    return type(thing).__name__
