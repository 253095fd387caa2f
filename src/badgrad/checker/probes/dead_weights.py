"""A parameter that is meant to learn must get a gradient that is more than rounding error."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from badgrad.checker.baseline import Baseline, NotApplicableError
from badgrad.checker.constants import FixedConstants
from badgrad.checker.differences import forward_with
from badgrad.checker.influence import KINKED, SELECTED, effect_of
from badgrad.checker.modes import CUSTOM_OP, Mode
from badgrad.checker.subject import GRADIENT, Results, Tensors, copies
from badgrad.checker.tensors import distance, is_dense, noise_like, norm, relative, rms
from badgrad.checker.variants import set_weights, trained, trained_weights
from badgrad.measure.nested import tensors_in

MOST_SUSPECTS = 12
# The ops that may take a vector as an offset, beside the norms.
ADDING = "add", "sub", "addmm", "baddbmm", "convolution", CUSTOM_OP
CHOOSES = (
    "It changes the output only through a choice, such as an argmax, a comparison, or a single "
    "weight that is divided by its own sum, and so it never learns. Or it feeds ReLUs that are "
    "all off on both examples, and it learns only from data that turns one on."
)
CANCELS = "Its effect cancels, as in a softmax or a norm over one element. So it never learns."
STUCK = "It starts at zero, and so does what multiplies it, so neither ever gets a gradient."


def dead_weight(base: Baseline) -> None:
    if not base.subject.weights or not base.differentiable:
        raise NotApplicableError("the code has no trainable parameter")
    later = trained(base) or base
    base.count({GRADIENT + n: later.plain[GRADIENT + n] for n in later.subject.weights})
    dead = without_signal(later, later.plain)
    with base.varying("a plain backward, on two examples"):
        if dead:
            again = without_signal(later, later.subject.run(later.other_values()))
            suspects = [name for name in dead if name in again]
            suspects.sort(key=lambda name: fits_its_layer(later, name))
            for name in suspects[:MOST_SUSPECTS]:
                examine(later, name)
            if left := [n for n in suspects[MOST_SUSPECTS:] if not fits_its_layer(later, n)]:
                base.verdict.give_up("too many weights have no gradient to examine", left[0])
    if later is not base and not base.reaches(SELECTED):
        with base.varying("training starts from the weights as they are"):
            stuck = stuck_at_zero(base, alive=set(later.subject.weights) - set(dead))
            base.found({GRADIENT + name: 1.0 for name in stuck}, STUCK, detail="it is zero")


def without_signal(base: Baseline, results: Results) -> list[str]:
    largest = max(rms(t) for name, t in results.items() if name.startswith(GRADIENT))

    def is_rounding_error(key: str) -> bool:
        shaky = norm(results[key]) <= 10 * base.noise.get(key, 0)
        return shaky and rms(results[key]) <= base.floor(key) * largest

    dense = [name for name, weight in base.subject.weights.items() if is_dense(weight)]
    return [name for name in dense if largest and is_rounding_error(GRADIENT + name)]


class EffectOfWeight(Mode):
    """Given a first run's results, learn where a change of one weight loses its effect."""

    def __init__(self, weight: Tensor, first: "EffectOfWeight | None" = None) -> None:
        super().__init__()
        self.first, self.results = first, list[Tensor]()
        self.changed = WeakIdKeyDictionary({weight: True})
        # Other data could open a gate: an index, a mask, a factor of zero, a ReLU that is off.
        self.stops_at_a_gate = False
        self.is_added: bool | None = None  # By the first op that computes with it.

    @property
    def may_be_added(self) -> bool:
        return self.is_added is not False  # What a kernel does with it is out of sight.

    def after(self, name: str, args: Any, result: Any) -> None:
        inputs, start = tensors_in(args), len(self.results)
        results = [tensor for tensor in tensors_in(result) if is_dense(tensor)]
        self.results += [tensor.detach().clone() for tensor in results]
        if self.first is None or not any(tensor in self.changed for tensor in inputs):
            return
        memory = [tensor.untyped_storage() for tensor in inputs if is_dense(tensor)]
        is_view = any(tensor.untyped_storage() in memory for tensor in results)
        if self.is_added is None and (name in ADDING or not (is_view or name == "_to_copy")):
            self.is_added = name in ADDING or "norm" in name
        pairs = zip(results, self.first.results[start:], strict=False)
        moved = [now for now, before in pairs if distance(now, before)]
        self.changed.update(dict.fromkeys(moved, True))
        if not moved:
            others = [tensor for tensor in inputs if tensor not in self.changed]
            self.stops_at_a_gate |= (
                any(not is_dense(tensor) or not tensor.all() for tensor in others)
                or is_view
                or any(effect_of(name, tensor, inputs) for tensor in results)
                or any(not tensor.numel() for tensor in tensors_in(result))
            )


