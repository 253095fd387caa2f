"""Rank the causes of a log's errors. book/static/diagnose.js does the same in the browser."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import BinaryIO

from badgrad.catalogue.crashes import IS, Crash
from badgrad.catalogue.ending import is_outlived
from badgrad.catalogue.errors import KINDS, RANKS_APART, Catalogue, Cause, Error
from badgrad.catalogue.logs import tighten
from badgrad.catalogue.numbers import evaluate, read_numbers
from badgrad.catalogue.scan import Hit, Scan, any_match, scan
from badgrad.catalogue.tracebacks import Distance

ENOUGH = 3  # Exact causes, after which a broad entry's would only distract.
_SILENT = (
    "If the run is wrong without an error, run it with `badgrad watch train.py`. To test a "
    "kernel or module that you suspect, use `badgrad.check(module, args)`. The book's index "
    "lists silent symptoms."
)
WORDS = {
    "empty": "The log is empty. Errors go to stderr, so capture it with 2>&1.",
    "nothing": "This log shows no crash, and no message from the book's catalogue of errors. "
    "If the run did crash, capture its stderr too, with 2>&1. If it hangs, put `badgrad watch` "
    f"before your command, to see the line at which each rank waits. {_SILENT}",
    "went_on": f"This log has an error, but the training went on after it. {_SILENT}",
    "unknown": "This error is not in the book's catalogue. To trace it, put `badgrad watch "
    "--trace` before your training command, and run it again.",
    "launcher": "This only says that a process failed, and not why. Look for that process's "
    "own output, or put `badgrad watch --trace` before your command, and run it again.",
    "cut_off": "The log ends before this traceback's message. Give it the rest of the output.",
    "certain": "The cause:",
    "possible": "Possible causes, the likeliest first:",
    "unrelated": "This is also in the log, and may be unrelated. Possible causes:",
    "harmless": "This is a warning, and may be harmless. Possible causes:",
    "survived": "The training went on after this, so it may be harmless. Possible causes:",
    "follows": "This probably only follows from the error above.",
    "repeated": "Its possible causes are among those above.",
    "ended": "This {type}{rank} ended the run.",
    "outlived": "Steps are logged after this {type}{rank}, so the run may have survived it.",
    "caught": "This {type}{rank} probably ended the run, though code may have caught it.",
    "blamed": "The launcher saw another fail first: ",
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
    candidates: list[Candidate]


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
    in_clean_up: bool  # Raised while the ending was being handled.


def diagnose(catalogue: Catalogue, logs: Iterable[tuple[str, BinaryIO]]) -> Diagnosis:
    """Takes the logs of one run, each with the name to report it by, or ""."""
    found = scan(catalogue, logs)
    ending, matches = found.endings.ending, _matches(catalogue, found)
    blamed = found.endings.blamed
    known = any(match.ended_the_run for match in matches)
    # Any real message says more than an exit status, or a traceback that is cut off.
    says_little = ending and ending.distance >= Distance.CUT_OFF and not known
    if says_little and any(match.hit.error.kind != "warning" for match in matches):
        ending = None
    findings = [_unknown(ending, blamed)] if ending and not known else []
    # A failed import may only have been printed, so nothing is put down to it.
    crashed = ending and not IS.failed_import(ending.type)
    crashed = crashed or any(match.hit.error.kind == "error" for match in matches)
    for match in matches:
        error, leads = match.hit.error, not findings
        verdict = _doubt(match, ending, after_a_crash=bool(crashed) and not leads)
        provable = leads and verdict == "possible" and error.kind == "error"
        ranked = [] if verdict == "follows" else _rank(catalogue, error, match.seen, provable)
        listed = {c.cause.says for finding in findings for c in finding.candidates}
        fresh = [candidate for candidate in ranked if candidate.cause.says not in listed]
        if match.ended_the_run and not leads:  # Another entry for the same crash.
            known_causes = findings[0].candidates
            if not known_causes[0].certain and (not error.broad or len(known_causes) < ENOUGH):
                known_causes += fresh
            continue
        if ranked:
            verdict = "certain" if ranked[0].certain else verdict if fresh else "repeated"
        message, details = (
            _headline(ending, blamed) if leads and ending else (match.hit.message, [])
        )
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
    sequels = _said_by(
        [c for c in found.endings.candidates if ending and c.earlier is ending], hits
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
            in_clean_up=hit in sequels and hit not in own,
        )
        for hit in hits
    ]
    return [match for match in matches if _rank(catalogue, match.hit.error, match.seen, False)]


def _doubt(match: _Match, ending: Crash | None, after_a_crash: bool) -> str:
    if after_a_crash and (match.hit.error.kind == "aftermath" or match.in_clean_up):
        return "follows"
    if match.hit.error.kind == "warning":
        return "harmless"
    if match.survived:
        return "survived"
    return "unrelated" if ending and not match.ended_the_run else "possible"


def _said_by(crashes: Sequence[Crash], hits: Sequence[Hit]) -> list[Hit]:
    """The catalogued errors that are these very crashes, and not merely in the same log."""

    def says(crash: Crash, error: Error) -> bool:
        before, message = tighten(crash.before.encode()), tighten(crash.message.encode())
        text = before + message + tighten("\n".join(crash.after).encode())
        # The lines that follow may be the message's own, or another rank's NaN or warning.
        reach = len(text) if error.kind == "error" else len(before + message)
        matches = (match for pattern in error.patterns for match in re.finditer(pattern, text))
        return any(match.end() > len(before) and match.start() < reach for match in matches)

    return [hit for hit in hits if any(says(crash, hit.error) for crash in crashes)]


def _signs_near(catalogue: Catalogue, hit: Hit, ending: Crash | None) -> set[str]:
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


def _unknown(ending: Crash, blamed: str) -> Finding:
    verdict = "launcher" if ending.distance >= Distance.STATUS else "unknown"
    verdict = "cut_off" if ending.distance == Distance.CUT_OFF else verdict
    return Finding(None, ending.quote, _details(ending, blamed), WORDS[verdict], [])


def _headline(ending: Crash, blamed: str) -> tuple[str, list[str]]:
    """A known error is headed by its words alone, as in the book, unless it has only one."""
    words = ending.quote.removeprefix(f"{ending.type}: ")
    return words if " " in words else ending.quote, _details(ending, blamed)


def _details(ending: Crash, blamed: str) -> list[str]:
    how = "caught" if ending.traceback == "inside" else "ended"
    sentence = WORDS["outlived" if is_outlived(ending) else how].format(
        type=ending.type.rpartition(".")[2] or "failure",
        rank=ending.rank and f" on {ending.rank}",
    )
    another = ending.distance > Distance.OWN_FAULT and blamed != ending.rank
    places = {"frame": ending.frame, "log": ending.log, "blamed": blamed if another else ""}
    return [sentence, *(WORDS[kind] + place for kind, place in places.items() if place)]
