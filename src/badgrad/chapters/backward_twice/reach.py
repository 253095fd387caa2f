"""Trace which steps' saved tensors each backward reads, and how many of them stay alive."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from weakref import WeakSet

from torch import Tensor, UntypedStorage, nn
from torch.autograd.graph import saved_tensors_hooks


@dataclass
class Reach:
    """One entry for each step. Steps are numbered from 1."""

    read: list[set[int]] = field(default_factory=list)  # The steps that its backward entered.
    held: list[int] = field(default_factory=list)  # Bytes still saved after it, less weights.


def trace_reach(steps: Iterable[object], model: nn.Module) -> Reach:
    """`steps` is a generator that takes one training step for each item."""
    reach, read = Reach(), set[int]()
    weights = {parameter.untyped_storage() for parameter in model.parameters()}
    alive: WeakSet[UntypedStorage] = WeakSet()

    def pack(tensor: Tensor) -> tuple[Tensor, int]:
        if tensor.untyped_storage() not in weights:
            alive.add(tensor.untyped_storage())
        return tensor.detach(), len(reach.read) + 1

    def unpack(packed: tuple[Tensor, int]) -> Tensor:
        read.add(packed[1])
        return packed[0]

    with saved_tensors_hooks(pack, unpack):
        for _ in steps:
            reach.read.append(read.copy())
            reach.held.append(sum(storage.nbytes() for storage in alive))
            read.clear()
    return reach
