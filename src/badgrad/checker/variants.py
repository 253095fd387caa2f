"""The same code on an example of our own. A variant is None if the code does not take it."""

import copy
import math
from collections.abc import Callable
from functools import wraps

import torch
from torch import Tensor

from badgrad.checker.baseline import Baseline
from badgrad.checker.state import overwrite
from badgrad.checker.subject import Tensors
from badgrad.checker.tensors import has_nan, is_dense, is_signed, noise_like

Variant = Callable[[Baseline], Baseline | None]


def varied(
    base: Baseline, label: str, values: Tensors, vary: Callable[[], None] = lambda: None
) -> Baseline | None:
    """`vary` changes the code's state, and is called again after every reset."""
    subject = copy.copy(base.subject)
    subject.weights, subject.vary = dict(subject.weights), vary
    subject.values = {
        name: values.get(name, old).detach().requires_grad_(old.requires_grad)
        for name, old in subject.values.items()
    }
    with base.varying(label):
        variant = Baseline(subject, base.ledger, label)
        variant.first, variant.given = variant.plain, base.given
        return variant
    return None


def once(make: Variant) -> Variant:
    @wraps(make)
    def cached(base: Baseline) -> Baseline | None:
        if make not in base.variants:
            variant = make(base)
            spoilt = variant is not None and any(map(has_nan, variant.plain.values()))
            base.variants[make] = None if spoilt else variant
        return base.variants[make]

    return cached


def is_constant(tensor: Tensor) -> bool:
    return is_dense(tensor) and bool((tensor == tensor.flatten()[0]).all())


def moved(weight: Tensor, name: str) -> Tensor:
    """A constant as training might leave it. One that has a sign keeps it."""
    weight, noise = weight.detach(), noise_like(weight, f"trained {name}")
    if weight.any():
        return (weight + weight.sign() * noise.abs() / 4).to(weight.dtype)
    fan_in = weight[0].numel() if weight.ndim > 1 else 1
    return (noise / 2 / math.sqrt(fan_in)).to(weight.dtype)


def trained_weights(base: Baseline) -> Tensors:
    base.subject.reset()
    return {name: moved(w, name) for name, w in base.subject.weights.items() if is_constant(w)}


def set_weights(base: Baseline, weights: Tensors) -> None:
    for name, values in weights.items():
        overwrite(base.subject.weights[name], values)


@once
def trained(base: Baseline) -> Baseline | None:
    """Zeros and ones hide whatever they multiply, and whichever index reads them."""
    weights = trained_weights(base)
    values = {
        name: (t + ~t.bool()) * noise_like(t, name).sigmoid().to(t.dtype)
        for name, t in base.subject.values.items()
        if is_constant(t) and t.requires_grad and t.numel() > 1
    }
    if not weights and not values:
        return None
    label = f"constants such as {next(iter(values | weights))} hold varied values"
    return varied(base, label, values, lambda: set_weights(base, weights))


@once
def training(base: Baseline) -> Baseline | None:
    if not base.has_own_backward or all(module.training for module in base.subject.roots()):
        return None
    weights = trained_weights(base)

    def vary() -> None:
        set_weights(base, weights)
        base.subject.train(True)

    return varied(base, "the module is in train()", {}, vary)


@once
def enlarged(base: Baseline) -> Baseline | None:
    """A clamp or a cap may act only here."""
    values = {n: with_peak(t, 64) for n, t in base.subject.values.items() if is_signed(t)}
    if not values or base.dtype not in (torch.float32, torch.float64):
        return None
    return varied(base, "the arguments are scaled up to 64", values)


def with_peak(tensor: Tensor, peak: float) -> Tensor:
    return tensor.detach() * (peak / tensor.detach().abs().max())
