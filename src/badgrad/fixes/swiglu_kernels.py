"""The Triton kernels of silu(gate) * up and its gradient, and their launchers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from badgrad.fixes.launch import launch_device

# Eight elements for each of a program's 128 threads: one 16-byte vector in half precision.
TILE = tl.constexpr(1024)


@triton.jit
def locate_tile(n_rows: tl.tensor, WIDTH: tl.constexpr, PACKED: tl.constexpr) -> tl.tuple:
    """This program's offsets in the (N, WIDTH) product, in gate and in up, and its mask."""
    # The longest vector, up to 8, that never crosses a row: the width's lowest set bit.
    VECTOR: tl.constexpr = min(WIDTH & ~(WIDTH - 1), 8)
    vectors = tl.program_id(0).to(tl.int64) * (TILE // VECTOR) + tl.arange(0, TILE // VECTOR)
    # Merging vectors in one matrix only would give a thread different elements in each.
    vectors = tl.max_contiguous(vectors, 1)[:, None]
    rows = vectors // (WIDTH // VECTOR)
    offsets = vectors * VECTOR + tl.arange(0, VECTOR)[None, :]
    if PACKED:  # Each row holds WIDTH values of gate, and then as many of up.
        return offsets, offsets + rows * WIDTH, offsets + rows * WIDTH + WIDTH, rows < n_rows
    else:
        return offsets, offsets, offsets, rows < n_rows


@triton.jit(do_not_specialize=["n_rows"])
def gate_kernel(
    gate_ptr: tl.tensor, up_ptr: tl.tensor, hidden_ptr: tl.tensor,
    n_rows: tl.tensor, WIDTH: tl.constexpr, PACKED: tl.constexpr,
) -> None:  # fmt: skip
    at_hidden, at_gate, at_up, mask = locate_tile(n_rows, WIDTH, PACKED)
    gate = tl.load(gate_ptr + at_gate, mask).to(tl.float32)
    up = tl.load(up_ptr + at_up, mask).to(tl.float32)
    tl.store(hidden_ptr + at_hidden, gate * tl.sigmoid(gate) * up, mask)


@triton.jit(do_not_specialize=["n_rows"])
def gate_gradient_kernel(
    gate_ptr: tl.tensor, up_ptr: tl.tensor, grad_gate_ptr: tl.tensor, grad_up_ptr: tl.tensor,
    scratch_ptr: tl.tensor, n_rows: tl.tensor,
    WIDTH: tl.constexpr, PACKED: tl.constexpr, REBUILD: tl.constexpr,
) -> None:  # fmt: skip
    """`scratch` brings the product's gradient and, if REBUILD, leaves with the product."""
    at_hidden, at_gate, at_up, mask = locate_tile(n_rows, WIDTH, PACKED)
    gate = tl.load(gate_ptr + at_gate, mask).to(tl.float32)
    up = tl.load(up_ptr + at_up, mask).to(tl.float32)
    grad_hidden = tl.load(scratch_ptr + at_hidden, mask).to(tl.float32)
    sigmoid = tl.sigmoid(gate)
    silu = gate * sigmoid
    silu_slope = sigmoid + silu * (1 - sigmoid)
    tl.store(grad_gate_ptr + at_gate, grad_hidden * up * silu_slope, mask)
    tl.store(grad_up_ptr + at_up, grad_hidden * silu, mask)
    if REBUILD:
        tl.store(scratch_ptr + at_hidden, silu * up, mask)


def tile_grid(hidden: Tensor) -> tuple[int]:
    return (triton.cdiv(hidden.numel(), TILE.value),)


@torch.library.custom_op("badgrad::swiglu_gate", mutates_args=())
def launch_gate(parts: list[Tensor]) -> Tensor:
    """silu(gate) * up, (N, H). `parts` holds gate and up, or one (N, 2H) tensor of both."""
    hidden: Tensor = allocate_hidden(parts)
    parts = [part.contiguous() for part in parts]
    with launch_device(gate_kernel, hidden):
        gate_kernel[tile_grid(hidden)](
            parts[0], parts[-1], hidden, *hidden.shape, len(parts) == 1
        )
    return hidden


@launch_gate.register_fake
def allocate_hidden(parts: list[Tensor]) -> Tensor:
    return parts[0].new_empty(parts[0].shape[0], parts[0].shape[1] * len(parts) // 2)


@torch.library.custom_op("badgrad::swiglu_gate_gradient", mutates_args=("grads", "scratch"))
def launch_gate_gradient(
    parts: list[Tensor], grads: list[Tensor], scratch: Tensor, rebuild: bool
) -> None:
    """The outputs are contiguous. A gradient may be its own part: a tile is read first."""
    parts = [part.contiguous() for part in parts]
    pointers = parts[0], parts[-1], grads[0], grads[-1], scratch
    with launch_device(gate_gradient_kernel, scratch):
        gate_gradient_kernel[tile_grid(scratch)](
            *pointers, *scratch.shape, len(parts) == 1, rebuild
        )
