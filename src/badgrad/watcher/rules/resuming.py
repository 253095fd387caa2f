"""An optimizer's and a scheduler's state must last: from step to step, and through a resume."""

from dataclasses import dataclass
from typing import Any

from torch.optim import Optimizer

from badgrad.measure.weak import WeakTable
from badgrad.watcher.rule import Rule, held_by, rate_of


class Resuming(Rule):
    chapter = "inexact-resume"

    def set_up(self) -> None:
        self.schedulers = WeakTable()

    def scheduler_stepped(self, scheduler: Any) -> None:
        self.schedulers[scheduler] = self.schedulers.get(scheduler, 0) + 1

    def schedulers_of(self, optimizer: Optimizer) -> list[Any]:
        first = held_by(optimizer)[0]
        return [s for s in self.schedulers if held_by(s.optimizer)[0] is first]


@dataclass
class Loaded:
    rate: float
    initial_rate: float
    restarted: bool | None = None  # Known at the first step, whether taken or skipped.


class LostScheduler(Resuming):
    name = "resume-lost-scheduler"
    lacks = "no loaded optimizer was seen to step with a scheduler"

    def set_up(self) -> None:
        super().set_up()
        self.loaded = WeakTable()

    def optimizer_loads(self, optimizer: Optimizer, state: dict[str, Any]) -> None:
        groups = state["param_groups"]
        if optimizer not in self.run.steps_of and "initial_lr" in groups[0]:
            rate, initial = (max(float(g[key]) for g in groups) for key in ("lr", "initial_lr"))
            if state["state"] or rate != rate_of(optimizer):
                self.loaded[optimizer] = Loaded(rate, initial)

    def step_skipped(self, optimizer: Optimizer) -> None:
        self.step_begins(optimizer)  # A loss scaler's skip does not hold the scheduler back.

    def step_begins(self, optimizer: Optimizer) -> None:
        if not (loaded := self.loaded.get(optimizer)):
            return
        taken, schedulers = self.run.steps_of.get(optimizer, 0), self.schedulers_of(optimizer)
        if loaded.restarted is None and not taken and schedulers:
            self.verdict.passes()
            loaded.restarted = all(scheduler.last_epoch <= 0 for scheduler in schedulers)
            if loaded.restarted:
                self.verdict.give_up("the scheduler starts again, but its rate has not moved")
        # A constant schedule loses nothing, and nor does one that had not yet moved.
        if loaded.restarted and len({loaded.rate, loaded.initial_rate, rate_of(optimizer)}) > 1:
            message = (
                f"The optimizer was loaded with a learning rate of {loaded.rate:.3g}, but its "
                "scheduler starts again from step 0. Save and load scheduler.state_dict() too."
            )
            self.found(type(schedulers[0]).__name__, message)
        if taken > 3:
            del self.loaded[optimizer]


class LostOptimizer(Resuming):
    """A second phase has a new optimizer on purpose, and tells its scheduler where it is."""

    name = "resume-lost-optimizer"
    lacks = "no loaded scheduler was seen at an optimizer's first step"

    def set_up(self) -> None:
        super().set_up()
        self.position = 0
        self.trained = WeakTable()  # For each weight, how many its optimizer held.
        self.built_at = WeakTable()  # For each scheduler, its first position.

    def scheduler_stepped(self, scheduler: Any) -> None:
        super().scheduler_stepped(scheduler)
        self.built_at.setdefault(scheduler, scheduler.last_epoch)

    def step_begins(self, optimizer: Optimizer) -> None:
        self.position = 0
        if optimizer in self.run.steps_of:
            return
        # What a scheduler did not reach by its own steps, it was given.
        ahead = [s for s in self.schedulers_of(optimizer) if s.last_epoch > self.schedulers[s]]
        weights = held_by(optimizer)
        earlier = {self.trained[weight] for weight in weights if weight in self.trained}
        self.trained.update((weight, len(weights)) for weight in weights)
        if ahead:
            self.verdict.passes()
        if not ahead or optimizer.state:
            return
        if earlier and (earlier != {len(weights)} or any(map(self.built_at.get, ahead))):
            self.verdict.note(
                "A new optimizer took over mid-schedule, without the old moments."
            )
        else:
            self.position = max(scheduler.last_epoch for scheduler in ahead)

    def step_ends(self, optimizer: Optimizer) -> None:
        if self.position and any(optimizer.state.values()):
            message = (
                f"The scheduler resumes at step {self.position}, but the optimizer's moments "
                "start from nothing. Save and load optimizer.state_dict() too."
            )
            self.found(type(optimizer).__name__, message)


class Rebuilt(Rule):
    name = "optimizer-rebuilt"
    lacks = "there were fewer than five steps"

    def set_up(self) -> None:
        self.streaks = WeakTable()  # By the first weight that the optimizer holds.

    def step_ends(self, optimizer: Optimizer) -> None:
        weight = held_by(optimizer)[0]
        is_new = self.run.steps_of[optimizer] == 1 and any(optimizer.state.values())
        self.streaks[weight] = self.streaks.get(weight, 0) + 1 if is_new else 0
        if self.run.step >= 5:
            self.verdict.passes()
        if self.streaks[weight] >= 5:
            message = "It is built anew for every step, and loses its moments. Build it once."
            self.found(type(optimizer).__name__, message)
