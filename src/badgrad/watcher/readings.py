"""Cheap readings of tensors, and a way to fetch them from a GPU without waiting for it."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from badgrad.watcher.private import local

SAMPLE = 256
HALVES = torch.float16, torch.bfloat16


def tensors(value: Any, depth: int = 3) -> Iterator[Tensor]:
    """The tensors in a module's arguments or result."""
    if isinstance(value, Tensor):
        yield value
    elif depth and isinstance(value, tuple | list | Mapping):
        items = value.values() if isinstance(value, Mapping) else value
        for _, item in zip(range(16), items, strict=False):
            yield from tensors(item, depth - 1)


def floats(tensor: Tensor | None) -> Tensor | None:
    values = None if tensor is None else local(tensor)
    usable = values is not None and values.is_floating_point() and values.element_size() > 1
    return values if usable else None


def sample(tensor: Tensor | None) -> Tensor:
    """A copy of some elements, the same ones each time. It is empty if none can be read."""
    values = None if tensor is None else local(tensor)
    if values is None or values.is_complex():
        return torch.zeros(0, dtype=torch.float64, device="cpu")
    spread = values.reshape(-1)[:: values.numel() // SAMPLE | 1]
    return spread.to("cpu", copy=True).double()


def same(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and bool(((one == other) | one.isnan()).all())


def fingerprint(value: Any) -> int:
    """Equal for equal values, in any process."""
    return hash(tuple(x for t in tensors(value) for x in sample(t).nan_to_num().tolist()))


def total(values: Tensor) -> Tensor:
    """It is finite only if every element is, and stays on the device."""
    return values.sum(dtype=torch.float32) if values.dtype == torch.float16 else values.sum()


def totals(many: Iterable[Tensor | None]) -> list[Tensor]:
    return [total(values) for values in map(floats, many) if values is not None]


def is_known_finite(scalar: Tensor | None) -> bool:
    """False on a GPU, where knowing would mean a wait."""
    return scalar is not None and scalar.is_cpu and math.isfinite(scalar)


def length(many: Iterable[Tensor | None]) -> float:
    """The L2 norm of them all."""
    found = (values for values in map(floats, many) if values is not None)
    return float(sum(float(values.float().norm()) ** 2 for values in found) ** 0.5)


class Later:
    """Hands scalars to a function once they have reached the host, in the order given."""

    def __init__(self) -> None:
        self.queue: deque[tuple[Callable[[], list[float]], list[Any], Any]] = deque()

    def read(self, scalars: list[Tensor], then: Callable[[list[float]], None]) -> None:
        places: dict[tuple[torch.device, torch.dtype], list[int]] = {}
        for index, scalar in enumerate(scalars):
            places.setdefault((scalar.device, scalar.dtype), []).append(index)
        copies, events = [], []
        for (device, _), indices in places.items():
            stacked = torch.stack([scalars[index] for index in indices])
            copies.append((indices, stacked.to("cpu", non_blocking=device.type == "cuda")))
            if device.type == "cuda":
                events.append(torch.cuda.current_stream(device).record_event())

        def values() -> list[float]:
            found = {
                i: v for at, copy in copies for i, v in zip(at, copy.tolist(), strict=True)
            }
            return [found[index] for index in range(len(found))]

        self.queue.append((values, events, then))

    def deliver(self, wait: bool) -> None:
        while self.queue and (wait or all(event.query() for event in self.queue[0][1])):
            values, events, then = self.queue.popleft()
            for event in events:
                event.synchronize()
            then(values())
