"""`--save` and `--against`: where two runs part."""

import json
import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from badgrad.watcher.names import unwrapped
from badgrad.watcher.readings import HALVES, floats, sample, tensors
from badgrad.watcher.rule import Call, Rule, Run, held_by, rate_of
from badgrad.watcher.saved_runs import HEADER, read_steps

Readings = dict[str, list[float]]
OUTPUT, GRADIENT, UPDATE = "output of ", "gradient of ", "update of "
ROUNDING = {False: 1e-4, True: 4e-2}  # By whether either run has half precision.
JUMP = 20  # Rounding errors grow from step to step, but not by this much at once.


def reading(values: Tensor, scale: float = 1.0) -> list[float]:
    wide = values.double() / scale
    wide = wide.masked_fill(wide < -1e30, 0)  # Masks.
    return [wide.numel(), float(wide.norm()), float(wide.sum())]


class Comparison(Rule):
    name = "runs-differ"
    untried = "the two runs have no step in common"

    def __init__(self, save: Path | None, against: Path | None, run: Run) -> None:
        super().__init__(run)
        if run.ranks.rank:  # What differs on any rank reaches the first one's gradients.
            self.done = True
            return
        self.file = save.open("w", encoding="utf-8") if save else None
        self.write(HEADER)
        self.theirs = read_steps(against) if against else None
        self.untried = self.untried if against else "no saved run was given with --against"
        self.names, self.before = WeakIdKeyDictionary(), WeakIdKeyDictionary()
        self.readings: Readings = {}
        self.step, self.models, self.drift = 1, 0, 0.0
        self.half = self.is_scaled = False

    def write(self, line: dict[str, Any]) -> None:
        if self.file:
            print(json.dumps(line, separators=(",", ":")), file=self.file, flush=True)

    def model_begins(self, call: Call) -> None:
        model: nn.Module = call.module
        weights = list(model.parameters()) if model not in self.names else []
        if weights:
            self.models += 1
            prefix = f"{type(model).__name__}#{self.models}." * (self.models > 1)
            for name, thing in (*model.named_modules(), *model.named_parameters()):
                self.names.setdefault(
                    thing, (prefix + unwrapped(name)).rstrip(".") or "the model"
                )

    def add(self, label: str, new: list[float]) -> None:
        """Microbatches add up to what one large batch would give."""
        if self.step != self.run.step:
            self.finish_step()
        count, norm, total = self.readings.get(label, (0, 0, 0))
        self.readings[label] = [count + new[0], math.hypot(norm, new[1]), total + new[2]]

    def forward_ends(self, call: Call, inputs: Any, output: Any) -> None:
        if call.module not in self.names or not self.run.calls[0].grad_enabled:
            return
        found = (floats(tensor) for tensor in tensors(output) if tensor.ndim)
        is_wrapper = any(
            self.names.get(c) == self.names[call.module] for c in call.module.children()
        )
        if (
            not is_wrapper
            and (values := next((v for v in found if v is not None), None)) is not None
        ):
            self.half |= values.dtype in HALVES
            self.add(OUTPUT + self.names[call.module], reading(values))

    def scales(self, loss: Any) -> None:
        self.is_scaled = True

    def backward_ends(self, losses: list[Tensor]) -> None:
        """Read before clipping, which would spread one wrong gradient over them all."""
        scale, self.is_scaled = self.run.scaler.get_scale() if self.is_scaled else 1.0, False
        self.half |= scale != 1
        for weight in reversed(self.run.weights()):
            if weight in self.names and (values := floats(weight)) is not None:
                gradient = floats(weight.grad)
                new = [0.0, 0.0, 0.0] if gradient is None else reading(gradient, scale)
                self.add(GRADIENT + self.names[weight], new)
                self.readings[GRADIENT + self.names[weight]] = [values.numel(), *new[1:]]

    def step_begins(self, optimizer: Optimizer) -> None:
        self.before.update({weight: sample(weight) for weight in held_by(optimizer)})

    def step_ends(self, optimizer: Optimizer) -> None:
        self.add("learning rate of the optimizer", [1, rate_of(optimizer), 0])
        for weight in held_by(optimizer):
            change = sample(weight) - self.before.pop(weight)
            if weight in self.names:
                self.add(UPDATE + self.names[weight], [weight.numel(), float(change.norm()), 0])

    def finish_step(self) -> None:
        readings = {
            k: [v[0], *(float(f"{x:.8g}") for x in v[1:])] for k, v in self.readings.items()
        }
        ours = {"step": self.step, "half": self.half, "readings": readings}
        self.readings, self.step = {}, self.run.step
        self.write(ours)
        if self.theirs and (theirs := next(self.theirs, None)):
            self.compare(ours, theirs)
        elif self.theirs:
            self.theirs = None
            self.note(f"The saved run ends before step {ours['step']}.")

    def compare(self, ours: dict[str, Any], theirs: dict[str, Any]) -> None:
        allowed = max(ROUNDING[ours["half"] or theirs["half"]], JUMP * self.drift)
        gaps = differences(ours["readings"], theirs["readings"])
        self.untried = "" if gaps else self.untried
        for label, gap in gaps.items():
            # Adam turns the rounding error of a tiny gradient into a whole step.
            if gap > allowed * (
                5 if label.startswith(UPDATE) else 1
            ) + 0.002 * label.startswith(UPDATE):
                what, _, where = label.partition(" of ")
                norms = (f"{run['readings'][label][1]:.6g}" for run in (ours, theirs))
                message = (
                    f"Its {what} is the first thing to differ from the saved run by more than "
                    f"rounding. The norm is {' here and '.join(norms)} there, and rounding "
                    f"explains a relative difference of {allowed:.1g}."
                )
                self.found(where, message, step=ours["step"])
                self.done, self.theirs = False, None  # Saving goes on.
                return
        self.drift = max(
            [self.drift, *(g for k, g in gaps.items() if not k.startswith(UPDATE))]
        )
        if JUMP * self.drift > 1:
            self.theirs = None
            self.note(
                f"After step {ours['step']}, rounding alone had taken the runs too far apart."
            )

    def run_ends(self, completed: bool) -> None:
        if self.readings and self.step != self.run.step:
            self.finish_step()

    def close(self) -> None:
        if file := getattr(self, "file", None):
            file.close()


def differences(ours: Readings, theirs: Readings) -> dict[str, float]:
    """Relative, for what both runs read at the same size."""
    shared = [label for label in ours if label in theirs and ours[label][0] == theirs[label][0]]
    largest = max((ours[label][1] for label in shared if label.startswith(GRADIENT)), default=0)
    gaps = {}
    for label in shared:
        (_, norm, total), (_, other_norm, other_total) = ours[label], theirs[label]
        gradient = ours.get(GRADIENT + label.removeprefix(UPDATE))
        if label.startswith(UPDATE) and gradient and 0 < gradient[1] < 1e-3 * largest:
            continue
        if not math.isfinite(norm + other_norm):
            gaps[label] = 0.0 if math.isfinite(norm) == math.isfinite(other_norm) else torch.inf
            continue
        # A gradient that is zero in theory holds only the rounding error of the others.
        size = max(norm, other_norm, 1e-2 * largest * label.startswith(GRADIENT)) or 1.0
        by_sum = abs(total - other_total) / (4 * size + abs(total))
        gaps[label] = max(abs(norm - other_norm) / size, by_sum)
    return gaps
