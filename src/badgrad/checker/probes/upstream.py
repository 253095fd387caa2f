"""Probes of how backward is asked for: twice, scaled, or for only some tensors."""

from collections.abc import Callable

import torch
from torch import Tensor

from badgrad.checker.baseline import Baseline, UndecidedError
from badgrad.checker.influence import ROUNDED
from badgrad.checker.probes.memory import CHAPTER
from badgrad.checker.subject import GRADIENT, Results
from badgrad.report import first_few


def need_gradients(base: Baseline) -> None:
    if not base.differentiable:
        raise UndecidedError("no output requires a gradient")


def second_backward(base: Baseline) -> None:
    need_gradients(base)
    subject = base.subject
    cause = "Backward overwrites or rescales what forward saved."
    with base.trying("backward runs twice, with retain_graph=True"):
        forward = subject.start()
        buffers = {name: buffer.clone() for name, buffer in subject.buffers(True).items()}
        for retain in (True, False):
            subject.backward(forward, retain=retain)
            base.compare(subject.take_gradients(forward), cause=cause, chapter=CHAPTER)
            for name, buffer in subject.buffers(True).items():  # Delayed FP8 scales move.
                buffer.data.copy_(buffers[name])


def scaled(base: Baseline) -> None:
    """Backward is linear in the gradient that it is given."""
    need_gradients(base)
    subject = base.subject

    def gradients(change: Callable[[Tensor], Tensor], divisor: float = 1.0) -> Results:
        forward = subject.start()
        subject.backward(forward, {n: change(g) for n, g in subject.upstream(forward).items()})
        taken = subject.take_gradients(forward)
        return {name: None if g is None else g / divisor for name, g in taken.items()}

    # Powers of two change no rounding, in any format.
    scale = -4.0 if any(torch.float16 in marks for marks in base.marks.values()) else -1024.0
    cause = "Backward ignores, clips or misapplies the incoming gradient, as in loss scaling."
    floor = {ROUNDED: 0.3}  # Stochastic rounding is not symmetric.
    with base.trying(f"the incoming gradient is multiplied by {scale:g}"):
        base.compare(gradients(lambda g: g * scale, scale), cause=cause, floor=floor)
    with base.trying("the incoming gradient is exactly 1, and then 2"):
        twos = gradients(lambda g: torch.full_like(g, 2), 2)
        base.compare(gradients(torch.ones_like), twos, cause=cause, floor=floor)


def frozen(base: Baseline) -> None:
    need_gradients(base)
    subject = base.subject
    inputs = [name for name, tensor in subject.values.items() if tensor.requires_grad]
    weights = list(subject.weights)
    groups = [inputs, weights, *([name] for name in (inputs + weights)[:4])]
    # As fine-tuning does: everything that feeds the later layers, all at once.
    groups.append(inputs + weights[: len(weights) // 2])
    cause = (
        "One gradient is computed only when another is needed: a wrong needs_input_grad, or a "
        "reentrant checkpoint whose inputs are all frozen."
    )
    for group in dict.fromkeys(map(tuple, groups)):
        if not 0 < len(group) < len(inputs + weights):
            continue
        with base.trying(f"{first_few(group)} frozen"):
            subject.reset()
            for name in set(group) & set(weights):
                subject.weights[name].requires_grad_(False)
            forward = subject.forward(frozen=group)
            try:
                got = subject.finish(forward)
            except NotImplementedError:
                raise
            except Exception as error:
                base.crashed("backward", error, cause)
            else:
                gradients = {n: g for n, g in got.items() if GRADIENT in n}
                base.compare(gradients, cause=cause, chapter="frozen-input-checkpoint")
