"""`with badgrad.watch()`: watch a block of this process, and print each finding once."""

import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from types import TracebackType

from badgrad.report import Report, RuleFinding, expectations, is_expected
from badgrad.watcher.outcome import RULE_NAMES, announcement
from badgrad.watcher.ranks import Ranks
from badgrad.watcher.rule import Rule, Run
from badgrad.watcher.session import Session


class Watch(Session):
    """`report` holds what has been found so far, and is complete once the block has ended."""

    is_active = False
    opened = 0  # Every rank opens its watches in the same order, so this tells them apart.

    def __init__(
        self,
        steps: int | None = None,
        extra: Sequence[Callable[[Run], Rule]] = (),
        expect: Iterable[str | RuleFinding] = (),
    ) -> None:
        self.expect = expectations(expect, RULE_NAMES)
        Watch.opened += 1
        super().__init__(Ranks(f"block {Watch.opened}"), steps, extra)

    def __enter__(self) -> "Watch":
        if Watch.is_active:
            raise RuntimeError("This run is being watched already.")
        Watch.is_active = True
        self.undo.callback(setattr, Watch, "is_active", False)
        self.hooks.install(self.undo)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> bool:
        has_ended_well = kind is None or (isinstance(error, SystemExit) and not error.code)
        try:
            self.emit("run_ends")
            self.emit("completed" if has_ended_well and not self.was_stopped else "cut_short")
            self.ranks.leave(self.outcome())
        finally:
            self.close()
        return self.is_our_stop(error)

    def announce(self, finding: RuleFinding) -> None:
        if self.ranks.claim(finding) and not is_expected(finding, self.expect):
            with suppress(OSError, ValueError):  # The stream is full, or closed.
                print(announcement(finding), end="", file=sys.stderr, flush=True)

    @property
    def report(self) -> Report:
        remarks = [f"steps={self.limit} ended the block."] if self.was_stopped else []
        return self.ranks.together(self.outcome()).report(self.expect, remarks)


def watch(steps: int | None = None, *, expect: Iterable[str | RuleFinding] = ()) -> Watch:
    """Watch the training inside a `with` block for silent faults, and change nothing in it.

    Each finding is printed when it is first seen. Afterwards, `run.report` has them all, but
    for those that `expect` accepts. With `steps`, the block is left after that many steps.
    Build the model and the optimizer inside the block, so that every rule can be tried.
    """
    if steps is not None and (type(steps) is not int or steps < 1):
        raise ValueError(f"steps must be a whole number from 1 up, or None; got {steps!r}")
    return Watch(steps, expect=expect)
