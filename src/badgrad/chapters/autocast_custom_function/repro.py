"""Reconstruction: a custom function's backward raises a dtype mismatch under autocast.

Autocast covers the function's forward, but has ended by the time its backward runs.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_default_device(device)
print("device:", device)


class Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)  # Both are float32.
        return x @ weight.T  # Autocast makes the output, and so its gradient, bfloat16.

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        return grad @ weight, grad.T @ x  # Bug: bfloat16 @ float32, with autocast off.


class FixedLinear(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type=device)  # Remedy: note forward's autocast state,
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return x @ weight.T

    @staticmethod
    @torch.amp.custom_bwd(device_type=device)  # and run backward in the same state.
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        return grad @ weight, grad.T @ x


def step(linear: Callable[..., Tensor]) -> str:
    torch.manual_seed(0)
    inputs = torch.randn(8, 4, requires_grad=True), torch.randn(2, 4, requires_grad=True)
    with torch.autocast(device, torch.bfloat16):
        loss, expected_loss = linear(*inputs).square().sum(), F.linear(*inputs).square().sum()
    try:
        grads = torch.autograd.grad(loss, inputs)
    except RuntimeError as error:
        return f"RuntimeError: {error}"
    expected = torch.autograd.grad(expected_loss, inputs)
    torch.testing.assert_close(grads, expected, rtol=0.01, atol=0.01)  # bfloat16's precision.
    return "the gradients match F.linear's"


broken, fixed = step(Linear.apply), step(FixedLinear.apply)
print("without the decorators:", broken)
print("with the decorators:   ", fixed)
assert "dtype" in broken or "scalar type" in broken, f"no dtype mismatch: {broken}"
assert "gradients match" in fixed, f"the decorators did not help: {fixed}"
