"""What a loss costs, forward and backward, when its logits are a temporary."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from badgrad.measure.meters import milliseconds
from badgrad.measure.traffic import count_traffic

Loss = Callable[[Tensor, Tensor], Tensor]


def count_costs(loss_fn: Loss, logits: Tensor, target: Tensor) -> dict[str, object]:
    """Traffic and peak memory in units of the logits' size, and host syncs."""
    costs: dict[str, object] = {}
    for column, scale in ("passes", 1.0), ("passes, scaled loss", 0.5):
        step = _prepare_step(loss_fn, logits, target, scale)
        with count_traffic() as traffic:
            step()
        costs[column] = round(traffic.bytes_moved / logits.nbytes, 1)
    peak = round(traffic.peak_bytes / logits.nbytes, 1)
    return costs | {"peak memory": peak, "host syncs": traffic.host_syncs}


def time_costs(loss_fn: Loss, logits: Tensor, target: Tensor) -> dict[str, object]:
    """On a GPU, with and without a loss scale."""
    return {
        column: milliseconds(partial(_prepare_step, loss_fn, logits, target, scale))
        for column, scale in (("ms", 1.0), ("ms, scaled loss", 0.5))
    }


def _prepare_step(
    loss_fn: Loss, logits: Tensor, target: Tensor, scale: float
) -> Callable[[], object]:
    """One forward and backward, on a copy that is made now and then handed over."""
    copy = [logits.detach().requires_grad_().clone()]
    edge = get_gradient_edge(copy[0])
    return lambda: torch.autograd.grad(loss_fn(copy.pop(), target) * scale, [edge])
