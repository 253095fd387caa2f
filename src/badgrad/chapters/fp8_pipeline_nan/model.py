"""The small model, data and training loop that the FP8 chapter runs under each schedule."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from badgrad.chapters.fp8_pipeline_nan.delayed import DelayedLinear

TOKENS, WIDTH = 32, 32  # Of one microbatch.
NAN_BYTE = 0xFF

LayerType = Callable[[int, int], nn.Module]
# Takes a batch and its targets, accumulates gradients, and returns each microbatch's loss.
Step = Callable[[Tensor, Tensor], list[Tensor]]


@dataclass(frozen=True)
class Setup:
    schedule: str = "1F1B"  # Or "interleaved", "GPipe" or "tensor parallel".
    recompute: str | None = "reentrant"  # Or "non-reentrant".
    microbatches: int = 4
    steps: int = 1
    zeroed_memory: bool = False  # Otherwise, new memory holds NAN_BYTE.
    flag_clears_itself: bool = False  # Otherwise, recomputation sees what its forward saw.

    @property
    def stages(self) -> int:
        return 4 if self.schedule == "interleaved" else 2


class Event(NamedTuple):
    kind: str  # "F" for forward, "R" for recomputation, "B" for backward.
    stage: int
    microbatch: int
    read_unfilled: bool = False


class Run(NamedTuple):
    losses: Tensor  # (steps, microbatches)
    grads: Tensor  # (steps, parameters)
    weights: Tensor  # (steps, parameters), before each step
    traces: list[list[Event]]  # The first step's events, by rank.


@contextmanager
def poisoned_memory() -> Iterator[None]:
    """Deterministic mode fills `torch.empty` with the largest integer, or with NaN."""
    enabled = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(enabled, warn_only=warn_only)


def caches(module: nn.Module) -> list[Tensor]:
    return [buffer for buffer in module.buffers() if buffer.dtype == torch.uint8]


class SumOverRanks(torch.autograd.Function):
    """Tensor parallelism sums a block's output in forward, and its input's gradient later."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, in_forward: bool) -> Tensor:
        ctx.in_forward, x = in_forward, x.clone()
        if in_forward:
            dist.all_reduce(x)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        if not ctx.in_forward:
            dist.all_reduce(grad := grad.clone())
        return grad, None


class LoggedMlp(nn.Module):
    """The weights of a residual MLP, and a way to run it that logs each pass."""

    def __init__(
        self, index: int, layer: LayerType, setup: Setup, trace: list[Event], sharded: bool
    ) -> None:
        super().__init__()
        self.index, self.setup, self.trace, self.sharded = index, setup, trace, sharded
        self.calls = 0
        generator = torch.Generator().manual_seed(index)
        embed, up, down = (
            torch.randn(rows * WIDTH, cols * WIDTH, generator=generator) / (cols * WIDTH) ** 0.5
            for rows, cols in [(1, 1), (2, 1), (1, 2)]
        )
        if sharded:
            rank, ranks = dist.get_rank(), dist.get_world_size()
            up, down = up.chunk(ranks, 0)[rank], down.chunk(ranks, 1)[rank].contiguous()
        # A reentrant checkpoint gives no gradients unless its input requires one.
        self.embed = nn.Parameter(embed) if index == 0 else None
        self.up, self.down = self._holding(up, layer), self._holding(down, layer)

    def _holding(self, weight: Tensor, layer: LayerType) -> nn.Module:
        with poisoned_memory():
            module = layer(weight.shape[1], weight.shape[0])
        module.weight = nn.Parameter(weight)
        module.register_parameter("bias", None)
        for cache in caches(module) if self.setup.zeroed_memory else []:
            cache.zero_()
        return module

    def mlp(self, x: Tensor, microbatch: int, first: bool, phase: str) -> Tensor:
        again = phase == "recompute"
        unfilled = not first and any(bool((c == NAN_BYTE).all()) for c in caches(self.up)[:1])
        self.trace.append(Event("R" if again else "F", self.index, microbatch, unfilled))
        y = self._residual(x, first, phase)
        if y.requires_grad:
            y.register_hook(lambda _: self.trace.append(Event("B", self.index, microbatch)))
        return y

    def _residual(self, x: Tensor, first: bool, phase: str) -> Tensor:
        flags: tuple[object, ...] = (first,)
        if isinstance(self.up, DelayedLinear):
            flags = first, phase
        elif isinstance(self.up, nn.Linear):
            flags = ()
        hidden = SumOverRanks.apply(x, False) if self.sharded else x
        hidden = self.down(nn.functional.gelu(self.up(hidden, *flags)), *flags)
        y: Tensor = x + (SumOverRanks.apply(hidden, True) if self.sharded else hidden)
        return y


def train(
    stages: Sequence[LoggedMlp], step: Step, device: torch.device, follow: Run | None = None
) -> Run:
    """Fit a fixed random function. With `follow`, each step starts from that run's weights."""
    setup, trace = stages[0].setup, stages[0].trace
    parameters = [parameter for stage in stages for parameter in stage.parameters()]
    optimizer = torch.optim.AdamW(parameters, lr=0.01, fused=True)
    generator = torch.Generator().manual_seed(100)
    teacher = torch.randn(WIDTH, WIDTH, generator=generator) / WIDTH**0.5
    losses, grads, weights = [], [], []
    for number in range(setup.steps):
        if follow:
            vector_to_parameters(follow.weights[number].to(device, copy=True), parameters)
        weights.append(parameters_to_vector(parameters).detach())
        x = torch.randn(setup.microbatches * TOKENS, WIDTH, generator=generator)
        y = (x @ teacher).tanh()
        optimizer.zero_grad()
        losses.append([loss.item() for loss in step(x.to(device), y.to(device))])
        grads.append(parameters_to_vector(cast(Tensor, p.grad) for p in parameters))
        optimizer.step()
    events = trace[: len(trace) // setup.steps]
    return Run(
        torch.tensor(losses), torch.stack(grads).cpu(), torch.stack(weights).cpu(), [events]
    )


def gather(run: Run) -> Run:
    """Join the two ranks' runs. The losses are those of the last rank."""
    runs: list[Any] = [None, None]
    dist.all_gather_object(runs, run)
    grads = torch.cat([run.grads for run in runs], dim=1)
    weights = torch.cat([run.weights for run in runs], dim=1)
    return Run(runs[-1].losses, grads, weights, [run.traces[0] for run in runs])
