"""Each step must apply all the gradients of its own backward passes, and no older ones."""

import sys
import traceback
from types import CodeType

from torch import Tensor
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from badgrad.watcher.private import inside_backward
from badgrad.watcher.readings import same, sample
from badgrad.watcher.rule import Rule, Run, held_by

IN_A_ROW = 2
WITNESSES = 8  # Of an optimizer's weights, spread evenly.


class NotCleared(Rule):
    name = "gradient-not-cleared"

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        # Gradients that were applied and are still there: their values, and whether they grew.
        self.left, self.streaks = WeakIdKeyDictionary(), WeakIdKeyDictionary()

    def backward_begins(self, losses: list[Tensor]) -> None:
        for weight, (values, _) in list(self.left.items()):
            if not self.run.closely or not same(values, sample(weight.grad)):
                del self.left[weight]

    def backward_ends(self, losses: list[Tensor]) -> None:
        for weight, (values, grew) in list(self.left.items()):
            now = sample(weight.grad)
            self.left[weight] = now, grew or not same(values, now)

    def step_ends(self, optimizer: Optimizer) -> None:
        if not self.run.closely or inside_backward():  # There, the clearing is out of sight.
            return
        weights = held_by(optimizer)
        reused = [weight for weight in weights if self.left.get(weight, (None, False))[1]]
        self.streaks[optimizer] = (self.streaks.get(optimizer, 0) + 1) * bool(reused)
        if self.run.steps_of[optimizer] > IN_A_ROW:
            self.untried = ""
        if self.streaks[optimizer] >= IN_A_ROW:
            message = (
                "Backward adds to the gradient that the last step already applied, so each "
                "step applies all the earlier ones again. Call optimizer.zero_grad() once a "
                "step."
            )
            self.found(reused[0], message)
        for weight in reused + weights[:: len(weights) // WITNESSES or 1] + weights[-1:]:
            self.left.pop(weight, None)
            if (values := sample(weight.grad)).any() and values.isfinite().all():
                self.left[weight] = values, False


class Discarded(Rule):
    """Code may clear a gradient that served another purpose, made on another line."""

    name = "gradient-discarded"

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.witness = WeakIdKeyDictionary()  # One weight, and its gradient after backward.
        self.place: list[tuple[CodeType, int]] = []
        self.lost = self.streak = 0

    def backward_begins(self, losses: list[Tensor]) -> None:
        if not self.run.closely:
            return
        place = [(frame.f_code, line) for frame, line in traceback.walk_stack(sys._getframe(1))]
        cleared = any(not sample(weight.grad).any() for weight in self.witness)
        self.lost = (self.lost + cleared) * (place == self.place)
        self.place = place

    def backward_ends(self, losses: list[Tensor]) -> None:
        self.witness.clear()
        if not self.run.closely:
            return
        held = {id(w) for optimizer in self.run.steps_of for w in held_by(optimizer)}
        for weight in reversed(self.run.weights()):
            if (
                (not held or id(weight) in held)
                and (values := sample(weight.grad)).any()
                and values.isfinite().all()
            ):
                self.witness[weight] = values
                return

    def step_begins(self, optimizer: Optimizer) -> None:
        held = set(map(id, held_by(optimizer))) if self.witness else ()
        weight = next((weight for weight in self.witness if id(weight) in held), None)
        if weight is None or len(self.run.steps_of) > 1:
            return
        left, now = self.witness.pop(weight), sample(weight.grad)
        if not any(sample(other.grad).any() for other in held_by(optimizer)):
            fault = (
                "Its gradient is cleared between backward and the step, so nothing is learnt."
            )
        elif (
            self.lost
            and now.shape == left.shape
            and now @ left > 0.999 * now.norm() * left.norm()
        ):
            fault = f"Each step has {self.lost + 1} microbatches, and applies only the last."
        else:
            fault = ""
        self.streak, self.lost = (self.streak + 1) * bool(fault), 0
        if self.run.step > IN_A_ROW:
            self.untried = ""
        if self.streak > IN_A_ROW:
            self.found(weight, f"{fault} Call zero_grad() once, after the step.")

    def step_ends(self, optimizer: Optimizer) -> None:
        self.witness.clear()
        self.lost = 0

    step_skipped = step_ends
