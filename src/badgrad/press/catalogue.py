"""Read book/errors.yml: wordings, causes, and the signs that tell the causes apart."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from badgrad.press.book import Book, Chapter, load_yaml
from badgrad.press.logs import tighten, wording_pattern
from badgrad.records.errors import BookError
from badgrad.records.files import read_text

# In the order in which they lead an answer.
KINDS = ["error", "symptom", "aftermath", "warning"]


@dataclass(frozen=True)
class Sign:
    says: str
    log: Sequence[str] = ()
    near: Sequence[str] = ()


@dataclass(frozen=True)
class Cause:
    test: str
    says: str = ""
    chapter: str = ""
    fix: str = ""
    source: str = ""
    favoured_by: Sequence[str] = ()
    against: Sequence[str] = ()
    needs: Sequence[str] = ()
    unless: Sequence[str] = ()
    proof: Sequence[str] | None = None

    @property
    def signs(self) -> list[str]:
        return [
            *self.needs,
            *self.favoured_by,
            *self.against,
            *self.unless,
            *(self.proof or ()),
        ]


@dataclass(frozen=True)
class Error:
    name: str
    wordings: Sequence[str]
    patterns: Sequence[str]  # The wordings' own, and then the extra ones.
    causes: Sequence[Cause]
    kind: str = "error"
    called: str = ""

    @property
    def messages(self) -> list[str]:
        """What to report for each pattern, since the log's own words are never shown."""
        others = len(self.patterns) - len(self.wordings)
        return [*self.wordings, *[self.called] * others]


@dataclass(frozen=True)
class Catalogue:
    signs: Mapping[str, Sign]
    errors: Sequence[Error]
    chapters: Mapping[str, Chapter]


def read_catalogue(book: Book) -> Catalogue:
    path = book.root / "book" / "errors.yml"
    written = load_yaml(read_text(path), path.name) if path.exists() else {}
    chapters = {chapter.slug: chapter for chapter in book.chapters()}
    signs, errors, name = {}, [], ""
    try:
        for name, entry in written.get("signs", {}).items():
            scopes = {key: _unspaced(entry[key]) for key in ("log", "near") if key in entry}
            signs[name] = Sign(**entry | scopes)
        for name, entry in written.get("errors", {}).items():
            errors.append(_error(name, entry, chapters))
    except (TypeError, KeyError, AttributeError, ValueError) as mistake:
        raise BookError(f"errors.yml: the entry {name!r} is malformed: {mistake}") from mistake
    # One error can be a sign for the causes of another, as a warning before a crash is.
    signs |= {error.name: Sign(error.called or f'"{error.wordings[0]}"') for error in errors}
    for error in errors:
        if unknown := {s for cause in error.causes for s in cause.signs} - signs.keys():
            raise BookError(f"errors.yml: {error.name} names an unknown sign, {min(unknown)}.")
    return Catalogue(signs, errors + _only_in_headers(errors, chapters), chapters)


def _unspaced(patterns: Sequence[str]) -> list[str]:
    if not isinstance(patterns, list):
        raise TypeError("patterns must be a list")
    return [pattern.replace(" ", "") for pattern in patterns]


def _error(name: str, entry: dict[str, Any], chapters: Mapping[str, Chapter]) -> Error:
    if entry.get("kind", "error") not in KINDS:
        raise ValueError(f"kind takes {', '.join(KINDS)}")
    if not isinstance(entry["wordings"], list) or not entry["wordings"]:
        raise TypeError("wordings must be a list of one or more")
    if "patterns" in entry and "called" not in entry:
        raise ValueError("patterns need called, to say what they found")
    patterns = [*map(wording_pattern, entry["wordings"]), *_unspaced(entry.get("patterns", []))]
    causes = [_cause(cause, chapters) for cause in entry["causes"]]
    keys: dict[str, Any] = {**entry, "patterns": patterns, "causes": causes}
    return Error(name, **keys)


def _cause(entry: dict[str, Any], chapters: Mapping[str, Chapter]) -> Cause:
    keys = {"favoured_by" if key == "for" else key: value for key, value in entry.items()}
    cause = Cause(**keys)
    if not cause.chapter and not (cause.says and cause.source):
        raise ValueError("a cause needs a chapter, or both says and source")
    page = cause.chapter or cause.source
    if page not in chapters and not cause.source.startswith("https://"):
        raise ValueError(f"no chapter is named {page!r}")
    if not cause.chapter:
        return cause
    chapter = chapters[cause.chapter]
    return replace(cause, says=cause.says or chapter.title, fix=cause.fix or chapter.quick_fix)


def _only_in_headers(errors: Sequence[Error], chapters: Mapping[str, Chapter]) -> list[Error]:
    """A new chapter is found by the messages that it quotes, even before it is catalogued."""
    entries = []
    for slug, chapter in chapters.items():
        known = [p for e in errors if slug in (c.chapter for c in e.causes) for p in e.patterns]
        listed = {wording for error in errors for wording in error.wordings}
        quotes = {quote: tighten(quote.encode()) for quote in chapter.errors}
        if new := [
            quote
            for quote, text in quotes.items()
            if not (known and quote in listed) and not any(re.search(p, text) for p in known)
        ]:
            cause = {"chapter": slug, "test": "Apply the quick fix, and run again."}
            entries.append(_error(slug, {"wordings": new, "causes": [cause]}, chapters))
    return entries
