"""`badgrad explain`: logs in, what ended the run and its causes out. It must start quickly."""

import json
import sys
import textwrap
from argparse import Namespace
from collections.abc import Iterator
from io import TextIOWrapper
from typing import Any, cast

from badgrad.catalogue.book import Book
from badgrad.catalogue.diagnosis import Candidate, Diagnosis, diagnose
from badgrad.catalogue.errors import read_catalogue
from badgrad.catalogue.log_files import open_logs


def explain(book: Book, args: Namespace) -> None:
    diagnosis = diagnose(read_catalogue(book), open_logs(args.files or ["-"]))
    # A quoted message may have letters that the terminal's encoding lacks.
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    if args.json:
        print(json.dumps(list(_rows(diagnosis)), indent=2))
    else:
        print("\n\n".join(_paragraphs(diagnosis)))


def _rows(diagnosis: Diagnosis) -> Iterator[dict[str, Any]]:
    for finding in diagnosis.findings:
        if finding.name is None:
            unknown = {"title": finding.message, "certain": False, "test": None}
            yield {"slug": None, **unknown, "remedy": finding.verdict, "error": finding.message}
        for candidate in finding.candidates:
            yield {
                "slug": candidate.cause.chapter or None,
                "title": candidate.cause.says,
                "certain": candidate.certain,
                "test": candidate.cause.test,
                "remedy": candidate.cause.fix,
                "error": finding.message,
            }


def _paragraphs(diagnosis: Diagnosis) -> Iterator[str]:
    if diagnosis.note:
        yield _fill("", diagnosis.note)
    for finding in diagnosis.findings:
        # The log's own words stay on one line, to be copied or searched for.
        lines = [f"Found: {finding.message}", *(f"  {line}" for line in finding.details)]
        yield "\n".join([*lines, _fill("", finding.verdict)])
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
    }
    if "://" in page:
        details["Source:"] = page
    elif page:
        section = f' (under "{cause.section}")' if cause.section else ""
        details["Read it:"] = f"badgrad lab {page}{section}"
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
