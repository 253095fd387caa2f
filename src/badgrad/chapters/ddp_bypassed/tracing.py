"""What one rank sees under DDP: the events of a step, and its distance from rank 0."""

from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parameters_to_vector


@dataclass
class Trace:
    events: list[str] = field(default_factory=list)
    bytes_sent: int = 0


def watch(ddp: DistributedDataParallel) -> Trace:
    """Record the wrapper's forward, the embedding's and the head's work, and all-reduces."""
    trace = Trace()
    note = trace.events.append
    ddp.register_forward_pre_hook(lambda *_: note("DDP forward starts"))
    ddp.register_forward_hook(lambda *_: note("DDP forward ends"))
    for name in "embed", "head":
        layer = ddp.module.get_submodule(name)
        layer.register_forward_hook(lambda *_, name=name: note(f"{name} runs"))
        if (weight := layer.get_parameter("weight")).requires_grad:
            weight.register_hook(lambda _, name=name: note(f"{name} gradient"))

    # DDP reads these annotations, and refuses any others.
    def reduce(
        group: Any,
        bucket: dist.GradBucket,  # type: ignore[name-defined]
    ) -> torch.futures.Future[Tensor]:
        note("all-reduce")
        trace.bytes_sent += bucket.buffer().nbytes
        return allreduce_hook(group, bucket)

    ddp.register_comm_hook(None, reduce)
    return trace


def flat_gradient(model: nn.Module) -> Tensor:
    return torch.cat([p.grad.ravel() for p in model.parameters() if p.grad is not None])


def distance_from_rank_0(model: nn.Module) -> float:
    """Relative, in the Euclidean norm. Every rank must call it."""
    mine = parameters_to_vector(model.parameters()).detach()
    first = mine.clone()
    dist.broadcast(first, src=0)
    return float((mine - first).norm() / first.norm())
