"""Find what ended a run: the exception or signal, its rank, and its last line of user code.

book/static/ending.js does the same in the browser.
"""

import re
from collections import defaultdict, deque
from dataclasses import dataclass, field
from types import SimpleNamespace

from badgrad.catalogue import tracebacks
from badgrad.catalogue.tracebacks import Distance

LIMITS = {
    "line": 20_000,  # Room for a whole traceback that has lost its line breaks.
    "quote": 700,  # Room for the numbers of an out-of-memory message.
    "lines_before": 6,
    "lines_after": 30,
    "candidates": 50,
    "steps_to_survive": 3,  # Other ranks may log a step or two after one has died.
}
_IS = SimpleNamespace(
    **{
        name: re.compile(pattern, re.ASCII | (re.IGNORECASE if name == "prefix" else 0)).search
        for name, pattern in tracebacks.LINES.items()
    }
)
_REWRITES = [(re.compile(pattern), new) for pattern, new in tracebacks.REWRITES]
_FRAMES = [re.compile(pattern, re.ASCII) for pattern in tracebacks.FRAMES]
_RANKS = [(re.compile(pattern, re.ASCII), unit) for pattern, unit in tracebacks.RANKS]


@dataclass(eq=False)
class Ending:
    type: str  # The exception's name, or "" for a signal or a native error.
    message: str
    rank: str
    distance: Distance
    log: str
    before: str
    after: list[str] = field(default_factory=list)
    frame: str = ""
    bare: bool = False  # An exception without a traceback, which may only have been printed.
    outermost: bool = False  # Its traceback begins at the top of the program.
    steps_after: int = 0
    settled: bool = False  # Later steps no longer count.

    @property
    def order(self) -> tuple[Distance, bool]:
        return self.distance, self.bare

    @property
    def outlived(self) -> bool:
        return self.steps_after >= LIMITS["steps_to_survive"]

    @property
    def quote(self) -> str:
        cut = self.message[: LIMITS["quote"]]
        return cut if cut == self.message else f"{cut} ..."


@dataclass
class _Process:
    """How far one rank's lines have come."""

    frames: int = 0
    frame: str = ""
    outermost: bool = False
    ignored: bool = False
    last: Ending | None = None
    link: str = ""  # How the next exception follows from the last: "caused" or "handling".
    collecting: bool = False


