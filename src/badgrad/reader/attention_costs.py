"""The time of a forward and backward pass on a GPU."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from badgrad.reader.timing import milliseconds


def time_step(model: Callable[..., Tensor], inputs: Sequence[Tensor], *, compiled: bool) -> str:
    """Compiling happens in the warm-up, and is left out."""
    weights = list(model.parameters()) if isinstance(model, torch.nn.Module) else []
    if compiled:
        torch.compiler.reset()  # Or an earlier shape would make this one dynamic.
        model = torch.compile(model, fullgraph=True)
    upstream = torch.randn_like(model(*inputs))

    def step() -> None:
        torch.autograd.grad(model(*inputs), [*inputs, *weights], upstream)

    return milliseconds(lambda: step)
