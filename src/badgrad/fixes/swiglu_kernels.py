"""The Triton kernels of silu(gate) * up and its gradient, and their launchers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from badgrad.fixes.launch import launch_device

# Eight elements for each of a program's 128 threads: one 16-byte vector in half precision.
TILE = tl.constexpr(1024)


@triton.jit
def locate_tile(n_rows: tl.tensor, WIDTH: tl.constexpr) -> tl.tuple:
    """This program's offsets in an (N, WIDTH) matrix and in the gate half of a packed one."""
    # The longest vector, up to 8, that never crosses a row: the width's lowest set bit.
    VECTOR: tl.constexpr = min(WIDTH & ~(WIDTH - 1), 8)
    vectors = tl.program_id(0).to(tl.int64) * (TILE // VECTOR) + tl.arange(0, TILE // VECTOR)
    # Merging vectors in one matrix only would give a thread different elements in each.
    vectors = tl.max_contiguous(vectors, 1)[:, None]
    rows = vectors // (WIDTH // VECTOR)
    offsets = vectors * VECTOR + tl.arange(0, VECTOR)[None, :]
    return offsets, offsets + rows * WIDTH, rows < n_rows


@triton.jit(do_not_specialize=["n_rows"])
def gate_kernel(
    packed_ptr: tl.tensor, hidden_ptr: tl.tensor, n_rows: tl.tensor, WIDTH: tl.constexpr
) -> None:
    at_hidden, at_gate, mask = locate_tile(n_rows, WIDTH)
    gate = tl.load(packed_ptr + at_gate, mask).to(tl.float32)
    up = tl.load(packed_ptr + at_gate + WIDTH, mask).to(tl.float32)
    tl.store(hidden_ptr + at_hidden, gate * tl.sigmoid(gate) * up, mask)


@triton.jit(do_not_specialize=["n_rows"])
def gate_gradient_kernel(
    packed_ptr: tl.tensor, grad_packed_ptr: tl.tensor, scratch_ptr: tl.tensor,
    n_rows: tl.tensor, WIDTH: tl.constexpr, REBUILD: tl.constexpr,
) -> None:  # fmt: skip
    """`scratch` brings the product's gradient and, if REBUILD, leaves with the product."""
    at_hidden, at_gate, mask = locate_tile(n_rows, WIDTH)
    gate = tl.load(packed_ptr + at_gate, mask).to(tl.float32)
    up = tl.load(packed_ptr + at_gate + WIDTH, mask).to(tl.float32)
    grad_hidden = tl.load(scratch_ptr + at_hidden, mask).to(tl.float32)
    sigmoid = tl.sigmoid(gate)
    silu = gate * sigmoid
    silu_slope = sigmoid + silu * (1 - sigmoid)
    tl.store(grad_packed_ptr + at_gate, grad_hidden * up * silu_slope, mask)
    tl.store(grad_packed_ptr + at_gate + WIDTH, grad_hidden * silu, mask)
    if REBUILD:
        tl.store(scratch_ptr + at_hidden, silu * up, mask)


def tile_grid(hidden: Tensor) -> tuple[int]:
    return (triton.cdiv(hidden.numel(), TILE.value),)


@torch.library.custom_op("badgrad::swiglu_gate", mutates_args=())
def launch_gate(packed: Tensor) -> Tensor:
    """(N, 2H) with the gate in its left half in; the (N, H) product silu(gate) * up out."""
    hidden: Tensor = allocate_hidden(packed)
    with launch_device(gate_kernel, packed):
        gate_kernel[tile_grid(hidden)](packed.contiguous(), hidden, *hidden.shape)
    return hidden


@launch_gate.register_fake
def allocate_hidden(packed: Tensor) -> Tensor:
    return packed.new_empty(packed.shape[0], packed.shape[1] // 2)


@torch.library.custom_op(
    "badgrad::swiglu_gate_gradient", mutates_args=("grad_packed", "scratch")
)
def launch_gate_gradient(
    packed: Tensor, grad_packed: Tensor, scratch: Tensor, rebuild: bool
) -> None:
    """Both outputs are contiguous. `grad_packed` may be `packed`: a tile is read first."""
    with launch_device(gate_gradient_kernel, packed):
        gate_gradient_kernel[tile_grid(scratch)](
            packed.contiguous(), grad_packed, scratch, *scratch.shape, rebuild
        )
