"""Trace when one tensor's memory is saved, written, and read again by backward."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from badgrad.measure.ops import Call, OpRecorder


@dataclass
class Lifetimes:
    """Times are positions in the sequence of saves, writes and reads."""

    spans: list[tuple[int, int]] = field(default_factory=list)  # From a save to its read.
    writes: list[int] = field(default_factory=list)

    def spoiled(self) -> list[tuple[int, int]]:
        """The spans that have a write inside them."""
        return [(a, b) for a, b in self.spans if any(a < write < b for write in self.writes)]


def trace_lifetimes(step: Callable[[], object], watched: Tensor) -> Lifetimes:
    """Saved-tensor hooks turn the version check off, so a faulty step runs to its end."""
    found, clock, memory = Lifetimes(), count(), watched.untyped_storage()

    def pack(tensor: Tensor) -> tuple[Tensor, int | None]:
        return tensor.detach(), next(clock) if tensor.untyped_storage() is memory else None

    def unpack(packed: tuple[Tensor, int | None]) -> Tensor:
        tensor, saved = packed
        if saved is not None:
            found.spans.append((saved, next(clock)))
        return tensor

    def note(call: Call) -> None:
        if call.name.endswith("_"):
            first = call.args[0]
            for tensor in first if isinstance(first, list) else [first]:
                if tensor.untyped_storage() is memory:
                    found.writes.append(next(clock))

    with OpRecorder(note), saved_tensors_hooks(pack, unpack):
        step()
    found.spans.sort()
    return found
