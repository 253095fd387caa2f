"""Steps of a checkpointed model under DistributedDataParallel, as each rank runs them."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parameters_to_vector

from badgrad.chapters.ddp_marked_ready_twice.gradient_hooks import (
    Event,
    current_backward,
    owner,
    unreached,
    watch_gradients,
)
from badgrad.chapters.ddp_marked_ready_twice.models import (
    Run,
    average_gradients,
    build,
    flat_gradient,
    loss_of,
)
from badgrad.reader.language_model import train


@dataclass
class Outcome:
    """One rank's view of a run. The weights never change, so the steps are independent."""

    gradients: list[Tensor] = field(default_factory=list)  # Of each step that finished.
    events: list[list[Event]] = field(default_factory=list)  # Of each step that began.
    error: Exception | None = None


@dataclass(frozen=True)
class Training:
    losses: Tensor
    drift: Tensor  # Before each step, the relative distance from rank 0's trained weights.


def run_all(
    device: torch.device, runs: Mapping[Any, Run], trainings: Mapping[Any, Run], data: Tensor
) -> tuple[dict[Any, Outcome], dict[Any, Training]]:
    """`data` is (steps, batch, context + 1). Each rank takes its share of every batch."""
    share = data.chunk(dist.get_world_size(), dim=1)[dist.get_rank()].to(device)
    return (
        {name: take_steps(run, share) for name, run in runs.items()},
        {name: train_and_compare(run, share) for name, run in trainings.items()},
    )


def wrap(model: nn.Module, run: Run) -> DistributedDataParallel:
    return DistributedDataParallel(
        model,
        find_unused_parameters=run.find_unused_parameters,
        static_graph=run.static_graph,
        bucket_cap_mb=run.bucket_cap_mb,
    )


def take_steps(run: Run, data: Tensor) -> Outcome:
    module = build(run).to(data.device)
    events = watch_gradients(module)
    model: Any = module if run.by_hand else wrap(module, run)

    # DDP reads these annotations, and refuses any others.
    def reduce(
        group: Any,
        bucket: dist.GradBucket,  # type: ignore[name-defined]
    ) -> torch.futures.Future[Tensor]:
        events.append(Event("all-reduce", size=bucket.buffer().nbytes))
        return allreduce_hook(group, bucket)

    if not run.by_hand:
        model.register_comm_hook(None, reduce)
    outcome = Outcome()
    for route, count, windows in zip(run.routes, run.microbatches, data, strict=False):
        events.clear()
        try:
            step(model, windows.chunk(count), run, route, events)
        # Every rank fails at the same point, so the process group stays usable.
        except (RuntimeError, SystemError) as error:
            outcome.error = error
            outcome.events.append([*events, Event("error")])
            break
        outcome.gradients.append(flat_gradient(module))
        outcome.events.append(events.copy())
    return outcome


def step(
    model: Any, parts: Sequence[Tensor], run: Run, route: str, events: list[Event]
) -> None:
    model.zero_grad()
    for number, part in enumerate(parts, start=1):
        with nullcontext() if run.by_hand or number == len(parts) else model.no_sync():
            loss = loss_of(model, part, run, route) / len(parts)
            if run.find_unused_parameters and not run.by_hand:
                owners = dict.fromkeys(map(owner, unreached(model.module, loss)))
                events.extend(Event("unreached", name) for name in owners)
            loss.register_hook(
                lambda _: events.append(Event("start", backward=current_backward()))
            )
            loss.backward()
    if run.by_hand:
        average_gradients(model)
        events.append(Event("all-reduce", size=flat_gradient(model).nbytes))


def train_and_compare(run: Run, data: Tensor) -> Training:
    drift = []

    def loss_and_drift(model: nn.Module, windows: Tensor) -> Tensor:
        weights = parameters_to_vector(
            p for p in model.parameters() if p.requires_grad
        ).detach()
        first = weights.clone()
        dist.broadcast(first, src=0)
        drift.append((weights - first).norm() / first.norm())
        return loss_of(model, windows, run)

    losses = train(wrap(build(run).to(data.device), run), data, loss_and_drift)
    return Training(losses, torch.stack(drift))
