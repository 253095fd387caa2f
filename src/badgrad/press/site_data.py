"""What the site's scripts need to know of the catalogue of errors."""

import json
from dataclasses import asdict
from typing import Any

from docutils.nodes import make_id

from badgrad.catalogue import diagnosis, logs, numbers, tracebacks
from badgrad.catalogue.book import Book
from badgrad.catalogue.errors import KINDS, RANKS_APART, Cause, Error, read_catalogue


def errors_script(book: Book) -> str:
    """For diagnose.js and its parts, which so have no rule or sentence of their own."""
    catalogue = read_catalogue(book)

    def address(cause: Cause) -> str:
        if not (chapter := catalogue.chapters.get(cause.chapter or cause.source)):
            return cause.source
        page = chapter.path.relative_to(book.root).with_suffix(".html").as_posix()
        return f"{page}#{make_id(cause.section)}" if cause.section else page

    def entry(error: Error) -> dict[str, Any]:
        causes = [asdict(cause) | {"address": address(cause)} for cause in error.causes]
        return asdict(error) | {"messages": error.messages, "causes": causes}

    data = {
        "signs": {n: asdict(s) | {"formulas": s.formulas} for n, s in catalogue.signs.items()},
        "errors": [entry(error) for error in catalogue.errors],
        "kinds": KINDS,
        "ranks_apart": RANKS_APART,
        "words": diagnosis.WORDS,
        "enough": diagnosis.ENOUGH,
        "numbers": {"quantity": numbers.QUANTITY, "units": numbers.UNITS},
        "logs": {
            "rewrites": logs.REWRITES,
            "dropped": logs.DROPPED,
            "before": logs.BEFORE,
            "after": logs.AFTER,
            "denial": logs.DENIAL,
            "clause_end": logs.CLAUSE_END,
            "own_report": logs.OWN_REPORT,
        },
        "tracebacks": {
            "rewrites": tracebacks.REWRITES,
            "ranks": tracebacks.RANKS,
            "frames": tracebacks.FRAMES,
            "lines": tracebacks.LINES,
            "distances": tracebacks.DISTANCES,
            "levels": {level.name.lower(): level for level in tracebacks.Distance},
            "limits": tracebacks.LIMITS,
            "doubts": tracebacks.DOUBTS,
            "unescapes": tracebacks.UNESCAPES,
        },
    }
    # JavaScript names a group without the P.
    return f"const CATALOGUE = {json.dumps(data).replace('(?P<', '(?<')};\n"