class EndingFinder:
    def __init__(self) -> None:
        self.candidates: list[Ending] = []
        self.survived: deque[Ending] = deque(maxlen=LIMITS["candidates"])
        self.ignored: deque[Ending] = deque(maxlen=LIMITS["candidates"])  # By Python itself.
        self._waited_at: dict[str, str] = {}
        self.begin("")

    @property
    def ending(self) -> Ending | None:
        return min(self.candidates, key=lambda candidate: candidate.order, default=None)

    @property
    def ranks_apart(self) -> bool:
        """The ranks that were left waiting stood on different lines."""
        return len(set(self._waited_at.values())) > 1

    def begin(self, log: str) -> None:
        """Start on another file, whose steps say nothing of the crashes so far."""
        for candidate in self.candidates:
            candidate.settled = True
        self._log, self._spawned, self._in_root_cause = log, "", False
        self._processes: dict[str, _Process] = defaultdict(_Process)
        self._recent: deque[str] = deque(maxlen=LIMITS["lines_before"])

    def read(self, piece: bytes) -> None:
        text = piece.replace(b"\0", b"").decode(errors="replace")
        waiting = any(p.frames or p.collecting or p.link for p in self._processes.values())
        if not waiting and all(candidate.settled for candidate in self.candidates):
            lower = text.lower()
            if not any(word in lower for word in tracebacks.TELLTALES.split()):
                return
        for pattern, replacement in _REWRITES:
            text = pattern.sub(replacement, text)
        for whole in text.removesuffix("\n").split("\n"):
            raw = whole[: LIMITS["line"]]
            line = raw[_IS.prefix(raw).end() :].rstrip(" ")
            self._read_line(line, raw[:300])
            self._recent.append(line)

    def _read_line(self, line: str, start: str) -> None:
        """`start` still has the line's prefixes, which tell whose it is."""
        process = self._processes[_rank(start)]
        if _IS.header(line):
            process.frames, process.frame, process.collecting = 0, "", False
        if not _IS.exception(line):  # A message may quote a frame.
            line = self._read_frames(line, process)
        if (arrow := _IS.arrow(line)) and process.frames:
            process.frame = process.frame.replace(":?", f":{arrow[1]}")
        elif _IS.ignored(line):
            process.ignored = True
        elif _IS.caused(line) or _IS.handling(line):
            process.link, process.collecting = (
                "caused" if _IS.caused(line) else "handling",
                False,
            )
        elif _IS.wrapper(line):
            process.frames += 1
        elif process.collecting and (last := process.last) and _continues(last, line):
            last.message += f" {line}"
            last.after.append("")
        elif crash := _crash(line, in_traceback=process.frames > 0):
            self._add(*crash, start)
        elif line:
            self._read_other(line, process)

    def _read_frames(self, line: str, process: _Process) -> str:
        """Returns what follows the line's last frame."""
        found = [match for pattern in _FRAMES for match in pattern.finditer(line)]
        for match in found:
            frame = f"{match['file']}:{match['line'] or '?'}"
            frame += f", in {match['function']}" if match["function"] else ""
            mine = not _IS.library(match["file"])
            if _IS.newest_first(line):
                if mine and process.last and not process.last.frame:
                    process.last.frame = frame
                continue
            process.outermost = (
                process.outermost if process.frames else bool(_IS.outermost(frame))
            )
            process.frames, process.collecting = process.frames + 1, False
            process.frame = frame if mine else process.frame.replace(":?", "")
        return line[found[-1].end() :].lstrip(" ") if found else line

    def _read_other(self, line: str, process: _Process) -> None:
        if process.collecting and process.last:
            process.last.after.append(line)
            process.collecting = len(process.last.after) < LIMITS["lines_after"]
        self._in_root_cause |= bool(_IS.root_cause(line))
        if spawned := _IS.spawned(line):
            self._spawned = f"local rank {spawned[1]}"
        elif self._in_root_cause and (blamed := _IS.summary_rank(line)):
            if (ending := self.ending) and (not ending.rank or "local_rank" in ending.message):
                ending.rank = f"rank {blamed[1]}"
        elif _IS.step(line):
            for candidate in [c for c in self.candidates if not c.settled]:
                self._count_a_step_after(candidate)

    def _count_a_step_after(self, crash: Ending) -> None:
        crash.steps_after += 1
        if crash.outlived and crash.outermost:
            # It looks uncaught, and the steps may be buffered output that came late.
            crash.distance, crash.settled = max(crash.distance, Distance.CONSEQUENCE), True
        elif crash.outlived:
            self.candidates.remove(crash)
            self.survived.append(crash)

    def _add(self, type: str, message: str, start: str) -> None:
        rank, process = _rank(start), self._processes[_rank(start)]
        matching = (d for pattern, d in tracebacks.DISTANCES if re.search(pattern, message))
        distance = next(matching, Distance.OWN_FAULT)
        if nccl := _IS.nccl_rank(start):
            named = rank or f"rank {nccl[1]}"
        elif local := _IS.local_rank(message):
            named = f"local rank {local[1]}"
        else:
            named = rank or self._spawned
        new = Ending(type, message, named, distance, self._log, "\n".join(self._recent))
        if type:
            self._processes[rank] = _Process(last=new, collecting=True)
            if process.ignored:
                self.ignored.append(new)
                return
            self._end_traceback(new, process)
        else:  # A native message may come in the middle of a traceback.
            process.last, process.collecting = new, True
        if distance == Distance.LAUNCHER and (ending := self.ending):
            ending.settled = True
        crowded = len(self.candidates) >= LIMITS["candidates"]
        if not crowded or all(new.order < other.order for other in self.candidates):
            self.candidates.append(new)

    def _end_traceback(self, new: Ending, process: _Process) -> None:
        new.frame, new.bare = process.frame.replace(":?", ""), not process.frames
        waited = new.distance in (Distance.STOPPED, Distance.CONSEQUENCE)
        if waited and new.frame and not process.link and not self.ranks_apart:
            self._waited_at.setdefault(new.rank or new.frame, new.frame)
        if _IS.failed_import(new.type):
            # Code prints these and goes on, so only the last one may be the ending.
            self.survived += [c for c in self.candidates if _IS.failed_import(c.type)]
            self.candidates = [c for c in self.candidates if not _IS.failed_import(c.type)]
            new.distance = Distance.CONSEQUENCE
        else:
            new.outermost = process.frames > 0 and process.outermost
        earlier = process.last
        if not earlier or earlier not in self.candidates:
            return
        if process.link and _IS.expected(earlier.type):
            self.candidates.remove(earlier)
        elif process.link or (not earlier.type and earlier.distance == new.distance):
            # The two are parts of one crash.
            earlier.frame = earlier.frame or new.frame
            earlier.outermost |= new.outermost
            earlier.after += [] if process.link == "handling" else [new.message]


def _rank(line: str) -> str:
    return next(
        (f"{unit} {m[1]}" for pattern, unit in _RANKS if (m := pattern.search(line))), ""
    )


def _continues(last: Ending, line: str) -> bool:
    """A message that ends in a colon goes on in the next line."""
    return bool(line and not last.after and _IS.unfinished(last.message))


def _crash(line: str, in_traceback: bool) -> tuple[str, str] | None:
    """The exception's name, if it is one, and the message."""
    found = _IS.exception(line)
    if not found and in_traceback:
        found = _IS.own_exception(line) or _IS.late_exception(line)
        if _IS.source(line[: found.start()] if found else line):
            return None
    if found:
        return found["type"], line[found.start() :]
    native = _IS.native(line)
    return ("", line[native.start() :].lstrip(" 0123456789")) if native else None
