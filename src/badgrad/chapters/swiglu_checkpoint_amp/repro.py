"""Reconstruction of xformers' fused SwiGLU: CheckpointError, but only under autocast.

Its backward switches autograd off and then reads its saved tensors. That read makes the
checkpoint rerun the forward, and with autograd off the rerun saves nothing.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import CheckpointError, checkpoint

device = "cuda" if torch.cuda.is_available() else "cpu"
below_autograd = torch._C._AutoDispatchBelowADInplaceOrView  # The guard in xformers' C++.


class Broken(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, w_gate: Tensor, w_up: Tensor) -> Tensor:
        gate, up = x @ w_gate, x @ w_up
        ctx.save_for_backward(x, w_gate, w_up, gate, up)
        return F.silu(gate) * up

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        with below_autograd():
            return gradients(grad, ctx.saved_tensors)  # Bug: read inside the guard.


class Fixed(Broken):
    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        saved = ctx.saved_tensors  # Remedy: read before the guard.
        with below_autograd():
            return gradients(grad, saved)


def gradients(grad: Tensor, saved: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    x, w_gate, w_up, gate, up = saved
    d_gate, d_up = torch.ops.aten.silu_backward(grad * up, gate), grad * F.silu(gate)
    return d_gate @ w_gate.T + d_up @ w_up.T, x.T @ d_gate, x.T @ d_up


def outcome(op: type[Broken], autocast: bool) -> str:
    def block(*inputs: Tensor) -> Tensor:
        if torch.is_autocast_enabled(device):  # xformers casts its inputs in this way.
            inputs = tuple(tensor.to(torch.get_autocast_dtype(device)) for tensor in inputs)
        return op.apply(*inputs)

    torch.manual_seed(0)
    inputs = [torch.randn(8, 8, requires_grad=True) for _ in range(3)]
    with torch.autocast(device, enabled=autocast):
        plain, checkpointed = block(*inputs), checkpoint(block, *inputs, use_reentrant=False)
    expected = torch.autograd.grad(plain.sum(), inputs)
    try:
        grads = torch.autograd.grad(checkpointed.sum(), inputs)
    except CheckpointError as error:
        return "\n  ".join(["CheckpointError", *str(error).splitlines()[:3]])
    same = all(map(torch.equal, grads, expected))
    return "same gradients as with no checkpoint" if same else "wrong gradients"


if __name__ == "__main__":
    torch.set_default_device(device)
    print("device:", device)
    print("broken op, float32: ", in_float32 := outcome(Broken, autocast=False))
    print("broken op, autocast:", broken := outcome(Broken, autocast=True))
    print("fixed op, autocast: ", fixed := outcome(Fixed, autocast=True))
    assert in_float32.startswith("same gradients"), "float32 should hide the bug"
    assert "recomputation: 0" in broken, "the broken op's rerun should save nothing"
    assert fixed.startswith("same gradients"), "reading first should cure it"
