"""Train the FP8 chapter's model on real ranks, under PyTorch's own pipeline schedules."""

from collections.abc import Mapping
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed import pipelining
from torch.nn.functional import mse_loss

from badgrad.chapters.fp8_pipeline_nan.delayed import FaultyLinear, PatchedLinear
from badgrad.chapters.fp8_pipeline_nan.model import (
    TOKENS,
    WIDTH,
    Event,
    LayerType,
    Run,
    Setup,
    Stage,
    Step,
    train,
)
from badgrad.fixes.fp8_linear import Fp8Linear

Key = TypeVar("Key")

LAYERS: dict[str, LayerType] = {
    layer.__name__: layer for layer in (FaultyLinear, PatchedLinear, Fp8Linear, nn.Linear)
}
SCHEDULES: dict[str, Any] = {
    "1F1B": pipelining.Schedule1F1B,
    "GPipe": pipelining.ScheduleGPipe,
    "interleaved": pipelining.ScheduleInterleaved1F1B,
}
REPORTED = {
    "pipeline, recompute": Setup(),
    "no recompute": Setup(recompute=None),
    # Schedule1F1B refuses a single microbatch, for which GPipe's order is the same.
    "one microbatch": Setup("GPipe", microbatches=1),
    "tensor parallel": Setup("tensor parallel"),
}


def report(device: torch.device, layer: str = "FaultyLinear") -> dict[str, list[float]]:
    """The microbatch losses of the report's four configurations."""
    runs = run_jobs(device, {name: (layer, setup) for name, setup in REPORTED.items()})
    return {name: [round(x, 2) for x in run.losses[0].tolist()] for name, run in runs.items()}


def run_jobs(device: torch.device, jobs: Mapping[Key, tuple[str, Setup]]) -> dict[Key, Run]:
    """Run each (layer name, set-up). Every rank returns the results of all."""
    if unknown := {layer for layer, _ in jobs.values()} - LAYERS.keys():
        raise ValueError(f"layer must be one of {', '.join(LAYERS)}, got {min(unknown)!r}")
    if dist.get_world_size() != 2:
        raise ValueError(f"this worker needs 2 ranks, got {dist.get_world_size()}")
    return {key: _run(device, LAYERS[layer], setup) for key, (layer, setup) in jobs.items()}


def _run(device: torch.device, layer: LayerType, setup: Setup) -> Run:
    sharded = setup.schedule == "tensor parallel"
    indices = range(setup.stages) if sharded else range(dist.get_rank(), setup.stages, 2)
    trace: list[Event] = []
    stages = [Stage(index, layer, setup, trace, sharded).to(device) for index in indices]
    step = _accumulating(stages) if sharded else _pipelined(stages, setup, device)
    runs: list[Any] = [None, None]
    dist.all_gather_object(runs, train(stages, step, device))
    grads = torch.cat([run.grads for run in runs], dim=1)
    weights = torch.cat([run.weights for run in runs], dim=1)
    return Run(runs[-1].losses, grads, weights, [run.traces[0] for run in runs])


def _accumulating(stages: list[Stage]) -> Step:
    model = nn.Sequential(*stages)

    def step(x: Tensor, y: Tensor) -> list[Tensor]:
        losses = []
        for inputs, targets in zip(x.split(TOKENS), y.split(TOKENS), strict=True):
            losses.append(mse_loss(model(inputs), targets))
            losses[-1].backward()
        return losses

    return step


def _pipelined(stages: list[Stage], setup: Setup, device: torch.device) -> Step:
    def example(requires_grad: bool) -> Tensor:
        return torch.zeros(TOKENS, WIDTH, device=device, requires_grad=requires_grad)

    # Without examples, a stage finds its shapes by an extra forward, which uses up the flag.
    wrapped = [
        pipelining.PipelineStage(
            stage, stage.index, setup.stages, device, example(stage.index > 0), example(True)
        )
        for stage in stages
    ]
    schedule = SCHEDULES[setup.schedule](
        wrapped if len(wrapped) > 1 else wrapped[0],
        setup.microbatches,
        loss_fn=mse_loss,
        scale_grads=False,
    )

    def step(x: Tensor, y: Tensor) -> list[Tensor]:
        losses: list[Tensor] = []
        if dist.get_rank() == 0:
            schedule.step(x)
        else:
            schedule.step(target=y, losses=losses)
        return losses

    return step
