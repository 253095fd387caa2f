"""Shrink one size of the example, where nothing suggests that the code depends on that size."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from badgrad.checker.subject import Subject, Tensors
from badgrad.checker.tensors import is_plain
from badgrad.measure.nested import children

TUNING = re.compile("block|chunk|tile", re.IGNORECASE)  # Such a size need not divide another.


@dataclass(frozen=True)
class Resize:
    subject: Subject
    old: int
    new: int
    repeats: bool = False  # Whether the first element stands for all along that size.

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        return tuple(self.new if size == self.old else size for size in tensor.shape)

    def cut(self, tensor: Tensor) -> Tensor:
        kept = [1 if self.repeats and size == self.old else size for size in tensor.shape]
        part = tensor.detach()[tuple(map(slice, map(min, kept, self.shape(tensor))))]
        part = part.expand(self.shape(tensor)).contiguous()
        if is_index(part) and self.new <= part.max() < self.old:  # Labels, perhaps.
            return torch.where(part < 0, part, part % self.new)
        return part

    def values(self) -> Tensors:
        return {name: self.cut(tensor) for name, tensor in self.subject.values.items()}

    def doubled(self) -> Tensors:
        return {
            name: tensor.detach().repeat([1 + (size == self.old) for size in tensor.shape])
            for name, tensor in self.subject.values.items()
        }

    def state(self) -> list[Tensor]:
        """The code's own tensors that have this size."""
        saved = self.subject.state.tensors.values()
        return [s.tensor for s in saved if self.old in s.memory.shape and is_plain(s.tensor)]

    def shrink_state(self) -> None:
        tensors = self.state()
        for tensor in tensors:
            tensor.data = self.cut(tensor).clone()
        for module in self.subject.state.modules.values() if tensors else ():
            for name, value in vars(module).items():
                if type(value) is int and value == self.old and not TUNING.search(name):
                    vars(module)[name] = self.new
                elif isinstance(value, tuple) and [*map(repr, value)] == [str(self.old)]:
                    vars(module)[name] = (self.new,)

    def is_safe(self) -> bool:
        tensors = [*self.subject.values.values()]
        if any(t.layout != torch.strided or self.is_described_by(t) for t in tensors):
            return False
        if any(map(is_index, self.state())):  # Cut short, an index may point anywhere.
            return False
        given = [*numbers((self.subject.args, self.subject.kwargs))]
        if any(n > 0 and (n % self.old == 0 or self.new < n < self.old) for n in given):
            return False
        with_size = [t for t in tensors if self.old in t.shape] + self.state()
        if not self.state() and all(t.shape[-1] != self.old for t in with_size):
            return not self.has_relative(tensors, with_size)
        # A width may be split into heads or groups, or be packed with another.
        modules = self.subject.state.modules.values()
        given += [
            value
            for module in modules
            for name, value in vars(module).items()
            if type(value) is int and not TUNING.search(name)
        ]
        splits = any(1 < n < self.old and self.old % n == 0 and self.new % n for n in given)
        own = [s.memory for s in self.subject.state.tensors.values()]
        halves = any(t.shape[-1] * 2 == self.old for t in tensors if t.ndim > 1)
        return not (
            self.old == 4 or splits or halves or self.has_relative(tensors + own, with_size)
        )

    def is_described_by(self, tensor: Tensor) -> bool:
        """Lengths, offsets and permutations would no longer fit."""
        if not is_index(tensor):
            return False
        values = tensor.flatten().tolist()
        sizes = {size for t in self.subject.values.values() for size in t.shape}
        ordered = values == sorted(values)
        offsets = tensor.ndim == 1 and ordered and values[0] == 0 and values[-1] in sizes
        permutes = not ordered and sorted(values) == [*range(self.old)]
        counts = self.old in (max(values), sum(values)) and self.old not in tensor.shape
        return counts or permutes or (offsets and len(values) in (self.old, self.old + 1))

    def has_relative(self, tensors: list[Tensor], with_size: list[Tensor]) -> bool:
        """Whether another tensor has a size that is a multiple or a part of this one."""
        shared = {size for tensor in with_size for size in tensor.shape} | {0, 1}
        others = {size for tensor in tensors for size in tensor.shape} - shared
        return any(size % self.old == 0 or self.old % size == 0 for size in others)


def ragged_size(old: int) -> int:
    """Even if it can be, since much code splits a width in two, and no multiple of 4."""
    return 3 if old == 4 else (old * 3 // 16 * 4 + 2 if old > 8 else 6)


def resizes(subject: Subject, most: int = 3) -> list[Resize]:
    """The largest sizes first. A size that 4 does not divide is ragged already."""
    subject.reset()
    sizes = {size for tensor in subject.values.values() for size in tensor.shape}
    even = [size for size in sorted(sizes, reverse=True) if size and not size % 4]
    found = (Resize(subject, size, ragged_size(size)) for size in even)
    return [resize for resize in found if resize.is_safe()][:most]


def is_index(tensor: Tensor) -> bool:
    integers = torch.int16, torch.int32, torch.int64
    return tensor.dtype in integers and tensor.layout == torch.strided and tensor.numel() > 0


def numbers(value: Any) -> Iterator[int]:
    """The Python integers in the arguments, and the total of each list of them."""
    inner = [child for _, child in children(value)]
    if type(value) is int:
        yield value
    elif len(inner) > 1 and all(type(child) is int for child in inner):
        yield from (sum(inner), len(inner))
    for child in inner:
        yield from numbers(child)
