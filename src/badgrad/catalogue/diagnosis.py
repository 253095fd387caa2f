"""Rank the causes of a log's errors. book/static/diagnose.js does the same in the browser."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import BinaryIO

from badgrad.catalogue.ending import Ending
from badgrad.catalogue.errors import KINDS, RANKS_APART, Catalogue, Cause, Error
from badgrad.catalogue.logs import tighten
from badgrad.catalogue.numbers import evaluate, read_numbers
from badgrad.catalogue.scan import Hit, any_match, scan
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
    "unrelated": "This may be unrelated to what ended the run. Possible causes:",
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


def diagnose(catalogue: Catalogue, logs: Iterable[tuple[str, BinaryIO]]) -> Diagnosis:
    """Takes the logs of one run, each with the name to report it by, or ""."""
    found = scan(catalogue, logs)
    hits = sorted(found.hits.values(), key=lambda h: (KINDS.index(h.error.kind), h.position))
    anywhere = found.signs | {hit.error.name for hit in hits if not hit.recovered}
    anywhere |= {RANKS_APART} if found.endings.ranks_apart else set()
    ending, survived = found.endings.ending, found.endings.survived
    own = _said_by(ending, hits)
    hits = own + [hit for hit in hits if hit not in own and not hit.recovered]
    seen = {
        hit.error.name: anywhere | _signs_near(catalogue, hit, ending if hit in own else None)
        for hit in hits
    }
    hits = [hit for hit in hits if _rank(catalogue, hit.error, seen[hit.error.name], False)]
    own = [hit for hit in own if hit in hits]
    if ending and ending.distance == Distance.LAUNCHER and not own:
        # Any real message says more than a launcher's exit status.
        ending = None if any(hit.error.kind != "warning" for hit in hits) else ending

    findings = [_unknown(ending)] if ending and not own else []
    crashed = ending or any(hit.error.kind == "error" for hit in hits)
    listed: set[str] = set()
    outlived = _said_by(survived, hits)
    for hit in hits:
        leads = not findings
        if hit.error.kind == "aftermath" and not leads and crashed:
            if hit not in own:  # Or else it is the same crash, in a wrapper's words.
                findings.append(Finding(hit.error.name, hit.message, [], WORDS["follows"], []))
            continue
        if hit.error.kind == "warning":
            verdict = "harmless"
        elif hit in outlived and hit not in own:
            verdict = "survived"
        else:
            verdict = "unrelated" if ending and not own else "possible"
        provable = leads and verdict == "possible" and hit.error.kind == "error"
        ranked = _rank(catalogue, hit.error, seen[hit.error.name], provable)
        fresh = [candidate for candidate in ranked if candidate.cause.says not in listed]
        listed |= {candidate.cause.says for candidate in fresh}
        verdict = "certain" if ranked[0].certain else verdict if fresh else "repeated"
        message, details = _headline(ending) if leads and ending else (hit.message, [])
        findings.append(Finding(hit.error.name, message, details, WORDS[verdict], fresh))
    if findings:
        return Diagnosis("", findings)
    return Diagnosis(
        WORDS["went_on" if survived else "nothing" if found.length else "empty"], []
    )


def _said_by(ending: Ending | None, hits: Sequence[Hit]) -> list[Hit]:
    """The catalogued errors that are this very crash, and not merely in the same log."""
    if not ending:
        return []
    before, message = tighten(ending.before.encode()), tighten(ending.message.encode())
    text = before + message + tighten("\n".join(ending.after).encode())

    def is_said(error: Error) -> bool:
        # The lines that follow may be the message's own, or another rank's NaN or warning.
        reach = len(text) if error.kind == "error" else len(before + message)
        matches = (match for pattern in error.patterns for match in re.finditer(pattern, text))
        return any(match.end() > len(before) and match.start() < reach for match in matches)

    return [hit for hit in hits if is_said(hit.error)]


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
    """A known error is headed by its words alone, as the book quotes it, unless it is one word."""
    words = ending.quote.removeprefix(f"{ending.type}: ")
    return words if " " in words else ending.quote, _details(ending)


def _details(ending: Ending) -> list[str]:
    sentence = WORDS["outlived" if ending.outlived else "ended"].format(
        type=ending.type.rpartition(".")[2] or "failure",
        rank=ending.rank and f" on {ending.rank}",
    )
    places = {"frame": ending.frame, "log": ending.log}
    return [sentence, *(WORDS[kind] + place for kind, place in places.items() if place)]
