"""A schedule must reach the optimizer, and last about as long as the run."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from badgrad.watcher.private import source_of
from badgrad.watcher.rule import Rule, Run, held_by, rate_of

NO_SCHEDULER = "no torch.optim.lr_scheduler was used"
LATE = 0.4  # No usual schedule spends this share of its steps near its end.


def is_on_the_host(optimizer: Optimizer) -> bool:
    rates = (group.get("lr") for group in optimizer.param_groups)
    return not any(isinstance(rate, Tensor) and not rate.is_cpu for rate in rates)


@dataclass
class Course:
    steps: int = 0
    peak: float = 0.0
    since_low: int = 0  # Steps since the rate first fell to an eighth of its peak.
    at_nothing: int = 0
    hurried: int = 0  # Steps for which the scheduler moved more than once.
    pace: int = 1


class TooFast(Rule):
    """A schedule may be sized in microbatches. The fault is that it runs out."""

    name = "schedule-too-fast"
    untried = NO_SCHEDULER

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.moves, self.courses = WeakIdKeyDictionary(), WeakIdKeyDictionary()

    def scheduler_stepped(self, scheduler: Any) -> None:
        self.moves[scheduler] = self.moves.get(scheduler, 0) + 1

    def step_skipped(self, optimizer: Optimizer) -> None:
        self.take_moves(optimizer)

    def take_moves(self, optimizer: Optimizer) -> list[int]:
        first = held_by(optimizer)[0]  # A wrapper, as accelerate's, shares the weights.
        own = [s for s in self.moves if held_by(s.optimizer)[0] is first]
        counts = [self.moves[scheduler] for scheduler in own]
        self.moves.update(dict.fromkeys(own, 0))
        return counts

    def step_ends(self, optimizer: Optimizer) -> None:
        if not (moves := self.take_moves(optimizer)) or not is_on_the_host(optimizer):
            return
        course, rate = self.courses.setdefault(optimizer, Course()), rate_of(optimizer)
        course.steps += 1
        if rate > course.peak:
            course.peak, course.since_low = rate, 0
        course.since_low += bool(course.since_low) or rate < course.peak / 8
        course.at_nothing = (course.at_nothing + 1) * (rate < course.peak * 1e-5)
        if max(moves) > 1:
            course.hurried, course.pace = course.hurried + 1, max(moves)
        late, where = max(4, LATE * course.steps), type(optimizer).__name__
        self.untried = "" if course.steps > 4 else Rule.untried
        if course.hurried > max(2, course.steps / 2):
            pace = f"The scheduler moves {course.pace} times for each step of the optimizer"
            self.note(f"{pace}. That is right only if the schedule was sized for it.")
            if course.since_low >= late:
                del self.run.notes[self.name]
                spent = course.steps - course.since_low
                message = f"{pace}, and the schedule was spent after {spent} steps."
                self.found(where, f"{message} Step it only when the optimizer steps.")
        elif course.at_nothing >= late:
            message = (
                f"The learning rate has been next to zero for {course.at_nothing} of "
                f"{course.steps} steps. Is a schedule that counts epochs stepped for each "
                "batch?"
            )
            self.found(where, message)


class NotApplied(Rule):
    name = "schedule-not-applied"
    untried = NO_SCHEDULER

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.moves = WeakIdKeyDictionary()  # By optimizer. Building a scheduler is no move.
        self.pending: tuple[str, str] | None = None
        self.passes = 0

    def fetched(self, iterator: Any, batch: Any) -> None:
        self.passes += source_of(iterator)[2] == 1

    def scheduler_stepped(self, scheduler: Any) -> None:
        optimizer = scheduler.optimizer
        self.moves[optimizer] = self.moves.get(optimizer, 0) + (scheduler.last_epoch > 0)
        if self.moves[optimizer]:
            self.pending, self.untried = None, ""
        if self.moves[optimizer] == 2 and optimizer not in self.run.steps_of:
            self.look_for_successor(optimizer)

    def look_for_successor(self, optimizer: Optimizer) -> None:
        weights = set(map(id, held_by(optimizer)))
        for other in self.run.steps_of:
            shares_groups = other.param_groups[0] is optimizer.param_groups[0]
            if (
                not shares_groups
                and other not in self.moves
                and weights & set(map(id, held_by(other)))
            ):
                message = (
                    "The scheduler belongs to an optimizer that never steps, so this one keeps "
                    "its learning rate. Build the scheduler after the optimizer that you use."
                )
                self.found(type(other).__name__, message)

    def step_ends(self, optimizer: Optimizer) -> None:
        if self.moves.get(optimizer) == 0 and self.run.steps_of[optimizer] == 16:
            message = (
                f"It has a scheduler that never steps, so the learning rate stays at "
                f"{rate_of(optimizer):.3g}. Call scheduler.step()."
            )
            self.pending = type(optimizer).__name__, message

    def run_ends(self, completed: bool) -> None:
        if self.pending and completed and self.passes not in (1, 2):
            self.found(*self.pending, step=self.run.step - 1)
        elif self.untried and self.moves:
            self.untried = "the run was too short to tell whether the scheduler ever steps"
