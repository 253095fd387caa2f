"""Make fake CPU tensors allocate what CUDA tensors would, on a machine without a card.

Fake CUDA tensors will not do there, since autograd needs a device's streams to run backward.
The rules are those of a card of compute capability 8.0 or later. They replace kernels in
PyTorch's dispatcher, so that they also hold inside its own functions and in a recomputation.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor

from badgrad.estimator.simulation import refuse_recurrent_kernel
from badgrad.measure import fakes
from badgrad.measure.nested import replace_tensors, tensors_in
from badgrad.measure.quiet import without_warnings

aten = torch.ops.aten
HALF = torch.float16, torch.bfloat16
FLASH_WIDEST_HEAD = 256
ALIGNMENT = 8  # In elements: flash pads its heads to this, and the efficient kernel its mask.

# Of the ops that autocast handles only on CUDA, all but these run in float32.
IN_HALF = {
    "_convolution", "_scaled_dot_product_flash_attention", "addmv", "addr", "chain_matmul",
    "convolution", "einsum", "gru_cell", "linalg_multi_dot", "lstm_cell", "mv", "rnn_relu_cell",
    "rnn_tanh_cell",
}  # fmt: skip
IN_WIDEST_INPUT = {
    "addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "index_put", "scatter_add",
    "tensordot", "vdot",
}  # fmt: skip


def cuda_autocast(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    castable = (*HALF, torch.float32)
    name, dtype = op.overloadpacket.__name__, torch.float32
    present = {tensor.dtype for tensor in tensors_in(args)}
    if name in IN_HALF or (name in IN_WIDEST_INPUT and dtype not in present):
        dtype = torch.get_autocast_dtype("cpu")
    parameters = fakes.argument_names(op)
    with fakes.without_autocast():
        if "dtype" not in parameters:
            args = replace_tensors(args, lambda t: t.to(dtype) if t.dtype in castable else t)
        elif args[0].dtype in castable and len(args) <= parameters.index("dtype"):
            kwargs.setdefault("dtype", dtype)  # As for a sum, which needs no copy of its input.
        return op(*args, **kwargs)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """The first of CUDA's kernels that takes these arguments: flash, efficient, or none."""
    inputs, width = (query, key, value), query.shape[-1]
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, query.new_zeros(()), -torch.inf)
    fusable = all(
        t.dim() == 4 and t.numel() > 0 and len(t) == len(query) and t.stride(-1) == 1
        for t in inputs
    )
    same_heads = fusable and query.shape[1] == key.shape[1] == value.shape[1]
    if (
        torch.backends.cuda.flash_sdp_enabled()
        and (same_heads or (fusable and enable_gqa))
        and query.dtype in HALF
        and mask is None
        and width == value.shape[-1] <= FLASH_WIDEST_HEAD
        and not (causal and query.shape[2] != key.shape[2])
    ):
        flash = aten._scaled_dot_product_flash_attention
        return flash(*map(aligned, inputs), dropout, causal, scale=scale)[0][..., :width]
    if (
        torch.backends.cuda.mem_efficient_sdp_enabled()
        and same_heads
        and query.dtype in (*HALF, torch.float32)
        and all(
            t.shape[-1] * t.itemsize % 16 == 0 for t in inputs
        )  # It loads 16 bytes at once.
        and (mask is None or mask.stride(-1) == 1)
    ):
        if mask is not None:
            mask = aligned(mask)[..., : mask.shape[-1]].expand(*query.shape[:3], key.shape[2])
        training = torch.is_grad_enabled() and any(t.requires_grad for t in inputs)
        efficient = aten._scaled_dot_product_efficient_attention
        return efficient(*inputs, mask, training, dropout, causal, scale=scale)[0]
    unfused = aten._scaled_dot_product_attention_math
    return unfused(*inputs, mask, dropout, causal, scale=scale, enable_gqa=enable_gqa)[0]


def aligned(tensor: Tensor) -> Tensor:
    missing = -tensor.shape[-1] % ALIGNMENT
    return F.pad(tensor, (0, missing)) if missing else tensor


def dropout(x: Tensor, p: float, train: bool) -> Any:
    """CUDA keeps a mask of one byte an element. The CPU's has the dtype of `x`."""
    return aten.native_dropout(x, p, train)[0] if train and p > 0 else x


def ask_the_cpu(function: Callable[..., Any], /, *args: Any) -> Any:
    """Call one of autocast's getters or setters, with "cpu" wherever it means "cuda"."""
    named = bool(args) and isinstance(args[0], str)
    device, rest = (args[0], args[1:]) if named else ("cuda", args)
    return function("cpu" if device == "cuda" else device, *rest)


@contextmanager
def cpu_as_a_card() -> Iterator[None]:
    """Use it around `fake_tensors`: some of these kernels cannot compute on the CPU."""
    cuda_only = fakes.autocast_only_on("AutocastCUDA", "AutocastCPU")
    cpu_only = fakes.autocast_only_on("AutocastCPU", "AutocastCUDA")
    with ExitStack() as undo:
        library = undo.enter_context(fakes.temporary_library("aten", "IMPL"))
        for op in cuda_only:
            library.impl(op, partial(cuda_autocast, op), "AutocastCPU")
        with without_warnings():  # That a kernel is being replaced.
            for op in cpu_only:
                library.impl(op, torch.library.fallthrough_kernel, "AutocastCPU")
        library.impl("scaled_dot_product_attention", attention, "AutogradCPU")
        library.impl("dropout", dropout, "AutogradCPU")
        for name in "lstm.input", "gru.input", "rnn_tanh.input", "rnn_relu.input":
            library.impl(name, lambda *_: refuse_recurrent_kernel("cuDNN's"), "AutogradCPU")

        # A model's own torch.autocast("cuda", ...) must govern the tensors that stand in.
        for name in (
            "is_autocast_enabled", "set_autocast_enabled", "get_autocast_dtype",
            "set_autocast_dtype",
        ):  # fmt: skip
            undo.enter_context(
                patch.object(torch, name, partial(ask_the_cpu, getattr(torch, name)))
            )
        undo.enter_context(
            patch("torch.cuda.amp.common.amp_definitely_not_available", lambda: False)
        )
        undo.enter_context(patch("torch.cuda.is_bf16_supported", lambda *_, **__: True))
        yield
