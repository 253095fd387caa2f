"""Dispatch modes: watch the ops that code runs, or change the memory that it is given."""

import math
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from badgrad.checker.blame import blaming
from badgrad.checker.tensors import is_plain
from badgrad.measure.ambient import generators
from badgrad.measure.internals import TorchDispatchMode, hidden_from_modes
from badgrad.measure.nested import replace_tensors, tensors_in

EMPTY = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
ALLOCATING = EMPTY | {"zeros", "zeros_like", "new_zeros", "clone", "_to_copy"}
# On CUDA these meet a bad value with a device-side assert, which ends the whole context.
ASSERTS_ON_DEVICE = {
    "_assert_async", "_embedding_bag", "_embedding_bag_forward_only", "_index_put_impl",
    "binary_cross_entropy", "embedding", "gather", "index", "index_add", "index_copy",
    "index_fill", "index_put", "index_reduce", "index_select", "masked_scatter",
    "multi_margin_loss", "multinomial", "nll_loss2d_forward", "nll_loss_forward", "put",
    "scatter", "scatter_add", "scatter_reduce", "take",
}  # fmt: skip
CUSTOM_OP = "a custom op"


def name_of(op: Any) -> str:
    """Only PyTorch's own names say what an op does. In place or not makes no difference."""
    is_stock = op.namespace in ("aten", "prim", "prims", "quantized", "quantized_decomposed")
    return str(op.overloadpacket.__name__).rstrip("_") if is_stock else CUSTOM_OP


class Mode(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Or Dynamo gives up for good on code that it meets under this mode.

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.run(op, args, kwargs or {})

    def run(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = op(*args, **kwargs)
        if hasattr(op, "overloadpacket"):
            with blaming(user_code=False):
                self.after(name_of(op), args, result)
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


class OverAllocate(Mode):
    """Over-allocate, for kernels that walk a dense buffer with their input's wider strides."""

    def __init__(self, factor: int = 3) -> None:
        super().__init__()
        self.factor = factor

    def after(self, name: str, args: Any, result: Any) -> None:
        if name in ALLOCATING and type(result) is Tensor and result.layout == torch.strided:
            storage = result.untyped_storage()
            if storage.resizable():
                storage.resize_(self.factor * storage.nbytes())


class RehearseOnCpu(Mode):
    """Try such an op on the CPU first, where an input of our making can only raise."""

    def run(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        is_risky = hasattr(op, "overloadpacket") and name_of(op) in ASSERTS_ON_DEVICE
        if is_risky and all(map(is_plain, tensors_in(args))):
            # The CPU may lack a kernel for the dtype.
            with hidden_from_modes(), torch.random.fork_rng([]), suppress(NotImplementedError):
                copies = replace_tensors((args, kwargs), lambda t: t.to("cpu", copy=True))
                op(*copies[0], **copies[1])
        return op(*args, **kwargs)


class Draws(Mode):
    """Keep what each random op returned, and whether one of them was a dropout."""

    def __init__(self) -> None:
        super().__init__()
        self.drawn: list[Tensor] = []
        self.has_dropout = False

    def run(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        before = [generator.get_state() for generator in generators()]
        result = op(*args, **kwargs)
        if torch.Tag.nondeterministic_seeded in getattr(op, "tags", ()):
            after = [generator.get_state() for generator in generators()]
            own_generator = kwargs.get("generator") is not None
            if own_generator or not all(map(torch.equal, before, after)):
                self.drawn += [t.detach().clone() for t in tensors_in(result)][:1]
                kinds = "bernoulli_", "dropout", "attention"
                self.has_dropout |= any(kind in op.overloadpacket.__name__ for kind in kinds)
        return result


class DrawsInOrder(Mode):
    """A random op fills memory in the order of its addresses. Make that order the index's."""

    def run(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        is_random = torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())
        if not is_random or not args or type(args[0]) is not Tensor:
            return op(*args, **kwargs)
        dense = args[0].contiguous()
        result = op(dense, *args[1:], **kwargs)
        return args[0].copy_(dense) if result is dense else result
