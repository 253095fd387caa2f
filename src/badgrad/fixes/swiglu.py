"""A SwiGLU block that saves its input and packed pre-activation, and rebuilds the rest."""

from numbers import Integral
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch._subclasses import FakeTensor

from badgrad.fixes.hooks import hooks_on
from badgrad.fixes.ownership import is_sole_owner, release_saved_tensors
from badgrad.fixes.swiglu_kernels import launch_gate, launch_gate_gradient


def release_packed(ctx: Any, packed: Tensor) -> Tensor:
    """Trade the node's reference for a new one, so that every other holder can be counted."""
    if torch.is_grad_enabled():
        raise RuntimeError("badgrad.SwiGLU has no double backward (create_graph=True)")
    release_saved_tensors(ctx)
    return packed.detach()


def gate_gradient(packed: Tensor, scratch: Tensor, rebuild: bool) -> Tensor:
    reuse = is_sole_owner(packed) and packed.is_contiguous()
    grad_packed = packed if reuse else packed.new_empty(packed.shape)
    launch_gate_gradient(packed, grad_packed, scratch, rebuild)
    return grad_packed


class Gate(torch.autograd.Function):
    """silu(gate) * up alone, for a projection that has to be called. Saves `packed`."""

    @staticmethod
    def forward(ctx: Any, packed: Tensor) -> Tensor:
        ctx.save_for_backward(packed)
        return launch_gate(packed)  # type: ignore[no-any-return]

    @staticmethod
    def backward(ctx: Any, grad_hidden: Tensor) -> Tensor:
        packed = release_packed(ctx, *ctx.saved_tensors)
        # The op may write its scratch tensor, and this gradient is not ours to write.
        scratch = grad_hidden.clone(memory_format=torch.contiguous_format)
        return gate_gradient(packed, scratch, rebuild=False)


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
        # Under a checkpoint this line reruns the forward, so no guard may be active yet.
        packed, weight = ctx.saved_tensors
        needs_packed, needs_weight, needs_bias = ctx.needs_input_grad
        packed, grad_packed = release_packed(ctx, packed), None
        if needs_packed:
            hidden = grad_out @ weight  # The product's gradient, until the kernel has run.
            grad_packed = gate_gradient(packed, hidden, rebuild=needs_weight)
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
        leading, packed = packed.shape[:-1], packed.reshape(-1, packed.shape[-1])
        if not is_plain_linear(self.w3):  # Its hooks and adapters run only if it is called.
            hidden = Gate.apply(packed).view(*leading, packed.shape[1] // 2)
            return self.w3(hidden)  # type: ignore[no-any-return]
        # Autocast has chosen the dtype of `packed`, and backward needs the weight to match.
        weight = self.w3.weight.to(packed.dtype)
        bias: Tensor | None = self.w3.bias
        bias = None if bias is None else bias.to(packed.dtype)
        placeholder = SaveGate.apply(packed, weight, bias)
        out: Tensor = FillOutput.apply(placeholder, packed, weight, bias)
        return out.view(*leading, out.shape[1])
