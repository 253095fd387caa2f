"""The one timer, for benchmarks and chapters alike.

`triton.testing` and `torch.utils.benchmark` time one function by itself. They can neither take
turns between contenders nor leave out the making of an input that each step uses up.
"""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Work = Callable[[], object]
BURST = 4


class Meter:
    """For a GPU."""

    device = "cuda"

    def event(self) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def wait(self) -> None:
        torch.cuda.synchronize()

    def release(self) -> None:
        torch.cuda.empty_cache()

    def peak_bytes(self, step: Work) -> int:
        """The most that `step` holds at once, beyond what was allocated before it."""
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before

    def times_ms(
        self, contenders: Sequence[Callable[[], Work]], steps: int
    ) -> list[tuple[float, ...]]:
        """Each contender's times. Calling one prepares a step, which is not timed.

        They take turns of a few steps, and each round starts with the next of them, so that a
        card that slows as it heats slows them all. The first round only warms up.
        """
        times: list[list[float]] = [[] for _ in contenders]
        order, burst = list(range(len(contenders))), min(steps, BURST)
        for turn in range(1 + steps // burst):
            for index in order:
                taken = self._take_turn(contenders[index], burst)
                times[index] += taken if turn else []
            order = order[1:] + order[:1]
        return [tuple(each) for each in times]

    def _take_turn(self, prepare: Callable[[], Work], steps: int) -> list[float]:
        """As in training, Python may run ahead, so the step that starts it off is left out."""
        events = []
        for _ in range(1 + steps):
            step = prepare()
            start = self.event()
            step()
            events.append((start, self.event()))
        self.wait()  # Or the next contender's Python would run for free, behind this work.
        return [round(start.elapsed_time(end), 4) for start, end in events[1:]]

    def rate(self, step: Work, work: int, steps: int) -> float:
        return work / statistics.median(self.times_ms([lambda: step], steps)[0]) * 1e3


class RehearsalMeter(Meter):
    """For a CPU. Its readings only exercise the code, and are neither shown nor kept."""

    device = "cpu"

    def event(self) -> Any:
        return _Moment(time.perf_counter())

    def wait(self) -> None:
        pass

    def release(self) -> None:
        pass

    def peak_bytes(self, step: Work) -> int:
        step()
        return 0


class _Moment(float):
    def elapsed_time(self, end: float) -> float:
        return (end - self) * 1e3


def milliseconds(prepare: Callable[[], Work]) -> str:
    """The median, and the 20th to the 80th percentile. `prepare` makes each step, untimed."""
    times = Meter().times_ms([prepare], steps=20)[0]
    low, *_, high = statistics.quantiles(times, n=5)
    return f"{statistics.median(times):.3f} ({low:.3f} to {high:.3f})"


def training_step(model: Callable[..., Tensor], *inputs: Tensor) -> Work:
    """A forward and backward pass that keeps no gradient. Making it runs one forward."""
    weights = list(model.parameters()) if isinstance(model, torch.nn.Module) else []
    upstream = torch.randn_like(model(*inputs))
    return lambda: torch.autograd.grad(model(*inputs), [*inputs, *weights], upstream)


def time_step(model: Callable[..., Tensor], *inputs: Tensor) -> str:
    step = training_step(model, *inputs)
    return milliseconds(lambda: step)
