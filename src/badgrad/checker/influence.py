"""Follow the data through a run, to learn what reaches each result.

A tolerance is widened only for the tensors that rounding, a choice or a narrow format reaches.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from badgrad.checker.modes import Mode
from badgrad.checker.tensors import is_plain
from badgrad.measure.internals import inside_function
from badgrad.measure.nested import tensors_in

Marks = frozenset[str | torch.dtype]
LIVE = "depends on an argument or on the code's state"
ROUNDED = "was rounded to a grid"
STEPPED = "went through a step function"
SELECTED = "depends on which values were largest"
KINKED = "went through a function with a kink"
ESTIMATED = "went through a step inside an autograd.Function"

ROUNDING = {"round", "floor", "ceil", "trunc", "bucketize", "searchsorted", "floor_divide"}
STEPS = {"sign", "sgn", "heaviside", "bernoulli", "multinomial"}
CHOICES = {"topk", "sort", "argmax", "argmin", "argsort", "kthvalue", "median", "max", "min"}
KINKS = {
    "relu", "leaky_relu", "threshold", "hardtanh", "hardshrink", "softshrink", "hardswish",
    "hardsigmoid", "abs", "gt", "ge", "lt", "le", "maximum", "minimum",
}  # fmt: skip
KINKED_FAMILIES = (
    "max", "min", "clamp", "margin", "relu", "hard", "shrink", "threshold", "rnn",
    "grid_sampler",
)  # fmt: skip


class Influence(Mode):
    """Marks belong to a storage, so that views share them and writes in place add to them."""

    def __init__(self) -> None:
        super().__init__()
        self.marks = WeakIdKeyDictionary()
        self.ops: Counter[str] = Counter()

    def of(self, tensor: Tensor) -> Marks:
        return frozenset({tensor.dtype, *self.marks.get(_memory(tensor), ())})

    def add(self, tensors: Iterable[Tensor], marks: Iterable[str | torch.dtype]) -> None:
        for tensor in tensors:
            self.marks[_memory(tensor)] = self.of(tensor).union(marks)

    def take(self, tensor: Tensor, mark: str | torch.dtype) -> bool:
        """Whether the tensor had the mark, which goes no further."""
        had = self.of(tensor)
        self.marks[_memory(tensor)] = had - {mark}
        return mark in had

    def mix(self, arguments: object) -> None:
        """For a kernel, which may write any of its arguments from any other."""
        tensors = tensors_in(arguments)
        self.add(tensors, frozenset().union(*map(self.of, tensors)))

    def after(self, name: str, args: Any, result: Any) -> None:
        self.ops[name] += 1
        inputs, results = tensors_in(args), tensors_in(result)
        if result is None:
            self.mix(args)
        marks: Marks = frozenset().union(*map(self.of, inputs))
        # bernoulli(p) samples from its input, and dropout's bernoulli_(0.5) only overwrites it.
        read = [t for t in inputs if t is not result or name not in ("bernoulli", "copy")]
        live = any(t.is_floating_point() and LIVE in self.of(t) for t in read)
        for tensor in results:
            added = effect_of(name, tensor, read) if live else set()
            if STEPPED in added and inside_function():
                added.add(ESTIMATED)
            self.add([tensor], marks | added)


def effect_of(name: str, result: Tensor, inputs: list[Tensor]) -> set[str]:
    is_float = result.is_floating_point() or result.is_complex()
    narrowed = result.dtype == torch.int8 or (is_float and result.itemsize == 1)
    if name in ("_to_copy", "copy"):
        narrowed |= not (is_float or result.dtype == torch.bool)
    narrowed &= all(tensor.dtype != result.dtype for tensor in inputs)
    if narrowed or name in ROUNDING or "fake_quant" in name or "fused_moving_avg" in name:
        return {ROUNDED, STEPPED, KINKED}
    if name in STEPS:
        return {STEPPED, KINKED}
    if name in CHOICES:
        return {KINKED} if result.is_floating_point() else {SELECTED, KINKED}
    family = "softmax" not in name and any(part in name for part in KINKED_FAMILIES)
    return {KINKED} if name in KINKS or family else set()


def _memory(tensor: Tensor) -> object:
    has_storage = is_plain(tensor) and tensor.layout == torch.strided
    return tensor.untyped_storage() if has_storage else tensor
