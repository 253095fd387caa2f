"""Rank the causes of a log's errors. book/static/diagnose.js does the same in the browser."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import BinaryIO

from badgrad.catalogue.ending import Ending
from badgrad.catalogue.errors import KINDS, RANKS_APART, Catalogue, Cause, Error
from badgrad.catalogue.logs import tighten
from badgrad.catalogue.numbers import evaluate, read_numbers
from badgrad.catalogue.scan import Hit, Scan, any_match, scan
from badgrad.catalogue.tracebacks import Distance

_SILENT = (
    "If the run is wrong without an error, run it with `badgrad watch train.py`. To test a "
    "kernel or module that you suspect, use `badgrad.check(module, args)`. The book's index "
    "lists silent symptoms."
)
WORDS = {
    "empty": "The log is empty. Errors go to stderr, so capture it with 2>&1.",
    "nothing": "This log shows no crash, and no message from the book's catalogue of errors. "
    f"If the run did crash, capture its stderr too, with 2>&1. {_SILENT}",
    "went_on": f"This log has an error, but the training went on after it. {_SILENT}",
    "unknown": "This error is not in the book's catalogue. To trace it, put `badgrad watch "
    "--trace` before your training command, and run it again.",
    "launcher": "This only says that a process failed, and not why. Look for that process's "
    "own output, or put `badgrad watch --trace` before your command, and run it again.",
    "certain": "The cause:",
    "possible": "Possible causes, the likeliest first:",
    "unrelated": "This is also in the log, and may be unrelated. Possible causes:",
    "harmless": "This is a warning, and may be harmless. Possible causes:",
    "survived": "The training went on after this, so it may be harmless. Possible causes:",
    "follows": "This probably only follows from the error above.",
    "repeated": "Its possible causes are among those above.",
    "ended": "This {type}{rank} ended the run.",
    "outlived": "Steps are logged after this {type}{rank}, so the run may have survived it.",
    "frame": "The last line of your own code: ",
    "log": "It is in the file ",
}


@dataclass(frozen=True)
class Candidate:
    cause: Cause
    certain: bool
    seen_for: Sequence[str]
    seen_against: Sequence[str]


@dataclass(frozen=True)
class Finding:
    name: str | None  # The catalogue's, if it knows the error.
    message: str
    details: Sequence[str]
    verdict: str
    candidates: Sequence[Candidate]


@dataclass(frozen=True)
class Diagnosis:
    note: str
    findings: Sequence[Finding]


@dataclass(frozen=True)
class _Match:
    hit: Hit
    seen: set[str]
    ended_the_run: bool
    survived: bool


def diagnose(catalogue: Catalogue, logs: Iterable[tuple[str, BinaryIO]]) -> Diagnosis:
    """Takes the logs of one run, each with the name to report it by, or ""."""
    found = scan(catalogue, logs)
    ending, matches = found.endings.ending, _matches(catalogue, found)
    known = any(match.ended_the_run for match in matches)
    # Any real message says more than a launcher's exit status.
    only_a_status = ending and ending.distance == Distance.LAUNCHER and not known
    if only_a_status and any(match.hit.error.kind != "warning" for match in matches):
        ending = None
    findings = [_unknown(ending)] if ending and not known else []
    crashed = ending or any(match.hit.error.kind == "error" for match in matches)
    for match in matches:
        error, leads = match.hit.error, not findings
        message, details = _headline(ending) if leads and ending else (match.hit.message, [])
        if error.kind == "aftermath" and crashed and not leads:
            verdict, fresh = "follows", []
        else:
            verdict = _doubt(match, ending)
            provable = leads and verdict == "possible" and error.kind == "error"
            listed = {c.cause.says for finding in findings for c in finding.candidates}
            ranked = _rank(catalogue, error, match.seen, provable)
            fresh = [candidate for candidate in ranked if candidate.cause.says not in listed]
            verdict = "certain" if ranked[0].certain else verdict if fresh else "repeated"
        if fresh or not match.ended_the_run:  # Or else it is the same crash, in other words.
            findings.append(Finding(error.name, message, details, WORDS[verdict], fresh))
    note = "went_on" if found.endings.survived else "nothing" if found.length else "empty"
    return Diagnosis("" if findings else WORDS[note], findings)


def _matches(catalogue: Catalogue, found: Scan) -> list[_Match]:
    """The errors that are worth an answer, in its order."""
    hits, ending = list(found.hits.values()), found.endings.ending
    own = _said_by([ending] if ending else [], hits)
    survived, ignored = (
        _said_by(e, hits) for e in (found.endings.survived, found.endings.ignored)
    )
    # Healthy runs print Python's everyday errors too, as they start and as they exit.
    harmless = [
        h for h in hits if h.recovered or h in ignored or (h.error.broad and h in survived)
    ]
    hits = [hit for hit in hits if hit in own or hit not in harmless]
    hits.sort(
        key=lambda h: (h not in own, KINDS.index(h.error.kind), h.error.broad, h.position)
    )
    anywhere = found.signs | {hit.error.name for hit in hits}
    anywhere |= {RANKS_APART} if found.endings.ranks_apart else set()
    matches = [
        _Match(
            hit,
            seen=anywhere | _signs_near(catalogue, hit, ending if hit in own else None),
            ended_the_run=hit in own,
            survived=hit in survived and hit not in own,
        )
        for hit in hits
    ]
    return [match for match in matches if _rank(catalogue, match.hit.error, match.seen, False)]


def _doubt(match: _Match, ending: Ending | None) -> str:
    if match.hit.error.kind == "warning":
        return "harmless"
    if match.survived:
        return "survived"
    return "unrelated" if ending and not match.ended_the_run else "possible"


def _said_by(crashes: Sequence[Ending], hits: Sequence[Hit]) -> list[Hit]:
    """The catalogued errors that are these very crashes, and not merely in the same log."""

    def says(crash: Ending, error: Error) -> bool:
        before, message = tighten(crash.before.encode()), tighten(crash.message.encode())
        text = before + message + tighten("\n".join(crash.after).encode())
        # The lines that follow may be the message's own, or another rank's NaN or warning.
        reach = len(text) if error.kind == "error" else len(before + message)
        matches = (match for pattern in error.patterns for match in re.finditer(pattern, text))
        return any(match.end() > len(before) and match.start() < reach for match in matches)

    return [hit for hit in hits if any(says(crash, hit.error) for crash in crashes)]


def _signs_near(catalogue: Catalogue, hit: Hit, ending: Ending | None) -> set[str]:
    # An earlier error of the same kind, which the run survived, has other numbers.
    quoted = tighten("\n".join([ending.message, *ending.after]).encode()) if ending else ""

    def numbers_show(name: str) -> bool:
        sign = catalogue.signs[name]
        numbers = read_numbers(sign.numbers, quoted + hit.after)
        return any(evaluate(formula, numbers) for formula in sign.formulas)

    return {
        name
        for name in {name for cause in hit.error.causes for name in cause.signs}
        if any_match(catalogue.signs[name].near, hit.before + hit.after) or numbers_show(name)
    }


def _rank(
    catalogue: Catalogue, error: Error, seen: set[str], provable: bool
) -> list[Candidate]:
    def said(names: Sequence[str]) -> list[str]:
        return [catalogue.signs[name].says for name in dict.fromkeys(names) if name in seen]

    candidates = [
        Candidate(
            cause,
            certain=provable and cause.proof is not None and seen.issuperset(cause.proof),
            seen_for=said([*cause.needs, *cause.favoured_by]),
            seen_against=said(cause.against),
        )
        for cause in error.causes
        if (not cause.needs or said(cause.needs)) and not said(cause.unless)
    ]
    candidates.sort(key=lambda c: len(c.seen_against) - len(c.seen_for))
    return [candidate for candidate in candidates if candidate.certain] or candidates


def _unknown(ending: Ending) -> Finding:
    verdict = WORDS["launcher" if ending.distance == Distance.LAUNCHER else "unknown"]
    return Finding(None, ending.quote, _details(ending), verdict, [])


def _headline(ending: Ending) -> tuple[str, list[str]]:
    """A known error is headed by its words alone, as in the book, unless it has only one."""
    words = ending.quote.removeprefix(f"{ending.type}: ")
    return words if " " in words else ending.quote, _details(ending)


def _details(ending: Ending) -> list[str]:
    sentence = WORDS["outlived" if ending.outlived else "ended"].format(
        type=ending.type.rpartition(".")[2] or "failure",
        rank=ending.rank and f" on {ending.rank}",
    )
    places = {"frame": ending.frame, "log": ending.log}
    return [sentence, *(WORDS[kind] + place for kind, place in places.items() if place)]
