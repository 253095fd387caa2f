"""`badgrad.watch()`: put the hooks in, print each finding once, and make the report."""

import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import asdict
from types import TracebackType

from badgrad.report import Report, RuleFinding, Verdict, expectations, is_expected
from badgrad.watcher.hooks import Hooks
from badgrad.watcher.ranks import Ranks
from badgrad.watcher.rule import Rule, Run
from badgrad.watcher.rules import RULES

NO_STEP = (
    "No torch.optim optimizer was seen to step in this process, so little could be checked."
)


class Watch:
    """`report` holds what has been found so far, and is complete once the block has ended."""

    _active = False

    def __init__(
        self,
        steps: int | None = None,
        extra: Sequence[Callable[[Run], Rule]] = (),
        expect: Iterable[str | RuleFinding] = (),
    ) -> None:
        self._expect = expectations(expect, [kind.name for kind in RULES])
        self._ranks, self._undo = Ranks(), ExitStack()
        self._run = Run(self._announce, self._ranks)
        self._rules = [kind(self._run) for kind in RULES] + [make(self._run) for make in extra]
        self._hooks = Hooks(self._run, self._rules, steps)

    def __enter__(self) -> "Watch":
        if Watch._active:
            raise RuntimeError("This run is being watched already.")
        Watch._active = True
        self._undo.callback(setattr, Watch, "_active", False)
        self._hooks.install(self._undo)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        with self._undo:
            clean_exit = isinstance(error, SystemExit) and not error.code
            self._hooks.emit("run_ends", kind is None or clean_exit)
            for rule in self._rules:
                rule.close()
            verdicts = {rule.name: asdict(rule.verdict) for rule in self._rules}
            self._ranks.publish(f"verdicts/{self._ranks.rank}", verdicts)

    def _announce(self, finding: RuleFinding) -> None:
        if self._ranks.count(f"claim/{finding.rule}") in (None, 1):
            self._ranks.publish(f"finding/{finding.rule}", asdict(finding))
            if not is_expected(finding, self._expect):
                print(f"badgrad watch: {finding!r}\n", end="", file=sys.stderr, flush=True)

    @property
    def report(self) -> Report:
        verdicts = {rule.name: deepcopy(rule.verdict) for rule in self._rules}
        for name, verdict in verdicts.items():
            if shared := self._ranks.look_up(f"finding/{name}"):
                verdict.findings = [RuleFinding(**shared)]
        for rank in range(min(self._ranks.size, 8)):  # The others repeat these.
            for name, fields in (self._ranks.look_up(f"verdicts/{rank}") or {}).items():
                verdicts[name].merge(Verdict(**fields))
        steps = self._hooks.finished_steps
        shortfalls = [f"The rule {name} failed." for name in self._hooks.failures]
        shortfalls += [] if steps else [NO_STEP]
        return Report(f"badgrad watch, after {steps} steps", verdicts, shortfalls, self._expect)


def watch(*, expect: Iterable[str | RuleFinding] = ()) -> Watch:
    """Watch the training inside a `with` block for silent faults, and change nothing in it.

    Each finding is printed when it is first seen. Afterwards, `run.report` has them all, but
    for those that `expect` accepts. Build the model and the optimizer inside the block, so that
    every rule can be tried.
    """
    return Watch(expect=expect)
