"""What one rank sees under DDP: the events of a step, and what a step costs."""

import math
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

from badgrad.reader.language_model import next_character_loss


def watch(ddp: DistributedDataParallel) -> list[str]:
    """A list that grows as forwards start, gradients arrive and all-reduces start."""
    events: list[str] = []
    ddp.register_forward_pre_hook(lambda *_: events.append("forward"))
    for name, parameter in ddp.module.named_parameters():
        if parameter.requires_grad and name.endswith(".weight"):
            event = f"{name.removesuffix('.weight')} gradient"
            parameter.register_hook(lambda _, event=event: events.append(event))

    # DDP reads these annotations, and refuses any others.
    def reduce(
        group: Any,
        bucket: dist.GradBucket,  # type: ignore[name-defined]
    ) -> torch.futures.Future[Tensor]:
        events.append("all-reduce")
        return allreduce_hook(group, bucket)

    ddp.register_comm_hook(ddp.process_group, reduce)
    return events


def flat_gradient(model: nn.Module) -> Tensor:
    """Every parameter's gradient in one vector, with zeros where there is none."""
    grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in model.parameters()]
    return torch.cat([grad.ravel() for grad in grads])


def step_cost(ddp: DistributedDataParallel, windows: Tensor) -> dict[str, object]:
    """A table row: what one step of a language model sends over gloo, and what it copies."""
    for _ in range(2):  # DDP settles its buckets in the first steps.
        next_character_loss(ddp, windows).backward()
    outputs: list[Tensor] = []
    hooks = [
        module.register_forward_hook(lambda _, __, output: outputs.append(output))
        for module in (ddp.module, ddp)
    ]
    # A communication hook would miss the all-reduce that is not a bucket's.
    with torch.autograd.profiler.profile(record_shapes=True) as profile:
        next_character_loss(ddp, windows).backward()
    for hook in hooks:
        hook.remove()
    sent = [e.input_shapes[0] for e in profile.function_events if e.name == "gloo:all_reduce"]
    inner, outer = outputs
    return {
        "all-reduces": len(sent),
        "numbers sent": sum(map(math.prod, sent)),
        "output bytes copied": 0 if inner.data_ptr() == outer.data_ptr() else outer.nbytes,
    }
