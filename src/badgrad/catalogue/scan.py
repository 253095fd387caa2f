"""One pass over logs of any size, in constant memory, for their messages, signs and ending."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, pairwise
from typing import BinaryIO

from badgrad.catalogue.ending import EndingFinder
from badgrad.catalogue.errors import Catalogue, Error
from badgrad.catalogue.logs import (
    AFTER,
    BEFORE,
    OWN_REPORT,
    affirmed,
    pieces,
    simplify,
    squeeze,
)

_LETTERS = bytes(byte if chr(byte).islower() else ord(" ") for byte in range(256))


@dataclass(eq=False)
class Hit:
    """An error's first occurrence."""

    error: Error
    message: str
    position: int
    before: str
    after: str
    last_two: Sequence[int] = ()
    last_recovery: int = -1

    @property
    def recovered(self) -> bool:
        """A scaler skips a step now and then, so one more at the very end is no relapse."""
        return bool(self.last_two) and self.last_recovery > self.last_two[0]


@dataclass
class Scan:
    hits: dict[str, Hit] = field(default_factory=dict)
    signs: set[str] = field(default_factory=set)
    endings: EndingFinder = field(default_factory=EndingFinder)
    length: int = 0


def scan(catalogue: Catalogue, logs: Iterable[tuple[str, BinaryIO]]) -> Scan:
    found = Scan()
    for name, log in logs:
        found.endings.begin(name)
        window, own_report = "", ""
        for piece, following in pairwise(chain(pieces(log), [None])):
            found.endings.read(piece or b"")
            simplified = simplify(piece or b"")
            if not own_report:
                from_the_run, own_report, _ = simplified.partition(OWN_REPORT)
                _find_signs(catalogue, squeeze(affirmed(from_the_run)), found)
            added = squeeze(simplified)
            window = window[-(BEFORE + AFTER) :] + added
            found.length += len(added)
            # A message near the window's end waits for the next, which has all its context.
            end = len(window) if following is None else len(window) - AFTER
            _find_errors(catalogue, window, end, found)
        found.endings.finish()
    return found


def any_match(patterns: Sequence[str], text: str) -> bool:
    return any(re.search(pattern, text) for pattern in patterns if _may_match(pattern, text))


def _find_signs(catalogue: Catalogue, text: str, found: Scan) -> None:
    search = _searcher(text)
    found.signs |= {
        name
        for name, sign in catalogue.signs.items()
        if name not in found.signs and any(map(search, sign.log))
    }


def _find_errors(catalogue: Catalogue, text: str, end: int, found: Scan) -> None:
    search, offset = _searcher(text), found.length - len(text)

    def positions(patterns: Sequence[str]) -> list[int]:
        return [offset + m.start() for p in patterns if search(p) for m in re.finditer(p, text)]

    for error in catalogue.errors:
        if error.name not in found.hits:
            at = min((m.start() for m in map(search, error.patterns) if m), default=end)
            if at >= end:
                continue
            before, after = text[max(0, at - BEFORE) : at], text[at : at + AFTER]
            matches = [any_match([pattern], after) for pattern in error.patterns]
            message = error.messages[matches.index(True) if any(matches) else 0]
            found.hits[error.name] = Hit(error, message, offset + at, before, after)
        if error.recovery:
            hit = found.hits[error.name]
            hit.last_two = sorted({*hit.last_two, *positions(error.patterns)})[-2:]
            hit.last_recovery = max([hit.last_recovery, *positions(error.recovery)])


def _searcher(text: str) -> Callable[[str], re.Match[str] | None]:
    """A long log repeats a few words, which rule most patterns out without a pass over it."""
    words = b" ".join(set(text.encode().translate(_LETTERS).split())).decode()
    return lambda pattern: re.search(pattern, text) if _may_match(pattern, words) else None


def _may_match(pattern: str, text: str) -> bool:
    return all(word in text for word in _required(pattern))


@cache
def _required(pattern: str) -> list[str]:
    """Runs of letters that every match has: those outside classes, groups and quantifiers."""
    plain, count = re.sub(r"\\.|\[(?:\\.|[^]])*\]", " ", pattern), 1
    while count:
        plain, count = re.subn(r"\([^()]*\)", " ", plain)
    return [] if "|" in plain else re.findall(r"[a-z]+(?![?*{])", plain)
