"""Read a real autograd graph: its nodes, and the memory that each has saved."""

from collections.abc import Callable
from dataclasses import dataclass
from graphlib import TopologicalSorter

import torch
from torch import Tensor
from torch.autograd.graph import Node


@dataclass(frozen=True)
class Memory:
    """A named tensor's storage, and what computing the loss did to it."""

    name: str
    address: int
    version_before: int
    version_after: int
    overwritten: bool


@dataclass(frozen=True)
class GraphTrace:
    """`nodes` is in forward order: each one's name, and the addresses of what it saved."""

    nodes: list[tuple[str, list[int]]]
    memory: list[Memory]

    def savers(self, name: str) -> list[str]:
        """The nodes that saved the memory of the tensor called `name`."""
        (address,) = [block.address for block in self.memory if block.name == name]
        return [node for node, saved in self.nodes if address in saved]


def graph_nodes(output: Tensor) -> list[Node]:
    """Every node that a backward from `output` can reach, each after those of its inputs."""
    if output.grad_fn is None:
        raise ValueError("the tensor has no grad_fn, so there is no graph to walk")
    parents: dict[Node, list[Node]] = {}
    waiting: list[Node] = [output.grad_fn]
    while waiting:
        if (node := waiting.pop()) not in parents:
            parents[node] = [parent for parent, _ in node.next_functions if parent is not None]
            waiting += reversed(parents[node])
    return list(TopologicalSorter(parents).static_order())


def trace_graph(compute_loss: Callable[[], Tensor], **watched: Tensor) -> GraphTrace:
    """Call `compute_loss`, and compare the `watched` tensors with what they were before."""
    before = {
        name: (tensor.detach().clone(), tensor._version) for name, tensor in watched.items()
    }
    loss = compute_loss()
    memory = [
        Memory(
            name, _address(now), before[name][1], now._version, not now.equal(before[name][0])
        )
        for name, now in watched.items()
    ]
    nodes = [
        (node.name(), [_address(tensor) for tensor in _saved(node)])
        for node in graph_nodes(loss)
        if not hasattr(node, "variable")  # The leaves' accumulators save nothing.
    ]
    return GraphTrace(nodes, memory)


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _saved(node: Node) -> list[Tensor]:
    built_in = [getattr(node, name) for name in dir(node) if name.startswith("_saved_")]
    values = [*built_in, *getattr(node, "saved_tensors", ())]
    return [value for value in values if isinstance(value, torch.Tensor)]
