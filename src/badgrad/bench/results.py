"""What is asked of a contender, and what comes back."""

import statistics
from dataclasses import dataclass
from typing import Literal

OURS = "badgrad"
Status = Literal["ok", "wrong", "missing", "out of memory", "failed"]


@dataclass(frozen=True)
class Case:
    """`scale` multiplies a loss before backward, as gradient accumulation does."""

    sizes: tuple[int, ...]
    dtype: str = "bfloat16"
    scale: float = 1.0
    microbatches: int = 1

    def __str__(self) -> str:
        notes = [", scaled"] if self.scale != 1 else []
        notes += [f", {self.microbatches} microbatches"] if self.microbatches != 1 else []
        return " x ".join(map(str, self.sizes)) + "".join(notes)


@dataclass(frozen=True)
class Result:
    """One contender on one case. `work` is the bytes or FLOPs that a step cannot avoid."""

    case: Case
    contender: str
    status: Status
    detail: str = ""
    error: float | None = None
    work: int = 0
    times_ms: tuple[float, ...] = ()
    peak_bytes: int = 0
    saved_bytes: int | None = None

    @property
    def ms(self) -> float:
        return statistics.median(self.times_ms)

    @property
    def spread(self) -> tuple[float, float]:
        """The 20th and 80th percentiles."""
        low, *_, high = statistics.quantiles(self.times_ms, n=5, method="inclusive")
        return low, high

    @property
    def noise(self) -> float:
        """Half of the spread, as a share of the median."""
        low, high = self.spread
        return (high - low) / 2 / self.ms

    @property
    def rate(self) -> float:
        return self.work / self.ms * 1e3
