"""Measure real training steps, by means that share nothing with the estimator."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.autograd.profiler import profile


def train(
    model: nn.Module,
    batch: Any,
    loss_fn: Callable[[nn.Module, Any], Tensor],
    optimizer: Callable[..., torch.optim.Optimizer] = torch.optim.AdamW,
    autocast: torch.dtype | None = None,
) -> None:
    """Two steps of an ordinary loop."""
    stepper = optimizer(model.parameters())
    device = next(model.parameters()).device
    for _ in range(2):
        with torch.autocast(device.type, autocast, enabled=autocast is not None):
            loss = loss_fn(model, batch)
        loss.backward()
        stepper.step()
        stepper.zero_grad()


def peak_allocated(run: Callable[[], object], device: str) -> int:
    """The most bytes that the device's allocator had handed to `run` at one time."""
    if device == "cuda":
        run()  # cuBLAS takes its workspaces on first use, and keeps them.
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return torch.cuda.max_memory_allocated() - before
    gc.collect()
    # The CPU's allocator keeps no totals, but it reports each call to the profiler.
    with patch.dict(os.environ, KINETO_LOG_LEVEL="6"), profile(profile_memory=True) as profiler:
        run()
        gc.collect()
    results: Any = profiler.kineto_results
    events = [event for event in results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return int(max(accumulate(event.nbytes() for event in events)))


@contextmanager
def gpu_memory_cap(allowance: int) -> Iterator[None]:
    """Let this process reserve only `allowance` more bytes, as if the card were smaller."""
    gc.collect()
    torch.cuda.empty_cache()
    capacity = torch.cuda.mem_get_info()[1]
    before = torch.cuda.get_per_process_memory_fraction()
    fraction = (torch.cuda.memory_reserved() + allowance) / capacity
    torch.cuda.set_per_process_memory_fraction(fraction)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(before)
