"""Find and replace the tensors in nested values. This file also runs on torch 2.3."""

import copy
import dataclasses
import gc
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from itertools import islice
from types import FunctionType, ModuleType, NoneType
from typing import Any

from torch import Tensor

Children = Iterable[tuple[Any, Any]]
FIRST = 16  # A list may hold a million token ids.


def children(value: Any) -> Children:
    """The key and the item of each entry of a list, tuple, mapping or dataclass."""
    if isinstance(value, list | tuple):
        return enumerate(value)
    if isinstance(value, Mapping):
        return value.items()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return ((f.name, getattr(value, f.name, None)) for f in dataclasses.fields(value))
    return ()


def first_children(value: Any) -> Children:
    """For every step of someone else's run: few children, and no method of a subclass."""
    kind = type(value)
    for plain in tuple, list:
        if issubclass(kind, plain):
            return enumerate(islice(plain.__iter__(value), FIRST))
    if issubclass(kind, dict):
        return islice(dict.items(value), FIRST)
    if issubclass(kind, Mapping):  # Such as a UserDict, which keeps its items in a dict.
        return enumerate(table for table in attributes(value) if issubclass(type(table), dict))
    return enumerate(attributes(value)[:FIRST]) if dataclasses.is_dataclass(kind) else ()


def attributes(value: Any) -> list[Any]:
    try:
        return list(object.__getattribute__(value, "__dict__").values())
    except AttributeError:  # It has slots.
        return gc.get_referents(value)


def referents(value: Any) -> Children:
    """All that an object of any type holds, short of the code that it belongs to."""
    is_code = isinstance(value, type | ModuleType | FunctionType)
    return () if is_code else enumerate(gc.get_referents(value))


def subscript(container: Any, key: Any) -> str:
    """How Python reaches that child."""
    return f"[{key!r}]" if isinstance(container, list | tuple | Mapping) else f".{key}"


def _walk(
    value: Any, name: str | None, inside: Callable[[Any], Children]
) -> Iterator[tuple[Any, Tensor]]:
    """Depth first. A container is entered once, so one that holds itself does no harm."""
    pending, entered = [(name, value)], {}
    while pending:
        name, value = pending.pop()
        if issubclass(kind := type(value), Tensor):
            yield name, value
        elif id(value) not in entered and not issubclass(kind, int | float | str | NoneType):
            entered[id(value)] = value
            found = [(name and name + subscript(value, k), item) for k, item in inside(value)]
            pending += reversed(found)


def tensors_in(value: Any, inside: Callable[[Any], Children] = children) -> list[Tensor]:
    return [tensor for _, tensor in _walk(value, None, inside)]


def named_tensors_in(value: Any, name: str) -> dict[str, Tensor]:
    """Every tensor, under the expression that reaches it from `name`."""
    return dict(_walk(value, name, children))


def replace_tensors(value: Any, replace: Callable[[Tensor], Tensor]) -> Any:
    """A copy of `value` with other tensors. What holds no tensor is shared."""
    if isinstance(value, Tensor):
        return replace(value)
    if not tensors_in(value):
        return value
    items = {key: replace_tensors(child, replace) for key, child in children(value)}
    if isinstance(value, tuple):
        return getattr(value, "_make", type(value))(list(items.values()))
    if isinstance(value, Mapping) and not isinstance(value, MutableMapping):
        return items
    result = copy.copy(value)
    for key, child in items.items():
        if isinstance(result, MutableMapping | list):
            result[key] = child
        else:
            object.__setattr__(result, key, child)  # A dataclass may be frozen.
    return result
