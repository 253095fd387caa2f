"""The memory of the fine-tune benchmark's step, simulated on tensors that have no data."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

import torch
from triton import JITFunction
from triton.runtime.interpreter import InterpretedFunction

import badgrad
from badgrad.bench.ops.fine_tune import OPTIMIZER, empty_llama, liger
from badgrad.bench.results import OURS, Case
from badgrad.estimator.memory_estimate import MemoryEstimate
from badgrad.measure.quiet import without_warnings

CHANGES: dict[str, Any] = {OURS: badgrad.patch, "Liger": liger, "stock": lambda model: model}


@contextmanager
def without_values() -> Iterator[None]:
    """Skip Liger's kernels, which allocate nothing, and answer its two questions about values.

    It asks how many labels count, and whether the loss's gradient is 1.
    """
    with (
        patch.object(JITFunction, "run", lambda *_, **__: None),
        patch.object(InterpretedFunction, "run", lambda *_, **__: None),
        patch.object(torch._subclasses.FakeTensor, "item", lambda _: 1),
        patch.object(torch, "equal", lambda *_: True),
    ):
        yield


@contextmanager
def quietly() -> Iterator[None]:
    """Liger lists the back ends that it lacks, and uses names that transformers deprecates."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with without_warnings():
            yield
    finally:
        logging.disable(before)


def simulate(case: Case, contender: str) -> MemoryEstimate:
    """With the CPU's kernels, so that every machine gets the same answer."""
    tokens = torch.zeros(case.sizes, dtype=torch.long)

    def loss_fn(model: Any, batch: Any) -> Any:
        return CHANGES[contender](model)(**batch).loss

    with quietly(), without_values() if contender == "Liger" else nullcontext():
        return badgrad.estimate_memory(
            empty_llama(case).to(getattr(torch, case.dtype)),
            {"input_ids": tokens, "labels": tokens},
            loss_fn=loss_fn,
            optimizer=OPTIMIZER,
            device="cpu",
        )


def memory_row(estimate: MemoryEstimate) -> dict[str, float]:
    """In GiB. The step's own share is what `badgrad bench` calls its peak memory."""
    resting = next(moment.total for moment in estimate.timeline if moment.step == 2)
    return {
        "peak GiB": estimate.peak / 2**30,
        "without weights and optimizer": (estimate.peak - resting) / 2**30,
    }
