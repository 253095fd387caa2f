"""Record every op of a real forward and backward, with the memory that is alive after it.

Which node is running, and in which call of backward, has no public API. Both private ones are
kept here.
"""

from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakSet

import torch
from torch import Tensor

from badgrad.measure.ops import Call, OpRecorder


@dataclass(frozen=True)
class Op:
    """`backward_call` counts from 1, and is 0 in forward. `node` is the one that is running."""

    name: str
    phase: str
    grad_mode: bool
    backward_call: int
    node: str
    live_bytes: int


def trace_step(forward: Callable[[Tensor], Tensor], x: Tensor) -> list[Op]:
    """The ops that allocate on `x`'s device, in `forward(x)` and its backward.

    `forward` must keep the shape of `x`. Views and in-place ops are left out. So is memory
    that the step did not allocate, or that a kernel uses only while it runs.
    """
    x = x.detach().requires_grad_()
    # From a real backward, since cuBLAS warns if it is the first to use autograd's thread.
    (upstream,) = torch.autograd.grad(x.square().sum(), x)
    live: WeakSet[torch.UntypedStorage] = WeakSet()
    backwards = {-1: 0}  # Outside a backward, the id is -1.

    def note(call: Call) -> Op | None:
        if not (made := [s for s in call.allocated if s.nbytes() and s.device == x.device]):
            return None
        live.update(made)
        number = backwards.setdefault(torch._C._current_graph_task_id(), len(backwards))
        node, grad_mode = torch._C._current_autograd_node(), torch.is_grad_enabled()
        # Backward's own ops run with grad mode off, and recomputation turns it on again.
        phase = "forward" if number == 0 else "recomputation" if grad_mode else "backward"
        held = sum(storage.nbytes() for storage in live)
        return Op(call.name, phase, grad_mode, number, node.name() if node else "", held)

    recorder = OpRecorder(note)
    with recorder:
        forward(x).backward(upstream)
    return recorder.notes


def names_in(ops: list[Op], phase: str) -> list[str]:
    return [op.name for op in ops if op.phase == phase]
