"""A model must train in train() and be validated in eval()."""

import sys
from dataclasses import dataclass
from types import FrameType
from typing import Any

from torch import nn
from torch.optim import Optimizer

from badgrad.measure.ambient import generators, modules_of, parameters_of, stored
from badgrad.measure.internals import BatchNorm, Dropout, is_compiled
from badgrad.measure.unseen import unseen
from badgrad.measure.weak import WeakTable
from badgrad.watcher.rule import Call, Rule, held_by

NO_SUCH_LAYER = "but has no dropout or batch norm layer that is known to mind"
IN_TRAIN = "a model ran under no_grad in train()"


def random_state() -> int:
    return hash(tuple(bytes(g.get_state().tolist()) for g in generators()))


def depends_on_mode(model: nn.Module) -> bool:
    layers = (m for m in modules_of(model) if isinstance(m, Dropout | BatchNorm))
    return any(stored(layer, "p") != 0 for layer in layers)


class DropoutInEval(Rule):
    """Sampling in eval() is normal, so the op matters. A profiler sees it and changes nothing,
    where a mode or a patch would turn off PyTorch's fast paths."""

    name = "dropout-in-eval"
    lacks = "no model was seen to run in eval()"
    LOOKS = 2

    def set_up(self) -> None:
        self.looks = WeakTable()
        self.before = 0
        self.profiler = unseen(self.observe, self.fail)
        self.drawn: list[nn.Module] = []

    def model_begins(self, call: Call) -> None:
        looks = self.looks.get(call.module, 0)
        if not call.module.training and looks < self.LOOKS:
            self.looks[call.module] = looks + 1
            if is_compiled(call.module):
                self.verdict.give_up("a model that ran in eval() is compiled")
            elif sys.getprofile() is not None:
                self.verdict.give_up("it needs Python's profiler, which is in use")
            else:
                self.verdict.passes()
                sys.setprofile(self.profiler)

    def observe(self, frame: FrameType, event: str, function: Any) -> None:
        name = getattr(function, "__name__", "") if event.startswith("c_") else ""
        if "dropout" in name or name in ("scaled_dot_product_attention", "bernoulli_"):
            before, self.before = self.before, random_state()
            if event == "c_return" and before != self.before and self.run.calls:
                self.drawn.append(self.run.calls[-1].module)

    def model_ends(self, call: Call, inputs: Any, output: Any) -> None:
        self.close()
        drawn, self.drawn = self.drawn, []
        message = (
            "It applies dropout although the model is in eval(), so validation is noisy. Pass "
            "training=self.training, or dropout_p=0 to attention. If it is meant to, as for "
            f"sampling, accept this with --expect {self.name}."
        )
        for module in drawn:
            self.found(module, message)

    def close(self) -> None:
        if sys.getprofile() is self.profiler:
            sys.setprofile(None)


@dataclass
class Habits:
    last_trained: int = 0  # The last step with a forward in train().
    last_validated: int = 0
    in_eval: int = 0  # The last step with a forward in eval() that asked for gradients.


class TrainingInEval(Rule):
    name = "training-in-eval"
    lacks = "no model was seen to go back to train() after a validation in eval()"

    def set_up(self) -> None:
        self.habits = WeakTable()

    def model_begins(self, call: Call) -> None:
        habits = self.habits.setdefault(call.module, Habits())
        if call.module.training:
            habits.last_trained = self.run.step
        elif call.grad_enabled:
            habits.in_eval = self.run.step
        else:
            habits.last_validated = habits.last_validated or self.run.step
        if call.module.training and habits.last_validated:
            habits.last_validated = 0
            self.verdict.passes()

    def step_ends(self, optimizer: Optimizer) -> None:
        step = self.run.step
        for model, habits in list(self.habits.items()):
            after_training = 0 < habits.last_trained <= habits.last_validated
            if after_training and habits.in_eval == step == habits.last_validated + 2:
                held = set(map(id, held_by(optimizer)))
                trains = any(id(w) in held and w.grad is not None for w in parameters_of(model))
                if not trains or any(module.training for module in modules_of(model)):
                    continue
                if not depends_on_mode(model):
                    self.verdict.give_up(f"a model trains in eval(), {NO_SUCH_LAYER}")
                else:
                    message = (
                        f"It has stayed in eval() since the validation before step {step - 2}, "
                        "so it trains without dropout or batch statistics. Call model.train() "
                        "again."
                    )
                    self.found(model, message)


class ValidatingInTrain(Rule):
    """A target that is computed under no_grad in every step is part of training. So is a
    sample from a generator that has a critic."""

    name = "validating-in-train"
    lacks = "no model in training was seen to run under no_grad"

    def set_up(self) -> None:
        self.trained, self.suspects = WeakTable(), WeakTable()
        self.excused = WeakTable()

    def model_begins(self, call: Call) -> None:
        model, step = call.module, self.run.step
        if call.grad_enabled:
            self.trained.setdefault(model, step)
        elif not call.in_function and model in self.trained and model not in self.excused:
            if not model.training:
                self.verdict.passes()
            elif any(
                isinstance(m, BatchNorm) and m.momentum is None for m in modules_of(model)
            ):
                self.verdict.give_up(f"{IN_TRAIN}, with no momentum, as update_bn runs it")
            elif step <= self.trained[model] + 2:
                self.verdict.give_up(f"{IN_TRAIN}, in its first steps")
            else:
                first, _ = self.suspects.get(model, (step, step))
                self.suspects[model] = first, step

    def step_ends(self, optimizer: Optimizer) -> None:
        self.judge(quiet_steps=4)

    def run_ends(self) -> None:
        self.judge(quiet_steps=4)

    def completed(self) -> None:
        self.judge(quiet_steps=0)

    def cut_short(self) -> None:
        if self.suspects:
            self.verdict.give_up(f"{IN_TRAIN} just before the run was cut short")

    def judge(self, quiet_steps: int) -> None:
        for model, (first, last) in list(self.suspects.items()):
            if (last > first and last - first < 4) or first <= self.trained[model] + 3:
                excuse = "in step after step or from the start, as for a target"
            elif len(self.run.steps_of) > 1:
                excuse = "beside a second optimizer, as a generator does for its critic"
            elif self.run.step - last < quiet_steps:
                continue
            elif not depends_on_mode(model):
                excuse = NO_SUCH_LAYER
            else:
                message = (
                    "It is run under no_grad while still in train(). If that is a validation, "
                    "dropout is on and batch norm learns from it. Call model.eval() first."
                )
                self.found(model, message, step=first)
                return
            self.verdict.give_up(f"{IN_TRAIN}, {excuse}")
            self.excused[model] = self.suspects.pop(model)
