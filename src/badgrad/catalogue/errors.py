"""Read book/errors/: wordings, causes, and the signs that tell the causes apart."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, ConfigDict, Field
from pydantic.dataclasses import dataclass

from badgrad.catalogue.book import NO_OTHER_KEYS, Book, Chapter, load_yaml, validated
from badgrad.catalogue.logs import tighten, wording_pattern
from badgrad.catalogue.numbers import Formula, parse
from badgrad.records.errors import BookError
from badgrad.records.files import read_text

# In the order in which they lead an answer.
Kind = Literal["error", "symptom", "aftermath", "warning"]
KINDS = list(get_args(Kind))
# The one sign that comes from comparing tracebacks, and not from a pattern.
RANKS_APART = "ranks-apart"
# A log is searched with its spaces taken out.
Patterns = Sequence[Annotated[str, AfterValidator(lambda pattern: pattern.replace(" ", ""))]]


@dataclass(frozen=True, config=NO_OTHER_KEYS)
class Sign:
    says: str
    log: Patterns = ()
    near: Patterns = ()
    numbers: Patterns = ()
    when: Sequence[str] = ()

    @property
    def formulas(self) -> list[Formula]:
        return [parse(condition, self.numbers) for condition in self.when]


@dataclass(frozen=True, config=ConfigDict(**NO_OTHER_KEYS, populate_by_name=True))
class Cause:
    test: str
    says: str = ""
    chapter: str = ""
    fix: str = ""
    source: str = ""
    section: str = ""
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
    recovery: Patterns = ()
    yields_to: Sequence[str] = ()
    broad: bool = False
    subject: str = "Other errors"  # Its file's.

    @property
    def messages(self) -> list[str]:
        """What to call a match of each pattern. Only a run's ending is quoted from its log."""
        others = len(self.patterns) - len(self.wordings)
        return [*self.wordings, *[self.called] * others]


@dataclass(frozen=True)
class Catalogue:
    signs: Mapping[str, Sign]
    errors: Sequence[Error]
    chapters: Mapping[str, Chapter]


@dataclass(frozen=True, config=NO_OTHER_KEYS)
class ErrorsFile:
    subject: str = Error.subject
    signs: dict[str, Sign] = field(default_factory=dict)
    errors: dict[str, Error] = field(default_factory=dict)


def read_catalogue(book: Book) -> Catalogue:
    chapters = {chapter.slug: chapter for chapter in book.chapters()}
    signs = {RANKS_APART: Sign("ranks that wait on different lines")}
    errors: list[Error] = []
    for path in sorted((book.root / "book/errors").glob("[!.]*.yml")):
        written = validated(ErrorsFile, load_yaml(read_text(path), path.name), path.name)
        if twice := signs.keys() & {*written.signs, *written.errors} or (
            written.signs.keys() & written.errors.keys()
        ):
            raise BookError(f"{path.name}: the name {min(twice)} is already taken.")
        added = [
            _completed(name, replace(error, subject=written.subject), chapters)
            for name, error in written.errors.items()
        ]
        errors += added
        # One error can be a sign for the causes of another, as a warning before a crash is.
        signs |= written.signs | {e.name: Sign(e.called or f'"{e.wordings[0]}"') for e in added}
    for error in errors:
        if unknown := {s for cause in error.causes for s in cause.signs} - signs.keys():
            raise BookError(f"The error {error.name} names an unknown sign, {min(unknown)}.")
    return Catalogue(signs, errors + _only_in_headers(errors, chapters), chapters)


def _completed(name: str, error: Error, chapters: Mapping[str, Chapter]) -> Error:
    if error.patterns and not error.called:
        raise BookError(f"The error {name} has patterns, so it needs called to name them.")
    patterns = [*map(wording_pattern, error.wordings), *error.patterns]
    causes = [
        replace(
            _with_its_chapter(name, cause, chapters), unless=[*cause.unless, *error.yields_to]
        )
        for cause in error.causes
    ]
    return replace(error, name=name, patterns=patterns, causes=causes)


def _with_its_chapter(name: str, cause: Cause, chapters: Mapping[str, Chapter]) -> Cause:
    page = cause.chapter or cause.source
    if page and page not in chapters and not page.startswith("https://"):
        raise BookError(f"The error {name}: no chapter is named {page!r}.")
    if cause.chapter and not cause.says:
        chapter = chapters[cause.chapter]
        return replace(cause, says=chapter.title, fix=cause.fix or chapter.quick_fix)
    if not (cause.says and cause.fix):
        raise BookError(f"The error {name}: a cause needs a chapter, or says and its own fix.")
    if page in chapters and not cause.section:
        raise BookError(
            f"The error {name}: name the section of {page} that explains the cause."
        )
    return cause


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
