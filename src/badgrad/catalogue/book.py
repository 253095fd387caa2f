"""Where the book is, which chapters it has, and what their headers say."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import yaml
from pydantic import AfterValidator, ConfigDict, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from badgrad.records.errors import BookError
from badgrad.records.files import read_text
from badgrad.records.home import Home

T = TypeVar("T")
NO_OTHER_KEYS = ConfigDict(extra="forbid")
KINDS = {"cases": "case", "mechanisms": "mechanism"}
REPRODUCTIONS = {
    "live": "today's real library fails",
    "pinned": "the real library fails at an old version",
    "reconstruction": "our own code, with the same mechanism",
}
REQUIRED = {
    "case": ["title", "quick_fix", "affected", "fixed", "reproduction", "reports"],
    "mechanism": ["title"],
    "guide": ["title"],
}


def _capability(text: str) -> str:
    if not re.fullmatch(r"\d+\.\d", text):
        raise ValueError('give the feature a capability, such as "8.9"')
    return text


Capability = Annotated[str, AfterValidator(_capability)]


@dataclass(frozen=True, config=NO_OTHER_KEYS)
class Chapter:
    """One MyST notebook under book/, with its header."""

    path: Path
    kind: str
    title: str
    symptoms: Sequence[str] = ()
    errors: Sequence[str] = ()
    quick_fix: str = ""
    remedy: str = ""
    background: str = ""
    breaks: Mapping[str, str] = field(default_factory=dict)
    affected: str = ""
    fixed: str = ""
    reproduction: Sequence[Literal["live", "pinned", "reconstruction"]] = ()
    reports: Sequence[str] = ()
    pinned: Mapping[str, str] = field(default_factory=dict)
    needs: Mapping[str, Capability] = field(default_factory=dict)
    cpu_only: str = ""
    founding: bool = False

    @property
    def slug(self) -> str:
        return self.path.stem


class Book(Home):
    def chapters(self) -> list[Chapter]:
        """Every chapter, in the order of _toc.yml."""
        paths = [path for path in self.pages() if path.parent.name in KINDS or _is_guide(path)]
        for folder in KINDS:
            for path in (self.root / "book" / folder).glob("[!.]*.md"):
                if path not in paths:
                    raise BookError(f"Add book/{folder}/{path.stem} to _toc.yml.")
        slugs = [path.stem for path in paths]
        if repeated := {slug for slug in slugs if slugs.count(slug) > 1}:
            raise BookError(f"_toc.yml has more than one chapter named {min(repeated)}.")
        return [read_chapter(path) for path in paths]

    def pages(self) -> list[Path]:
        """Every page but the front page, in the order of _toc.yml."""
        return self._pages(self._toc())

    def cases_by_part(self) -> dict[str, list[Chapter]]:
        """The cases under each caption of _toc.yml that has any."""
        cases = [chapter for chapter in self.chapters() if chapter.kind == "case"]
        parts: dict[str, list[Chapter]] = {}
        for part in self._toc().get("parts", [self._toc()]):
            if inside := [case for case in cases if case.path in self._pages(part)]:
                parts.setdefault(part.get("caption", "Cases"), []).extend(inside)
        return parts

    def _toc(self) -> dict[str, Any]:
        return load_yaml(read_text(self.root / "_toc.yml"), "_toc.yml")

    def _pages(self, entry: dict[str, Any]) -> list[Path]:
        return [self.root / f"{name.removesuffix('.md')}.md" for name in _files(entry)]

    def select(self, slugs: Sequence[str]) -> list[Chapter]:
        """The named chapters, or all of them when none is named."""
        known = {chapter.slug: chapter for chapter in self.chapters()}
        for slug in slugs:
            if slug not in known:
                near = [name for name in known if slug.lower() in name]
                near = near or difflib.get_close_matches(slug.lower(), known, cutoff=0.5)
                hint = "Did you mean" if near else "The chapters are"
                raise BookError(
                    f"No chapter is named {slug!r}. {hint}: {', '.join(near or known)}"
                )
        return [known[slug] for slug in dict.fromkeys(slugs or known)]


def split_source(path: Path) -> tuple[str, str]:
    """A chapter's YAML header, and the MyST text after it."""
    parts = re.split(r"^--- *\n", read_text(path), maxsplit=2, flags=re.MULTILINE)
    if len(parts) != 3 or parts[0].strip():
        raise BookError(f"{path.name} must begin with a header between two lines of ---.")
    return parts[1], parts[2]


def _is_guide(path: Path) -> bool:
    """A page of the manual is executed, like a chapter, if it has a header."""
    return path.parent.name == "manual" and read_text(path).lstrip().startswith("---")


def read_chapter(path: Path) -> Chapter:
    header = load_yaml(split_source(path)[0], path.name)
    kind = KINDS.get(path.parent.name, "guide")
    if reserved := header.keys() & {"path", "kind"}:
        raise BookError(f"{path.name}: {min(reserved)} follows from the file's place.")
    chapter = validated(Chapter, header | {"path": path, "kind": kind}, path.name)
    if missing := [key for key in REQUIRED[kind] if not header.get(key)]:
        raise BookError(f"{path.name}: the header lacks {', '.join(missing)}.")
    return chapter


def validated(kind: type[T], fields: object, name: str) -> T:
    try:
        return TypeAdapter(kind).validate_python(fields)
    except ValidationError as error:
        mistakes = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        hint = "In YAML, quote a text that is a number or has a colon."
        raise BookError(f"{name}: {'; '.join(mistakes)}. {hint}") from error


def load_yaml(text: str, name: str) -> dict[str, Any]:
    try:
        # The C parser, where PyYAML has it, keeps the start of `explain` quick.
        loaded = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except yaml.YAMLError as error:
        raise BookError(f"{name} has invalid YAML: {error}") from error
    if not isinstance(loaded, dict):
        raise BookError(f"{name} must hold YAML keys and values.")
    return loaded


def _files(entry: Any) -> Iterator[str]:
    if isinstance(entry, dict):
        if "file" in entry:
            yield entry["file"]
        entry = list(entry.values())
    if isinstance(entry, list):
        for child in entry:
            yield from _files(child)
