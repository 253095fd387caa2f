"""Dispatch modes: watch the ops that code runs, or change the memory that it is given."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from badgrad.checker.nested import tensors_in
from badgrad.checker.private import TorchDispatchMode
from badgrad.checker.tensors import norm

EMPTY = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
ALLOCATING = EMPTY | {"zeros", "zeros_like", "new_zeros", "clone", "_to_copy"}
ROUNDING = {"round", "floor", "ceil", "trunc", "bucketize"}
STEPS = {"sign", "sgn", "heaviside", "bernoulli", "argmax", "argmin"}
KINKED = {
    "relu", "leaky_relu", "threshold", "hardtanh", "hardshrink", "softshrink", "hardswish",
    "hardsigmoid", "abs", "topk", "sort", "gt", "ge", "lt", "le", "maximum", "minimum",
}  # fmt: skip
KINKED_FAMILIES = ("max", "min", "clamp", "margin", "prelu", "rrelu", "rnn", "grid_sampler")


class Mode(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Or Dynamo gives up for good on code that it meets under this mode.

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = op(*args, **(kwargs or {}))
        if hasattr(op, "overloadpacket"):
            self.after(op.overloadpacket.__name__.rstrip("_"), args, result)
        return result

    def after(self, name: str, args: Any, result: Any) -> None:
        raise NotImplementedError


class Fill(Mode):
    """Fill every `empty` tensor with zeros, or with poison."""

    def __init__(self, poison: bool) -> None:
        super().__init__()
        self.poison = poison

    def after(self, name: str, args: Any, result: Any) -> None:
        if name in EMPTY and result.layout == torch.strided:
            if not self.poison:
                result.zero_()
            elif result.is_floating_point() or result.is_complex():
                result.fill_(math.nan)
            else:  # 0xFF is NaN in FP8. Wider integers may be indices, and must stay small.
                result.fill_(255 if result.dtype == torch.uint8 else 1)


class Roomy(Mode):
    """Over-allocate, for kernels that walk a dense buffer with their input's wider strides."""

    def after(self, name: str, args: Any, result: Any) -> None:
        if name in ALLOCATING and type(result) is Tensor and result.layout == torch.strided:
            storage = result.untyped_storage()
            if storage.resizable():
                storage.resize_(3 * storage.nbytes())


class Watch(Mode):
    """Note the dtypes in use, and where the code is not smooth.

    `stepped` holds the norm of each tensor that goes into a step function. If one changes with
    an input, the gradient of that input may be a straight-through estimate.
    """

    def __init__(self) -> None:
        super().__init__()
        self.dtypes: set[torch.dtype] = set()
        self.kinked = self.quantises = self.selects = False
        self.stepped: list[float] = []
        self.decisions = WeakIdKeyDictionary()

    def after(self, name: str, args: Any, result: Any) -> None:
        if decided := [self.decisions[a] for a in args if self.is_decision(a)]:
            self.follow_decision(name, args, result, decided[0])
        source = args[1] if name == "copy" else args[0] if args else None
        if not isinstance(source, Tensor) or not source.is_floating_point() or source.is_meta:
            return
        self.selects |= name in ("topk", "sort", "argmax", "argmin")
        family = "softmax" not in name and any(part in name for part in KINKED_FAMILIES)
        if name in KINKED or family:
            self.kinked = True
            for tensor in tensors_in(result, "").values():
                if not tensor.is_floating_point():
                    self.decisions[tensor] = norm(source)
        quantises = name in ROUNDING or "fake_quant" in name or "fused_moving_avg" in name
        if isinstance(result, Tensor):
            self.dtypes.add(result.dtype)
            if name in ("_to_copy", "copy") and result.dtype != torch.bool:
                quantises = result.element_size() == 1 or result.dtype == torch.int32
        # bernoulli(p) samples from its input; dropout's bernoulli_(0.5) only overwrites it.
        if quantises or (name in STEPS and (name != "bernoulli" or result is not source)):
            self.quantises |= quantises
            self.kinked = True
            self.stepped.append(norm(source))

    def is_decision(self, value: object) -> bool:
        return isinstance(value, Tensor) and value in self.decisions

    def follow_decision(self, name: str, args: Any, result: Any, source: float) -> None:
        """A mask or an index is a step function once it becomes values, not when it selects."""
        constants = not any(
            isinstance(a, Tensor) and a.is_floating_point() and a.ndim for a in args[1:]
        )
        if name in ("_to_copy", "where", "scatter") and constants:
            self.stepped.append(source)
        elif isinstance(result, Tensor) and not result.is_floating_point():
            self.decisions[result] = source
