"""Dispatch modes: watch the ops that code runs, or change the memory that it is given."""

import inspect
import linecache
import math
import os
import re
import sys
from pathlib import Path
from traceback import walk_stack
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from badgrad.checker.blame import blaming
from badgrad.checker.nested import tensors_in
from badgrad.checker.private import TorchDispatchMode
from badgrad.checker.state import generators
from badgrad.checker.tensors import is_plain

EMPTY = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
ALLOCATING = EMPTY | {"zeros", "zeros_like", "new_zeros", "clone", "_to_copy"}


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
            with blaming(theirs=False):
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
        if name in EMPTY and is_plain(result) and result.layout == torch.strided:
            if not self.poison:
                result.zero_()
            elif result.is_floating_point() or result.is_complex():
                result.fill_(math.nan)
            else:  # 0xFF is NaN in FP8. Wider integers may be indices, and must stay small.
                result.fill_(255 if result.dtype == torch.uint8 else 1)


class Roomy(Mode):
    """Over-allocate, for kernels that walk a dense buffer with their input's wider strides."""

    def __init__(self, factor: int = 3) -> None:
        super().__init__()
        self.factor = factor

    def after(self, name: str, args: Any, result: Any) -> None:
        if name in ALLOCATING and type(result) is Tensor and result.layout == torch.strided:
            storage = result.untyped_storage()
            if storage.resizable():
                storage.resize_(self.factor * storage.nbytes())


class Draws(Mode):
    """Keep what each random op returned, and whether each dropout was asked for."""

    def __init__(self) -> None:
        super().__init__()
        self.drawn: list[Tensor] = []
        self.dropouts: list[bool] = []

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        before = [generator.get_state() for generator in generators()]
        result = op(*args, **(kwargs or {}))
        if torch.Tag.nondeterministic_seeded in getattr(op, "tags", ()):
            after = [generator.get_state() for generator in generators()]
            own_generator = (kwargs or {}).get("generator") is not None
            if own_generator or not all(map(torch.equal, before, after)):
                self.drawn += [t.detach().clone() for t in tensors_in(result, "").values()][:1]
                kinds = "bernoulli_", "dropout", "attention"
                if any(kind in op.overloadpacket.__name__ for kind in kinds):
                    self.dropouts.append(asks_for_training(sys._getframe()))
        return result


class DrawsInOrder(Mode):
    """A random op fills memory in the order of its addresses. Make that order the index's."""

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_random = torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())
        if not is_random or not args or type(args[0]) is not Tensor:
            return op(*args, **(kwargs or {}))
        dense = args[0].contiguous()
        result = op(dense, *args[1:], **(kwargs or {}))
        return args[0].copy_(dense) if result is dense else result


def asks_for_training(frame: FrameType) -> bool:
    """Whether a dropout's caller spells out True, which forgetting the flag also gives."""
    ours = str(Path(__file__).parent) + os.sep, str(Path(torch.__file__).parent) + os.sep
    caller = next(f for f, _ in walk_stack(frame) if not f.f_code.co_filename.startswith(ours))
    first, last, *_ = inspect.getframeinfo(caller, context=0).positions or (0, 0)
    call = "".join(linecache.getlines(caller.f_code.co_filename)[(first or 1) - 1 : last or 0])
    return bool(re.search(r"train(ing)? *= *True|dropout\w*\([^()=]*, *True\b", call))
