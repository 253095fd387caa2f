"""What a SwiGLU block saves, moves and multiplies in a training step, and Liger's block."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock, patch

import numpy as np
import torch
import triton.language as tl
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode
from triton.runtime import interpreter

from badgrad.bench.meters import Meter
from badgrad.reader.timing import milliseconds
from badgrad.reader.traffic import count_traffic


def liger_block(in_features: int, hidden_features: int) -> nn.Module:
    """Liger's block, which has no biases. Interpreting it needs `float_arguments`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")  # No progress bar is drawn.
        from liger_kernel.transformers.swiglu import LigerSwiGLUMLP

    sizes = {"hidden_size": in_features, "intermediate_size": hidden_features}
    block: nn.Module = LigerSwiGLUMLP(SimpleNamespace(hidden_act="silu", **sizes))
    return block


@contextmanager
def float_arguments() -> Iterator[None]:
    """Have Triton's interpreter pass a Python float as a GPU does: as a float32 scalar."""
    convert = interpreter._implicit_cvt

    def convert_floats_too(argument: Any) -> Any:
        if not isinstance(argument, float):
            return convert(argument)
        scalar = interpreter.TensorHandle(np.array([argument], np.float32), tl.float32)
        return tl.tensor(scalar, tl.float32)

    with patch.object(interpreter, "_implicit_cvt", convert_floats_too):
        yield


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


def checkpointed_flops(block: nn.Module, x: Tensor) -> int:
    """The matrix arithmetic of a step under a non-reentrant checkpoint."""
    counter = FlopCounterMode(display=False)
    # The counter hooks every module, and SwiGLU calls a hooked layer instead of fusing it.
    counter.mod_tracker = MagicMock(parents={"Global"})
    with counter:
        checkpoint(block, x, use_reentrant=False).sum().backward()
    block.zero_grad()
    return int(counter.get_total_flops())


def count_costs(block: nn.Module, x: Tensor, hidden_features: int) -> dict[str, float]:
    """Bytes in units of one (rows, hidden) tensor; arithmetic in units of one projection."""
    tensor_bytes = len(x) * hidden_features * x.element_size()
    upstream = torch.ones_like(x)
    with count_traffic() as traffic:
        _step(block, x, upstream)
    return {
        "saved": saved_bytes(block, x) / tensor_bytes,
        "traffic": traffic.bytes_moved / tensor_bytes,
        "projections, checkpointed": checkpointed_flops(block, x)
        / (2 * x.numel() * hidden_features),
    }


def time_costs(block: nn.Module, x: Tensor) -> dict[str, object]:
    """On a GPU: a step's time, and its peak memory."""
    step = partial(_step, block, x, torch.randn_like(x))
    return {"ms": milliseconds(lambda: step), "peak MiB": Meter().peak_bytes(step) // 2**20}


def _step(block: nn.Module, x: Tensor, upstream: Tensor) -> None:
    torch.autograd.grad(block(x), [x, *block.parameters()], upstream)
