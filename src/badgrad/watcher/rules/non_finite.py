"""Where the first NaN or infinity was made.

The trail is searched only if the loss or a weight's gradient is not finite, or if the model
returned NaN. A value that is masked away inside the model is no fault.
"""

import math
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from badgrad.measure.internals import own_parameters
from badgrad.watcher.readings import (
    DelayedReadings,
    Totals,
    floats,
    gradient_readings,
    is_known_finite,
    tensors,
    total,
    totals,
)
from badgrad.watcher.rule import Call, Rule, held_by
from badgrad.watcher.trail import Mark, backward_origin, forward_origin, marks_of

LONGEST_TRAIL, SMALL = 20_000, 2**14
OVERFLOW, MASKS, SCALING = "fp16-overflow", "nan-through-masks", "fp16-loss-scaling"


@dataclass
class Pass:
    """A backward, and the forwards before it."""

    step: int
    trail: list[Mark]
    weights: list[Tensor]
    scaled: bool


class NonFinite(Rule):
    name = "non-finite"
    lacks = "no call of backward() was seen"

    def set_up(self) -> None:
        self.trail: list[Mark] = []
        self.unscaled: list[Tensor] = []
        self.later, self.sums = DelayedReadings(), Totals()
        # Backward passes that overflowed in float16, which a loss scaler may absorb.
        self.overflows, self.good_scale, self.bad_step = 0, 0.0, 0
        self.first_overflow = "", "", 0
        self.unfinished = 0

    def model_begins(self, call: Call) -> None:
        if len(self.trail) > LONGEST_TRAIL:
            self.read([], [])

    def forward_ends(self, call: Call, inputs: Any, output: Any) -> None:
        if self.run.calls[0].is_for_training:
            self.trail += marks_of(self.run.calls, inputs, output, self.sums)

    def scales(self, loss: Any) -> None:
        self.unscaled = totals(tensors(loss))

    def backward_begins(self, losses: list[Tensor]) -> None:
        self.unfinished += 1

    def backward_ends(self, losses: list[Tensor]) -> None:
        self.unfinished -= 1
        self.verdict.passes()
        # A larger tensor is no loss, and may hold a mask.
        sums = self.unscaled or totals(loss for loss in losses if loss.numel() == 1)
        weights = [weight for weight in self.run.all_weights() if weight.grad is not None]
        # A NaN flows down to the first layer and the norms, so on a CPU those are read first.
        cheap = weights[:1] + [weight for weight in weights[1:] if weight.numel() <= SMALL]
        readable = (values for w in cheap if (values := floats(w.grad)) is not None)
        is_sound = all(is_known_finite(total(values)) for values in readable)
        self.read(sums, [] if is_sound else weights)

    def read(self, losses: list[Tensor], weights: list[Tensor]) -> None:
        gradients = gradient_readings(weights)
        done = Pass(self.run.step, self.trail, [w for w, _ in gradients], bool(self.unscaled))
        self.trail, self.unscaled, self.sums = [], [], Totals()
        sums = [mark.total for mark in done.trail if mark.total is not None]
        sums += [reading for _, reading in gradients]
        self.later.read(sums + losses, partial(self.judge, done))
        self.later.deliver(wait=self.run.reads_values)

    def judge(self, done: Pass, values: list[float]) -> None:
        if math.isfinite(sum(values)):
            if done.scaled and self.run.reads_values:
                self.good_scale = self.run.loss_scale
            return
        read = iter(values)
        marks = [(mark, next(read)) for mark in done.trail if mark.total is not None]
        finite = [math.isfinite(next(read)) for _ in done.weights]
        loss = sum(read)
        made = [m for m, value in marks if not (math.isfinite(value) or m.is_a_mask(value))]
        returned = any(
            math.isnan(value) and mark.is_output and mark.trains and mark.outer is None
            for mark, value in marks
        )
        if made and (returned or not math.isfinite(loss) or not (all(finite) or done.scaled)):
            # Once the step is over, its update may have spoilt them.
            used = [w for mark in done.trail for w in own_parameters(mark.module)]
            where, message = forward_origin(made, used if done.step == self.run.step else [])
            skips = " The loss scaler skips such a step without a word." if done.scaled else ""
            chapter = OVERFLOW if made[0].dtype == torch.float16 else MASKS
            self.blame(where, message, chapter, done.step, skips)
        elif not math.isfinite(loss):
            message = f"In forward the loss is {loss}, although no module returned that."
            self.blame("the loss", message, MASKS, done.step)
        elif not all(finite):
            spoilt = [*compress(done.weights, (not is_finite for is_finite in finite))]
            sound = [*compress(done.weights, finite)]
            self.blame_backward(done, partial(backward_origin, done.trail, spoilt, sound))

    def blame(self, where: Any, origin: str, chapter: str, step: int, sequel: str = "") -> None:
        self.found(where, origin + sequel, chapter, step)

    def blame_backward(self, done: Pass, origin: partial[tuple[str, str]]) -> None:
        if not done.scaled and all(mark.dtype != torch.float16 for mark in done.trail):
            self.blame(*origin(), MASKS, done.step)
            return
        self.overflows, self.bad_step = self.overflows + 1, done.step
        if self.overflows == 1:
            self.first_overflow = *origin(), done.step
        where, _, step = self.first_overflow
        self.verdict.notes = [
            f"Gradients overflowed in {self.overflows} backward passes, first at step {step} "
            f"in {where}. A loss scaler finds its scale by skipping a few such steps."
        ]
        if done.scaled and self.run.loss_scale < max(self.good_scale / 32, 2**-4):
            where, message = origin()
            more = f" By now {self.overflows} passes are lost, and a lower scale does not help."
            self.blame(where, message, MASKS, done.step, more)

    def step_ends(self, optimizer: Optimizer) -> None:
        is_unguarded = self.bad_step == self.run.step and not self.run.scaler
        if is_unguarded and not all(each.isfinite() for each in totals(held_by(optimizer))):
            where, message, _ = self.first_overflow
            self.blame(where, message, SCALING, self.run.step, " The step applied it.")

    def run_ends(self) -> None:
        self.read([], [])
        self.later.deliver(wait=True)
        if self.unfinished:
            self.verdict.give_up("a backward raised, so its gradients could not be read")
        never_stepped = self.run.step == 1  # The optimizer itself may be gone by now.
        if self.overflows and never_stepped:
            self.verdict.give_up("gradients overflowed, and no step was ever applied")
        is_low = not self.run.scaler or self.run.loss_scale <= 2
        if self.overflows >= 16 and is_low and never_stepped:
            where, message, step = self.first_overflow
            self.blame(where, message, MASKS, step, " Every step was skipped.")
