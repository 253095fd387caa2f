"""Choose, among a log's crashes, the one that ended the run.

book/static/ending.js does the same in the browser.
"""

from collections import deque

from badgrad.catalogue.crashes import IS, Blame, Crash, CrashReader, Event, Step
from badgrad.catalogue.tracebacks import DOUBTS, LIMITS, TELLTALES, Distance


def is_outlived(crash: Crash) -> bool:
    return len(crash.steps_after) >= LIMITS["steps_to_survive"]


def _order(crash: Crash) -> tuple[Distance, int]:
    # Code prints a failed import and goes on, so any other error is a better guess.
    weak = is_outlived(crash) or IS.failed_import(crash.type)
    nearest = Distance.CONSEQUENCE if weak else Distance.OWN_FAULT
    return max(crash.distance, nearest), DOUBTS[crash.traceback]


class EndingFinder:
    def __init__(self) -> None:
        self.candidates: list[Crash] = []
        self.survived: deque[Crash] = deque(maxlen=LIMITS["candidates"])
        self.ignored: deque[Crash] = deque(maxlen=LIMITS["candidates"])
        self.blamed = ""
        self._waited_at: dict[str, str] = {}
        self._reader = CrashReader("")
        self._in_this_file: list[Crash] = []

    @property
    def ending(self) -> Crash | None:
        return min(self.candidates, key=_order, default=None)

    @property
    def ranks_apart(self) -> bool:
        """The ranks that were left waiting stood on different lines."""
        return len(set(self._waited_at.values())) > 1

    def begin(self, log: str) -> None:
        """Start on another file, whose steps say nothing of the crashes so far."""
        self._reader, self._in_this_file = CrashReader(log), []

    def read(self, piece: bytes) -> None:
        text = piece.replace(b"\0", b"").decode(errors="replace")
        lower, counting = text.lower(), not all(map(is_outlived, self._in_this_file))
        if self._reader.busy or counting or any(word in lower for word in TELLTALES):
            for event in self._reader.read(text):
                self._take(event)

    def finish(self) -> None:
        for crash in self._reader.finish():
            self._take(crash)

    def _take(self, event: Event) -> None:
        match event:
            case Step(numbers):
                for crash in [c for c in self._in_this_file if not is_outlived(c)]:
                    crash.steps_after.add(numbers)
                    # After an uncaught error, steps may be buffered output that came late.
                    uncaught = crash.traceback == "top" and not IS.failed_import(crash.type)
                    if is_outlived(crash) and not uncaught:
                        self._set_aside(crash)
            case Blame(rank):
                self.blamed = rank
                ending = self.ending
                if ending and (not ending.rank or IS.local_rank(ending.message)):
                    ending.rank = rank
            case Crash(ignored=True):
                self.ignored.append(event)
                event.earlier = None
            case Crash():
                self._add(event)

    def _add(self, new: Crash) -> None:
        waited = new.distance in (Distance.STOPPED, Distance.CONSEQUENCE)
        if waited and new.frame and not new.link and not self.ranks_apart:
            self._waited_at.setdefault(new.rank or new.frame, new.frame)
        self._chain(new)
        if IS.failed_import(new.type):
            for crash in [c for c in self.candidates if IS.failed_import(c.type)]:
                self._set_aside(crash)
        if new.distance >= Distance.STATUS and (ending := self.ending):
            ending.traceback, ending.steps_after = "top", set()  # It was fatal after all.
        crowded = len(self.candidates) >= LIMITS["candidates"]
        if not crowded or all(_order(new) < _order(other) for other in self.candidates):
            self.candidates.append(new)
            self._in_this_file.append(new)

    def _chain(self, new: Crash) -> None:
        """Leaves in `new.earlier` the start of the crash that it is part of, if any."""
        first, new.earlier = new.earlier and (new.earlier.earlier or new.earlier), None
        if not first or first not in self.candidates:
            return
        # Code catches these to try something else, or to raise a better one.
        expected = IS.control_flow(first.type) or (IS.look_up(first.type) and not first.frame)
        if new.link and expected:
            self._remove(first)
        elif new.link or (not first.type and first.distance == new.distance):
            first.frame, first.traceback = first.frame or new.frame, new.traceback
            first.after += [] if new.link == "handling" else [new.message]
            new.earlier = first

    def _set_aside(self, crash: Crash) -> None:
        self._remove(crash)
        self.survived.append(crash)

    def _remove(self, crash: Crash) -> None:
        self.candidates.remove(crash)
        self._in_this_file = [other for other in self._in_this_file if other is not crash]
