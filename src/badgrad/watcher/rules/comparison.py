"""`--save` and `--against`: summarise each step, to keep it or to compare it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from badgrad.measure.ambient import (
    children_of,
    named_modules_of,
    named_parameters_of,
    own_named_buffers,
    parameters_of,
)
from badgrad.measure.graph import graph_nodes, is_a
from badgrad.measure.internals import local_values
from badgrad.measure.weak import WeakTable
from badgrad.watcher.names import models, unwrapped
from badgrad.watcher.outcome import RUNS_DIFFER
from badgrad.watcher.parting import BUFFER, GRADIENT, LOSS, OUTPUT, UPDATE, Judge, Summaries
from badgrad.watcher.readings import HALVES, floats, sample, tensors
from badgrad.watcher.rule import Call, Rule, Run, held_by, rate_of
from badgrad.watcher.saved_runs import read_steps
from badgrad.watcher.sketches import Summary

# The backward of each of these jumps when rounding tips a value across a threshold.
KINKS = "Relu", "LeakyRelu", "Threshold", "Hard", "Clamp", "Abs", "Max", "Amax", "Min", "Topk"
FEWEST_MOVED = 16  # Half-precision elements move by whole last bits, so a few say nothing.


class Comparison(Rule):
    name = RUNS_DIFFER
    lacks = "the two runs have no step with a tensor in common"

    def __init__(
        self, save: Callable[[dict[str, Any]], object] | None, against: Path | None, run: Run
    ) -> None:
        super().__init__(run)
        self.save, self.saved = save, read_steps(against) if against else None
        if not against:
            self.verdict.lacks = "no saved run was given with --against"
        self.names, self.before = WeakTable(), WeakTable()
        self.summaries: Summaries = {}
        self.models, self.judge = 0, Judge(self.verdict)
        self.half = self.has_kinks = False
        self.unscaled: list[Tensor] = []

    def name_parts(self, model: nn.Module, prefix: str) -> None:
        for name, thing in (*named_modules_of(model), *named_parameters_of(model)):
            self.names.setdefault(thing, (prefix + unwrapped(name)).rstrip(".") or "the model")

    def model_begins(self, call: Call) -> None:
        if call.module not in self.names and any(True for _ in parameters_of(call.module)):
            self.models += 1
            kind = type(call.module).__name__
            self.name_parts(call.module, f"{kind}#{self.models}." if self.models > 1 else "")

    def name_the_unseen(self, weights: list[Tensor]) -> None:
        """Their models run in compiled code, or through a method other than `forward`."""
        for index, weight in enumerate(weights):
            if weight not in self.names and weight.grad is not None:
                for model in models():
                    if any(weight is other for other in parameters_of(model)):
                        self.name_parts(model, f"@{index}." if self.names else "")
                self.names.setdefault(weight, f"parameter {index}")

    def add(self, label: str, summary: Summary) -> None:
        self.summaries[label] = self.summaries.get(label, Summary()) + summary

    def forward_ends(self, call: Call, inputs: Any, output: Any) -> None:
        if call.module not in self.names or not self.run.calls[0].grad_enabled:
            return
        name = self.names[call.module]
        found = [v for v in map(floats, tensors(output)) if v is not None and v.ndim]
        if found and all(self.names.get(child) != name for child in children_of(call.module)):
            self.half |= found[0].dtype in HALVES
            self.add(OUTPUT + name, Summary.of(found[0], is_batch=True))

    def scales(self, loss: Any) -> None:
        self.unscaled = [tensor.detach() for tensor in tensors(loss)]

    def backward_ends(self, losses: list[Tensor]) -> None:
        """Read before clipping, which would spread one wrong gradient over them all."""
        scale = self.run.loss_scale if self.unscaled else 1.0
        scaled, losses, self.unscaled = losses, self.unscaled or losses, []
        summaries, weights = self.summaries, self.run.all_weights()
        self.half |= scale != 1 or any(tensor.dtype in HALVES for tensor in (*losses, *weights))
        if self.run.step == 1:
            self.has_kinks |= any(is_a(node, KINKS) for node in graph_nodes(scaled))
        for loss in losses:
            if (values := floats(loss)) is not None and values.numel() == 1:
                total = summaries.get(LOSS, Summary()).sum + float(values)
                summaries[LOSS] = Summary(1, abs(total), total)
        self.name_the_unseen(weights)
        for weight in reversed(weights):
            if weight in self.names and (values := floats(weight)) is not None:
                gradient = floats(weight.grad)
                read = Summary() if gradient is None else Summary.of(gradient, scale)
                summaries[GRADIENT + self.names[weight]] = replace(read, count=values.numel())

    def step_begins(self, optimizer: Optimizer) -> None:
        self.before.update({weight: sample(weight) for weight in held_by(optimizer)})
        for module in [thing for thing in self.names if isinstance(thing, nn.Module)]:
            for name, buffer in own_named_buffers(module):
                if (values := local_values(buffer)) is not None and not values.is_complex():
                    path = f"{self.names[module]}.{name}".removeprefix("the model.")
                    self.summaries[BUFFER + path] = Summary.of(values)

    def step_ends(self, optimizer: Optimizer) -> None:
        self.add("learning rate of the optimizer", Summary(1, rate_of(optimizer)))
        for weight in held_by(optimizer):
            change = sample(weight) - self.before.pop(weight)
            least = FEWEST_MOVED if weight.dtype in HALVES else 0
            if weight in self.names and change.count_nonzero() >= least and change.numel():
                read = replace(Summary.of(change), count=weight.numel(), sum=0)
                self.add(UPDATE + self.names[weight], read)

    def step_counted(self) -> None:
        if self.run.ranks.rank > 0:  # Any rank's fault reaches the first one's gradients.
            self.done = True
            return
        ours, step, self.summaries = self.summaries, self.run.step - 1, {}
        readings = {k: [s.count, *digits(8, s.norm, s.sum)] for k, s in ours.items()}
        sketches = {k: digits(4, *s.sketch) for k, s in ours.items() if s.sketch}
        line = {"step": step, "half": self.half, "readings": readings, "sketches": sketches}
        if self.save:
            self.save(line)
        if self.saved and (saved := next(self.saved, None)):
            if difference := self.judge.first_difference(line, saved, self.has_kinks):
                self.found(*difference, step=step)
                self.done, self.saved = False, None  # Saving goes on.
        elif self.saved:
            self.saved = None
            self.verdict.note(f"The saved run ends before step {step}.")

    def close(self) -> None:
        if self.saved:
            self.saved.close()


def digits(count: int, *numbers: float) -> list[float]:
    return [float(f"{number:.{count}g}") for number in numbers]
