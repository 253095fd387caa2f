"""Central differences of the code's outputs, beside what its gradients claim."""

import math
from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from badgrad.checker.baseline import Baseline
from badgrad.checker.constants import Custom, FixedConstants
from badgrad.checker.influence import LIVE
from badgrad.checker.state import overwrite
from badgrad.checker.subject import GRADIENT, Forward, Tensors, copies
from badgrad.checker.tensors import as_float64, is_real, noise_like, norm, rms
from badgrad.measure.internals import gradient_hooks

STEPS = {torch.float64: 1e-5, torch.float32: 2e-3, torch.float16: 2e-2, torch.bfloat16: 6e-2}


@dataclass
class Slope:
    """The change of the weighted outputs along one direction, measured and as claimed."""

    measured: float
    claimed: float
    typical: float  # The size of `claimed` for a direction of this length.
    doubt: float
    slack: float  # The share of `size` that an approximation in backward may cost.
    aligned: bool
    estimators: set[int]  # The custom functions whose backward need not be their derivative.

    @property
    def gap(self) -> float:
        return abs(self.measured - self.claimed)

    @property
    def size(self) -> float:
        return max(abs(self.measured), abs(self.claimed), self.typical)

    @property
    def disagrees(self) -> bool:
        return self.gap > self.slack * self.size + self.doubt


def forward_with(
    base: Baseline, constants: FixedConstants, values: Tensors, follow: bool = False
) -> Forward:
    """A forward from the caller's state, with `values` for some arguments and weights."""
    subject = base.subject
    subject.reset()
    for name, weight in subject.weights.items():
        gradient_hooks(weight)[0].clear()  # They change a gradient on purpose.
        if name in values:
            overwrite(weight, values[name])

    def call(inputs: Tensors) -> Tensors:
        constants.influence.add([*inputs.values(), *subject.weights.values()], [LIVE])
        with constants.influence if follow else nullcontext(), constants:
            outputs = subject.call(inputs)
        return {name: constants.meet(tensor) for name, tensor in outputs.items()}

    return subject.forward(values, call=call)


class Differences:
    """For some of the outputs. No gradient passes the custom functions in `cut`."""

    def __init__(self, base: Baseline, outputs: list[str], cut: Collection[int] = ()) -> None:
        self.base, self.outputs, self.cut = base, outputs, cut
        subject, self.centre = base.subject, FixedConstants()
        self.dtype = max(map(base.precision, outputs), key=STEPS.__getitem__)
        subject.reset()
        self.points = copies(subject.needing_gradients())
        launches = subject.kernels.launches
        forward = forward_with(base, self.centre, {}, follow=base.has_own_backward)
        self.deliberate: set[int] = set()
        for index, custom in enumerate(self.centre.customs):
            # A kernel may have written to what looks like an unchanged input.
            self.prepare(index, custom, untouched=subject.kernels.launches == launches)
        self.values = copies(forward.outputs)
        self.upstream = {
            name: gradient.masked_fill(self.values[name].isinf(), 0)  # No loss reads a -inf.
            if is_real(gradient)
            else gradient
            for name, gradient in subject.upstream(forward).items()
            if name in outputs
        }
        self.gradients = subject.finish(forward, copies(self.upstream))

    def prepare(self, index: int, custom: Custom, untouched: bool) -> None:
        def note_reversal(leaving: Any, arriving: Any) -> None:
            same = leaving[0] is not None and leaving[0].shape == arriving[0].shape
            if same and (leaving[0] * arriving[0]).max() <= 0:
                self.deliberate.add(index)

        node, place = custom.node, custom.tensor.output_nr
        if index in self.cut:
            node.register_prehook(partial(zero_one, place))
        if custom.stepped or (custom.unchanged == "alias" and untouched):
            self.deliberate.add(index)
        elif custom.unchanged == "copy" and untouched:
            node.register_hook(note_reversal)

    def without(self, estimators: Collection[int]) -> "Differences":
        return Differences(self.base, self.outputs, estimators)

    def gradient(self, name: str) -> Tensor:
        gradient = self.gradients[GRADIENT + name]
        return as_float64(torch.zeros_like(self.points[name]) if gradient is None else gradient)

    def direction(self, name: str, aligned: bool) -> Tensor:
        """Random, to see a missing term, or along the gradient, to see a wrong scale."""
        point = as_float64(self.points[name]).nan_to_num(0, 0, 0)
        direction = noise_like(point, f"direction {name} {aligned}").double()
        if aligned and rms(gradient := self.gradient(name)):
            direction = direction.abs() * gradient.nan_to_num().sign()
        if name in self.base.subject.values and point.numel() and point.min() >= 0:
            room = point * (1 - point) if point.max() <= 1 else point
            if room.any():  # Probabilities stay so, and positive values positive.
                return direction * room
        return direction * (rms(point) or 0.1)

    def around(
        self, moves: Tensors, run: Callable[[FixedConstants, Tensors], Any]
    ) -> list[Any]:
        """For a step each way: the point, what was held there, and what `run` returns."""
        sides = []
        for sign in 1, -1:
            start = {name: t for name, t in self.points.items() if name in moves}
            point = {name: (t + sign * moves[name]).to(t.dtype) for name, t in start.items()}
            constants = FixedConstants(self.centre, self.cut)
            sides.append((point, constants, run(constants, point)))
        return sides

    def estimators(self, moved: FixedConstants) -> set[int]:
        pairs = enumerate(zip(self.centre.customs, moved.customs, strict=False))
        return self.deliberate | {i for i, (a, b) in pairs if is_flat(a.values, b.values)}

    def slope(self, group: list[str], aligned: bool, stretch: float = 1.0) -> Slope:
        step = STEPS[self.dtype] * stretch
        (plus, moved, high), (minus, _, low) = self.around(
            {name: step * self.direction(name, aligned) for name in group},
            lambda constants, point: copies(forward_with(self.base, constants, point).outputs),
        )
        terms = [self.gradient(n) * (as_float64(plus[n]) - as_float64(minus[n])) for n in group]
        measured = doubt = 0.0
        for name in self.outputs:
            weight, centre = as_float64(self.upstream[name]), as_float64(self.values[name])
            if not high[name].shape == low[name].shape == self.values[name].shape:
                measured = math.nan
                continue
            up, down = as_float64(high[name]) - centre, as_float64(low[name]) - centre
            measured += (weight * (up - down))[centre.isfinite()].sum().item()
            # The two one-sided differences part at a kink, at a jump and through noise.
            doubt += 3 * norm(weight * (up + down)) + 6 * self.base.noise[name]
            doubt += 2 * torch.finfo(self.dtype).eps * norm(weight * centre)
        claimed = sum(term.nansum().item() for term in terms)
        typical = math.hypot(*map(norm, terms))
        return Slope(
            measured=measured / step,
            claimed=claimed / step,
            typical=typical / step,
            doubt=doubt / step,
            slack=0.003 if self.dtype.itemsize > 2 else 0.01,
            aligned=aligned,
            estimators=self.estimators(moved),
        )


def zero_one(place: int, gradients: tuple[Tensor | None, ...]) -> tuple[Tensor | None, ...]:
    return tuple(
        torch.zeros_like(g) if index == place and g is not None else g
        for index, g in enumerate(gradients)
    )


def is_flat(before: Tensor, after: Tensor) -> bool:
    """Whether most values stayed as they were. Zeros may be masked, and do not count."""
    if before.shape != after.shape or not is_real(before):
        return True
    stayed = (before == after)[before != 0]
    return not stayed.numel() or bool(stayed.float().mean() > 0.75)
