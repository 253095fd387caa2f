"""Probes of what one call leaves behind for the next."""

import copy
from collections.abc import Collection

import torch
from torch import nn

from badgrad.checker.influence import STEPPED
from badgrad.checker.lab import Lab, NotCheckedError
from badgrad.checker.probes.precision import autocasting
from badgrad.checker.state import overwrite
from badgrad.checker.subject import GRADIENT, Results, Subject, Tensors, copies
from badgrad.checker.tensors import another, distance, is_real, noise_like, norm, rms

CHAPTER = "fp8-pipeline-nan"
STALE_AUTOCAST = (
    "Autocast keeps its casts of the weights until the outermost region ends. End it before "
    "the step, or call torch.clear_autocast_cache() after it."
)


def declared_state(subject: Subject) -> tuple[Tensors, dict[str, object]]:
    """What the state dict holds beside the weights: buffers, and modules' extra state."""
    with subject.theirs():
        extra = {
            name: copy.deepcopy(module.get_extra_state())
            for name, module in subject.state.modules.items()
            if type(module).set_extra_state is not nn.Module.set_extra_state
        }
    return copies(subject.buffers(persistent_only=True)), extra


def load_declared(subject: Subject, declared: tuple[Tensors, dict[str, object]]) -> None:
    buffers, extra = declared
    for name, buffer in subject.buffers(persistent_only=True).items():
        if name in buffers:
            buffer.data = buffers[name].clone()
    with subject.theirs():
        for name, state in extra.items():
            subject.state.modules[name].set_extra_state(copy.deepcopy(state))


def second_call(lab: Lab) -> None:
    subject = lab.subject
    with lab.trying("the very first call is compared with a later one"):
        cause = "One-time work, such as autotuning or filling a cache, changes the result."
        if not subject.zero_empty_memory:  # Or else the first call saw arbitrary memory.
            lab.compare(lab.first, cause=cause)
    for label, values, call in (
        ("had the same inputs", None, None),
        ("had other inputs", lab.other_values(), None),
        ("ran under autocast", None, autocasting(lab, subject.call)),
    ):
        with lab.trying(f"an earlier call {label}"):
            subject.reset()
            declared = declared_state(subject)
            subject.finish(subject.forward(values, call=call))
            if lab.differences(subject.finish(subject.forward())):
                # What the state dict holds is meant to carry over, so take that away.
                subject.run(values, call=call)
                load_declared(subject, declared)
                cause = (
                    "A cache or workspace outside the state dict carries over between calls."
                )
                lab.compare(subject.finish(subject.forward()), cause=cause, chapter=CHAPTER)
    with lab.trying("the first call ran under no_grad, as in a reentrant checkpoint"):
        results = []
        for grad_enabled in (False, True):
            subject.reset()
            with torch.set_grad_enabled(grad_enabled):
                subject.forward()
            results.append(subject.finish(subject.forward()))
        if lab.differences(results[0]):  # Code may rightly ignore a call without gradients.
            cause = "The no_grad path does not fill a cache that later calls trust."
            lab.compare(results[0], results[1], cause=cause, chapter=CHAPTER)


def two_forwards(lab: Lab) -> None:
    subject, other = lab.subject, lab.other_values()
    cause = (
        "Per-call state lives on self or in a shared buffer, or backward replaces a gradient "
        "that it should add to."
    )
    with lab.trying("two forwards run before either backward, as in a pipeline"):
        want = subject.run()
        then = subject.finish(subject.forward(other, seed=1))
        for name in subject.weights:
            parts = [g for r in (want, then) if (g := r[GRADIENT + name]) is not None]
            want[GRADIENT + name] = sum(parts[1:], parts[0]) if parts else None
        subject.reset()
        first, second = subject.forward(), subject.forward(other, seed=1)
        outputs = copies(first.outputs)
        subject.backward(first)
        subject.backward(second)
        lab.compare({**outputs, **subject.take_gradients(first)}, want, cause=cause)
    with lab.varying("two calls under no_grad, as when predictions are collected"):
        subject.reset()
        with torch.no_grad():
            kept = {
                n: t for n, t in subject.forward().outputs.items() if n in lab.differentiable
            }
            outputs = copies(kept)
            subject.forward(other, seed=1)
        lab.compare(
            kept, outputs, cause="The output lives in a buffer that the next call reuses."
        )


def optimizer_step(lab: Lab) -> None:
    subject = lab.subject
    trained = {n: t for n, t in (subject.values | subject.weights).items() if t.requires_grad}
    names = [
        name for name, tensor in trained.items() if is_real(tensor) and not tensor.is_sparse
    ]
    if not names:
        raise NotCheckedError("no real argument or parameter requires a gradient")
    # Matrices go alone, so that a fresh bias does not hide an output that ignores them.
    matrices = [name for name in names if name in subject.weights and trained[name].ndim > 1]
    for group in filter(None, [matrices, [name for name in names if name not in matrices]]):
        with lab.trying("forward, a fused optimizer step, forward"):
            warm, cold = warm_and_cold(lab, group)
            cause = "A cached copy of a weight is stale. Fused optimizers do not bump _version."
            if lab.differences(warm, cold):
                if lab.differences(*warm_and_cold(lab, [])):
                    raise NotCheckedError("the code keeps state outside its state dict")
                if not lab.differences(*warm_and_cold(lab, group, clear_autocast=True)):
                    cause = STALE_AUTOCAST
                lab.compare(warm, cold, cause=cause, chapter="stale-weight-cache")
            elif group is matrices and any(norm(lab.plain[GRADIENT + n]) for n in group):
                moved = any(distance(warm[n], lab.plain[n]) for n in lab.differentiable)
                if not moved and not any(lab.reaches(STEPPED, n) for n in lab.differentiable):
                    unmoved = {lab.differentiable[0]: 1.0}
                    lab.found(
                        unmoved, cause, "stale-weight-cache", "the step changes no output"
                    )


def step(tensors: Tensors, arguments: Collection[str]) -> None:
    """Do what a fused step does: write without moving a version, and run the step hooks.

    A real one cannot choose its update, and an argument has to stay in its domain.
    """

    def write() -> float:
        for name, tensor in tensors.items():
            if name in arguments:
                tensor.data.copy_(another(tensor, name).detach())
            else:
                tensor.data.add_(noise_like(tensor, f"step {name}"), alpha=rms(tensor) or 0.1)
        return 0.0

    if tensors:
        torch.optim.SGD(list(tensors.values())).step(write)


def warm_and_cold(
    lab: Lab, group: list[str], clear_autocast: bool = False
) -> tuple[Results, Results]:
    """Results after a step, and from the same weights in code that never saw the old ones."""
    subject = lab.subject
    subject.reset()
    first = subject.forward()
    subject.finish(first)
    leaves = first.leaves
    # Where it can, pass the same tensor objects twice, since a cache may be keyed on them.
    edited = any(distance(first.inputs[name], leaf) for name, leaf in leaves.items())
    reuse = not edited and any(name in leaves for name in group)
    if reuse:
        subject.finish(subject.invoke(leaves, leaves))
    step({name: (leaves | subject.weights)[name] for name in group}, leaves)
    if clear_autocast:
        torch.clear_autocast_cache()
    values, weights = copies(leaves), copies(subject.weights)
    declared = declared_state(subject)
    warm = subject.finish(subject.invoke(leaves, leaves) if reuse else subject.forward(values))
    subject.reset()
    load_declared(subject, declared)
    for name, weight in subject.weights.items():
        overwrite(weight, weights[name])
    return warm, subject.finish(subject.forward(values))
