"""The same code on an example of our own. A variant is None if the code does not take it."""

import copy
import math
from collections.abc import Callable
from functools import wraps

import torch
from torch import Tensor

from badgrad.checker.lab import Lab
from badgrad.checker.state import overwrite
from badgrad.checker.subject import Tensors
from badgrad.checker.tensors import has_nan, is_dense, is_signed, noise_like

Variant = Callable[[Lab], Lab | None]


def varied(
    lab: Lab, label: str, values: Tensors, vary: Callable[[], None] = lambda: None
) -> Lab | None:
    """`vary` changes the code's state, and is called again after every reset."""
    subject = copy.copy(lab.subject)
    subject.weights, subject.vary = dict(subject.weights), vary
    subject.values = {
        name: values.get(name, old).detach().requires_grad_(old.requires_grad)
        for name, old in subject.values.items()
    }
    with lab.varying(label):
        variant = Lab(subject, lab.ledger, label)
        variant.first, variant.given = variant.plain, lab.given
        return variant
    return None


def once(make: Variant) -> Variant:
    @wraps(make)
    def cached(lab: Lab) -> Lab | None:
        if make not in lab.variants:
            variant = make(lab)
            spoilt = variant is not None and any(map(has_nan, variant.plain.values()))
            lab.variants[make] = None if spoilt else variant
        return lab.variants[make]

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


def trained_weights(lab: Lab) -> Tensors:
    lab.subject.reset()
    return {name: moved(w, name) for name, w in lab.subject.weights.items() if is_constant(w)}


def set_weights(lab: Lab, weights: Tensors) -> None:
    for name, values in weights.items():
        overwrite(lab.subject.weights[name], values)


@once
def trained(lab: Lab) -> Lab | None:
    """Zeros and ones hide whatever they multiply, and whichever index reads them."""
    weights = trained_weights(lab)
    values = {
        name: (t + ~t.bool()) * noise_like(t, name).sigmoid().to(t.dtype)
        for name, t in lab.subject.values.items()
        if is_constant(t) and t.requires_grad and t.numel() > 1
    }
    if not weights and not values:
        return None
    label = f"constants such as {next(iter(values | weights))} hold varied values"
    return varied(lab, label, values, lambda: set_weights(lab, weights))


@once
def training(lab: Lab) -> Lab | None:
    if not lab.has_own_backward or all(module.training for module in lab.subject.roots()):
        return None
    weights = trained_weights(lab)

    def vary() -> None:
        set_weights(lab, weights)
        lab.subject.train(True)

    return varied(lab, "the module is in train()", {}, vary)


@once
def enlarged(lab: Lab) -> Lab | None:
    """A clamp or a cap may act only here."""
    values = {n: with_peak(t, 64) for n, t in lab.subject.values.items() if is_signed(t)}
    if not values or lab.dtype not in (torch.float32, torch.float64):
        return None
    return varied(lab, "the arguments are scaled up to 64", values)


def with_peak(tensor: Tensor, peak: float) -> Tensor:
    return tensor.detach() * (peak / tensor.detach().abs().max())
