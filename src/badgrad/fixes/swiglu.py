"""A SwiGLU block that saves its input and packed pre-activation, and rebuilds the rest."""

from numbers import Integral
from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor, nn

from badgrad.fixes.launch import launch_device
from badgrad.fixes.ownership import is_sole_owner, release_saved_tensors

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


class SaveGate(torch.autograd.Function):
    """The backward of silu(gate) * up and the projection after it. `FillOutput` is the forward.

    A function's tensors are saved only when its forward returns. Returning a placeholder at
    once lets a checkpoint's recomputation stop before the projection, as it does for nn.Linear.
    """

    @staticmethod
    def forward(ctx: Any, packed: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(packed, weight)
        return packed.new_empty(()).expand(packed.shape[0], weight.shape[0])

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("badgrad.SwiGLU has no double backward (create_graph=True)")
        # Under a checkpoint this line reruns the forward, so no guard may be active yet.
        packed, weight = ctx.saved_tensors
        needs_packed, needs_weight, needs_bias = ctx.needs_input_grad
        grad_packed = None
        if needs_packed:
            packed = packed.detach()
            release_saved_tensors(ctx)
            reuse = is_sole_owner(packed) and packed.is_contiguous()
            grad_packed = packed if reuse else packed.new_empty(packed.shape)
            hidden = grad_out @ weight  # The product's gradient, until the kernel has run.
            launch_gate_gradient(packed, grad_packed, hidden, needs_weight)
        elif needs_weight:
            hidden = launch_gate(packed)
        grad_weight = grad_out.T @ hidden if needs_weight else None
        return grad_packed, grad_weight, grad_out.sum(0) if needs_bias else None


class FillOutput(torch.autograd.Function):
    """Compute what the placeholder stands for. It saves nothing, and passes its gradient on."""

    @staticmethod
    def forward(
        ctx: Any, placeholder: Tensor, packed: Tensor, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        return F.linear(launch_gate(packed), weight, bias)

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        return grad_out, None, None, None


def check_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        if not isinstance(size, Integral) or isinstance(size, bool):
            raise TypeError(f"{name} must be an integer, got {size!r}")
        if size < 1:
            raise ValueError(f"{name} must be at least 1, got {size}")


def check_layers(w12: nn.Module, w3: nn.Module) -> None:
    # An adapter around w3 would otherwise be skipped, and silently never train.
    if not isinstance(w3, nn.Linear) or type(w3).forward is not nn.Linear.forward:
        raise TypeError(
            f"w3 must be a plain nn.Linear, got {type(w3).__name__}: SwiGLU reads its weight "
            "and bias, and never calls it"
        )
    if isinstance(w12, nn.Linear) and w12.out_features != 2 * w3.in_features:
        raise ValueError(
            f"w12 must have {2 * w3.in_features} outputs, twice the inputs of w3, "
            f"got {w12.out_features}"
        )


def check_input(x: Tensor, in_features: int, weight: Tensor) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"x must be a tensor, got {type(x).__name__}")
    if x.dim() == 0 or x.shape[-1] != in_features:
        raise ValueError(f"x must have shape (..., {in_features}), got {tuple(x.shape)}")
    if x.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise TypeError(f"x must be float32, float16 or bfloat16, got {x.dtype}")
    if x.device != weight.device:
        raise ValueError(f"x is on {x.device}, but the weights are on {weight.device}")
    if x.dtype != weight.dtype and (x.is_meta or not torch.is_autocast_enabled(x.device.type)):
        raise TypeError(
            f"x is {x.dtype}, but the weights are {weight.dtype}; cast one or use autocast"
        )


class SwiGLU(nn.Module):
    """w3(silu(gate) * up), where gate and up are the two halves of w12(x).

    Maps (..., in_features) to (..., out_features). The state dict is that of xformers' SwiGLU
    with packed weights. No tensor that anything else can see is ever written.
    """

    def __init__(
        self,
        in_features: int,
        hidden_features: int,
        out_features: int | None = None,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.in_features, self.hidden_features = in_features, hidden_features
        self.out_features = in_features if out_features is None else out_features
        check_sizes(
            in_features=in_features,
            hidden_features=hidden_features,
            out_features=self.out_features,
        )
        self.w12 = nn.Linear(in_features, 2 * hidden_features, bias=bias)
        self.w3 = nn.Linear(hidden_features, self.out_features, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        check_layers(self.w12, self.w3)
        weight: Tensor = self.w3.weight
        bias: Tensor | None = self.w3.bias
        check_input(x, self.in_features, weight)
        packed = self.w12(x.reshape(-1, self.in_features))
        # Autocast has chosen the dtype of `packed`, and backward needs the weight to match.
        weight, bias = weight.to(packed.dtype), None if bias is None else bias.to(packed.dtype)
        placeholder = SaveGate.apply(packed, weight, bias)
        out: Tensor = FillOutput.apply(placeholder, packed, weight, bias)
        return out.view(*x.shape[:-1], self.out_features)
