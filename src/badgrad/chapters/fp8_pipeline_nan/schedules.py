"""Train the FP8 chapter's model on real ranks, under PyTorch's own pipeline schedules."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed import pipelining
from torch.nn.functional import mse_loss
from torch.utils.checkpoint import checkpoint

from badgrad.chapters.fp8_pipeline_nan.delayed import FaultyLinear, PatchedLinear
from badgrad.chapters.fp8_pipeline_nan.model import (
    TOKENS,
    WIDTH,
    Event,
    LayerType,
    LoggedMlp,
    Run,
    Setup,
    Step,
    gather,
    train,
)
from badgrad.fixes.fp8_linear import Fp8Linear

LAYERS: dict[str, LayerType] = {
    kind.__name__: kind for kind in (FaultyLinear, PatchedLinear, Fp8Linear, nn.Linear)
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


class Stage(LoggedMlp):
    """A checkpointed MLP, which tells its two layers which microbatch and pass this is."""

    def forward(self, x: Tensor) -> Tensor:
        microbatch = self.calls % self.setup.microbatches
        self.calls += 1
        phases = iter(["forward", "recompute"] if self.setup.recompute else ["plain"])

        def body(x: Tensor) -> Tensor:
            phase = next(phases)
            cleared = phase == "recompute" and self.setup.flag_clears_itself
            first = microbatch == 0 and not cleared
            return self.mlp(x, microbatch, first, phase)

        x = x if self.embed is None else x @ self.embed
        if not self.setup.recompute:
            return body(x)
        y: Tensor = checkpoint(body, x, use_reentrant=self.setup.recompute == "reentrant")
        return y


def wrap_stage(stage: Stage, device: torch.device) -> pipelining.PipelineStage:
    # Without examples, a stage finds its shapes by an extra forward, taken for microbatch 0.
    x = torch.zeros(TOKENS, WIDTH, device=device, requires_grad=stage.index > 0)
    y = torch.zeros(TOKENS, WIDTH, device=device, requires_grad=True)
    return pipelining.PipelineStage(stage, stage.index, stage.setup.stages, device, x, y)


def pipeline_step(stages: list[Stage], setup: Setup, device: torch.device) -> Step:
    wrapped = [wrap_stage(stage, device) for stage in stages]
    schedule = SCHEDULES[setup.schedule](
        wrapped if len(wrapped) > 1 else wrapped[0],
        setup.microbatches,
        loss_fn=mse_loss,
        scale_grads=False,
    )

    def step(x: Tensor, y: Tensor) -> list[Tensor]:
        losses: list[Tensor] = []
        if dist.get_rank() == 0:
            schedule.step(x)  # Runs every microbatch's forward and backward.
        else:
            schedule.step(target=y, losses=losses)
        return losses

    return step


def tensor_parallel_step(stages: list[Stage]) -> Step:
    model = nn.Sequential(*stages)

    def step(x: Tensor, y: Tensor) -> list[Tensor]:
        losses = []
        for inputs, targets in zip(x.split(TOKENS), y.split(TOKENS), strict=True):
            losses.append(mse_loss(model(inputs), targets))
            losses[-1].backward()  # Before the next microbatch's forward.
        return losses

    return step


def train_on_rank(device: torch.device, layer: LayerType, setup: Setup) -> Run:
    """Build this rank's stages from `layer`, and train them."""
    sharded = setup.schedule == "tensor parallel"
    indices = range(setup.stages) if sharded else range(dist.get_rank(), setup.stages, 2)
    trace: list[Event] = []
    stages = [Stage(index, layer, setup, trace, sharded).to(device) for index in indices]
    step = tensor_parallel_step(stages) if sharded else pipeline_step(stages, setup, device)
    return gather(train(stages, step, device))


def run_jobs(
    device: torch.device, jobs: Mapping[Any, tuple[LayerType, Setup]]
) -> dict[Any, Run]:
    """Run each (layer, set-up). Every rank returns the results of all."""
    if dist.get_world_size() != 2:
        raise ValueError(f"this worker needs 2 ranks, got {dist.get_world_size()}")
    return {key: train_on_rank(device, layer, setup) for key, (layer, setup) in jobs.items()}


def report(device: torch.device, layer: str = "FaultyLinear") -> dict[str, list[float]]:
    """The microbatch losses of the report's four configurations."""
    if layer not in LAYERS:
        raise ValueError(f"layer must be one of {', '.join(LAYERS)}, got {layer!r}")
    runs = run_jobs(device, {name: (LAYERS[layer], setup) for name, setup in REPORTED.items()})
    return {name: [round(x, 2) for x in run.losses[0].tolist()] for name, run in runs.items()}