def examine(base: Baseline, name: str) -> None:
    """Move the weight far, and see what follows."""
    subject, key, verdict = base.subject, GRADIENT + name, base.verdict
    subject.reset()
    weight, centre = subject.weights[name], FixedConstants(decisions=False)
    step = noise_like(weight, name) * (rms(weight) or 1)
    far = {name: weight.detach() + step.to(weight.dtype)}
    want = copies(forward_with(base, centre, {}).outputs)

    def moves(outputs: Tensors) -> bool:
        return any(
            0.01 < relative(outputs[n], want[n]) < torch.inf and n not in base.unrepeatable
            for n in base.differentiable
            if base.differences({n: outputs[n]}, {n: want[n]})
        )

    if moves(forward_with(base, FixedConstants(centre, decisions=False), far).outputs):
        if base.plain[key] is not None or base.reaches(KINKED):
            base.found({key: 1.0}, CHOOSES, detail="it is zero or rounding error")
        else:
            verdict.give_up("the graph is cut, which is for `derivative` to judge", name)
    elif moves(forward_with(base, FixedConstants(), far).outputs):
        verdict.note(f"{name} gets no gradient because of detach() or no_grad.")
    elif base.plain[key] is None:
        verdict.give_up("the example does not use a weight", name)
    elif (effect := follow_move(base, name, far)).may_be_added and fits_its_layer(base, name):
        verdict.note("A layer's offset that a later norm or softmax removes is harmless.")
    elif has_one_position(base):
        verdict.give_up("a weight has no effect, but the example has a size of one", name)
    elif effect.stops_at_a_gate:
        verdict.give_up("a weight has no effect, but other data may give it one", name)
    else:
        base.found({key: 1.0}, CANCELS, detail="it is zero or rounding error")


def fits_its_layer(base: Baseline, name: str) -> bool:
    """Whether it is a vector that fits another weight of its layer, as a bias does."""
    weights, owners = base.subject.weights, base.subject.state.owners
    weight = weights[name]
    # Beside another vector, the one that is multiplied by nothing at all is a norm's gain.
    least_rank = 1 if norm(base.plain[GRADIENT + name]) else 2
    return weight.ndim == 1 and any(
        other is not weight and other.ndim >= least_rank and len(weight) in other.shape
        for other in weights.values()
        if owners.get(id(other)) is owners.get(id(weight))
    )


def has_one_position(base: Baseline) -> bool:
    """A single token has nothing to attend to. A batch of one is no such excuse."""
    tensors = list(base.subject.values.values())
    return any(1 in t.shape[1:] for t in tensors if t.requires_grad or t is tensors[0])


def follow_move(base: Baseline, name: str, far: Tensors) -> EffectOfWeight:
    subject = base.subject
    first = EffectOfWeight(subject.weights[name])
    second = EffectOfWeight(subject.weights[name], first)
    for mode, values in (first, {}), (second, far):
        subject.reset()
        set_weights(base, values)
        with mode:
            subject.forward()
    return second


def stuck_at_zero(base: Baseline, alive: set[str]) -> list[str]:
    """Move each constant weight once it gets a gradient, until no more do."""
    subject, later = base.subject, trained_weights(base)
    waiting = {name for name in later if name in alive}
    zeros = [name for name in later if not subject.weights[name].any()]
    while waiting & set(zeros):
        subject.reset()
        set_weights(base, {name: later[name] for name in later if name not in waiting})
        results = subject.step()
        if not (freed := {name for name in waiting if norm(results[GRADIENT + name])}):
            break
        waiting -= freed
    stuck = [name for name in zeros if name in waiting]
    return stuck if len(stuck) > 1 else []
