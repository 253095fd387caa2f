"""What the catalogue knows of a crash or a NaN, and how to find its line. It needs no torch."""

import io
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace

from badgrad.report import RuleFinding
from badgrad.watcher.outcome import CRASH

MOST_CAUSES = 3
NAN_LOSS, NAN_GRADIENT = "loss=nan", "loss=1.0 grad_norm=nan"
# Tracing from a little earlier also shows a cause that lies in the steps before.
STEPS_BEFORE, SHORT_RUN = 10, 50


def causes(log: str) -> list[tuple[str, str, bool]]:
    """Each cause's words, its chapter if it has one, and whether it is certain."""
    # These bring pydantic and YAML, which a run that goes well should not wait for.
    from badgrad.catalogue.book import Book
    from badgrad.catalogue.diagnosis import diagnose
    from badgrad.catalogue.errors import read_catalogue

    logs = [("", io.BytesIO(log.encode(errors="replace")))]
    found = diagnose(read_catalogue(Book.find()), logs).findings[:1]
    return [(c.cause.says, c.cause.chapter, c.certain) for f in found for c in f.candidates]


def with_chapter(crash: RuleFinding, log: str) -> RuleFinding:
    certain = (chapter for _, chapter, is_certain in causes(log) if is_certain and chapter)
    return crash if crash.chapter else replace(crash, chapter=next(certain, None))


def failure_among(findings: Sequence[RuleFinding]) -> RuleFinding | None:
    """The first NaN or crash."""
    return next((each for each in findings if each.rule in ("non-finite", CRASH)), None)


def first_traced_step(failure: RuleFinding) -> int | None:
    return failure.step - STEPS_BEFORE if failure.step > SHORT_RUN else None


def catalogue_says(failure: RuleFinding, log: str) -> Iterator[str]:
    if failure.rule != CRASH:
        log = NAN_GRADIENT if "backward" in failure.message else NAN_LOSS
    if found := causes(log):
        yield "The book's catalogue has these causes for it, the likeliest first:"
    for number, (says, chapter, _) in enumerate(found[:MOST_CAUSES], start=1):
        text = f"{says.removesuffix('.')} (badgrad lab {chapter})" if chapter else says
        yield textwrap.fill(
            text,
            88,
            initial_indent=f"  {number}. ",
            subsequent_indent="     ",
            break_on_hyphens=False,
        )
