"""`badgrad explain`: a log in, the possible causes of its errors out. It must start quickly."""

import json
import sys
import textwrap
from argparse import Namespace
from collections.abc import Iterator
from contextlib import nullcontext

from badgrad.catalogue.book import Book
from badgrad.catalogue.diagnosis import WORDS, Candidate, Diagnosis, diagnose
from badgrad.catalogue.errors import read_catalogue

UNPACK = "A compressed log must be unpacked first, as in: zcat run.log.gz | badgrad explain"


def explain(book: Book, args: Namespace) -> None:
    catalogue, piped = read_catalogue(book), args.file == "-"
    if piped and sys.stdin.isatty():
        print("Paste the log, then press Ctrl-D.", file=sys.stderr)
    with nullcontext(sys.stdin.buffer) if piped else open(args.file, "rb") as log:  # noqa: PTH123
        diagnosis = diagnose(catalogue, log)
    if not args.json:
        print("\n\n".join(_paragraphs(diagnosis)))
        return
    rows = [
        {
            "slug": candidate.cause.chapter,
            "title": catalogue.chapters[candidate.cause.chapter].title,
            "certain": candidate.certain,
            "test": candidate.cause.test,
        }
        for candidate in diagnosis.chapters()
    ]
    print(json.dumps(rows, indent=2))


def _paragraphs(diagnosis: Diagnosis) -> Iterator[str]:
    """Only the book's own words are printed, never the log's."""
    if diagnosis.note:
        yield _fill("", diagnosis.note)
    if diagnosis.note == WORDS["nothing"]:
        yield UNPACK
    for finding in diagnosis.findings:
        yield f"{_fill('Found: ', finding.message)}\n{finding.verdict}"
        for number, candidate in enumerate(finding.candidates, start=1):
            yield _describe(number, candidate)


def _describe(number: int, candidate: Candidate) -> str:
    cause = candidate.cause
    page = cause.chapter or cause.source
    details = {
        "For:": "; ".join(candidate.seen_for),
        "Against:": "; ".join(candidate.seen_against),
        "Test:": cause.test,
        "Quick fix:" if candidate.certain else "If so:": cause.fix,
        "Read it:" if cause.chapter else "Source:": (
            page if "://" in page else f"badgrad lab {page}"
        ),
    }
    lines = [_fill(f"     {label:11}", text) for label, text in details.items() if text]
    return "\n".join([_fill(f"  {number}. ", cause.says), *lines])


def _fill(label: str, text: str) -> str:
    return textwrap.fill(
        text,
        96,
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_on_hyphens=False,
        break_long_words=False,
    )
