"""What a benchmark consists of, and the pieces that several are built from."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from badgrad.bench.results import Case

# A forward and backward pass. It returns the output, the input's gradient, then the weights'.
Step = Callable[[], Sequence[Tensor]]


@dataclass(frozen=True)
class Trial:
    """A contender with its data. `prepare` is not timed, and the step it returns runs once."""

    prepare: Callable[[], Step]
    count_saved: Callable[[], int] | None = None


Build = Callable[[Case, Sequence[Tensor]], Trial]


@dataclass(frozen=True)
class Benchmark:
    """`reference` gets the inputs in float32. `work` is in the units of the rate `limit`."""

    cases: Sequence[Case]
    toy_cases: Sequence[Case]
    make_inputs: Callable[[Case], Sequence[Tensor]]
    reference: Build
    contenders: Mapping[str, Build]
    tolerance: float
    limit: str
    work: Callable[[Case], int]
    steps: int


def compiled(function: Callable[..., Any]) -> Any:
    """At its best: specialised to the shape, and an error rather than a graph break."""
    return torch.compile(function, fullgraph=True, dynamic=False)


def module_inputs(module: nn.Module, x: Tensor, out_features: int) -> list[Tensor]:
    """The input, an upstream gradient, and the module's random weights as one vector."""
    upstream = torch.randn(*x.shape[:-1], out_features)
    return [x, upstream, nn.utils.parameters_to_vector(module.parameters()).detach()]


def module_trial(
    module: nn.Module, inputs: Sequence[Tensor], *, compile: bool = False,
    microbatches: int = 1, scope: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Trial:  # fmt: skip
    """Weights are copied in order, so a packed and an unpacked layout get the same ones."""
    x, upstream, weights = inputs
    x = x.detach().requires_grad_()
    parameters = list(module.to(x).parameters())
    pieces = weights.split([parameter.numel() for parameter in parameters])
    for parameter, piece in zip(parameters, pieces, strict=True):
        parameter.detach().copy_(piece.view_as(parameter))
    forward = compiled(module) if compile else module

    def microbatch() -> Sequence[Tensor]:
        output = forward(x)
        return output.detach(), *torch.autograd.grad(output, [x, *parameters], upstream)

    def step() -> Sequence[Tensor]:
        with scope():
            for _ in range(microbatches - 1):
                microbatch()
            return microbatch()

    return Trial(lambda: step)
