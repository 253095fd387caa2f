"""The context in which every Triton kernel of the package is launched."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import torch
import triton
from torch import Tensor

from badgrad.measure.interpreter import arguments_freed, loop_bounds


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
    """Make the interpreter behave like a GPU: silent on infinities, and holding no memory."""
    with arguments_freed(), np.errstate(all="ignore"), loop_bounds():
        yield
