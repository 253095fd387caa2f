"""Read a log's lines into crashes, each with its rank and its last line of the user's code.

book/static/crashes.js does the same in the browser.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace

from badgrad.catalogue import tracebacks
from badgrad.catalogue.tracebacks import LIMITS, Distance

IS = SimpleNamespace(
    **{
        name: re.compile(pattern, re.ASCII | (re.IGNORECASE if name == "prefix" else 0)).search
        for name, pattern in tracebacks.LINES.items()
    }
)
_FRAMES = [re.compile(pattern, re.ASCII) for pattern in tracebacks.FRAMES]
_RANKS = [(re.compile(pattern, re.ASCII), unit) for pattern, unit in tracebacks.RANKS]


@dataclass(eq=False)
class Crash:
    type: str  # The exception's name, or "" for a signal or a native error.
    message: str
    rank: str
    distance: Distance
    log: str
    before: str
    after: list[str] = field(default_factory=list)
    frame: str = ""
    # Its traceback begins at the "top" of the program or "inside" it, or is "cut" or "missing".
    traceback: str = "cut"
    ignored: bool = False  # By Python itself, as at exit.
    earlier: "Crash | None" = None  # The same process's crash before it.
    link: str = ""  # How Python says that it follows from that: "caused" or "handling".
    steps_after: set[str] = field(default_factory=set)

    @property
    def quote(self) -> str:
        cut = self.message[: LIMITS["quote"]]
        return cut if cut == self.message else f"{cut} ..."


@dataclass(frozen=True)
class Step:
    numbers: str


@dataclass(frozen=True)
class Blame:
    """The rank that the launcher saw fail first."""

    rank: str


Event = Crash | Step | Blame


@dataclass
class _Process:
    """How far one rank's lines have come."""

    last: Crash | None = None
    collecting: bool = False  # The lines that follow belong to `last`.
    traceback: str = "missing"
    headed: bool = False
    frame: str = ""
    ignored: bool = False
    link: str = ""
    compiled: bool = False  # The frames that follow are those that Dynamo was tracing.


