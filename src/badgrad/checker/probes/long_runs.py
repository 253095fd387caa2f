"""Faults that need several steps: lost microbatches, kept graphs, repeated draws, settings."""

import math
import re

import torch
from torch import Tensor

from badgrad.checker.accumulators import FLAG
from badgrad.checker.baseline import Baseline, NotApplicableError, UndecidedError
from badgrad.checker.modes import Draws
from badgrad.checker.resizing import numbers
from badgrad.checker.subject import GRADIENT, Results, Subject, outputs_of
from badgrad.checker.tensors import distance, is_dense
from badgrad.measure.ambient import generators
from badgrad.measure.graph import graph_nodes

KEPT_GRAPH = re.compile("a second time|modified by an inplace")
LOST = (
    "Backward replaces a gradient that it should add to, or adds it only for the first "
    "microbatch of a step."
)


def accumulation(base: Baseline) -> None:
    subject = base.subject
    if not subject.weights or not base.differentiable:
        raise NotApplicableError("the code has no trainable parameter")
    with base.trying("three microbatches are accumulated"):
        want = microbatches(base, one_by_one=True)
        base.compare(microbatches(base), want, cause=LOST)
        has_main_grad = any(hasattr(w, "main_grad") for w in subject.weights.values())
        if base.has_own_backward and not has_main_grad:
            with base.varying("three microbatches are accumulated into weight.main_grad"):
                base.compare(microbatches(base, main_grad=True), want, cause=LOST)


def microbatches(base: Baseline, one_by_one: bool = False, main_grad: bool = False) -> Results:
    """The weights' summed gradients: as the code leaves them, or each read and added here."""
    subject = base.subject
    subject.reset()
    for weight in filter(is_dense, subject.weights.values()) if main_grad else ():
        accumulator = torch.zeros_like(weight, dtype=torch.float32)
        vars(weight).update({"main_grad": accumulator, FLAG: False})
    totals: Results = {GRADIENT + name: None for name in subject.weights}
    for seed, values in enumerate([None, base.other_values(), None]):
        forward = subject.forward(values, seed=seed)
        subject.backward(forward)
        taken = subject.take_gradients(forward) if one_by_one or seed == 2 else {}
        for name, total in totals.items():
            if (gradient := taken.get(name)) is not None:
                totals[name] = gradient if total is None else total + gradient
    return totals


def kept_graph(base: Baseline) -> None:
    subject = base.subject
    if not subject.state.modules or not base.differentiable:
        raise NotApplicableError("the code has no module that trains")
    cause = "State is updated from a tensor that has a graph. Detach it, or use no_grad."
    with base.trying("four training steps run in a row"):
        subject.reset()
        sizes = []
        for step in range(4):
            forward = subject.forward()
            try:
                subject.finish(forward)
            except RuntimeError as error:
                if not step or not KEPT_GRAPH.search(str(error)):
                    raise
                base.crashed(f"backward of step {step + 1}", error, cause, "backward-twice")
                return
            sizes.append({n: len(graph_nodes(held)) for n, held in attributes(subject).items()})
        base.count(base.plain)
        growing = [n for n in sizes[3] if sizes[3][n] > sizes[2].get(n, 0) > sizes[1].get(n, 0)]
        detail = "its graph grows with every step, and so does the memory in use"
        base.found(dict.fromkeys(growing, math.inf), cause, "backward-twice", detail)


def attributes(subject: Subject) -> dict[str, object]:
    return {
        "attribute " + f"{prefix}.{name}".lstrip("."): value
        for prefix, module in subject.state.modules.items()
        for name, value in (vars(module) | dict(module.named_buffers(recurse=False))).items()
        if name != "_buffers"
    }


def random_state(base: Baseline) -> None:
    subject = base.subject

    def draws(seed: int | None, reset: bool = True) -> tuple[Draws, list[Tensor]]:
        if reset:
            subject.reset()
        with Draws() as mode:
            subject.forward(seed=seed)
        return mode, [generator.get_state() for generator in generators()]

    def alike(one: list[Tensor], other: list[Tensor]) -> bool:
        return len(one) == len(other) and not any(map(distance, one, other))

    with base.trying("forward runs twice, and after two seeds"):
        (seeded, after_one), (first, after_zero) = draws(1), draws(0)
        second = draws(None, reset=False)[0]
        base.count(outputs_of(base.plain))
        if any(map(torch.equal, after_one, after_zero)):
            cause = "The code seeds the global generator, so every step draws the same numbers."
            unless_given_a_seed(subject)
            detail = "it ends the same for both"
            base.found({"the random state": math.inf}, cause, detail=detail)
        elif sum(t.numel() for t in first.drawn) >= 32 and alike(first.drawn, second.drawn):
            subject.reset()
            subject.train(False)
            only_in_training = not draws(0, reset=False)[0].drawn
            if only_in_training or not alike(first.drawn, seeded.drawn):
                cause = "Every step gets the same mask or noise: the generator never moves on."
                detail = "both calls draw the same numbers"
                unless_given_a_seed(subject)
                base.found({"output": math.inf}, cause, "recompute-dropout-mask", detail)


def unless_given_a_seed(subject: Subject) -> None:
    scalars = (t for t in subject.values.values() if not t.ndim and not t.is_floating_point())
    if [*numbers((subject.args, subject.kwargs)), *scalars]:
        raise UndecidedError("its draws repeat, but an integer argument may be their seed")


def settings(base: Baseline) -> None:
    """Every call so far was watched."""
    base.count(outputs_of(base.plain))
    cause = "The code changes a setting of the whole process, and does not put it back."
    changed = dict.fromkeys(base.subject.changed_settings, math.inf)
    base.found(changed, cause, detail="it differs after the call")
