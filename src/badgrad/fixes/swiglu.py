"""A SwiGLU block that saves its input and packed pre-activation, and rebuilds the rest."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from badgrad.fixes.ownership import is_sole_owner, release_saved_tensors
from badgrad.fixes.swiglu_kernels import launch_gate, launch_gate_gradient
from badgrad.measure.internals import FakeTensor, hooks_on


def release_parts(ctx: Any, parts: Sequence[Tensor]) -> list[Tensor]:
    """Trade the node's references for new ones, so that every other holder can be counted."""
    if torch.is_grad_enabled():
        raise RuntimeError("badgrad's SwiGLU has no double backward (create_graph=True)")
    release_saved_tensors(ctx)
    return [part.detach() for part in parts]


def gate_gradients(parts: list[Tensor], scratch: Tensor, rebuild: bool) -> list[Tensor]:
    grads = [
        part if is_sole_owner(part) and part.is_contiguous() else part.new_empty(part.shape)
        for part in parts
    ]
    launch_gate_gradient(parts, grads, scratch, rebuild)
    return grads


class Gate(torch.autograd.Function):
    """silu(gate) * up alone, for a projection that has to be called. Saves `parts`."""

    @staticmethod
    def forward(ctx: Any, *parts: Tensor) -> Tensor:
        ctx.save_for_backward(*parts)
        return launch_gate(list(parts))  # type: ignore[no-any-return]

    @staticmethod
    def backward(ctx: Any, grad_hidden: Tensor) -> tuple[Tensor, ...]:
        parts = release_parts(ctx, ctx.saved_tensors)
        # The op may write its scratch tensor, and this gradient is not ours to write.
        scratch = grad_hidden.clone(memory_format=torch.contiguous_format)
        return tuple(gate_gradients(parts, scratch, rebuild=False))


class SaveGate(torch.autograd.Function):
    """The backward of silu(gate) * up and the projection after it. `FillOutput` is the forward.

    A function's tensors are saved only when its forward returns. Returning a placeholder at
    once lets a checkpoint's recomputation stop before the projection, as it does for nn.Linear.
    """

    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor | None, *parts: Tensor) -> Tensor:
        ctx.save_for_backward(weight, *parts)
        return parts[0].new_empty(()).expand(parts[0].shape[0], weight.shape[0])

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        # Under a checkpoint this line reruns the forward, so no guard may be active yet.
        weight, *parts = ctx.saved_tensors
        needs_weight, needs_bias, *needs_parts = ctx.needs_input_grad
        parts = release_parts(ctx, parts)
        grads: Sequence[Tensor | None] = [None] * len(parts)
        if any(needs_parts):
            hidden = grad_out @ weight  # The product's gradient, until the kernel has run.
            grads = gate_gradients(parts, hidden, rebuild=needs_weight)
        elif needs_weight:
            hidden = launch_gate(parts)
        grad_weight = grad_out.T @ hidden if needs_weight else None
        return grad_weight, grad_out.sum(0) if needs_bias else None, *grads


class FillOutput(torch.autograd.Function):
    """Compute what the placeholder stands for. It saves nothing, and passes its gradient on."""

    @staticmethod
    def forward(
        ctx: Any, placeholder: Tensor, weight: Tensor, bias: Tensor | None, parts: list[Tensor]
    ) -> Tensor:
        return F.linear(launch_gate(parts), weight, bias)

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        return grad_out, None, None, None


def check_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        if not isinstance(size, Integral) or isinstance(size, bool):
            raise TypeError(f"{name} must be an integer, got {size!r}")
        if size < 1:
            raise ValueError(f"{name} must be at least 1, got {size}")


def is_plain_linear(layer: nn.Module) -> bool:
    """Whether calling `layer` would do nothing but `F.linear` on ordinary tensors."""
    return (
        type(layer).forward is nn.Linear.forward
        and "forward" not in vars(layer)
        and not hooks_on(layer)
        and has_plain_weights(layer)
    )


def has_plain_weights(layer: nn.Module) -> bool:
    """A tensor subclass, such as a quantised weight, may have a product of its own."""
    # A replica of nn.DataParallel holds its weights as attributes.
    weights = [*layer.parameters(), vars(layer).get("weight"), vars(layer).get("bias")]
    return all(w is None or type(w) in (Tensor, nn.Parameter, FakeTensor) for w in weights)


def check_input(x: Tensor, in_features: int, w12: nn.Module) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"x must be a tensor, got {type(x).__name__}")
    if x.dim() == 0 or x.shape[-1] != in_features:
        raise ValueError(f"x must have shape (..., {in_features}), got {tuple(x.shape)}")
    if x.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise TypeError(f"x must be float32, float16 or bfloat16, got {x.dtype}")
    if not is_plain_linear(w12):
        return  # A hook or a wrapper may move or cast the weights when it is called.
    weight = next(w12.parameters(), x)
    if x.device != weight.device:
        raise ValueError(f"x is on {x.device}, but the weights are on {weight.device}")
    if x.dtype != weight.dtype and (x.is_meta or not torch.is_autocast_enabled(x.device.type)):
        raise TypeError(
            f"x is {x.dtype}, but the weights are {weight.dtype}; cast one or use autocast"
        )


def check_packed(packed: Tensor, hidden_features: int) -> None:
    if packed.shape[-1] != 2 * hidden_features:
        raise ValueError(
            f"w12 must have {2 * hidden_features} outputs, twice the inputs of w3, "
            f"got {packed.shape[-1]}"
        )


def project_gated(parts: Sequence[Tensor], down: Any) -> Tensor:
    """down(silu(gate) * up). `parts` holds gate and up, or one tensor with both in each row."""
    leading = parts[0].shape[:-1]
    rows = [part.reshape(-1, part.shape[-1]) for part in parts]
    if not is_plain_linear(down):  # Its hooks and adapters run only if it is called.
        hidden = Gate.apply(*rows)
        return down(hidden.view(*leading, hidden.shape[1]))  # type: ignore[no-any-return]
    # Autocast has chosen the dtype of the parts, and backward needs the weight to match.
    weight = down.weight.to(rows[0].dtype)
    bias = None if down.bias is None else down.bias.to(rows[0].dtype)
    out: Tensor = FillOutput.apply(SaveGate.apply(weight, bias, *rows), weight, bias, rows)
    return out.view(*leading, out.shape[1])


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
        check_input(x, self.in_features, self.w12)
        packed = self.w12(x)
        check_packed(packed, getattr(self.w3, "in_features", packed.shape[-1] // 2))
        return project_gated([packed], self.w3)
