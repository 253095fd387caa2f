"""Borrowed causal attention kernels: xformers' for 16 bits on a GPU, and PyTorch's otherwise.

xformers has no CPU kernel, and refuses float32 on cards newer than an H100. The stand-ins are
private aten ops, because no public function returns the log-sum-exp or takes it back.

Tensors are (batch, tokens, heads, head_dim), with adjacent elements in the last dimension. The
log-sum-exp is (batch, heads, tokens), and a kernel may pad its last dimension.
"""

import ctypes
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module, metadata
from typing import Any

import torch
from torch import Tensor


@cache
def load_xformers() -> Any:
    """xformers' attention module, with its extension loaded."""
    # The 0.0.35 wheel links to CUDA 12's runtime, which torch's CUDA 13 wheels do not bring.
    # Without it, xformers refuses every GPU tensor as if it had been built for the CPU.
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files("nvidia-cuda-runtime-cu12") or []:
            if file.name == "libcudart.so.12":
                ctypes.CDLL(str(file.locate()))
    fmha = import_module("xformers.ops.fmha")
    if not fmha.common._built_with_cuda:  # Private, but xformers has no public way to ask.
        raise ImportError(
            "xformers could not load its CUDA extension. With a torch built for CUDA 13, "
            "run `pip install nvidia-cuda-runtime-cu12` and restart Python."
        )
    return fmha


def kernel_forward(query: Tensor, key: Tensor, value: Tensor) -> Sequence[Tensor]:
    """The output, and each row's log-sum-exp."""
    if query.is_cuda and query.dtype != torch.float32:
        fmha = load_xformers()
        mask = fmha.LowerTriangularMask()
        out, lse = fmha.memory_efficient_attention_forward_requires_grad(
            query, key, value, mask
        )
        return out, lse
    q, k, v = (tensor.transpose(1, 2) for tensor in (query, key, value))
    if query.is_cuda:
        forward = torch.ops.aten._scaled_dot_product_efficient_attention
        out, lse, *_ = forward(q, k, v, None, True, 0.0, True)
    else:
        forward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        out, lse = forward(q, k, v, 0.0, True)
    return out.transpose(1, 2), lse


def kernel_backward(
    grad: Tensor, query: Tensor, key: Tensor, value: Tensor, out: Tensor, lse: Tensor
) -> Sequence[Tensor]:
    """The gradients of query, key and value."""
    if query.is_cuda and query.dtype != torch.float32:
        fmha = load_xformers()
        mask = fmha.LowerTriangularMask()
        return list(
            fmha.memory_efficient_attention_backward(grad, out, lse, query, key, value, mask)
        )
    *tensors, out = (tensor.transpose(1, 2) for tensor in (grad, query, key, value, out))
    if query.is_cuda:
        # This kernel reads the log-sum-exp 32 rows at a time. Without dropout it needs no seed.
        lse = torch.nn.functional.pad(lse, (0, -lse.shape[2] % 32), value=torch.inf)
        seed, wanted = (
            torch.zeros((), dtype=torch.long, device="cpu"),
            [True, True, True, False],
        )
        backward = torch.ops.aten._scaled_dot_product_efficient_attention_backward
        grads = backward(*tensors, None, out, lse, seed, seed, 0.0, wanted, True)[:3]
    else:
        backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
        grads = backward(*tensors, out, lse, 0.0, True)
    return [result.transpose(1, 2) for result in grads]
