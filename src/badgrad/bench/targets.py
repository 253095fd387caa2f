"""The targets for an H100, and whether a record meets them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from badgrad.bench.records import Record
from badgrad.bench.results import OURS, Case, Result

# One figure for each case and peer that a target covers; None where it could not be measured.
Figures = Callable[[Record], Sequence[float | None]]
Where = Callable[[Case], bool]
Verdict = Literal["met", "missed", "not measured"]


@dataclass(frozen=True)
class Target:
    claim: str
    figures: Figures
    bound: float
    at_most: bool = False

    def judge(self, record: Record | None) -> tuple[float | None, Verdict]:
        """The worst figure. One miss is a miss, but it takes every figure to meet a target."""
        figures = self.figures(record) if record else []
        known = [figure for figure in figures if figure is not None]
        if not known:
            return None, "not measured"
        worst = max(known) if self.at_most else min(known)
        if worst > self.bound if self.at_most else worst < self.bound:
            return worst, "missed"
        return (worst, "met") if len(known) == len(figures) else (None, "not measured")

    @property
    def goal(self) -> str:
        return f"{'at most' if self.at_most else 'at least'} {self.bound:g}"


def relative(quantity: str, *peers: str, where: Where = lambda _: True) -> Figures:
    """Our `quantity` divided by each peer's."""
    return lambda record: [
        _ratio(record.passed(case, OURS), record.passed(case, peer), quantity)
        for case in filter(where, record.cases)
        for peer in peers
    ]


def _ratio(ours: Result | None, other: Result | None, quantity: str) -> float | None:
    top, bottom = getattr(ours, quantity, None), getattr(other, quantity, None)
    return top / bottom if top is not None and bottom else None


def _is_large(case: Case) -> bool:
    return case.sizes[1] >= 32768


def _bandwidth_shares(record: Record) -> list[float | None]:
    aligned = [case for case in record.cases if _is_large(case) and case.sizes[1] % 16 == 0]
    results = [record.passed(case, OURS) for case in aligned]
    return [record.share(result) if result else None for result in results]


def _ragged_rates(record: Record) -> list[float | None]:
    ragged = [case for case in record.cases if case.sizes[1] == 50257]
    pairs = [(case, replace(case, sizes=(case.sizes[0], 50304))) for case in ragged]
    return [_ratio(record.passed(a, OURS), record.passed(b, OURS), "rate") for a, b in pairs]


def _extra_memory(record: Record) -> list[float | None]:
    results = [record.passed(case, OURS) for case in record.cases]
    return [r.peak_bytes / (r.work / 3) if r else None for r in results]  # Work is 3 passes.


CROSS_ENTROPY = [
    Target(
        "Speed / Liger's, scaled loss, from 32768 up",
        relative("rate", "Liger", where=lambda case: _is_large(case) and case.scale != 1),
        1.4,
    ),
    Target(
        "Speed / compiled's, from 32768 up", relative("rate", "compiled", where=_is_large), 1
    ),
    Target("Share of copy bandwidth, aligned, from 32768 up", _bandwidth_shares, 0.85),
    Target(
        "Speed / Liger's, unscaled loss, at 131072",
        relative("rate", "Liger", where=lambda c: c.sizes[1] == 131072 and c.scale == 1),
        1,
    ),
    Target("Rate at 50257 / rate at 50304", _ragged_rates, 0.85),
    Target("Extra memory / the logits' size", _extra_memory, 0.01, at_most=True),
]
TARGETS = {
    "cross-entropy": CROSS_ENTROPY,
    "linear-cross-entropy": [
        Target("Speed / Liger's", relative("rate", "Liger"), 1),
        Target("Time / compiled's", relative("ms", "compiled"), 1.05, at_most=True),
        Target("Peak memory / compiled's", relative("peak_bytes", "compiled"), 0.25, True),
    ],
    "swiglu": [
        Target(
            "Speed / the fastest of xformers, Liger and compiled",
            relative("rate", "xformers", "Liger", "compiled"),
            1,
        ),
        Target("Saved activations / eager's", relative("saved_bytes", "eager"), 0.55, True),
    ],
    "fp8-linear": [
        Target("Speed / nn.Linear's", relative("rate", "nn.Linear"), 1.4),
        Target("Speed / compiled torchao's", relative("rate", "torchao, compiled"), 1),
    ],
    "attention": [Target("Speed / xformers'", relative("rate", "xformers"), 1)],
    "cross-entropy-fp32": CROSS_ENTROPY,
}
