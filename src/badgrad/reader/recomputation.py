"""What a checkpointed block keeps, and what it runs again."""

import weakref
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from badgrad.measure.ops import Call, OpRecorder


@dataclass(frozen=True)
class Output:
    """One op's new tensor. `size` is in units of the block's input."""

    layer: str
    op: str
    size: float
    kept: bool
    rerun: bool


def trace_block(block: nn.Module, x: Tensor, *others: Tensor) -> list[Output]:
    """Run forward and backward, and report on each tensor that forward allocated."""
    layers = [""]

    def note(call: Call) -> tuple[str, str, int, weakref.ref[torch.UntypedStorage]] | None:
        # Backward's own ops run with gradients off, and recomputation turns them on again.
        if torch.is_grad_enabled() and (made := call.allocated):
            return layers[-1], call.name, made[0].nbytes(), weakref.ref(made[0])
        return None

    def enter(name: str, *_: object) -> None:
        layers.append(name)

    upstream = torch.ones_like(x)
    with ExitStack() as hooks, OpRecorder(note) as recorder:
        for name, child in block.named_children():
            hooks.enter_context(child.register_forward_pre_hook(partial(enter, name)))
            hooks.enter_context(child.register_forward_hook(partial(enter, "")))
        result = block(x, *others)
        # The block's result is the next block's input, and is counted there.
        survivors = [
            (layer, op, size, storage() not in (None, result.untyped_storage()))
            for layer, op, size, storage in recorder.notes
        ]
        recorder.notes.clear()
        torch.autograd.grad(result, [x, *block.parameters()], upstream)
    reruns = Counter(entry[:2] for entry in recorder.notes)
    outputs = []
    for layer, op, size, kept in survivors:
        outputs.append(Output(layer, op, size / x.nbytes, kept, reruns[layer, op] > 0))
        reruns[layer, op] -= 1
    return outputs
