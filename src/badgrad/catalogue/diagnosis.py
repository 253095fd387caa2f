"""Rank the causes of a log's errors. book/static/diagnose.js does the same in the browser."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, pairwise
from typing import BinaryIO

from badgrad.catalogue.errors import KINDS, Catalogue, Cause, Error
from badgrad.catalogue.logs import AFTER, BEFORE, tightened_pieces

# Libraries often print a failed import and go on, so that is not among these.
_FATAL = (
    "key value index type attribute assertion runtime os name notfound division implemented"
)
# An exception's last line, and how far from it a known message may begin.
EXCEPTION = "error:(?:{})".format(
    "|".join(f"(?<={name}error:)(?<!except{name}error:)" for name in _FATAL.split())
)
REACH = 300
WORDS = {
    "empty": "The log is empty. Errors go to stderr, so capture it with 2>&1.",
    "nothing": "Nothing in this log is in the book's catalogue of errors. If the run is wrong "
    "without an error, run it with `badgrad watch train.py`. To test a kernel or module that "
    "you suspect, use `badgrad.check(module, args)`. The book's index lists silent symptoms.",
    "unknown": "The first error in this log is not in the book's catalogue. Read its traceback "
    "first, since what is listed below may be unrelated, or only follow from it.",
    "certain": "The cause:",
    "possible": "Possible causes, the likeliest first:",
    "harmless": "This is a warning, and may be harmless. Possible causes:",
    "follows": "This probably only follows from the earlier error.",
}
_LETTERS = bytes(byte if chr(byte).islower() else ord(" ") for byte in range(256))


@dataclass(frozen=True)
class Candidate:
    cause: Cause
    certain: bool
    seen_for: Sequence[str]
    seen_against: Sequence[str]


@dataclass(frozen=True)
class Finding:
    message: str
    verdict: str
    candidates: Sequence[Candidate]


@dataclass(frozen=True)
class Diagnosis:
    note: str
    findings: Sequence[Finding]

    def chapters(self) -> list[Candidate]:
        """Each chapter once, where it first appears."""
        first: dict[str, Candidate] = {}
        for candidate in chain.from_iterable(f.candidates for f in self.findings):
            first.setdefault(candidate.cause.chapter, candidate)
        return [candidate for slug, candidate in first.items() if slug]


@dataclass(frozen=True)
class _Hit:
    error: Error
    message: str
    position: int
    near: str


@dataclass
class _Scan:
    hits: dict[str, _Hit] = field(default_factory=dict)
    signs: set[str] = field(default_factory=set)
    first_exception: int | None = None
    empty: bool = True


def diagnose(catalogue: Catalogue, log: BinaryIO) -> Diagnosis:
    scan = _scan(catalogue, log)
    if not scan.hits:
        return Diagnosis(WORDS["empty" if scan.empty else "nothing"], [])
    hits = sorted(scan.hits.values(), key=lambda h: (KINDS.index(h.error.kind), h.position))
    start = scan.first_exception
    unknown = start is not None and not any(
        hit.position < start + REACH
        and (hit.error.kind in ("error", "aftermath") or hit.position > start - REACH)
        for hit in hits
    )
    crashed = unknown or hits[0].error.kind == "error"
    findings = []
    for hit in hits:
        if hit.error.kind == "aftermath" and crashed:
            findings.append(Finding(hit.message, WORDS["follows"], []))
            continue
        near = {name for name, sign in catalogue.signs.items() if _any(sign.near, hit.near)}
        seen = near | scan.signs | scan.hits.keys()
        leads = hit is hits[0] and hit.error.kind == "error" and not unknown
        ranked = _rank(catalogue, hit.error, seen, leads)
        verdict = "harmless" if hit.error.kind == "warning" else "possible"
        verdict = "certain" if any(candidate.certain for candidate in ranked) else verdict
        findings.append(Finding(hit.message, WORDS[verdict], ranked))
    return Diagnosis(WORDS["unknown"] if unknown else "", findings)


def _rank(catalogue: Catalogue, error: Error, seen: set[str], leads: bool) -> list[Candidate]:
    def said(names: Sequence[str]) -> list[str]:
        return [catalogue.signs[name].says for name in dict.fromkeys(names) if name in seen]

    candidates = [
        Candidate(
            cause,
            certain=leads and cause.proof is not None and seen.issuperset(cause.proof),
            seen_for=said([*cause.needs, *cause.favoured_by]),
            seen_against=said(cause.against),
        )
        for cause in error.causes
        if (not cause.needs or said(cause.needs)) and not said(cause.unless)
    ]
    candidates.sort(key=lambda c: len(c.seen_against) - len(c.seen_for))
    return [candidate for candidate in candidates if candidate.certain] or candidates


def _any(patterns: Sequence[str], text: str) -> bool:
    return any(re.search(pattern, text) for pattern in patterns)


def _searcher(text: str) -> Callable[[str], re.Match[str] | None]:
    """A long log repeats a few words, which rule most patterns out without a pass over it."""
    words = b" ".join(set(text.encode().translate(_LETTERS).split())).decode()

    def search(pattern: str) -> re.Match[str] | None:
        return re.search(pattern, text) if all(w in words for w in _required(pattern)) else None

    return search


@cache
def _required(pattern: str) -> list[str]:
    """Runs of letters that every match has: those outside classes, groups and quantifiers."""
    plain, count = re.sub(r"\\.|\[(?:\\.|[^]])*\]", " ", pattern), 1
    while count:
        plain, count = re.subn(r"\([^()]*\)", " ", plain)
    return [] if "|" in plain else re.findall(r"[a-z]+(?![?*{])", plain)


def _scan(catalogue: Catalogue, log: BinaryIO) -> _Scan:
    scan = _Scan()
    for offset, text, end in _windows(log):
        scan.empty &= not text
        search = _searcher(text)
        scan.signs |= {
            name
            for name, sign in catalogue.signs.items()
            if name not in scan.signs and any(map(search, sign.log))
        }
        if scan.first_exception is None and (exception := re.search(EXCEPTION, text)):
            scan.first_exception = offset + exception.start()
        for error in (error for error in catalogue.errors if error.name not in scan.hits):
            found = map(search, error.patterns)
            at = min((match.start() for match in found if match), default=end)
            if at < end:
                matches = [_any([pattern], text[at : at + AFTER]) for pattern in error.patterns]
                message = error.messages[matches.index(True) if any(matches) else 0]
                near = text[max(0, at - BEFORE) : at + AFTER]
                scan.hits[error.name] = _Hit(error, message, offset + at, near)
    return scan


def _windows(log: BinaryIO) -> Iterator[tuple[int, str, int]]:
    """Each window's offset, its text, and the last start of a message with all its context."""
    offset, text = 0, ""
    for piece, following in pairwise(chain(tightened_pieces(log), [None])):
        kept = text[-(BEFORE + AFTER) :]
        offset, text = offset + len(text) - len(kept), kept + (piece or "")
        yield offset, text, len(text) - (0 if following is None else AFTER)
