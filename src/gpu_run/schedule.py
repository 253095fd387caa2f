"""Run the pieces that are due, in order and before a deadline, and keep each result at once."""

import datetime
import shutil
import tempfile
import textwrap
import time
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from badgrad.records.outcomes import Outcome, read_outcomes, store_outcomes
from badgrad.records.storage import fit_to_publish
from gpu_run.archive import Results
from gpu_run.attempt import Attempt
from gpu_run.piece_main import Event
from gpu_run.pieces import Piece

PIECE_LIMIT = 1800  # Seconds. Cells, tests and contenders have shorter limits of their own.
TIME_TO_STOP = 5  # Seconds before the deadline, to end the processes and write the archive.
PATIENCE = 240  # Seconds that any piece may take before a deadline counts against it.
PRINTED_LINES = 30


@dataclass(frozen=True)
class Card:
    device: str
    hardware: str
    versions: dict[str, str]
    jobs: int


@dataclass
class Schedule:
    """`evidence` is a scratch copy of the records, to which the pieces add theirs."""

    card: Card
    evidence: Path
    results: Results
    archive: Path
    deadline: float
    running: list[Attempt] = field(default_factory=list)
    ended: dict[str, Outcome] = field(default_factory=dict)

    def due(self, pieces: list[Piece]) -> list[Piece]:
        """What failed last time goes last, the oldest failure first, so each gets a turn."""
        last = read_outcomes(self.evidence)
        failed_at = {name: outcome.time for name, outcome in last.items() if outcome.failed}
        due = [p for p in pieces if p.is_due(last.get(p.name), self.results.rehearsal)]
        return sorted(due, key=lambda piece: failed_at.get(piece.name, ""))

    def run(self, due: list[Piece], pieces: list[Piece]) -> None:
        most_of_the_time = self.time_left() / 2
        try:
            self._run_in_order(due)
            # A new benchmark record makes the page that shows it due again.
            failed = {name for name, outcome in self.ended.items() if outcome.failed}
            if self.time_left() > 0:
                pages = [p for p in pieces if p.chapter and p.name not in failed]
                self._run_in_order(self.due(pages))
        finally:
            self._cut_off(max(most_of_the_time, PATIENCE))

    def time_left(self) -> float:
        return self.deadline - TIME_TO_STOP - time.monotonic()

    def _run_in_order(self, pieces: list[Piece]) -> None:
        waiting = deque(pieces)
        while (waiting or self.running) and self.time_left() > 0:
            for attempt in self.running.copy():
                self._look_at(attempt)
            if waiting and self._has_room_for(waiting[0]):
                folder = Path(tempfile.mkdtemp(dir=self.evidence.parent))
                self.running.append(Attempt(waiting[0], self.card.device, folder))
                say(f"started {waiting.popleft().name}")
            else:
                time.sleep(0.1)

    def _has_room_for(self, piece: Piece) -> bool:
        if piece.timed or any(attempt.piece.timed for attempt in self.running):
            return not self.running
        return len(self.running) < self.card.jobs

    def _look_at(self, attempt: Attempt) -> None:
        status = attempt.process.poll()  # First, so that no event of an ended piece is missed.
        failures = attempt.new_failures()
        if status is None and attempt.seconds > PIECE_LIMIT:
            failures.append(attempt.fail(f"It did not end in {PIECE_LIMIT} s."))
        elif status is None:
            if failures:  # The rest of the file may never end.
                self._keep(attempt, failures)
            return
        elif not attempt.told_its_end():
            failures.append(attempt.fail(attempt.why_it_ended()))
        attempt.kill()
        self.running.remove(attempt)
        outcome = self._keep(attempt, failures)
        verdict = "FAILED" if outcome.failed else "passed" if outcome.passed else "skipped"
        say(f"{verdict} {attempt.piece.name} in {outcome.seconds} s{_counts(attempt, outcome)}")
        if attempt.piece.name.startswith("bench/") and not outcome.failed:
            say(textwrap.indent(attempt.log(), "    "))
        shutil.rmtree(attempt.folder, ignore_errors=True)

    def _cut_off(self, too_long: float) -> None:
        """A piece that the deadline cut off has not failed, unless it may never leave room.

        Going first again, a piece that takes `too_long` would use up every call.
        """
        for attempt in self.running.copy():
            if attempt.process.poll() is not None:
                self._look_at(attempt)
        for attempt in self.running:
            attempt.kill()
        for attempt in self.running:
            failures = attempt.new_failures()
            if self.time_left() <= 0 and attempt.seconds > too_long:
                failures.append(
                    attempt.fail(f"The deadline came after {attempt.seconds:.0f} s.")
                )
            if failures:
                self._keep(attempt, failures)
            say(f"cut off {attempt.piece.name}")
        self.running.clear()

    def _keep(self, attempt: Attempt, new_failures: list[Event]) -> Outcome:
        by_kind: dict[str, dict[str, str]] = {"passed": {}, "failed": {}, "skipped": {}}
        for event in attempt.events:
            by_kind.get(event.kind, {}).setdefault(event.name, fit_to_publish(event.why))
        name, failed = attempt.piece.name, by_kind["failed"]
        self.ended[name] = outcome = Outcome(
            time=datetime.datetime.now(datetime.timezone.utc).isoformat(
                timespec="milliseconds"
            ),
            hardware=self.card.hardware,
            versions=self.card.versions,
            fingerprint=attempt.fingerprint,
            seconds=round(attempt.seconds),
            passed=len(by_kind["passed"].keys() - failed.keys()),  # A teardown may fail.
            failed=failed,
            skipped=by_kind["skipped"],
        )
        log = "".join(
            f"=== {e.name}\n{e.details}\n\n" for e in attempt.events if e.kind == "failed"
        )
        store_outcomes(self.evidence, read_outcomes(self.evidence) | {name: outcome})
        self.results.add(name, outcome, self.evidence, log)
        self.results.write(self.archive)
        for failure in new_failures:
            why = failed[failure.name]
            say(f"FAILED {failure.name}: {why}")
            # After a lost CUDA context every later test fails alike, and would bury the first.
            if failure.name == next(name for name in failed if failed[name] == why):
                last_lines = failure.details.strip().splitlines()[-PRINTED_LINES:]
                say(textwrap.indent("\n".join(last_lines), "    "))
        return outcome


def _counts(attempt: Attempt, outcome: Outcome) -> str:
    if not attempt.piece.name.startswith("tests/"):
        return ""
    reasons = "; ".join(dict.fromkeys(outcome.skipped.values()))
    skipped = f", {len(outcome.skipped)} skipped: {reasons}" if outcome.skipped else ""
    return f" ({outcome.passed} passed, {len(outcome.failed)} failed{skipped})"


def say(text: str) -> None:
    print(text, flush=True)
