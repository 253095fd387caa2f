"""Reconstruction of xformers' fused SwiGLU: CheckpointError, but only under autocast.

Its backward switches autograd off and then reads its saved tensors. That read makes the
checkpoint rerun the forward, and with autograd off the rerun saves nothing.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import CheckpointError, checkpoint

device = "cuda" if torch.cuda.is_available() else "cpu"
below_autograd = torch._C._AutoDispatchBelowADInplaceOrView  # The guard in xformers' C++.


class Broken(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, w12: Tensor, b12: Tensor, w3: Tensor, b3: Tensor) -> Any:
        gate, up = F.linear(x, w12, b12).chunk(2, dim=1)
        ctx.save_for_backward(x, w12, w3, gate, up)
        return F.linear(F.silu(gate) * up, w3, b3)

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor, ...]:
        with below_autograd():
            return gradients(grad_out, ctx.saved_tensors)  # Bug: read inside the guard.


class Fixed(Broken):
    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor, ...]:
        saved = ctx.saved_tensors  # Remedy: read before the guard.
        with below_autograd():
            return gradients(grad_out, saved)


def gradients(grad_out: Tensor, saved: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    x, w12, w3, gate, up = saved
    silu, grad_hidden = F.silu(gate), grad_out @ w3
    grad_gate = torch.ops.aten.silu_backward(grad_hidden * up, gate)
    grad = torch.hstack([grad_gate, grad_hidden * silu])
    return grad @ w12, grad.T @ x, grad.sum(0), grad_out.T @ (silu * up), grad_out.sum(0)


def outcome(op: type[Broken], autocast: bool) -> str:
    def block(*inputs: Tensor) -> Tensor:
        if torch.is_autocast_enabled(device):  # xformers casts its inputs in this way.
            inputs = tuple(tensor.to(torch.get_autocast_dtype(device)) for tensor in inputs)
        return op.apply(*inputs)

    x, target = torch.randn(64, 128, requires_grad=True), torch.randn(64, 128)
    inputs = [x, *nn.Linear(128, 2 * 256).parameters(), *nn.Linear(256, 128).parameters()]
    with torch.autocast(device, torch.float16, enabled=autocast):
        plain = F.mse_loss(block(*inputs), target)
        checkpointed = F.mse_loss(checkpoint(block, *inputs, use_reentrant=False), target)
    scaler = torch.amp.GradScaler(device)
    expected = torch.autograd.grad(scaler.scale(plain), inputs)
    try:
        grads = torch.autograd.grad(scaler.scale(checkpointed), inputs)
    except CheckpointError as error:
        return "\n  ".join(["CheckpointError", *str(error).splitlines()[:3]])
    same = all(map(torch.equal, grads, expected))
    return "same gradients as with no checkpoint" if same else "wrong gradients"


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_default_device(device)
    print("device:", device)
    print("broken op, float32: ", in_float32 := outcome(Broken, autocast=False))
    print("broken op, autocast:", broken := outcome(Broken, autocast=True))
    print("fixed op, autocast: ", fixed := outcome(Fixed, autocast=True))
    assert in_float32.startswith("same"), f"the broken op failed in float32: {in_float32}"
    assert "recomputation: 0" in broken, f"the bug did not appear: {broken}"
    assert fixed.startswith("same"), f"the fixed op failed: {fixed}"
