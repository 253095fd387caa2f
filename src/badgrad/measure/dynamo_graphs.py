"""What Dynamo compiled. It reports this only through private APIs, which stay in this file."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import getitem
from typing import Any

import torch
import torch._dynamo
from torch import Tensor
from torch.fx import GraphModule
from torch.overrides import TorchFunctionMode


@dataclass(frozen=True)
class Fragments:
    calls: list[str]  # The ops of an eager run, in order.
    graphs: list[range]  # The calls that each graph holds.
    breaks: list[str]  # The reasons that Dynamo gives.


def explain(model: Callable[..., object], *inputs: Tensor) -> Fragments:
    """Lay the graphs that `torch._dynamo.explain` reports over the ops of an eager run."""
    with CallLog() as log:
        model(*inputs)
    with errors_unlogged():
        report = torch._dynamo.explain(model)(*inputs)
    spans: list[range] = []
    for graph in report.graphs:
        spans.append(find_run(ops_of(graph), log.calls, spans[-1].stop if spans else 0))
    reasons = [reason.reason.splitlines()[0] for reason in report.break_reasons]
    return Fragments(log.calls, spans, reasons)


class CallLog(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[str] = []

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ != "__get__":  # Reading an attribute, such as a shape, is no op.
            self.calls.append(name_of(func))
        return func(*args, **(kwargs or {}))


def find_run(ops: list[str], calls: list[str], first: int) -> range:
    for start in range(first, len(calls)):
        if calls[start : start + len(ops)] == ops:
            return range(start, start + len(ops))
    raise ValueError(f"a graph holds {ops}, which the eager run does not: {calls[first:]}")


@dataclass
class RecordingBackend:
    """A backend for `torch.compile` that notes each graph's ops and hands it to another."""

    backend: str = "inductor"
    graphs: list[list[str]] = field(default_factory=list)

    def __call__(self, graph: GraphModule, inputs: list[Tensor]) -> Any:
        self.graphs.append(ops_of(graph))
        return torch._dynamo.lookup_backend(self.backend)(graph, inputs)


def ops_of(graph: GraphModule) -> list[str]:
    targets = [node.target for node in graph.graph.nodes if node.op.startswith("call")]
    return [name_of(target) for target in targets if target is not getitem]


def name_of(op: object) -> str:
    return str(getattr(op, "__name__", op)).removesuffix(".default")


@contextmanager
def errors_unlogged() -> Iterator[None]:
    """Dynamo logs pages of traceback for a failure, even one that it goes on to raise."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(before)
