"""Find the largest batch that fits a card, in few estimates, since each can take a while."""

import sys
from bisect import bisect_left
from collections.abc import Callable
from functools import cache
from math import prod
from typing import Any

import torch
from torch import nn

from badgrad.estimator.memory_estimate import build, estimate_memory, usable_bytes
from badgrad.measure.nested import referents, tensors_in

# Far enough from 1 that the allocator's rounding does not hide the slope.
SECOND_SIZE = 8
# Small batches say little about large ones, and a model may refuse a size far past its own.
LONGEST_LEAP = 64
# A smooth curve is found within this many estimates. More mean steps that the batch does not
# show, as when the model pads its input.
PATIENCE = 9
# A batch that has not grown by this size is not merely padded.
LARGEST_PADDING = 2**16

Shapes = tuple[torch.Size, ...]
Peaks = dict[tuple[int, str], int]


def largest_batch(
    model: nn.Module | Callable[[], nn.Module],
    make_batch: Callable[[int], Any],
    capacity_gib: float,
    *,
    headroom: float = 0.1,
    **options: Any,
) -> int:
    """The size at which `make_batch(size)` fits the card and the next does not. 0 if 1 fails.

    `make_batch` is called on the meta device. `options` are those of `estimate_memory`. Each
    estimate is reported on stderr.
    """
    if not callable(make_batch):
        raise TypeError(
            "make_batch must be a function from a size to a batch, "
            f"got {type(make_batch).__name__}"
        )
    limit = usable_bytes(capacity_gib, headroom)
    model = build(model)

    def batch_of(size: int) -> Any:
        with torch.device("meta"):
            return make_batch(size)

    def measure(size: int) -> Peaks:
        estimate = estimate_memory(model, batch_of(size), **options)
        verdict = "fits" if estimate.peak <= limit else "does not fit"
        print(
            f"largest_batch: size {size} {verdict}, "
            f"with {estimate.peak / 2**30:.4g} GiB against {limit / 2**30:.4g}",
            file=sys.stderr,
            flush=True,
        )
        peaks: Peaks = {}
        for moment in estimate.timeline:
            phase = moment.step, moment.phase
            peaks[phase] = max(peaks.get(phase, 0), moment.total)
        return peaks

    def shapes(size: int) -> Shapes:
        return tuple(tensor.shape for tensor in tensors_in(batch_of(size), referents))

    return Search(shapes, measure, limit).run()


class Search:
    """Estimates the size at which a curve through the earlier estimates meets the limit.

    The curve is over the batch's elements, so padding does not bend it, and sizes that give
    the same shapes share one estimate. Each phase of a step has its own curve: the peak of a
    small batch is often the optimizer's, which hides how fast the activations grow.
    """

    def __init__(
        self, shapes: Callable[[int], Shapes], measure: Callable[[int], Peaks], limit: float
    ) -> None:
        self.shapes, self.measure, self.limit = cache(shapes), measure, limit
        self.known: dict[Shapes, Peaks] = {}

    def run(self) -> int:
        trial = max(self.next_larger(1), SECOND_SIZE)
        if not self.fits(1):
            return 0
        low = 1
        while self.fits(trial):
            low = trial
            guess = self.predict(low, LONGEST_LEAP * low)
            trial = max(guess, self.next_larger(low), low + min(self.stride(), low))
        high = trial
        while high > low + 1:
            stride = min(self.stride(), (high - low) // 2)
            trial = min(max(self.predict(low, high), low + stride), high - stride)
            low, high = (trial, high) if self.fits(trial) else (low, trial)
        return low

    def stride(self) -> int:
        """The least to move by. It grows as the curve fails, until the search bisects."""
        return 1 << 2 * max(len(self.known) - PATIENCE, 0)

    def fits(self, size: int) -> bool:
        if self.shapes(size) not in self.known:
            self.known[self.shapes(size)] = self.measure(size)
        return max(self.known[self.shapes(size)].values()) <= self.limit

    def next_larger(self, size: int) -> int:
        """The first size whose batch has more elements."""
        now, end = elements(self.shapes(size)), 2 * max(size, LARGEST_PADDING)
        larger = first_size(size, end, lambda other: elements(self.shapes(other)) > now)
        if larger == end:
            raise ValueError(
                f"make_batch({size + 1}) is no larger than make_batch({size}), and nor is "
                f"make_batch({end - 1}); it must build a batch of the size that it is given"
            )
        return larger

    def predict(self, low: int, high: int) -> int:
        """The last size from `low`, and below `high`, that should fit."""
        by_elements = {elements(shapes): peaks for shapes, peaks in self.known.items()}
        start = elements(self.shapes(low))
        # The estimates on either side of the answer, and the nearest other.
        end = min((x for x in by_elements if x > start), default=start)
        nearest = sorted(by_elements, key=lambda x: abs(x - start) + abs(x - end))[:3]
        phases = by_elements[start]
        curves = [[(x, by_elements[x][phase]) for x in nearest] for phase in phases]

        def overflows(size: int) -> bool:
            x = elements(self.shapes(size))
            return any(extend(points, x) > self.limit for points in curves)

        return first_size(low, high, overflows) - 1


def elements(shapes: Shapes) -> int:
    return sum(map(prod, shapes))


def first_size(start: int, end: int, test: Callable[[int], bool]) -> int:
    """The first size after `start` that passes, or `end`. It tries none far beyond that one."""
    stride = 1
    while start + stride < end and not test(start + stride):
        start, stride = start + stride, 2 * stride
    return start + 1 + bisect_left(range(start + 1, min(start + stride, end)), True, key=test)


def extend(points: list[tuple[int, int]], x: int) -> float:
    """The line through the first two points, bent upward if a third shows a square term."""
    (x1, y1), (x2, y2), *others = points
    slope, bend = (y2 - y1) / (x2 - x1), 0.0
    for x0, y0 in others:
        bend = max((slope - (y1 - y0) / (x1 - x0)) / (x2 - x0), 0.0)
    return y2 + (x - x2) * (slope + bend * (x - x1))
