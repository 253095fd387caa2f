"""Probes of what one call leaves behind for the next."""

import copy
from collections.abc import Collection

import torch
from torch import nn

from badgrad.checker.baseline import Baseline, UndecidedError
from badgrad.checker.influence import STEPPED
from badgrad.checker.probes.precision import autocasting
from badgrad.checker.state import overwrite
from badgrad.checker.subject import GRADIENT, Results, Subject, Tensors, copies
from badgrad.checker.tensors import another, distance, is_real, noise_like, norm, rms
from badgrad.measure.launches import tuning_afresh
from badgrad.measure.versions import AUTOTUNER, lack_of

CHAPTER = "fp8-pipeline-nan"
STALE_AUTOCAST = (
    "Autocast keeps its casts of the weights until the outermost region ends. End it before "
    "the step, or call torch.clear_autocast_cache() after it."
)


def declared_state(subject: Subject) -> tuple[Tensors, dict[str, object]]:
    """What the state dict holds beside the weights: buffers, and modules' extra state."""
    with subject.user_code():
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
    with subject.user_code():
        for name, state in extra.items():
            subject.state.modules[name].set_extra_state(copy.deepcopy(state))


def second_call(base: Baseline) -> None:
    subject = base.subject
    with base.trying("the very first call is compared with a later one"):
        cause = "One-time work, such as autotuning or filling a cache, changes the result."
        if not subject.zero_empty_memory:  # Or else the first call saw arbitrary memory.
            base.compare(base.first, cause=cause)
    if subject.kernels.launches and (lack := lack_of(AUTOTUNER)):
        base.give_up(lack)
    elif subject.kernels.launches:
        with base.trying("an autotuner runs its trials, as it does for each new key"):
            autotuning(base)
    for label, values, call in (
        ("had the same inputs", None, None),
        ("had other inputs", base.other_values(), None),
        ("ran under autocast", None, autocasting(base, subject.call)),
    ):
        with base.trying(f"an earlier call {label}"):
            subject.reset()
            declared = declared_state(subject)
            subject.step(values, call=call)
            if base.differences(subject.step()):
                # What the state dict holds is meant to carry over, so take that away.
                subject.run(values, call=call)
                load_declared(subject, declared)
                cause = "A cache or workspace outside the state dict outlasts the call."
                base.compare(subject.step(), cause=cause, chapter=CHAPTER)
    with base.trying("the first call ran under no_grad, as in a reentrant checkpoint"):
        results = []
        for grad_enabled in (False, True):
            subject.reset()
            with torch.set_grad_enabled(grad_enabled):
                subject.forward()
            results.append(subject.step())
        if base.differences(results[0]):  # Code may rightly ignore a call without gradients.
            cause = "The no_grad path does not fill a cache that later calls trust."
            base.compare(results[0], results[1], cause=cause, chapter=CHAPTER)


def autotuning(base: Baseline) -> None:
    with tuning_afresh() as tuned:
        got = {**base.subject.run(), **base.subject.buffers()}
    if tuned:
        cause = (
            f"Each trial of {tuned[0]} writes to the real tensors. Name those that it adds to "
            "or overwrites in the autotuner's restore_value or reset_to_zero."
        )
        base.compare(got, {**base.plain, **base.plain_buffers}, cause=cause)


def two_forwards(base: Baseline) -> None:
    subject, other = base.subject, base.other_values()
    cause = (
        "Per-call state lives on self or in a shared buffer, or backward replaces a gradient "
        "that it should add to."
    )
    with base.trying("two forwards run before either backward, as in a pipeline"):
        want = subject.run()
        then = subject.step(other, seed=1)
        for name in subject.weights:
            parts = [g for r in (want, then) if (g := r[GRADIENT + name]) is not None]
            want[GRADIENT + name] = sum(parts[1:], parts[0]) if parts else None
        subject.reset()
        first, second = subject.forward(), subject.forward(other, seed=1)
        outputs = copies(first.outputs)
        subject.backward(first)
        subject.backward(second)
        base.compare({**outputs, **subject.take_gradients(first)}, want, cause=cause)
    with base.varying("two calls under no_grad, as when predictions are collected"):
        subject.reset()
        with torch.no_grad():
            first = subject.forward()
            kept = {name: first.outputs[name] for name in base.differentiable}
            outputs = copies(kept)
            subject.forward(other, seed=1)
        cause = "The output lives in a buffer that the next call reuses."
        base.compare(kept, outputs, cause=cause)


def optimizer_step(base: Baseline) -> None:
    subject = base.subject
    trained = subject.needing_gradients()
    names = [name for name, t in trained.items() if is_real(t) and not t.is_sparse]
    if not names:
        raise UndecidedError("no real argument or parameter requires a gradient")
    # Matrices go alone, so that a fresh bias does not hide an output that ignores them.
    matrices = [name for name in names if name in subject.weights and trained[name].ndim > 1]
    for group in filter(None, [matrices, [name for name in names if name not in matrices]]):
        with base.trying("forward, a fused optimizer step, forward"):
            warm, cold = warm_and_cold(base, group)
            cause = "A cached copy of a weight is stale. Fused optimizers do not bump _version."
            if base.differences(warm, cold):
                if base.differences(*warm_and_cold(base, [])):
                    raise UndecidedError("the code keeps state outside its state dict")
                if not base.differences(*warm_and_cold(base, group, clear_autocast=True)):
                    cause = STALE_AUTOCAST
                base.compare(warm, cold, cause=cause, chapter="stale-weight-cache")
            elif group is matrices and any(norm(base.plain[GRADIENT + n]) for n in group):
                moved = any(distance(warm[n], base.plain[n]) for n in base.differentiable)
                if not moved and not any(base.reaches(STEPPED, n) for n in base.differentiable):
                    unmoved = {base.differentiable[0]: 1.0}
                    base.found(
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
    base: Baseline, group: list[str], clear_autocast: bool = False
) -> tuple[Results, Results]:
    """Results after a step, and from the same weights in code that never saw the old ones."""
    subject = base.subject
    first = subject.start()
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
    return warm, subject.step(values)
