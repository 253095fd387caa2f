"""What the site's search knows: the pages, the catalogue's errors, and the package's names."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from badgrad.catalogue.book import Book, Chapter, load_yaml
from badgrad.catalogue.errors import Error, read_catalogue
from badgrad.press.passages import Passage, read_passages
from badgrad.press.search_names import Entry, is_rule, names, rule_entry
from badgrad.records.errors import BookError
from badgrad.records.files import read_text

_OF_A_NAME = "name", "address", "label", "shown"


def pages_script(book: Book) -> str:
    """For search.js. Code cells are left out, so a result never shows one."""
    path = book.root / "book" / "search.yml"
    vocabulary = load_yaml(read_text(path), path.name) if path.exists() else {}
    phrases, entries = vocabulary.get("pages", {}), list(_entries(book))
    if unknown := phrases.keys() - {entry["name"] for entry in entries}:
        raise BookError(f"search.yml: no page or rule is named {min(unknown)!r}.")
    pages = [entry | {"phrases": phrases.get(entry["name"], "")} for entry in entries]
    slugs = {chapter.slug for chapter in book.chapters()}
    named = [entry for entry in entries if entry["name"] in slugs]
    data = {
        "pages": pages,
        "jargon": _jargon(pages),
        "errors": [_error(error) for error in read_catalogue(book).errors],
        "names": [{key: entry[key] for key in _OF_A_NAME} for entry in [*named, *names(book)]],
        "synonyms": vocabulary.get("synonyms", {}),
        "ignored": vocabulary.get("ignored", ""),
    }
    return f"const SEARCHED = {json.dumps(data)};\n"


def _entries(book: Book) -> Iterator[Entry]:
    """One for each page, and one for each rule of `watch`, since they share a page."""
    chapters = {chapter.path: chapter for chapter in book.chapters()}
    for page in book.root / "book/intro.md", *book.pages():
        if page.stem != "symptoms":  # It repeats the cases and the errors.
            passages = read_passages(book, page)
            yield _page(page, [p for p in passages if not is_rule(p)], chapters.get(page))
            yield from map(_rule, filter(is_rule, passages))


def _page(page: Path, passages: list[Passage], chapter: Chapter | None) -> Entry:
    title = chapter.title if chapter else passages[0].heading or page.stem
    entry = {
        "name": page.stem,
        "address": passages[0].address,
        "title": title,
        "label": title,
        "headings": " ".join(passage.heading for passage in passages),
        "text": " ".join(text for p in passages for text in (p.heading, *p.texts)),
        "shown": [text for passage in passages for text in passage.paragraphs][:1],
    }
    if chapter is None or chapter.kind != "case":
        return entry
    return entry | {
        "symptoms": " ".join([*chapter.symptoms, chapter.quick_fix, chapter.slug]),
        "errors": " ".join(chapter.errors),
        "shown": [*chapter.symptoms[:1], f"Quick fix: {chapter.quick_fix}"],
    }


def _rule(passage: Passage) -> Entry:
    return rule_entry(passage) | {
        "title": passage.heading,
        "symptoms": "".join(passage.paragraphs[:1]),
        "text": " ".join(passage.texts),
    }


def _error(error: Error) -> Entry:
    return {
        "address": f"book/symptoms.html#error-{error.name}",
        "label": error.wordings[0],
        "errors": " ".join(error.wordings),
        "text": " ".join(cause.says for cause in error.causes),
        "shown": [f"Possible cause: {cause.says}" for cause in error.causes[:2]],
    }


def _jargon(pages: list[Entry]) -> list[str]:
    """Words that are mostly written as no everyday word is, such as NaN, DDP and float16."""
    lead: Counter[str] = Counter()
    for page in pages:
        text = " ".join(page.get(key, "") for key in ("title", "phrases", "symptoms", "text"))
        for word in re.findall(r"\b[A-Za-z][A-Za-z0-9]+\b", text):
            lead[word.lower()] += 1 if re.search("[A-Z0-9]", word[1:]) else -1
    # The type of an exception says little of what it is about.
    return sorted(w for w in +lead if not w.endswith(("error", "warning")))
