"""The names that the package exports or prints, each with the passage that explains it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from badgrad.catalogue.book import Book
from badgrad.press.passages import Passage, address_of, read_passages
from badgrad.records.files import read_text

Entry = dict[str, Any]
# An item of the API's list: its names, its page, its anchor and what it does.
_EXPORT = re.compile(r"^- \[(`.+`)\]\((.+?)(?:#(.+))?\):\s+(.+(?:\n  .+)*)", re.MULTILINE)
_RULE = re.compile(r"[a-z]+(-[a-z]+)*")


def names(book: Book) -> list[Entry]:
    """Exports, commands, rules, and then what the API's tables list, probes among it."""
    manual = {
        page: read_passages(book, page)
        for page in book.pages()
        if page.is_relative_to(book.root / "book/manual")
    }
    api = [passages for page, passages in manual.items() if page.parent.name == "api"]
    return [
        *(entry for page in manual if page.stem == "api" for entry in _exports(book, page)),
        *(entry for passages in manual.values() for entry in _commands(passages)),
        *(rule_entry(p) for passages in manual.values() for p in passages if is_rule(p)),
        *(entry for passages in api for entry in _listed(passages)),
    ]


def is_rule(passage: Passage) -> bool:
    """No other heading is all in lower case."""
    return _RULE.fullmatch(passage.heading) is not None


def _entry(name: str, address: str, kind: str, says: str) -> Entry:
    return {"name": name, "address": address, "label": f"`{name}`, {kind}", "shown": [says]}


def rule_entry(passage: Passage) -> Entry:
    says = "".join(passage.paragraphs[:1])
    return _entry(passage.heading, passage.address, "a finding of `watch`", says)


def _exports(book: Book, page: Path) -> Iterator[Entry]:
    for listed, target, anchor, says in _EXPORT.findall(read_text(page)):
        address = address_of(book, page.parent / target, anchor)
        for name in re.findall(r"`(\w+)`", listed):
            yield _entry(name, address, "in the API", says[0].upper() + says[1:])


def _commands(passages: list[Passage]) -> Iterator[Entry]:
    """A command leads to its row, or to a later passage whose first example runs it."""
    for index, passage in enumerate(passages):
        for first, *others in passage.rows:
            if command := re.fullmatch(r"`(badgrad \w+)[^`]*`", first):
                later = passages[index + 1 :]
                own = (p for p in later if p.code and p.code[0].startswith(command[1]))
                address = next(own, passage).address
                yield _entry(command[1], address, "a command", " ".join(others))


def _listed(passages: list[Passage]) -> Iterator[Entry]:
    """An argument that is a plain word, such as `model`, is left to the search by words."""
    for passage in passages:
        is_probe = passage.heading in ("Probes", "Promises")
        kind = "a probe of `check`" if is_probe else f"in {passages[0].heading}"
        for first, *others in passage.rows:
            if not re.fullmatch(r"(`[\w.-]+( [A-Z]+|=[^`]+)?`(, )?)+", first):
                continue
            for name in re.findall(r"`([\w.-]+)[^`]*`", first):
                if is_probe or not name.isalpha():
                    yield _entry(name, passage.address, kind, " ".join(others[:1]))
