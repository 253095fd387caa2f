"""Ways to accumulate a step's gradient, and a worker that runs them on data-parallel ranks."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from badgrad.reader.language_model import LanguageModel

Batch = tuple[Tensor, Tensor]  # Inputs and their labels, each (rows, tokens).


def loss_of(model: nn.Module, batch: Batch, reduction: str) -> Tensor:
    inputs, labels = batch
    return F.cross_entropy(model(inputs).flatten(0, 1), labels.ravel(), reduction=reduction)


def mean_of_means(model: nn.Module, microbatches: Sequence[Batch]) -> Tensor:
    losses = []
    for batch in microbatches:
        loss = loss_of(model, batch, "mean") / len(microbatches)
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


def loop_gradients(
    device: torch.device, splits: dict[str, list[list[Batch]]]
) -> dict[str, dict[str, Tensor]]:
    """Each loop's gradient under DDP, for each split: a list of microbatches for each rank."""
    model = DistributedDataParallel(LanguageModel().to(device))
    loops: list[Callable[..., Tensor]] = [mean_of_means, token_mean, token_mean_across_ranks]
    results: dict[str, dict[str, Tensor]] = {name: {} for name in splits}
    for name, shares in splits.items():
        mine = [(x.to(device), labels.to(device)) for x, labels in shares[dist.get_rank()]]
        for loop in loops:
            model.zero_grad()
            loop(model, mine)
            results[name][loop.__name__] = flat_gradient(model)
    return results
