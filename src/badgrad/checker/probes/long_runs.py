"""Faults that need several steps: lost microbatches, kept graphs, repeated draws, settings."""

import math
import re

import torch
from torch import Tensor

from badgrad.checker.accumulators import FLAG
from badgrad.checker.lab import Lab, NotApplicableError
from badgrad.checker.modes import Draws
from badgrad.checker.nested import tensors_in
from badgrad.checker.resizing import numbers
from badgrad.checker.state import generators
from badgrad.checker.subject import GRADIENT, Results, Subject, graph_nodes
from badgrad.checker.tensors import distance, is_dense

LOST = (
    "Backward replaces a gradient that it should add to, or adds it only for the first "
    "microbatch of a step."
)


def accumulation(lab: Lab) -> None:
    subject = lab.subject
    if not subject.weights or not lab.differentiable:
        raise NotApplicableError("the code has no trainable parameter")
    if any(
        re.search("first", name) and value is True for name, value in subject.kwargs.items()
    ):
        raise NotApplicableError("its arguments say that every microbatch is the first")
    with lab.trying("three microbatches are accumulated"):
        want = microbatches(lab, one_by_one=True)
        lab.compare(microbatches(lab), want, cause=LOST)
        if lab.has_own_backward and not any(
            hasattr(w, "main_grad") for w in subject.weights.values()
        ):
            with lab.varying("three microbatches are accumulated into weight.main_grad"):
                lab.compare(microbatches(lab, main_grad=True), want, cause=LOST)


def microbatches(lab: Lab, one_by_one: bool = False, main_grad: bool = False) -> Results:
    """The weights' summed gradients: as the code leaves them, or each read and added here."""
    subject = lab.subject
    subject.reset()
    for weight in filter(is_dense, subject.weights.values()) if main_grad else ():
        vars(weight).update(
            {"main_grad": torch.zeros_like(weight, dtype=torch.float32), FLAG: False}
        )
    totals: Results = {GRADIENT + name: None for name in subject.weights}
    for seed, values in enumerate([None, lab.other_values(), None]):
        forward = subject.forward(values, seed=seed)
        subject.backward(forward)
        taken = subject.take_gradients(forward) if one_by_one or seed == 2 else {}
        for name, total in totals.items():
            if (gradient := taken.get(name)) is not None:
                totals[name] = gradient if total is None else total + gradient
    return totals


def kept_graph(lab: Lab) -> None:
    subject = lab.subject
    if not subject.state.modules or not lab.differentiable:
        raise NotApplicableError("the code has no module that trains")
    cause = "State is updated from a tensor that has a graph. Detach it, or use no_grad."
    with lab.trying("four training steps run in a row"):
        subject.reset()
        sizes = []
        for step in range(4):
            forward = subject.forward()
            try:
                subject.finish(forward)
            except RuntimeError as error:
                if not step or not re.search(
                    "a second time|modified by an inplace", str(error)
                ):
                    raise
                lab.crashed(f"backward of step {step + 1}", error, cause, "backward-twice")
                return
            sizes.append(
                {name: len(graph_nodes(held)) for name, held in attributes(subject).items()}
            )
        lab.count(lab.plain)
        growing = [
            n for n, size in sizes[3].items() if size > sizes[2].get(n, 0) > sizes[1].get(n, 0)
        ]
        detail = "its graph grows with every step, and so does the memory in use"
        lab.found(dict.fromkeys(growing, math.inf), cause, "backward-twice", detail)


def attributes(subject: Subject) -> dict[str, dict[str, Tensor]]:
    return {
        "attribute " + f"{prefix}.{name}".lstrip("."): tensors_in(value, "")
        for prefix, module in subject.state.modules.items()
        for name, value in (vars(module) | dict(module.named_buffers(recurse=False))).items()
        if name != "_buffers"
    }


def random_state(lab: Lab) -> None:
    subject = lab.subject

    def draws(seed: int | None, reset: bool = True) -> tuple[Draws, list[Tensor]]:
        if reset:
            subject.reset()
        with Draws() as mode:
            subject.forward(seed=seed)
        return mode, [generator.get_state() for generator in generators()]

    def alike(one: list[Tensor], other: list[Tensor]) -> bool:
        return len(one) == len(other) and not any(map(distance, one, other))

    with lab.trying("forward runs twice, and after two seeds"):
        (seeded, after_one), (first, after_zero) = draws(1), draws(0)
        second = draws(None, reset=False)[0]
        lab.count({name: t for name, t in lab.plain.items() if GRADIENT not in name})
        if any(numbers((subject.args, subject.kwargs))) or not all(
            tensor.ndim for tensor in subject.values.values()
        ):
            return  # The caller may be passing the seed.
        if any(map(torch.equal, after_one, after_zero)):
            cause = "The code seeds the global generator, so every step draws the same numbers."
            lab.found({"the random state": math.inf}, cause, detail="it ends the same for both")
        elif sum(t.numel() for t in first.drawn) >= 32 and alike(first.drawn, second.drawn):
            subject.reset()
            subject.train(False)
            only_in_training = not draws(0, reset=False)[0].drawn
            if only_in_training or not alike(first.drawn, seeded.drawn):
                cause = "Every step gets the same mask or noise: the generator never moves on."
                detail = "both calls draw the same numbers"
                lab.found({"output": math.inf}, cause, "recompute-dropout-mask", detail)


def settings(lab: Lab) -> None:
    """Every call so far was watched."""
    lab.count({name: t for name, t in lab.plain.items() if GRADIENT not in name})
    cause = "The code changes a setting of the whole process, and does not put it back."
    changed = dict.fromkeys(lab.subject.changed_settings, math.inf)
    lab.found(changed, cause, detail="it differs after the call")
