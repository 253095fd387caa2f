"""Probes of how backward is asked for: twice, scaled, or for only some tensors."""

from collections.abc import Callable

import torch
from torch import Tensor

from badgrad.checker.influence import ROUNDED
from badgrad.checker.lab import Lab, NotCheckedError
from badgrad.checker.probes.memory import CHAPTER
from badgrad.checker.subject import GRADIENT, Results


def need_gradients(lab: Lab) -> None:
    if not lab.differentiable:
        raise NotCheckedError("no output requires a gradient")


def second_backward(lab: Lab) -> None:
    need_gradients(lab)
    subject = lab.subject
    cause = "Backward overwrites or rescales what forward saved."
    with lab.trying("backward runs twice, with retain_graph=True"):
        subject.reset()
        forward = subject.forward()
        buffers = {name: buffer.clone() for name, buffer in subject.buffers(True).items()}
        for retain in (True, False):
            subject.backward(forward, retain=retain)
            lab.compare(subject.take_gradients(forward), cause=cause, chapter=CHAPTER)
            for name, buffer in subject.buffers(True).items():  # Delayed FP8 scales move.
                buffer.data.copy_(buffers[name])


def scaled(lab: Lab) -> None:
    """Backward is linear in the gradient that it is given."""
    need_gradients(lab)
    subject = lab.subject

    def gradients(change: Callable[[Tensor], Tensor], divisor: float = 1.0) -> Results:
        subject.reset()
        forward = subject.forward()
        subject.backward(forward, {n: change(g) for n, g in subject.upstream(forward).items()})
        taken = subject.take_gradients(forward)
        return {name: None if g is None else g / divisor for name, g in taken.items()}

    # Powers of two change no rounding, in any format.
    scale = -4.0 if any(torch.float16 in marks for marks in lab.marks.values()) else -1024.0
    cause = "Backward ignores, clips or misapplies the incoming gradient, as in loss scaling."
    floor = {ROUNDED: 0.3}  # Stochastic rounding is not symmetric.
    with lab.trying(f"the incoming gradient is multiplied by {scale:g}"):
        lab.compare(gradients(lambda g: g * scale, scale), cause=cause, floor=floor)
    with lab.trying("the incoming gradient is exactly 1, and then 2"):
        twos = gradients(lambda g: torch.full_like(g, 2), 2)
        lab.compare(gradients(torch.ones_like), twos, cause=cause, floor=floor)


def frozen(lab: Lab) -> None:
    need_gradients(lab)
    subject = lab.subject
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
        with lab.trying(f"{group[0]}{' and others' * (len(group) > 1)} frozen"):
            subject.reset()
            for name in set(group) & set(weights):
                subject.weights[name].requires_grad_(False)
            forward = subject.forward(frozen=group)
            try:
                got = subject.finish(forward)
            except NotImplementedError:
                raise
            except Exception as error:
                lab.crashed("backward", error, cause)
            else:
                gradients = {n: g for n, g in got.items() if GRADIENT in n}
                lab.compare(gradients, cause=cause, chapter="frozen-input-checkpoint")
