"""What has run on a GPU, in words that are made from the records."""

import html
import json
from collections.abc import Iterable

from badgrad.catalogue.book import Book
from badgrad.press.evidence import read_record, state
from badgrad.press.notebooks import generate
from badgrad.records.files import read_text
from badgrad.records.outcomes import Outcome, read_outcomes
from badgrad.records.storage import damaged
from badgrad.records.suite import cuda_test_files, suite_fingerprint

NOTHING = (
    "No GPU run is recorded yet. Treat the CUDA paths as unverified, and their speed as "
    "unmeasured."
)


def gpu_status(book: Book, *, with_names: bool) -> str:
    """Markdown. `with_names` adds each test, chapter and benchmark that failed."""
    outcomes = read_outcomes(book.evidence)
    parts = {
        "Chapters": _chapters(book, outcomes),
        "CUDA tests": _tests(book, outcomes),
        "Benchmarks": _benchmarks(book, outcomes),
    }
    if not any(parts.values()):
        return NOTHING
    text = "\n".join(
        f"- **{part}:** {said or 'none recorded.'}" for part, said in parts.items()
    )
    failures = [
        f"{name} ({outcome.hardware}, {outcome.date})\n    {why}"
        for outcome in outcomes.values()
        for name, why in outcome.failed.items()
    ]
    if with_names and failures:
        # HTML on one line, so that nothing in an error message can be read as Markdown.
        listing = html.escape("\n".join(failures)).replace("\n", "&#10;")
        text += f'\n\nThese failed:\n\n<div class="highlight-text"><pre>{listing}</pre></div>'
    return text


def _chapters(book: Book, outcomes: dict[str, Outcome]) -> str:
    chapters = [chapter for chapter in book.chapters() if not chapter.cpu_only]
    records = [(c, record) for c in chapters if (record := read_record(book.evidence, c))]
    said = ""
    if records:
        said = f"{len(records)} recorded, of the {len(chapters)} that use a GPU"
        said += _occasion((record.hardware, record.date) for _, record in records)
    if stale := sum(state(record, generate(chapter)) == "stale" for chapter, record in records):
        said += f" The code of {stale} has changed since."
    return (said + _failures(outcomes, "chapter/")).strip()


def _tests(book: Book, outcomes: dict[str, Outcome]) -> str:
    ran = {name: outcome for name, outcome in outcomes.items() if name.startswith("tests/")}
    if not ran:
        return ""
    said = (
        f"{sum(o.passed for o in ran.values())} passed, "
        f"{sum(len(o.failed) for o in ran.values())} failed and "
        f"{sum(len(o.skipped) for o in ran.values())} skipped"
    ) + _occasion((outcome.hardware, outcome.date) for outcome in ran.values())
    files = cuda_test_files(book.root)  # None, where badgrad is installed without its tests.
    if unrun := sum(name not in ran for name in files):
        said += f" {unrun} of their {len(files)} files have not run."
    if stale := sum(
        ran[name].fingerprint != suite_fingerprint(book.root, name)
        for name in files
        if name in ran
    ):
        said += f" The code behind {stale} of their {len(files)} files has changed since."
    return said


def _benchmarks(book: Book, outcomes: dict[str, Outcome]) -> str:
    occasions = []
    for path in sorted((book.evidence / "bench").glob("*.json")):
        try:
            fields = json.loads(read_text(path))
            occasions.append((str(fields["hardware"]), str(fields["date"])))
        except (ValueError, KeyError, TypeError) as error:
            raise damaged(path, error) from error
    said = f"{len(occasions)} recorded{_occasion(occasions)}" if occasions else ""
    return (said + _failures(outcomes, "bench/")).strip()


def _failures(outcomes: dict[str, Outcome], prefix: str) -> str:
    failed = [name for name, o in outcomes.items() if name.startswith(prefix) and o.failed]
    names = ", ".join(name.removeprefix(prefix) for name in failed)
    return f" Failed when last run: {names}." if failed else ""


def _occasion(runs: Iterable[tuple[str, str]]) -> str:
    cards, dates = (sorted(set(column)) for column in zip(*runs, strict=True))
    days = dates[0] if len(dates) == 1 else f"{dates[0]} to {dates[-1]}"
    return f" ({' and '.join(cards)}, {days})."
