"""What a cast to FP8 costs, and a step of a layer that uses it."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from badgrad.reader.timing import milliseconds
from badgrad.reader.traffic import count_traffic

CastFunction = Callable[[Tensor, torch.dtype, bool], object]


def count_cast(cast: CastFunction, x: Tensor) -> dict[str, object]:
    """Memory traffic and host syncs of casting `x` to both layouts."""
    with count_traffic() as traffic:
        cast(x, torch.float8_e4m3fn, True)
    per_element = round(traffic.bytes_moved / x.numel(), 1)
    return {"bytes moved per element": per_element, "host syncs": traffic.host_syncs}


def time_cast(cast: CastFunction, x: Tensor) -> str:
    return milliseconds(lambda: partial(cast, x, torch.float8_e4m3fn, True))


def time_step(layer: nn.Module, x: Tensor, microbatches: int) -> str:
    """Forward and backward of each microbatch."""
    x = x.detach().requires_grad_()
    grad = torch.randn_like(layer(x))

    def step() -> None:
        for _ in range(microbatches):
            torch.autograd.grad(layer(x), [x, *layer.parameters()], grad)

    return milliseconds(lambda: step)
