"""Time and memory. Nothing else in a benchmark calls `torch.cuda`."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

Work = Callable[[], object]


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

    def times_ms(self, prepare: Callable[[], Work], steps: int) -> tuple[float, ...]:
        """After half as many steps to warm up. As in training, Python may run ahead."""
        warm_up, events = steps // 2, []
        for _ in range(warm_up + steps):
            step = prepare()
            start = self.event()
            step()
            events.append((start, self.event()))
        self.wait()
        return tuple(round(start.elapsed_time(end), 4) for start, end in events[warm_up:])

    def rate(self, step: Work, work: int, steps: int) -> float:
        return work / statistics.median(self.times_ms(lambda: step, steps)) * 1e3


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