class CrashReader:
    """Reads one file."""

    def __init__(self, log: str) -> None:
        self._log, self._named, self._summary = log, "", ""
        self._processes: dict[str, _Process] = defaultdict(_Process)
        self._recent: deque[str] = deque(maxlen=LIMITS["lines_before"])

    @property
    def busy(self) -> bool:
        return any(p.headed or p.frame or p.collecting for p in self._processes.values())

    def read(self, text: str) -> Iterator[Event]:
        for whole in _rewritten(text, tracebacks.REWRITES).removesuffix("\n").split("\n"):
            unescaped = _rewritten(whole, tracebacks.UNESCAPES) if IS.escaped(whole) else whole
            for raw in (line[: LIMITS["line"]] for line in unescaped.split("\n")):
                line = raw[IS.prefix(raw).end() :].rstrip(" ")
                yield from self._read_line(line, raw[:300])
                self._recent.append(line)

    def finish(self) -> Iterator[Crash]:
        """The tracebacks that the log breaks off."""
        for rank, process in self._processes.items():
            if process.headed and process.traceback != "missing" and not process.ignored:
                frame = process.frame.replace(":?", "")
                message = "Traceback (most recent call last):"
                yield Crash("", message, rank, Distance.CUT_OFF, self._log, "", frame=frame)

    def _read_line(self, line: str, start: str) -> Iterator[Event]:
        """`start` still has the line's prefixes, which tell whose it is."""
        process = self._processes[_rank(start)]
        if IS.header(line):
            process.traceback, process.frame = "missing", ""
            process.headed, process.collecting, process.compiled = True, False, False
        if not IS.exception(line):  # A message may quote a frame.
            line = _read_frames(line, process)
        last = process.last if process.collecting else None
        if arrow := IS.arrow(line):
            process.frame = process.frame.replace(":?", f":{arrow[1]}")
        elif IS.compiled_frames(line):
            process.compiled = True
        elif IS.ignored(line):
            process.ignored = True
        elif link := IS.link(line):
            process.link, process.collecting = "caused" if link[1] else "handling", False
        elif IS.wrapper(line):
            process.traceback = process.traceback.replace("missing", "cut")
        elif last and not last.after and IS.unfinished(last.message) and IS.words(line):
            last.message += f" {line}"
            last.after.append("")
        elif found := _exception(line, process):
            yield self._crash(found["type"], line[found.start() :], start)
        elif found := IS.native(line):
            # The launcher stopped the other ranks itself.
            if not (self._summary == "others" and IS.terminated(line)):
                message = found["whole"] or line[found.start() :].lstrip(" ")
                crash = self._crash("", message, start)
                crash.before += f"\n{line[: found.start()]}"  # A wording may begin there.
                yield crash
        elif line:
            yield from self._read_other(line, process)

    def _read_other(self, line: str, process: _Process) -> Iterator[Event]:
        if process.collecting and process.last:
            process.last.after.append(line)
            process.collecting = len(process.last.after) < LIMITS["lines_after"]
        if part := IS.summary(line):
            self._summary = "first" if part[1] else "others"
        elif spawned := IS.spawned(line):
            self._named = f"local rank {spawned[1]}"
        elif self._summary and (listed := IS.summary_rank(line)):
            self._named = f"rank {listed[1]}"
            if self._summary == "first":
                yield Blame(self._named)
        elif step := IS.step(line):
            yield Step(step[0])

    def _crash(self, type: str, message: str, start: str) -> Crash:
        rank = _rank(start)
        process = self._processes[rank]
        if nccl := IS.nccl_rank(start):
            named = rank or f"rank {nccl[1]}"
        elif local := IS.local_rank(message):
            named = f"local rank {local[1]}"
        else:
            named = rank or self._named
        matching = (d for pattern, d in tracebacks.DISTANCES if re.search(pattern, message))
        distance, before = next(matching, Distance.OWN_FAULT), "\n".join(self._recent)
        crash = Crash(type, message, named, distance, self._log, before)
        if type:
            crash.frame, crash.traceback = process.frame.replace(":?", ""), process.traceback
            crash.ignored, crash.earlier, crash.link = (
                process.ignored,
                process.last,
                process.link,
            )
            self._processes[rank] = process = _Process()
        # A native message may come in the middle of a traceback, which then goes on.
        process.last, process.collecting = crash, True
        return crash


def _read_frames(line: str, process: _Process) -> str:
    """Returns what follows the line's last frame."""
    found = [match for pattern in _FRAMES for match in pattern.finditer(line)]
    for match in found:
        frame = f"{match['file']}:{match['line'] or '?'}"
        frame += f", in {match['function']}" if match["function"] else ""
        mine = not IS.library(match["file"])
        if process.compiled or IS.newest_first(line):
            if mine and process.last and (process.compiled or not process.last.frame):
                process.last.frame = frame
            continue
        if process.traceback == "missing":
            begins = "inside" if process.headed else "cut"
            process.traceback = "top" if IS.outermost(frame) else begins
        process.frame = frame if mine else process.frame.replace(":?", "")
        process.collecting = False
    return line[found[-1].end() :].lstrip(" ") if found else line


def _exception(line: str, process: _Process) -> re.Match[str] | None:
    found: re.Match[str] | None = IS.exception(line)
    if process.traceback == "missing":
        return None if IS.metric(line) else found
    found = found or IS.own_exception(line) or IS.late_exception(line)
    if not found and process.headed:
        found = IS.any_exception(line)
    return None if found and IS.source(line[: found.start()]) else found


def _rank(line: str) -> str:
    return next((f"{unit} {m[1]}" for rule, unit in _RANKS if (m := rule.search(line))), "")


def _rewritten(text: str, rewrites: list[tuple[str, str]]) -> str:
    for pattern, replacement in rewrites:
        text = re.sub(pattern, replacement, text)
    return text
