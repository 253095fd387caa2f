"""Record what one rank sees in each step: its gradient, its hooks, and any error."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

from badgrad.chapters.ddp_marked_ready_twice.gradient_hooks import (
    Event,
    current_backward,
    owner,
    unreached,
    watch_gradients,
)
from badgrad.chapters.ddp_marked_ready_twice.models import flat_gradient


@dataclass
class Outcome:
    """One rank's view of a run. The weights never change, so the steps are independent."""

    gradients: list[Tensor] = field(default_factory=list)  # Of each step that finished.
    events: list[list[Event]] = field(default_factory=list)  # Of each step that began.
    error: Exception | None = None


class Recorder:
    """Watches a model under DDP, or a bare one whose gradients are averaged by hand."""

    def __init__(self, model: nn.Module) -> None:
        self.ddp = model if isinstance(model, DistributedDataParallel) else None
        self.module: nn.Module = model if self.ddp is None else self.ddp.module
        self.events = events = watch_gradients(self.module)
        self.outcome = Outcome()

        # DDP reads these annotations, and refuses any others.
        def reduce(
            group: Any,
            bucket: dist.GradBucket,  # type: ignore[name-defined]
        ) -> torch.futures.Future[Tensor]:
            events.append(Event("all-reduce", size=bucket.buffer().nbytes))
            return allreduce_hook(group, bucket)

        if self.ddp is not None:
            self.ddp.register_comm_hook(None, reduce)

    def watch(self, loss: Tensor) -> None:
        """Note what DDP's walk of the graph misses, and which backward is the outer one."""
        events = self.events
        if self.ddp is not None and self.ddp.find_unused_parameters:
            owners = dict.fromkeys(map(owner, unreached(self.module, loss)))
            events.extend(Event("unreached", name) for name in owners)
        loss.register_hook(lambda _: events.append(Event("start", backward=current_backward())))

    @contextmanager
    def step(self) -> Iterator[None]:
        """Keep the step's events, and its gradient or else the error that it raised."""
        self.events.clear()
        try:
            yield
        # Every rank fails at the same point, so the process group stays usable.
        except (RuntimeError, SystemError) as error:
            self.outcome.error = error
            self.events.append(Event("error"))
        else:
            gradient = flat_gradient(self.module)
            self.outcome.gradients.append(gradient)
            if self.ddp is None:  # `average_gradients` sent it in one piece, after backward.
                self.events.append(Event("all-reduce", size=gradient.nbytes))
        self.outcome.events.append(self.events.copy())
