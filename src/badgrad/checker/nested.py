"""Find and replace the tensors in nested arguments and results."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from torch import Tensor


def children(value: Any) -> list[tuple[Any, str, Any]]:
    """(key, how the key is written, child) for each item of a container."""
    if isinstance(value, Mapping):
        return [(key, f"[{key!r}]", child) for key, child in value.items()]
    if isinstance(value, list | tuple):
        return [(index, f"[{index}]", child) for index, child in enumerate(value)]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
        return [(name, f".{name}", getattr(value, name, None)) for name in names]
    return []


def tensors_in(value: Any, name: str) -> dict[str, Tensor]:
    """Every tensor, under the expression that reaches it from `name`."""
    if isinstance(value, Tensor):
        return {name: value}
    found: dict[str, Tensor] = {}
    for _, suffix, child in children(value):
        found |= tensors_in(child, name + suffix)
    return found


def replace_tensors(value: Any, replace: Callable[[Tensor], Tensor]) -> Any:
    """A copy of `value` with other tensors. What holds no tensor is shared."""
    if isinstance(value, Tensor):
        return replace(value)
    if not tensors_in(value, ""):
        return value
    items = {key: replace_tensors(child, replace) for key, _, child in children(value)}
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
