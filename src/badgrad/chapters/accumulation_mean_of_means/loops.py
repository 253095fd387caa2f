"""Ways to accumulate a step's gradient, in one process or on data-parallel ranks."""

from collections.abc import Sequence
from contextlib import nullcontext

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

Batch = tuple[Tensor, Tensor]  # Inputs and their labels, each (rows, tokens).


def loss_of(model: nn.Module, batch: Batch, reduction: str) -> Tensor:
    inputs, labels = batch
    return F.cross_entropy(model(inputs).flatten(0, 1), labels.ravel(), reduction=reduction)


def mean_of_means(model: nn.Module, microbatches: Sequence[Batch]) -> Tensor:
    losses = []
    for batch in microbatches:
        loss = loss_of(model, batch, "mean") / len(microbatches)  # The bug.
        loss.backward()
        losses.append(loss.detach())
    return torch.stack(losses).sum()


def count_tokens(microbatches: Sequence[Batch]) -> Tensor:
    return torch.stack([(labels != -100).sum() for _, labels in microbatches]).sum()


def token_mean(model: nn.Module, microbatches: Sequence[Batch]) -> Tensor:
    tokens = count_tokens(microbatches).clamp(min=1)
    losses = []
    for batch in microbatches:
        loss = loss_of(model, batch, "sum") / tokens
        loss.backward()
        losses.append(loss.detach())
    return torch.stack(losses).sum()


def token_mean_across_ranks(
    model: DistributedDataParallel, microbatches: Sequence[Batch]
) -> Tensor:
    tokens = count_tokens(microbatches)
    dist.all_reduce(tokens)
    # DDP averages the ranks' gradients, and we need their sum.
    divisor = tokens.clamp(min=1) / dist.get_world_size()
    losses = []
    for index, batch in enumerate(microbatches, start=1):
        with nullcontext() if index == len(microbatches) else model.no_sync():
            loss = loss_of(model, batch, "sum") / divisor
            loss.backward()
        losses.append(loss.detach())
    return torch.stack(losses).sum()  # Average this over the ranks before you log it.


def flat_gradient(model: nn.Module) -> Tensor:
    return torch.cat([p.grad.ravel() for p in model.parameters() if p.grad is not None])
