"""The targets for an H100, and whether a record meets them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from badgrad.bench.records import Record
from badgrad.bench.results import OURS, Case, Result


class Figure(NamedTuple):
    """A measurement, and the share of it by which the steps' times leave it in doubt."""

    value: float
    noise: float = 0.0


# One figure for each case and peer that a target covers; None where it could not be measured.
Figures = Callable[[Record], Sequence[Figure | None]]
Where = Callable[[Case], bool]
Verdict = Literal["met", "level", "missed", "not measured"]


@dataclass(frozen=True)
class Target:
    claim: str
    figures: Figures
    bound: float
    at_most: bool = False

    def judge(self, record: Record | None) -> tuple[float | None, Verdict]:
        """The worst figure. One miss is a miss, but it takes every figure to meet a target."""
        figures = self.figures(record) if record else []
        verdicts = [(figure.value, self._verdict(figure)) for figure in figures if figure]
        verdicts.sort(key=lambda pair: pair[0], reverse=self.at_most)
        if missed := [pair for pair in verdicts if pair[1] == "missed"]:
            return missed[0]
        if not figures or None in figures:
            return None, "not measured"
        return next((pair for pair in verdicts if pair[1] == "level"), verdicts[0])

    def _verdict(self, figure: Figure) -> Verdict:
        if abs(figure.value - self.bound) < figure.value * figure.noise:
            return "level"
        short = figure.value > self.bound if self.at_most else figure.value < self.bound
        return "missed" if short else "met"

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


def _ratio(ours: Result | None, other: Result | None, quantity: str) -> Figure | None:
    top, bottom = getattr(ours, quantity, None), getattr(other, quantity, None)
    if ours is None or other is None or top is None or not bottom:
        return None
    return Figure(top / bottom, ours.noise + other.noise if quantity in ("ms", "rate") else 0)


def _many_rows(case: Case) -> bool:
    return case.sizes[0] > 2048


def _few_rows(case: Case) -> bool:
    return not _many_rows(case)


def _is_large(case: Case) -> bool:
    return _many_rows(case) and case.sizes[1] >= 32768


def _bandwidth_shares(record: Record) -> list[Figure | None]:
    def share(result: Result | None) -> Figure | None:
        return Figure(part, result.noise) if result and (part := record.share(result)) else None

    aligned = [case for case in record.cases if _is_large(case) and case.sizes[1] % 16 == 0]
    return [share(record.passed(case, OURS)) for case in aligned]


def _ragged_rates(record: Record) -> list[Figure | None]:
    ragged = [case for case in record.cases if _is_large(case) and case.sizes[1] == 50257]
    pairs = [(case, replace(case, sizes=(case.sizes[0], 50304))) for case in ragged]
    return [_ratio(record.passed(a, OURS), record.passed(b, OURS), "rate") for a, b in pairs]


def _extra_memory(record: Record) -> list[Figure | None]:
    results = [record.passed(case, OURS) for case in record.cases]
    # The work is three passes.
    return [Figure(r.peak_bytes / (r.work / 3)) if r else None for r in results]


def by_size(claim: str, *peers: str) -> list[Target]:
    """At least the peers' speed. Python's share of a step is larger in a small one."""
    return [
        Target(f"{claim}, {size}", relative("rate", *peers, where=where), 1)
        for size, where in (("large", _many_rows), ("2048 rows", _few_rows))
    ]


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
    Target("Speed / Liger's, 2048 rows", relative("rate", "Liger", where=_few_rows), 1),
]
TARGETS = {
    "cross-entropy": CROSS_ENTROPY,
    "linear-cross-entropy": [
        *by_size("Speed / Liger's", "Liger"),
        Target(
            "Time / compiled's, large", relative("ms", "compiled", where=_many_rows), 1.05, True
        ),
        Target(
            "Peak memory / compiled's, large",
            relative("peak_bytes", "compiled", where=_many_rows),
            0.5,
            at_most=True,
        ),
        Target("Peak memory / eager's", relative("peak_bytes", "eager"), 1, at_most=True),
    ],
    "swiglu": [
        *by_size(
            "Speed / the fastest of xformers, Liger and compiled",
            "xformers",
            "Liger",
            "compiled",
        ),
        Target("Saved activations / eager's", relative("saved_bytes", "eager"), 0.55, True),
    ],
    "fp8-linear": [
        Target(
            "Speed / nn.Linear's, large", relative("rate", "nn.Linear", where=_many_rows), 1.4
        ),
        *by_size("Speed / compiled torchao's", "torchao, compiled"),
    ],
    "attention": by_size("Speed / xformers'", "xformers"),
    "cross-entropy-fp32": CROSS_ENTROPY,
    "fine-tune": [
        Target("Tokens a second / Liger's", relative("rate", "Liger"), 1),
        Target("Peak memory / Liger's", relative("peak_bytes", "Liger"), 1, at_most=True),
    ],
    "watch": [
        Target("Time of an ordinary step / unwatched", relative("ms", "unwatched"), 1.03, True)
    ],
}
