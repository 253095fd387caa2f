"""Watch the ops that really run, below autograd and autocast. It also runs on torch 2.3."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import UntypedStorage

from badgrad.measure.internals import TorchDispatchMode
from badgrad.measure.nested import tensors_in

T = TypeVar("T")


@dataclass
class Call:
    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any = None  # It stays None if the op raises.

    @property
    def name(self) -> str:
        return str(self.op.overloadpacket.__name__)

    @property
    def allocated(self) -> list[UntypedStorage]:
        """The memory of the results that are neither views nor written in place."""
        given = {tensor.untyped_storage() for tensor in tensors_in((self.args, self.kwargs))}
        made = dict.fromkeys(tensor.untyped_storage() for tensor in tensors_in(self.result))
        return [storage for storage in made if storage not in given]


class OpRecorder(TorchDispatchMode, Generic[T]):
    """While it is entered, `notes` gains what `note` returns for each call, unless None.

    It keeps no tensor alive. A custom op of the namespace `inside` is noted as the ops it runs.
    """

    def __init__(self, note: Callable[[Call], T | None], inside: str | None = None) -> None:
        super().__init__()
        self.note, self.inside = note, inside
        self.notes: list[T] = []

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = Call(op, args, kwargs or {})
        if op.namespace == self.inside:
            backend = getattr(torch._C.DispatchKey, tensors_in(args)[0].device.type.upper())
            with self:
                return op.redispatch(torch._C.DispatchKeySet(backend), *args, **call.kwargs)
        try:
            call.result = op(*args, **call.kwargs)
        finally:
            if (noted := self.note(call)) is not None:
                self.notes.append(noted)
        return call.result


def op_names() -> OpRecorder[str]:
    """Notes names such as aten::mm. An op that a checkpoint has cached never gets here."""
    return OpRecorder(lambda call: call.op.name())
