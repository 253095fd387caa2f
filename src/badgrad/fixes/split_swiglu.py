"""SwiGLU where gate and up are two tensors, as in a model whose weights must stay unpacked.

Packing them for `SwiGLU`'s kernels would cost a copy of both. These kernels write only new
tensors, since a hook or an adapter may hold the gate.
"""

from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor, nn

from badgrad.fixes.launch import launch_device
from badgrad.fixes.swiglu import is_plain_linear
from badgrad.fixes.swiglu_kernels import TILE, tile_grid


@triton.jit
def product_kernel(
    gate_ptr: tl.tensor, up_ptr: tl.tensor, hidden_ptr: tl.tensor, size: tl.tensor
) -> None:
    at = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    gate = tl.load(gate_ptr + at, at < size).to(tl.float32)
    up = tl.load(up_ptr + at, at < size).to(tl.float32)
    tl.store(hidden_ptr + at, gate * tl.sigmoid(gate) * up, at < size)


@triton.jit
def product_gradient_kernel(
    gate_ptr: tl.tensor, up_ptr: tl.tensor, grad_hidden_ptr: tl.tensor,
    grad_gate_ptr: tl.tensor, grad_up_ptr: tl.tensor, hidden_ptr: tl.tensor,
    size: tl.tensor, REBUILD: tl.constexpr,
) -> None:  # fmt: skip
    at = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    gate = tl.load(gate_ptr + at, at < size).to(tl.float32)
    up = tl.load(up_ptr + at, at < size).to(tl.float32)
    grad_hidden = tl.load(grad_hidden_ptr + at, at < size).to(tl.float32)
    sigmoid = tl.sigmoid(gate)
    silu = gate * sigmoid
    tl.store(grad_gate_ptr + at, grad_hidden * up * (sigmoid + silu * (1 - sigmoid)), at < size)
    tl.store(grad_up_ptr + at, grad_hidden * silu, at < size)
    if REBUILD:
        tl.store(hidden_ptr + at, silu * up, at < size)


@torch.library.custom_op("badgrad::split_gate", mutates_args=())
def launch_product(gate: Tensor, up: Tensor) -> Tensor:
    """silu(gate) * up, of two tensors of one shape and dtype."""
    hidden: Tensor = allocate_product(gate, up)
    with launch_device(product_kernel, gate):
        product_kernel[tile_grid(gate)](
            gate.contiguous(), up.contiguous(), hidden, gate.numel()
        )
    return hidden


@launch_product.register_fake
def allocate_product(gate: Tensor, up: Tensor) -> Tensor:
    return gate.new_empty(gate.shape)


@torch.library.custom_op("badgrad::split_gate_gradient", mutates_args=())
def launch_product_gradient(
    gate: Tensor, up: Tensor, grad_hidden: Tensor, rebuild: bool
) -> list[Tensor]:
    """The gradients of gate and up, and the product again, which is empty unless `rebuild`."""
    results: list[Tensor] = allocate_gradients(gate, up, grad_hidden, rebuild)
    inputs = [tensor.contiguous() for tensor in (gate, up, grad_hidden)]
    with launch_device(product_gradient_kernel, gate):
        product_gradient_kernel[tile_grid(gate)](*inputs, *results, gate.numel(), rebuild)
    return results


@launch_product_gradient.register_fake
def allocate_gradients(
    gate: Tensor, up: Tensor, grad_hidden: Tensor, rebuild: bool
) -> list[Tensor]:
    shapes = gate.shape, gate.shape, gate.shape if rebuild else (0,)
    return [gate.new_empty(shape) for shape in shapes]


def refuse_double_backward() -> None:
    if torch.is_grad_enabled():
        raise RuntimeError("a patched model has no double backward (create_graph=True)")


class Product(torch.autograd.Function):
    """silu(gate) * up alone, for a projection that has to be called. Saves gate and up."""

    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor) -> Tensor:
        ctx.save_for_backward(gate, up)
        return launch_product(gate, up)  # type: ignore[no-any-return]

    @staticmethod
    def backward(ctx: Any, grad_hidden: Tensor) -> tuple[Tensor, ...]:
        refuse_double_backward()
        return tuple(launch_product_gradient(*ctx.saved_tensors, grad_hidden, False)[:2])


class SaveProduct(torch.autograd.Function):
    """The backward of the product and its projection. See `SaveGate` for why it is apart."""

    @staticmethod
    def forward(
        ctx: Any, gate: Tensor, up: Tensor, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        ctx.save_for_backward(gate, up, weight)
        return gate.new_empty(()).expand(*gate.shape[:-1], weight.shape[0])

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        refuse_double_backward()
        gate, up, weight = ctx.saved_tensors
        needs_weight, needs_bias = ctx.needs_input_grad[2:]
        rows = grad_out.reshape(-1, weight.shape[0])
        grad_gate, grad_up, hidden = launch_product_gradient(
            gate, up, rows @ weight, needs_weight
        )
        grad_weight = rows.T @ hidden.view(-1, weight.shape[1]) if needs_weight else None
        return grad_gate, grad_up, grad_weight, rows.sum(0) if needs_bias else None


class FillProjection(torch.autograd.Function):
    """Compute what the placeholder stands for. It saves nothing, and passes its gradient on."""

    @staticmethod
    def forward(
        ctx: Any, placeholder: Tensor, gate: Tensor, up: Tensor, weight: Tensor,
        bias: Tensor | None,
    ) -> Tensor:  # fmt: skip
        # Detached, since autograd forbids writing to a view that a custom function returned.
        return F.linear(launch_product(gate, up), weight, bias).detach()

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        return grad_out, None, None, None, None


def project_gated(gate: Tensor, up: Tensor, down: nn.Module) -> Tensor:
    """down(silu(gate) * up). Keeps gate and up, and the product only if `down` keeps it."""
    if hasattr(gate, "device_mesh") or hasattr(up, "device_mesh"):
        raise TypeError("the fused SwiGLU needs local tensors, got a DTensor")
    dtype = torch.promote_types(gate.dtype, up.dtype)
    if dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise TypeError(f"the fused SwiGLU needs float32, float16 or bfloat16, got {dtype}")
    gate, up = gate.to(dtype), up.to(dtype)
    if gate.shape != up.shape:
        gate, up = torch.broadcast_tensors(gate, up)
    if not is_plain_linear(down):  # Its hooks and adapters run only if it is called.
        return down(Product.apply(gate, up))  # type: ignore[no-any-return]
    # Autocast has chosen the dtype of the gate, and backward needs the weight to match.
    weight, bias = (None if p is None else p.to(dtype) for p in (down.weight, down.bias))
    placeholder = SaveProduct.apply(gate, up, weight, bias)
    return FillProjection.apply(placeholder, gate, up, weight, bias)  # type: ignore[no-any-return]
