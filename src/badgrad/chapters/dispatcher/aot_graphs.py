"""How AOTAutograd splits a function. It tells only private APIs, which stay in this file."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch._functorch.config
from torch import Tensor
from torch._dynamo.backends.debugging import aot_eager, boxed_nop
from torch.fx import GraphModule, Node

from badgrad.measure.dynamo_graphs import name_of, ops_of


@dataclass(frozen=True)
class Step:
    name: str  # Unique in one graph. A recomputed step has the same name in both.
    label: str
    reads: list[str]


@dataclass(frozen=True)
class Split:
    """Views are left out: a step that reads a view is said to read the view's base."""

    captured: list[str]  # The ops of Dynamo's graph.
    forward: list[Step]  # The inputs, and then the ops.
    backward: list[Step]
    saved: list[Step]

    @property
    def recomputed(self) -> list[Step]:
        names = {step.name for step in self.forward}
        return [step for step in self.backward if step.name in names]


def split(fn: Callable[..., Tensor], *, memory_budget: float = 1.0, **inputs: Tensor) -> Split:
    """Compile `fn` whole with the `aot_eager` backend, and run its forward and backward."""
    graphs: list[GraphModule] = []
    sources: list[str] = []

    def keep(graph: GraphModule, example: list[Tensor]) -> Any:
        graphs.append(graph)
        return boxed_nop(graph, example)

    def backend(graph: GraphModule, example: list[Tensor]) -> Any:
        graphs.append(graph)
        names = {id(tensor): name for name, tensor in inputs.items()}
        sources.extend(names[id(tensor)] for tensor in example)
        return aot_eager(graph, example, fw_compiler=keep, bw_compiler=keep)

    torch.compiler.reset()
    with torch._functorch.config.patch(activation_memory_budget=memory_budget):
        output = torch.compile(fn, backend=backend, fullgraph=True)(**inputs)
        needing = [tensor for tensor in inputs.values() if tensor.requires_grad]
        torch.autograd.grad(output.sum(), needing)

    captured, forward, backward = graphs
    arguments = zip(_arguments(forward), sources, strict=True)
    steps = [Step(node.name, source, []) for node, source in arguments] + _steps(forward, {})
    bases = {node.name: _base(node).name for node in forward.graph.nodes}
    saved = {bases.get(node.name) for node in _arguments(backward)}
    return Split(
        ops_of(captured),
        steps,
        _steps(backward, bases),
        [step for step in steps if step.name in saved],
    )


def _arguments(graph: GraphModule) -> list[Node]:
    return [node for node in graph.graph.nodes if node.op == "placeholder"]


def _base(node: Node) -> Node:
    return _base(node.all_input_nodes[0]) if getattr(node.target, "is_view", False) else node


def _steps(graph: GraphModule, earlier_bases: dict[str, str]) -> list[Step]:
    steps = []
    for node in graph.graph.nodes:
        if node.op == "call_function" and _base(node) is node:
            reads = [_base(source).name for source in node.all_input_nodes]
            reads = [earlier_bases.get(name, name) for name in reads]
            steps.append(Step(node.name, name_of(node.target).split(".")[0], reads))
    return steps
