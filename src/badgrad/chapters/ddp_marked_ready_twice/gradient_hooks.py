"""Watch gradients arrive, as DistributedDataParallel does."""

import re
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from badgrad.measure.graph import graph_nodes


@dataclass(frozen=True)
class Event:
    kind: str  # "start", "gradient", "unreached", "all-reduce" or "error"
    owner: str = ""  # The part of the model that a gradient belongs to.
    backward: int = -1  # Which run of the autograd engine was under way.
    size: int = 0  # The bytes of an all-reduce.


def owner(parameter_name: str) -> str:
    """`block 1` for anything in that layer. The final norm counts as part of the head."""
    if layer := re.search(r"(?:blocks|layers)\.(\d+)\.", parameter_name):
        return f"block {layer[1]}"
    return "head" if parameter_name.startswith(("head", "norm")) else "embedding"


def current_backward() -> int:
    # Private, but torch has no public way to tell nested backwards apart.
    return torch._C._current_graph_task_id()


def watch_gradients(model: nn.Module) -> list[Event]:
    """A list that grows whenever a gradient is added to one of the model's parameters."""
    events: list[Event] = []
    for name, parameter in model.named_parameters():

        def note(_: Tensor, name: str = name) -> None:
            events.append(Event("gradient", owner(name), current_backward()))

        if parameter.requires_grad:
            parameter.register_post_accumulate_grad_hook(note)
    return events


def unreached(model: nn.Module, output: Tensor) -> list[str]:
    """The trained parameters that a walk of the graph from `output` does not meet."""
    leaves = {node.variable for node in graph_nodes(output) if hasattr(node, "variable")}
    return [n for n, p in model.named_parameters() if p.requires_grad and p not in leaves]
