"""Run, in this process and on one device, the order that was traced from real ranks."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from badgrad.chapters.fp8_pipeline_nan.model import TOKENS, Event, LayerType, Run, Setup, train
from badgrad.chapters.fp8_pipeline_nan.schedules import Stage


class Slot(NamedTuple):
    time: int
    rank: int
    event: Event


def timeline(traces: Sequence[Sequence[Event]]) -> list[Slot]:
    """Give each event one unit of time, as early as its rank and its input allow."""
    waiting = [deque(trace) for trace in traces]
    unfinished = {event[:3] for trace in traces for event in trace}
    slots: list[Slot] = []
    while any(waiting):
        time = slots[-1].time + 1 if slots else 0
        ready = [
            r for r, todo in enumerate(waiting) if todo and _input(todo[0]) not in unfinished
        ]
        if not ready:
            raise ValueError("traces must come from one step, but these wait for each other")
        started = [Slot(time, rank, waiting[rank].popleft()) for rank in ready]
        unfinished -= {slot.event[:3] for slot in started}
        slots += started
    return slots


def _input(event: Event) -> tuple[str, int, int]:
    if event.kind == "F":
        return "F", event.stage - 1, event.microbatch
    return "B", event.stage + 1, event.microbatch


def replay(
    traced: Run, layer: LayerType, setup: Setup, device: str, follow: Run | None = None
) -> Run:
    """Train with `layer`, running forwards and backwards in the order of `traced`."""
    # Tensor-parallel ranks all run the same events, and one copy is enough.
    order = dict.fromkeys(slot.event[:3] for slot in timeline(traced.traces))
    trace: list[Event] = []
    stages = [Stage(i, layer, setup, trace, False).to(device) for i in range(setup.stages)]
    last = len(stages) - 1

    def step(x: Tensor, y: Tensor) -> list[Tensor]:
        inputs = {(0, microbatch): part for microbatch, part in enumerate(x.split(TOKENS))}
        outputs = {}
        for kind, stage, microbatch in order:
            here, above = (stage, microbatch), (stage + 1, microbatch)
            if kind == "F":
                output = stages[stage](inputs[here])
                inputs[above] = output.detach().requires_grad_()
                target = y.split(TOKENS)[microbatch]
                outputs[here] = mse_loss(output, target) if stage == last else output
            elif kind == "B":  # Recomputation is up to the stage.
                outputs[here].backward(inputs[above].grad)
        return [outputs[last, microbatch] for microbatch in range(setup.microbatches)]

    return train(stages, step, torch.device(device), follow)
