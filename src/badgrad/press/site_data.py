"""What the site's scripts need to know: the catalogue of errors, and the pages to search."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from badgrad.press import diagnosis, logs
from badgrad.press.book import Book, Chapter, load_yaml
from badgrad.press.catalogue import KINDS, read_catalogue
from badgrad.records.errors import BookError
from badgrad.records.files import read_text

_FENCED = re.compile(r"(?ms)^(`{3,}).*?^\1 *$")
_HEADER = re.compile(r"(?s)\A\s*---.*?\n--- *\n")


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


def pages_script(book: Book) -> str:
    """For search.js. Code cells are left out, so a result never shows one."""
    path = book.root / "book" / "search.yml"
    vocabulary = load_yaml(read_text(path), path.name) if path.exists() else {}
    catalogue, phrases = read_catalogue(book), vocabulary.get("pages", {})
    pages = [book.root / "book/intro.md", *book.pages()]
    if unknown := phrases.keys() - {page.stem for page in pages}:
        raise BookError(f"search.yml: no page is named {min(unknown)!r}.")
    chapters = {chapter.path: chapter for chapter in catalogue.chapters.values()}
    entries = [
        _entry(book, page, chapters.get(page)) | {"phrases": phrases.get(page.stem, "")}
        for page in pages
        if page.stem != "symptoms"  # It repeats the cases. Its errors are entries of their own.
    ]
    entries += [
        {
            "address": f"book/symptoms.html#error-{error.name}",
            "title": "",
            "label": error.wordings[0],
            "errors": " ".join(error.wordings),
            "shown": [f"Possible cause: {cause.says}" for cause in error.causes[:2]],
        }
        for error in catalogue.errors
    ]
    data = {"entries": entries, "synonyms": vocabulary.get("synonyms", {})}
    return f"const SEARCHED = {json.dumps(data)};\n"


def _entry(book: Book, page: Path, chapter: Chapter | None) -> dict[str, Any]:
    text = _FENCED.sub("", _HEADER.sub("", read_text(page)))
    text = re.sub(r"(?s)<!-- Generated.*?End of generated text. -->", "", text)
    text = re.sub(r"\[([^\]]*)\]\([^)]*\)", r"\1", text).replace("**", "")
    headings = re.findall(r"(?m)^#+ (.*)", text)
    title = chapter.title if chapter else next(iter(headings), page.stem)
    paragraphs = [" ".join(p.split()) for p in text.split("\n\n") if re.match(r"\s*[\w`]", p)]
    entry = {
        "address": _address(book, page),
        "title": title,
        "label": title,
        "headings": " ".join(headings),
        "text": " ".join(text.split()),
        "shown": paragraphs[:1],
    }
    if chapter is None or chapter.kind != "case":
        return entry
    return entry | {
        "symptoms": " ".join([*chapter.symptoms, chapter.quick_fix, chapter.slug]),
        "errors": " ".join(chapter.errors),
        "shown": [*chapter.symptoms[:1], f"Quick fix: {chapter.quick_fix}"],
    }


def _address(book: Book, page: Path) -> str:
    return page.relative_to(book.root).with_suffix(".html").as_posix()
