"""The memory that real steps take, by means that share nothing with the estimator."""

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

from badgrad.measure.meters import Meter


def saved_bytes(block: nn.Module, x: Tensor) -> int:
    """The memory that a forward keeps for backward, less the parameters. Views count once."""
    storages = {}

    def note(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        block(x)
    parameters = {parameter.untyped_storage().data_ptr() for parameter in block.parameters()}
    return sum(storage.nbytes() for at, storage in storages.items() if at not in parameters)


def peak_allocated(run: Callable[[], object], device: str) -> int:
    """The most bytes that the device's allocator had handed to `run` at one time."""
    if device == "cuda":
        run()  # cuBLAS takes its workspaces on first use, and keeps them.
        gc.collect()
        return Meter().peak_bytes(run)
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
