"""A GPU time for a chapter's table, taken as the benchmarks take theirs."""

import statistics
from collections.abc import Callable

from badgrad.bench.meters import Meter, Work


def milliseconds(prepare: Callable[[], Work]) -> str:
    """The median, and the 20th to the 80th percentile. `prepare` makes each step, untimed."""
    times = Meter().times_ms([prepare], steps=20)[0]
    low, *_, high = statistics.quantiles(times, n=5)
    return f"{statistics.median(times):.3f} ({low:.3f} to {high:.3f})"
