"""What the site's scripts need to know of the catalogue of errors."""

import json
from dataclasses import asdict
from pathlib import Path

from badgrad.catalogue import diagnosis, logs
from badgrad.catalogue.book import Book
from badgrad.catalogue.errors import KINDS, read_catalogue


def errors_script(book: Book) -> str:
    """For diagnose.js, which so has no rule or sentence of its own."""
    catalogue = read_catalogue(book)
    data = {
        "signs": {name: asdict(sign) for name, sign in catalogue.signs.items()},
        "errors": [asdict(error) | {"messages": error.messages} for error in catalogue.errors],
        "pages": {slug: _address(book, c.path) for slug, c in catalogue.chapters.items()},
        "kinds": KINDS,
        "rewrites": logs.REWRITES,
        "dropped": logs.DROPPED,
        "before": logs.BEFORE,
        "after": logs.AFTER,
        "exception": diagnosis.EXCEPTION,
        "reach": diagnosis.REACH,
        "words": diagnosis.WORDS,
    }
    return f"const CATALOGUE = {json.dumps(data)};\n"


def _address(book: Book, page: Path) -> str:
    return page.relative_to(book.root).with_suffix(".html").as_posix()
