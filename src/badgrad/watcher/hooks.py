"""Turn what a training script does into events for the rules.

PyTorch has global hooks for modules and optimizers. The rest is wrapped, and put back.
"""

import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, TypeVar

import torch
from torch import nn
from torch.amp import GradScaler
from torch.compiler import disable, is_compiling
from torch.nn.modules import module as modules
from torch.optim import Optimizer, lr_scheduler
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.weak import WeakIdKeyDictionary

from badgrad.measure import internals
from badgrad.report import describe
from badgrad.watcher.readings import tensors
from badgrad.watcher.rule import Call, Rule, Run
from badgrad.watcher.wrapping import wrap, wrap_overrides

Hook = TypeVar("Hook", bound=Callable[..., None])
MOST_STARTS = 8
OTHER_THREAD = "training also ran in a second thread, whose forward and backward were not seen"


class StepLimitReached(BaseException):
    """The steps that were asked for are done. It passes through `except Exception`."""


def only_watches(hook: Hook) -> Hook:
    """Tells badgrad's fused layers that they may go round this hook."""
    vars(hook)["only_watches"] = True
    return hook


class Hooks:
    def __init__(self, run: Run, rules: Sequence[Rule], steps: int | None) -> None:
        self.run, self.rules, self.steps = run, rules, steps
        self.thread, self.thread_has_trained = threading.current_thread(), False
        self.failures: dict[str, str] = {}
        self.listeners = {
            event: [rule for rule in rules if getattr(type(rule), event) is not default]
            for event, default in vars(Rule).items()
            if callable(default)
        }
        self.last_step = WeakIdKeyDictionary()
        self.finished_steps = self.updates = self.starts = 0

    def emit(self, event: str, *args: Any) -> None:
        with internals.hidden_from_modes():
            for rule in self.listeners[event]:
                try:
                    if not rule.done:
                        getattr(rule, event)(*args)
                except Exception as error:
                    rule.done, self.failures[rule.name] = True, describe(error)
                    reason = f"the rule itself raised {describe(error)}, and was switched off"
                    rule.verdict.give_up(reason)

    def install(self, undo: ExitStack) -> None:
        def event(name: str, count: int = 1) -> Callable[..., None]:
            return lambda *args, **kwargs: self.emit(name, *[*args, *kwargs.values()][:count])

        enter = undo.enter_context
        enter(modules.register_module_parameter_registration_hook(event("registered", 3)))
        enter(modules.register_module_forward_pre_hook(self.forward_begins))
        handle = modules.register_module_forward_hook(
            self.forward_ends, with_kwargs=True, always_call=True
        )
        undo.callback(internals.forget_keywords, enter(handle).id)
        # The compiler stops at a backward and at a step anyway, so these can run uncompiled.
        enter(register_optimizer_step_pre_hook(disable(self.step_begins)))
        enter(register_optimizer_step_post_hook(disable(self.step_ends)))
        begins, ends = disable(self.backward_begins), disable(self.backward_ends)
        wrap(undo, torch.autograd, "backward", begins, ends, when_compiling=True)
        wrap(undo, torch, "clear_autocast_cache", event("casts_cleared", 0))
        wrap(undo, Optimizer, "add_param_group", self.optimizer_made)
        wrap(undo, Optimizer, "load_state_dict", event("optimizer_loads", 2))
        wrap(undo, internals.LoaderIterator, "__next__", after=self.fetched)
        wrap_overrides(undo, GradScaler, "scale", self.scales)
        wrap_overrides(undo, GradScaler, "unscale_", self.unscales)
        wrap_overrides(undo, GradScaler, "step", self.scaler_step_begins, self.scaler_step_ends)
        wrap_overrides(undo, lr_scheduler.LRScheduler, "step", after=self.scheduled)
        warnings.filterwarnings("ignore", ".*when there are global hooks on modules")

    def is_elsewhere(self) -> bool:
        # On CUDA, backward runs in a thread of the device's, and so does each recomputation.
        is_ours = threading.current_thread() is self.thread or internals.inside_backward()
        is_capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
        # Under vmap, a trace or a graph's capture, tensors only stand for others.
        stand_in = internals.inside_torch_func() or internals.inside_jit_trace() or is_capturing
        return stand_in or not is_ours

    def follow_this_thread(self) -> None:
        """One thread is watched: the one that trains."""
        if internals.inside_backward():
            return
        if not self.thread_has_trained or not self.thread.is_alive():
            self.thread, self.thread_has_trained = threading.current_thread(), True
        for rule in self.rules if threading.current_thread() is not self.thread else ():
            rule.verdict.give_up(OTHER_THREAD)

    @only_watches
    def forward_begins(self, module: nn.Module, args: Any) -> None:
        if is_compiling() or self.is_elsewhere():
            return
        run = self.run
        run.meet(module)
        in_function, recomputed = internals.inside_function(), internals.inside_backward()
        call = Call(module, torch.is_grad_enabled(), in_function, recomputed)
        run.calls.append(call)
        if len(run.calls) == 1 and not call.recomputed:
            self.emit("model_begins", call)
        if run.reads_values:
            self.emit("forward_begins", call)

    @only_watches
    def forward_ends(self, module: nn.Module, args: Any, *rest: Any) -> None:
        if is_compiling():
            return
        calls = self.run.calls
        if not calls or calls[-1].module is not module:  # One end of a call may be compiled.
            if all(call.module is not module for call in calls):
                return
            while calls[-1].module is not module:
                calls.pop()
        kwargs, output = rest if len(rest) == 2 else ({}, None)  # After an exception.
        if not calls[-1].recomputed:
            self.emit("forward_ends", calls[-1], (args, kwargs), output)
            if len(calls) == 1:
                self.emit("model_ends", calls[0], (args, kwargs), output)
        calls.pop()

    def backward_begins(self, *args: Any, **kwargs: Any) -> None:
        self.follow_this_thread()
        self.backward("backward_begins", args, kwargs)

    def backward_ends(self, _: None, *args: Any, **kwargs: Any) -> None:
        self.backward("backward_ends", args, kwargs)

    def backward(self, event: str, args: Any, kwargs: Any) -> None:
        if not internals.inside_backward() and not self.is_elsewhere():
            self.emit(event, tensors(args[:1] or kwargs.get("tensors")))

    def optimizer_made(self, optimizer: Optimizer, *_: Any, **__: Any) -> None:
        if self.run.step != self.run.start and self.starts < MOST_STARTS:
            self.run.start, self.starts = self.run.step, self.starts + 1
        self.run.optimizers[optimizer] = True
        self.emit("optimizer_made", optimizer)

    def scales(self, scaler: GradScaler, outputs: Any) -> None:
        if scaler.is_enabled():
            self.run.scaler = scaler
            self.emit("scales", outputs)

    def unscales(self, scaler: GradScaler, optimizer: Optimizer) -> None:
        if scaler.is_enabled():
            self.emit("unscales", optimizer)

    def scaler_step_begins(
        self, scaler: GradScaler, optimizer: Optimizer, *_: Any, **__: Any
    ) -> None:
        self.updates = 0
        self.unscales(scaler, optimizer)  # A fused optimizer unscales by itself.

    def scaler_step_ends(
        self, _: Any, scaler: GradScaler, optimizer: Optimizer, *__: Any, **___: Any
    ) -> None:
        if not self.updates and scaler.is_enabled():
            self.emit("step_skipped", optimizer)
            self.count(optimizer)

    def scheduled(self, _: Any, scheduler: Any, *__: Any, **___: Any) -> None:
        if hasattr(scheduler, "last_epoch"):  # A chain of schedulers only steps its members.
            self.emit("scheduler_stepped", scheduler)

    def fetched(self, batch: Any, iterator: Any) -> None:
        self.emit("fetched", iterator, batch)

    def step_begins(self, optimizer: Optimizer, *_: Any) -> None:
        if not internals.inside_another_step():
            self.follow_this_thread()
            self.run.optimizers[optimizer] = True
            self.emit("step_begins", optimizer)

    def step_ends(self, optimizer: Optimizer, *_: Any) -> None:
        if not internals.inside_another_step():
            self.updates += 1
            self.run.steps_of[optimizer] = self.run.steps_of.get(optimizer, 0) + 1
            self.emit("step_ends", optimizer)
            self.count(optimizer)

    def count(self, optimizer: Optimizer) -> None:
        """A step is over when an optimizer steps for the second time since the last one."""
        others = [last for other, last in self.last_step.items() if other is not optimizer]
        if self.last_step.get(optimizer) == self.finished_steps or not others:
            self.finished_steps += 1
        self.last_step[optimizer], self.run.step = self.finished_steps, self.finished_steps + 1
        if self.finished_steps == self.steps:
            raise StepLimitReached
