"""Where two runs part. The tolerance never widens: runs that leave it slowly are undecided."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from badgrad.report import Verdict, first_few
from badgrad.watcher.sketches import Summary

Summaries = dict[str, Summary]
OUTPUT, GRADIENT, UPDATE, BUFFER = "output of ", "gradient of ", "update of ", "value of "
LOSS = "value of the loss"
# The relative difference that rounding explains: in float32, and with half precision. The
# elements are known only roughly, and a shuffle of them gives 1.4.
TOLERANCES = {"norm": (1e-4, 0.04), "sum": (4e-4, 0.16), "elements": (0.05, 0.3)}
# Adam turns the rounding error of a tiny gradient into a whole step.
UPDATE_FACTOR, UPDATE_FLOOR = 5, 0.002
JUMP = 10  # Rounding errors grow from step to step, but not by this much at once.
TIPPED = 0.5  # The most that is put down to ReLUs or maxima that tipped the other way.
ONLY_NORMS = (
    "The saved run has only norms and sums, which elements in the wrong places leave as they "
    "are. Save it again to compare those, the loss and the buffers too."
)


class Gap(NamedTuple):
    label: str
    measure: str
    size: float
    tolerance: float

    @property
    def excess(self) -> float:
        return self.size / self.tolerance


class Judge:
    def __init__(self, verdict: Verdict) -> None:
        self.verdict, self.has_drifted = verdict, False
        self.drift = dict.fromkeys(TOLERANCES, 0.0)  # The largest excess so far.

    def first_difference(
        self, line: Any, saved_line: Any, has_kinks: bool
    ) -> tuple[str, str] | None:
        """For the two runs' lines of one step: where they part, and a message."""
        ours, saved, verdict = summaries_in(line), summaries_in(saved_line), self.verdict
        half = line["half"] or saved_line["half"]
        if "sketches" not in saved_line:
            verdict.note(ONLY_NORMS)
        gradients = [label for label in ours | saved if label.startswith(GRADIENT)]
        saved = {k: saved[k] for k in ours if k in saved and saved[k].count == ours[k].count}
        if alone := [k.removeprefix(GRADIENT) for k in gradients if k not in saved]:
            verdict.give_up("only one run has a weight of that name and size", first_few(alone))
        gaps = [*gaps_between(ours, saved, half)]
        if any(label.startswith((OUTPUT, GRADIENT, LOSS)) for label in saved):
            verdict.passes()
        # Nothing tips where forward is the same to the bit, and seldom in float32's first step.
        rounds = any(gap.size for gap in gaps if gap.label.startswith(OUTPUT))
        may_tip = has_kinks and rounds and (half or line["step"] > 1)
        for gap in (gap for gap in gaps if gap.excess > 1):
            what, _, where = gap.label.partition(" of ")
            tipped = may_tip and what in ("gradient", "update") and gap.size < TIPPED
            if gap.excess > JUMP * self.drift[gap.measure] and not tipped:
                return where, explain(what, gap, ours[gap.label], saved[gap.label])
            if not self.has_drifted:
                self.has_drifted, cause = True, "a ReLU that tips" if tipped else "rounding"
                verdict.give_up(
                    f"the runs drift apart, through {cause} or a slight fault",
                    f"step {line['step']}, {gap.label}: {gap.size:.2g} in the {gap.measure}",
                )
        for gap in gaps:
            self.drift[gap.measure] = max(self.drift[gap.measure], gap.excess)
        return None


def summaries_in(line: dict[str, Any]) -> Summaries:
    """A second model is known by its number, whatever its class is called."""
    sketches = line.get("sketches", {})
    return {
        re.sub(r"\w+#", "model #", label): Summary(count, norm, total, sketches.get(label, ()))
        for label, (count, norm, total) in line["readings"].items()
    }


def gaps_between(ours: Summaries, saved: Summaries, half: bool) -> Iterator[Gap]:
    largest = max((ours[k].norm for k in saved if k.startswith(GRADIENT)), default=0)
    for label, other in saved.items():
        is_update = label.startswith(UPDATE)
        gradient = ours.get(GRADIENT + label.removeprefix(UPDATE))
        if is_update and gradient and 0 < gradient.norm < 1e-3 * largest:
            continue
        # A gradient that is zero in theory holds only the rounding error of the others.
        least_size = 1e-2 * largest if label.startswith(GRADIENT) else 0
        for measure, size in ours[label].gaps(other, least_size).items():
            tolerance = TOLERANCES[measure][half]
            if is_update:
                tolerance = UPDATE_FACTOR * tolerance + UPDATE_FLOOR
            yield Gap(label, measure, size, tolerance)


def explain(what: str, gap: Gap, ours: Summary, saved: Summary) -> str:
    measure = "sum" if gap.measure == "sum" else "norm"
    both = f"{getattr(ours, measure):.6g} here and {getattr(saved, measure):.6g} there"
    figure = f"The {measure} is {both}: a relative difference of {gap.size:.2g}"
    if gap.measure == "elements":
        figure = f"The norm is {both}, but the elements differ by about {gap.size:.2g} of it"
    return (
        f"Its {what} is the first thing to differ from the saved run by more than rounding. "
        f"{figure}, where rounding explains {gap.tolerance:.2g}."
    )
