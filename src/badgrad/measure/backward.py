"""Watch a real backward: the order of its nodes, and the gradients that wait between them."""

from dataclasses import dataclass, field
from functools import partial

from torch import Tensor
from torch.autograd.graph import Node

from badgrad.measure.graph import graph_nodes


@dataclass
class Handoff:
    """One gradient on its way to a node. Times are positions in the order of the nodes.

    Its receiver runs at `received`, and it is `read` then. If the receiver gets several,
    autograd sums them as they arrive, and it is read half a step after the later one is sent.
    """

    receiver: str
    buffer: int
    strides: tuple[int, ...]
    sent: int
    received: int = 0
    read: float | None = None
    overwritten: int | None = None


@dataclass
class BackwardTrace:
    nodes: list[str] = field(default_factory=list)
    handoffs: list[Handoff] = field(default_factory=list)


def trace_backward(output: Tensor, grad: Tensor) -> BackwardTrace:
    """Run `output.backward(grad)`. Buffers are numbered in the order of their first use."""
    trace = BackwardTrace()
    # Holding every gradient keeps a later one from reusing its address.
    held: list[tuple[Handoff, Tensor, Tensor]] = []
    buffers: dict[int, int] = {}
    waiting: dict[tuple[Node, int], list[Handoff]] = {}

    def after(node: Node, results: tuple[Tensor | None, ...], _: object) -> None:
        now = len(trace.nodes)
        trace.nodes.append(node.name())
        for (receiver, _slot), handoffs in waiting.items():
            if receiver is node:
                _mark_read(handoffs, now)
                for handoff in handoffs:
                    handoff.received = now
        for handoff, tensor, as_sent in held:
            if handoff.read is handoff.overwritten is None and not tensor.equal(as_sent):
                handoff.overwritten = now
        for (target, slot), result in zip(node.next_functions, results, strict=True):
            if target is None or result is None:
                continue
            buffer = buffers.setdefault(result.untyped_storage().data_ptr(), len(buffers))
            handoff = Handoff(target.name(), buffer, result.stride(), now)
            trace.handoffs.append(handoff)
            held.append((handoff, result, result.clone()))
            arrived = waiting.setdefault((target, slot), [])
            arrived.append(handoff)
            if len(arrived) > 1:
                _mark_read(arrived, now + 0.5)

    hooks = [node.register_hook(partial(after, node)) for node in graph_nodes(output)]
    try:
        output.backward(grad)
    finally:
        for hook in hooks:
            hook.remove()
    return trace


def _mark_read(handoffs: list[Handoff], time: float) -> None:
    for handoff in handoffs:
        if handoff.read is None:
            handoff.read = time
