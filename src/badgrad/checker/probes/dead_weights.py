"""A parameter that is meant to learn must get a gradient that is more than rounding error."""

import re

import torch

from badgrad.checker.differences import held_forward
from badgrad.checker.holding import Hold
from badgrad.checker.influence import KINKED, SELECTED
from badgrad.checker.lab import Lab, NotApplicableError
from badgrad.checker.subject import GRADIENT, Results, Tensors, copies
from badgrad.checker.tensors import is_dense, noise_like, norm, relative, rms
from badgrad.checker.variants import set_weights, trained, trained_weights

MOST_SUSPECTS = 12
BIAS = re.compile(r"bias|beta|shift|(^|[._])b_?\w?$", re.IGNORECASE)
CHOOSES = (
    "It changes the output only through a choice, such as an argmax, a comparison, or a single "
    "weight that is divided by its own sum, and so it never learns. Or it feeds ReLUs that are "
    "all off on both examples, and it learns only from data that turns one on."
)
CANCELS = "Its effect cancels, as in a softmax or a norm over one element. So it never learns."
STUCK = "It starts at zero, and so does what multiplies it, so neither ever gets a gradient."


def dead_weight(lab: Lab) -> None:
    if not lab.subject.weights or not lab.differentiable:
        raise NotApplicableError("the code has no trainable parameter")
    later = trained(lab) or lab
    lab.count({GRADIENT + name: later.plain[GRADIENT + name] for name in later.subject.weights})
    dead = without_signal(later, later.plain)
    with lab.varying("a plain backward, on two examples"):
        if dead:
            again = without_signal(later, later.subject.run(later.other_values()))
            suspects = sorted(set(dead) & set(again), key=lambda name: ("bias" in name, name))
            for name in suspects[:MOST_SUSPECTS]:
                examine(later, name)
    if later is not lab and not lab.reaches(SELECTED):
        with lab.varying("training starts from the weights as they are"):
            stuck = stuck_at_zero(lab, alive=set(later.subject.weights) - set(dead))
            lab.found({GRADIENT + name: 1.0 for name in stuck}, STUCK, detail="it is zero")


def without_signal(lab: Lab, results: Results) -> list[str]:
    largest = max(rms(t) for name, t in results.items() if name.startswith(GRADIENT))

    def is_dust(key: str) -> bool:
        shaky = norm(results[key]) <= 10 * lab.noise.get(key, 0)
        return shaky and rms(results[key]) <= lab.floor(key) * largest

    weights = lab.subject.weights
    return [n for n in weights if largest and is_dense(weights[n]) and is_dust(GRADIENT + n)]


def examine(lab: Lab, name: str) -> None:
    subject, key = lab.subject, GRADIENT + name
    subject.reset()
    weight, centre = subject.weights[name].detach().clone(), Hold(decisions=False)
    far = {name: weight + (noise_like(weight, name) * (rms(weight) or 1)).to(weight.dtype)}
    want = copies(held_forward(lab, centre, {}).outputs)

    def moves(outputs: Tensors) -> bool:
        return any(
            0.01 < relative(outputs[n], want[n]) < torch.inf and n not in lab.unrepeatable
            for n in lab.differentiable
            if lab.differences({n: outputs[n]}, {n: want[n]})
        )

    if moves(held_forward(lab, Hold(centre, decisions=False), far).outputs):
        # A router's bias may be balanced by a rule of its own, and a missing graph is for
        # `derivative` to report.
        if lab.plain[key] is not None or (lab.reaches(KINKED) and "bias" not in name):
            lab.found({key: 1.0}, CHOOSES, detail="it is zero or rounding error")
    elif moves(held_forward(lab, Hold(), far).outputs):
        lab.ledger.note(f"{name} gets no gradient because of detach() or no_grad.")
    elif lab.plain[key] is not None and should_matter(lab, name):
        lab.found({key: 1.0}, CANCELS, detail="it is zero or rounding error")


def should_matter(lab: Lab, name: str) -> bool:
    """A bias may be redundant, an expert unused, and one token has nothing to attend to."""
    weight, tensors = lab.subject.weights[name], lab.subject.values.values()
    single = any(t.ndim < 2 or 1 in t.shape for t in tensors if t.requires_grad)
    gated = lab.reaches(SELECTED) or lab.reaches(KINKED, GRADIENT + name)
    indexed = any(not tensor.is_floating_point() for tensor in tensors)
    exact = not norm(lab.plain[GRADIENT + name])
    if weight.ndim < 2 and (exact or weight.numel() == 1):  # Unused, or a redundant scale.
        return False
    return not (BIAS.search(name) or single or gated or (indexed and exact))


def stuck_at_zero(lab: Lab, alive: set[str]) -> list[str]:
    """Move each constant weight once it gets a gradient, until no more do."""
    subject, later = lab.subject, trained_weights(lab)
    waiting = {name for name in later if name in alive}
    zeros = [name for name in later if not subject.weights[name].any()]
    while waiting & set(zeros):
        subject.reset()
        set_weights(
            lab, {name: values for name, values in later.items() if name not in waiting}
        )
        results = subject.finish(subject.forward())
        if not (freed := {name for name in waiting if norm(results[GRADIENT + name])}):
            break
        waiting -= freed
    stuck = [name for name in zeros if name in waiting]
    return stuck if len(stuck) > 1 else []
