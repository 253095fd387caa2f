"""An opaque attention kernel as a custom op, with the rules that torch.compile needs.

The op saves its inputs, its output and the log-sum-exp. It mutates and aliases nothing.
"""

from typing import Any

import torch
from torch import Tensor

from badgrad.fixes.attention_kernels import kernel_backward, kernel_forward


def check_qkv(query: Tensor, key: Tensor, value: Tensor) -> None:
    if query.ndim != 4 or query.shape[3] == 0:
        shape = tuple(query.shape)
        raise ValueError(f"query must be (batch, tokens, heads, head_dim > 0), got {shape}")
    if query.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise TypeError(f"query must be float32, float16 or bfloat16, got {query.dtype}")
    for name, tensor in ("key", key), ("value", value):
        for attribute in "shape", "dtype", "device":
            got, needed = getattr(tensor, attribute), getattr(query, attribute)
            if got != needed:
                raise ValueError(f"{name} must have query's {attribute}, {needed}, got {got}")


def dense_rows(*tensors: Tensor) -> list[Tensor]:
    """The kernels follow every stride but the last, so slices of a projection need no copy."""
    return [tensor if tensor.stride(-1) == 1 else tensor.contiguous() for tensor in tensors]


def empty_outputs(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """The fake implementation: the outputs' shapes, dtypes and strides, and no data.

    It never needs the value of a size, so one graph can serve any number of tokens. The kernels
    return the log-sum-exp in float32, whatever the query's dtype.
    """
    check_qkv(query, key, value)
    batch, tokens, heads, _ = query.shape
    lse = query.new_empty(batch, heads, tokens, dtype=torch.float32)
    return query.new_empty(query.shape), lse


def empty_grads(grad: Tensor, *saved: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return grad.new_empty(grad.shape), grad.new_empty(grad.shape), grad.new_empty(grad.shape)


@torch.library.custom_op("badgrad::causal_attention", mutates_args=())
def attention_op(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    check_qkv(query, key, value)
    if query.numel() == 0:
        return empty_outputs(query, key, value)
    out, lse = kernel_forward(*dense_rows(query, key, value))
    # Kernels differ in layout and padding. The op must return what its fake promised.
    return out.contiguous(), lse[:, :, : query.shape[1]].contiguous()


@torch.library.custom_op("badgrad::causal_attention_backward", mutates_args=())
def attention_backward_op(
    grad: Tensor, query: Tensor, key: Tensor, value: Tensor, out: Tensor, lse: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    if grad.numel() == 0:
        return empty_grads(grad)
    query, key, value = dense_rows(query, key, value)
    grads = kernel_backward(grad.contiguous(), query, key, value, out, lse)
    return grads[0].contiguous(), grads[1].contiguous(), grads[2].contiguous()


def save_for_backward(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs, *output)
    ctx.mark_non_differentiable(output[1])


def differentiate(ctx: Any, grad_out: Tensor, grad_lse: Tensor) -> Any:
    return attention_backward_op(grad_out, *ctx.saved_tensors)


def under_autocast(query: Tensor, key: Tensor, value: Tensor) -> Any:
    # register_autocast would fix one dtype. Like SDPA, follow the one that the caller chose.
    device = query.device.type
    dtype = torch.get_autocast_dtype(device)
    narrowed = torch.float32, torch.float16, torch.bfloat16
    with torch.autocast(device, enabled=False):
        return attention_op(
            *(t.to(dtype) if t.dtype in narrowed else t for t in (query, key, value))
        )


def register_rules() -> torch.library.Library:
    attention_op.register_fake(empty_outputs)
    attention_backward_op.register_fake(empty_grads)
    attention_op.register_autograd(differentiate, setup_context=save_for_backward)
    library = torch.library.Library("badgrad", "IMPL")
    for key in "AutocastCPU", "AutocastCUDA":
        library.impl("causal_attention", under_autocast, key, allow_override=True)
    return library


# A library's registrations end when it is collected.
RULES = register_rules()


def causal_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Causal attention over (batch, tokens, heads, head_dim), the layout of xformers."""
    out: Tensor = attention_op(query, key, value)[0]
    return out
