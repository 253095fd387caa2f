"""Read book/errors.yml: wordings, causes, and the signs that tell the causes apart."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, ConfigDict, Field
from pydantic.dataclasses import dataclass

from badgrad.catalogue.book import NO_OTHER_KEYS, Book, Chapter, load_yaml, validated
from badgrad.catalogue.logs import tighten, wording_pattern
from badgrad.records.errors import BookError
from badgrad.records.files import read_text

# In the order in which they lead an answer.
Kind = Literal["error", "symptom", "aftermath", "warning"]
KINDS = list(get_args(Kind))
# A log is searched with its spaces taken out.
Patterns = Sequence[Annotated[str, AfterValidator(lambda pattern: pattern.replace(" ", ""))]]


@dataclass(frozen=True, config=NO_OTHER_KEYS)
class Sign:
    says: str
    log: Patterns = ()
    near: Patterns = ()


@dataclass(frozen=True, config=ConfigDict(**NO_OTHER_KEYS, populate_by_name=True))
class Cause:
    test: str
    says: str = ""
    chapter: str = ""
    fix: str = ""
    source: str = ""
    favoured_by: Annotated[Sequence[str], Field(alias="for")] = ()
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


@dataclass(frozen=True, config=NO_OTHER_KEYS)
class Error:
    wordings: Annotated[Sequence[str], Field(min_length=1)]
    causes: Sequence[Cause]
    name: str = ""
    patterns: Patterns = ()  # Once read: the wordings' own, and then the extra ones.
    kind: Kind = "error"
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


@dataclass(frozen=True, config=NO_OTHER_KEYS)
class ErrorsFile:
    signs: dict[str, Sign] = field(default_factory=dict)
    errors: dict[str, Error] = field(default_factory=dict)


def read_catalogue(book: Book) -> Catalogue:
    path = book.root / "book" / "errors.yml"
    fields = load_yaml(read_text(path), path.name) if path.exists() else {}
    written = validated(ErrorsFile, fields, path.name)
    chapters = {chapter.slug: chapter for chapter in book.chapters()}
    errors = [_completed(name, error, chapters) for name, error in written.errors.items()]
    # One error can be a sign for the causes of another, as a warning before a crash is.
    signs = written.signs | {
        error.name: Sign(error.called or f'"{error.wordings[0]}"') for error in errors
    }
    for error in errors:
        if unknown := {s for cause in error.causes for s in cause.signs} - signs.keys():
            raise BookError(f"errors.yml: {error.name} names an unknown sign, {min(unknown)}.")
    return Catalogue(signs, errors + _only_in_headers(errors, chapters), chapters)


def _completed(name: str, error: Error, chapters: Mapping[str, Chapter]) -> Error:
    if error.patterns and not error.called:
        raise BookError(f"errors.yml: {name} has patterns, so it needs called to name them.")
    patterns = [*map(wording_pattern, error.wordings), *error.patterns]
    causes = [_with_its_chapter(name, cause, chapters) for cause in error.causes]
    return replace(error, name=name, patterns=patterns, causes=causes)


def _with_its_chapter(name: str, cause: Cause, chapters: Mapping[str, Chapter]) -> Cause:
    if not cause.chapter and not (cause.says and cause.source):
        raise BookError(
            f"errors.yml: {name}: a cause needs a chapter, or both says and source."
        )
    page = cause.chapter or cause.source
    if page not in chapters and not cause.source.startswith("https://"):
        raise BookError(f"errors.yml: {name}: no chapter is named {page!r}.")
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
            cause = Cause(chapter=slug, test="Apply the quick fix, and run again.")
            entries.append(_completed(slug, Error(new, [cause]), chapters))
    return entries
