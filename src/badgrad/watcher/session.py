"""`badgrad.watch()`: put the hooks in, print each finding once, and make the report."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from types import TracebackType

from badgrad.checker.report import Report
from badgrad.watcher.findings import RunFinding
from badgrad.watcher.hooks import Hooks
from badgrad.watcher.ranks import Ranks
from badgrad.watcher.rule import Rule, Run
from badgrad.watcher.rules import RULES

NO_STEP = "No torch.optim optimizer took a step in this process, so little could be checked."


class Watch:
    """`report` holds what has been found so far, and is complete once the block has ended."""

    _active = False

    def __init__(
        self, steps: int | None = None, extra: Sequence[Callable[[Run], Rule]] = ()
    ) -> None:
        self._ranks, self._undo = Ranks(), ExitStack()
        self._findings: dict[str, RunFinding] = {}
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
            self._ranks.publish(f"untried/{self._ranks.rank}", self._untried())

    def _announce(self, finding: RunFinding) -> None:
        self._findings[finding.rule] = finding
        if self._ranks.count(f"claim/{finding.rule}") in (None, 1):
            self._ranks.publish(f"finding/{finding.rule}", finding.as_json())
            print(f"badgrad watch: {finding!r}\n", end="", file=sys.stderr, flush=True)

    def _untried(self) -> dict[str, str]:
        failures = self._hooks.failures
        return {rule.name: rule.untried for rule in self._rules if rule.untried} | {
            name: f"the rule itself raised {error}, and was switched off"
            for name, error in failures.items()
        }

    @property
    def report(self) -> Report:
        findings, untried = dict(self._findings), self._untried()
        for rule in self._rules:
            if shared := self._ranks.look_up(f"finding/{rule.name}"):
                findings[rule.name] = RunFinding.of(**shared)
        for rank in range(min(self._ranks.size, 8)):  # The others repeat these.
            if (theirs := self._ranks.look_up(f"untried/{rank}")) is not None:
                untried = {name: why for name, why in untried.items() if name in theirs}
        untried = {name: why for name, why in untried.items() if name not in findings}
        doubts = [f"The rule {name} failed." for name in self._hooks.failures]
        return Report(
            findings=[*sorted(findings.values(), key=lambda finding: finding.step)],
            not_checked=untried,
            _passed=[r.name for r in self._rules if r.name not in findings | untried],
            _doubts=doubts + [NO_STEP] * (not self._hooks.finished_steps),
            _notes=[f"{name}: {text}" for name, text in self._run.notes.items()],
            _heading=f"badgrad watch, after {self._hooks.finished_steps} steps: ",
        )


def watch() -> Watch:
    """Watch the training inside a `with` block for silent faults, and change nothing in it.

    Each finding is printed when it is first seen. Afterwards, `run.report` has them all.
    Build the model and the optimizer inside the block, so that every rule can be tried.
    """
    return Watch()
