"""Gradients that backward adds into a tensor of its own, such as Megatron's `main_grad`."""

import torch
from torch import Tensor

from badgrad.checker.state import Snapshot
from badgrad.checker.tensors import distance, norm, relative
from badgrad.measure.ambient import parameters_of

FLAG = "grad_added_to_main_grad"  # If it is set, `.grad` holds only a placeholder.


def take_gradient(weight: Tensor, state: Snapshot) -> Tensor | None:
    """What backward left for the optimizer. It is cleared, as the next step would."""
    gradient = None if weight.grad is None else weight.grad.clone()
    weight.grad = None
    for accumulator in _accumulators(weight, state):
        saved = state.tensors.get(id(accumulator))
        start = torch.zeros_like(accumulator) if saved is None else saved.values
        start = start[tuple(map(slice, accumulator.shape))]  # `ragged` shrinks the weights.
        if not distance(accumulator, start):
            continue
        added = (accumulator - start).detach().to(weight.dtype)
        is_main = accumulator is getattr(weight, "main_grad", None)
        accumulator.data.copy_(start)
        if gradient is None or not norm(gradient) or getattr(weight, FLAG, False):
            gradient = added
        elif is_main and relative(added, gradient) > 0.01:
            gradient = gradient + added  # A tied weight may use both.
        for name, value in vars(weight).items():
            if "grad" in name and isinstance(value, bool):
                vars(weight)[name] = state.tensors[id(weight)].attributes.get(name, False)
    return gradient


def _accumulators(weight: Tensor, state: Snapshot) -> list[Tensor]:
    named = dict(vars(weight))
    if (module := state.owners.get(id(weight))) is not None:
        alike = [p for p in parameters_of(module, recurse=False) if p.shape == weight.shape]
        if len(alike) == 1:
            named |= vars(module) | dict(module.named_buffers(recurse=False))
    return [
        value
        for name, value in named.items()
        if "grad" in name and isinstance(value, Tensor) and value.is_floating_point()
        if value.shape == weight.shape and value is not weight
    ]
