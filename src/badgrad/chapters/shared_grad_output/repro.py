"""Reconstruction: an RMSNorm's gradient is right alone, and wrong in `x + norm(x @ w)`.

Like Liger's, this norm stores its result over the gradient that its backward receives.
"""

from typing import Any

import torch
import torch.nn.functional as F

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_default_device(device)
print("device:", device)


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, in_place: bool) -> torch.Tensor:
        scale = (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
        y = x * scale
        ctx.save_for_backward(y, scale)
        ctx.in_place = in_place
        return y

    @staticmethod
    def backward(ctx: Any, grad_y: torch.Tensor) -> tuple[torch.Tensor, None]:
        y, scale = ctx.saved_tensors
        # The bug: grad_y is reused for the result, but another node may still need it.
        grad_x = grad_y if ctx.in_place else torch.empty_like(grad_y)
        torch.mul(grad_y - y * (grad_y * y).mean(-1, keepdim=True), scale, out=grad_x)
        return grad_x, None


torch.manual_seed(0)
x, w = torch.randn(4, 16, requires_grad=True), torch.randn(16, 16) / 4
upstream = torch.randn(4, 16)  # Stands for the layers that come next.


def gradient_error(label: str, out: torch.Tensor, exact_out: torch.Tensor) -> float:
    assert torch.allclose(out, exact_out, atol=1e-5), f"{label} the output is wrong"
    (grad,) = torch.autograd.grad((out * upstream).sum(), x)
    (exact,) = torch.autograd.grad((exact_out * upstream).sum(), x)
    error = float((grad - exact).norm() / exact.norm())
    print(f"{label:<33} gradient of x off by {error:.0%}")
    return error


def branch(in_place: bool) -> torch.Tensor:
    return RMSNorm.apply(x @ w, in_place)


def exact_branch() -> torch.Tensor:
    return F.rms_norm(x @ w, [16], eps=1e-6)


alone = gradient_error("norm(x @ w), in_place=True:", branch(in_place=True), exact_branch())
out = x + branch(in_place=True)  # The addition sends one gradient tensor to both terms.
faulty = gradient_error("x + norm(x @ w), in_place=True:", out, x + exact_branch())
out = x + branch(in_place=False)  # The remedy: backward allocates its result.
fixed = gradient_error("x + norm(x @ w), in_place=False:", out, x + exact_branch())

assert alone < 1e-5, "the gradient is wrong even with no residual connection"
assert faulty > 0.1, "the bug did not show in the residual connection"
assert fixed < 1e-5, f"with in_place=False, the gradient is still off by {fixed:.0%}"
