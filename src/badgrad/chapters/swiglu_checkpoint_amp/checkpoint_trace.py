"""Record what a non-reentrant checkpoint does, hook by hook.

This also runs in the pinned environments, so it needs only torch.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypedDict
from unittest.mock import patch

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import CheckpointError, checkpoint

from badgrad.measure.internals import excluded_keys


class Event(TypedDict):
    phase: str
    what: str
    count: int
    grad_mode: bool
    excluded: list[str]


class Trace:
    """The events of one checkpointed step. Like events in a row are counted as one."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._phase = "forward"

    def watch(self, op: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """Wrap an op, to note how many of its inputs require a gradient."""

        def watched(*tensors: Tensor) -> Tensor:
            needing = sum(tensor.requires_grad for tensor in tensors)
            self._note(f"op: {needing} of {len(tensors)} need grad")
            return op(*tensors)

        return watched

    def run(self, region: Callable[[Tensor], Tensor], x: Tensor, autocast: bool) -> list[Event]:
        """Trace a forward and a backward. A CheckpointError becomes the last event."""

        def contexts() -> tuple[Any, Any]:
            return self._during("forward"), self._during("recomputation")

        with self._noting_hooks():
            with torch.autocast(x.device.type, torch.float16, enabled=autocast):
                y = checkpoint(region, x, use_reentrant=False, context_fn=contexts)
            try:
                y.sum().backward()
            except CheckpointError:
                self._phase = "caller"
                self._note("error")
        return self.events

    def _note(self, what: str) -> None:
        event = Event(
            phase=self._phase,
            what=what,
            count=1,
            grad_mode=torch.is_grad_enabled(),
            excluded=excluded_keys(),
        )
        if self.events and {**self.events[-1], "count": 1} == event:
            self.events[-1]["count"] += 1
        else:
            self.events.append(event)

    @contextmanager
    def _during(self, phase: str) -> Iterator[None]:
        self._phase = phase
        try:
            yield
        finally:
            self._phase = "backward"

    @contextmanager
    def _noting_hooks(self) -> Iterator[None]:
        """Only the innermost pair of hooks runs, so wrap the checkpoint's own."""
        install = saved_tensors_hooks.__init__

        def noting(what: str, hook: Callable[[Any], Any]) -> Callable[[Any], Any]:
            def noted(value: Any) -> Any:
                self._note(what)
                return hook(value)

            return noted

        def install_noting(hooks: Any, pack: Any, unpack: Any) -> None:
            install(hooks, noting("pack", pack), noting("unpack", unpack))

        with patch.object(saved_tensors_hooks, "__init__", install_noting):
            yield
