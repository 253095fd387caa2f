"""The time of a forward and backward pass on a GPU."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from triton.testing import do_bench


def time_step(
    model: Callable[..., Tensor], inputs: Sequence[Tensor], *, compiled: bool
) -> tuple[float, float, float]:
    """Milliseconds: the median, then the 20th and 80th percentiles. Compiling is left out."""
    weights = list(model.parameters()) if isinstance(model, torch.nn.Module) else []
    if compiled:
        torch.compiler.reset()  # Or an earlier shape would make this one dynamic.
        model = torch.compile(model, fullgraph=True)
    upstream = torch.randn_like(model(*inputs))

    def step() -> None:
        torch.autograd.grad(model(*inputs), [*inputs, *weights], upstream)

    step()
    median, low, high = do_bench(step, warmup=200, rep=1000, quantiles=[0.5, 0.2, 0.8])
    return median, low, high
