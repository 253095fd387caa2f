"""The context in which every Triton kernel of the package is launched."""

import gc
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import torch
import triton
from torch import Tensor

from badgrad.measure.interpreter import loop_bounds


def launch_device(kernel: object, tensor: Tensor) -> AbstractContextManager[object]:
    """A context in which `kernel` runs on the device of `tensor`, or an error that says how."""
    if not isinstance(kernel, triton.JITFunction):
        return interpreted_launch()
    if not tensor.is_cuda:
        raise RuntimeError(
            f"This Triton kernel needs CUDA tensors, got tensors on {tensor.device}. To run it "
            "on the CPU, slowly, set TRITON_INTERPRET=1 before Python imports Triton."
        )
    # Triton launches on the current device, wherever the tensors are.
    return torch.cuda.device(tensor.device)


@contextmanager
def interpreted_launch() -> Iterator[None]:
    """Make the interpreter behave as a GPU does: silent on infinities, and holding no memory.

    It leaves its arguments' storages in a reference cycle. Pausing the collector keeps that
    cycle in the youngest generation, where freeing it is quick.
    """
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        with np.errstate(all="ignore"), loop_bounds():
            yield
    finally:
        gc.collect(0)
        if was_collecting:
            gc.enable()
