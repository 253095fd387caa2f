"""A model must train in train() and be validated in eval()."""

import sys
import traceback
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from badgrad.checker.modes import asks_for_training
from badgrad.checker.state import generators
from badgrad.watcher.private import is_compiled
from badgrad.watcher.rule import Call, Rule, Run, held_by

NO_VALIDATION = "no model that trains was validated"


def random_state() -> int:
    return hash(tuple(bytes(g.get_state().numpy()) for g in generators()))


def depends_on_mode(model: nn.Module, kinds: Any = (_DropoutNd, _BatchNorm)) -> bool:
    return any(isinstance(m, kinds) and getattr(m, "p", 1) > 0 for m in model.modules())


class DropoutInEval(Rule):
    """Sampling in eval() is normal, so the op matters. A profiler sees it and changes nothing,
    where a mode or a patch would turn off PyTorch's fast paths."""

    name = "dropout-in-eval"
    untried = "no uncompiled model ran in eval()"
    LOOKS = 2

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.looks = WeakIdKeyDictionary()
        self.before = 0
        self.profiler = torch.compiler.disable(self.observe)
        self.drawn: list[tuple[nn.Module, bool]] = []

    def model_begins(self, call: Call) -> None:
        looks = self.looks.get(call.module, 0)
        if not call.module.training and looks < self.LOOKS:
            self.looks[call.module] = looks + 1
            if sys.getprofile() is None and not is_compiled(call.module):
                self.untried = ""
                sys.setprofile(self.profiler)

    def observe(self, frame: FrameType, event: str, function: Any) -> None:
        name = getattr(function, "__name__", "") if event.startswith("c_") else ""
        if "dropout" in name or name in ("scaled_dot_product_attention", "bernoulli_"):
            before, self.before = self.before, random_state()
            if event == "c_return" and before != self.before and self.run.calls:
                self.drawn.append((self.run.calls[-1].module, asks_for_training(frame)))

    def model_ends(self, call: Call, inputs: Any, output: Any) -> None:
        self.close()
        drawn, self.drawn = self.drawn, []
        for module, is_asked_for in drawn:
            switched_on = module.training and any(module is m for m in call.module.modules())
            if switched_on or is_asked_for:
                self.note(
                    "Dropout stays on in eval(). The code asks for that, as for sampling."
                )
            else:
                message = (
                    "It applies dropout although the model is in eval(), so validation is "
                    "noisy. Pass training=self.training, or dropout_p=0 to attention."
                )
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
    untried = NO_VALIDATION

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.habits = WeakIdKeyDictionary()

    def model_begins(self, call: Call) -> None:
        habits = self.habits.setdefault(call.module, Habits())
        if call.module.training:
            habits.last_trained = self.run.step
        elif call.grad_enabled:
            habits.in_eval = self.run.step
        else:
            habits.last_validated = habits.last_validated or self.run.step
        if call.module.training and habits.last_validated:
            habits.last_validated, self.untried = 0, ""

    def step_ends(self, optimizer: Optimizer) -> None:
        step = self.run.step
        for model, habits in list(self.habits.items()):
            after_training = 0 < habits.last_trained <= habits.last_validated
            if after_training and habits.in_eval == step == habits.last_validated + 2:
                held = set(map(id, held_by(optimizer)))
                trains = any(id(w) in held and w.grad is not None for w in model.parameters())
                if (
                    trains
                    and depends_on_mode(model)
                    and not any(m.training for m in model.modules())
                ):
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
    untried = NO_VALIDATION

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.trained, self.suspects = WeakIdKeyDictionary(), WeakIdKeyDictionary()

    def model_begins(self, call: Call) -> None:
        model, step = call.module, self.run.step
        if call.grad_enabled:
            self.trained.setdefault(model, step)
        elif not call.in_function and step > self.trained.get(model, step) + 2:
            self.untried = ""
            if model.training and not is_recalibrating():
                first, _ = self.suspects.get(model, (step, step))
                self.suspects[model] = first, step

    def step_ends(self, optimizer: Optimizer) -> None:
        self.judge(quiet_steps=4)

    def run_ends(self, completed: bool) -> None:
        self.judge(quiet_steps=0 if completed else 4)

    def judge(self, quiet_steps: int) -> None:
        for model, (first, last) in list(self.suspects.items()):
            is_routine = (last > first and last - first < 4) or first <= self.trained[model] + 3
            if is_routine or len(self.run.steps_of) > 1:
                self.trained[model] = torch.inf
                del self.suspects[model]
            elif self.run.step - last >= quiet_steps:
                del self.suspects[model]
                if depends_on_mode(model) and any(w.requires_grad for w in model.parameters()):
                    message = (
                        "It is run under no_grad while still in train(). If that is a "
                        "validation, dropout is on and batch norm learns from it. Call "
                        "model.eval() first."
                    )
                    self.found(model, message, step=first)


def is_recalibrating() -> bool:
    frames = traceback.walk_stack(sys._getframe())
    return any("update_bn" in frame.f_code.co_name for frame, _ in frames)
