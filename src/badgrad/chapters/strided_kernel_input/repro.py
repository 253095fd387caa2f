"""Reconstruction: a kernel that ignores strides is wrong next to a chunk or a cat.

The kernel only doubles its input. A chunk before it breaks the output, and a cat after it
breaks the gradient. This script needs triton as well as torch, but no GPU.
"""

import os
from collections.abc import Callable
from typing import Any

import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when it is imported.

import triton
import triton.language as tl

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_default_device(device)
print("device:", device)


@triton.jit
def double_kernel(x_ptr: tl.tensor, out_ptr: tl.tensor, SIZE: tl.constexpr) -> None:
    index = tl.arange(0, SIZE)
    x = tl.load(x_ptr + index)  # The bug: this assumes that x is contiguous.
    tl.store(out_ptr + index, 2 * x)


def launch(x: torch.Tensor) -> torch.Tensor:
    out = x.new_empty(x.shape)
    double_kernel[(1,)](x, out, SIZE=x.numel())
    return out


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
        return launch(x)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> torch.Tensor:
        return launch(grad)


def double_with_copies(x: torch.Tensor) -> torch.Tensor:
    out = Double.apply(x.contiguous())  # The remedy, for the input.
    out.register_hook(torch.Tensor.contiguous)  # The remedy, for the gradient.
    return out


torch.manual_seed(0)
x, upstream = torch.randn(4, 8, requires_grad=True), torch.randn(4, 16)


def errors(label: str, double: Callable) -> tuple[float, float]:
    half = x.detach().chunk(2, -1)[0].requires_grad_()  # A view, with gaps between its rows.
    out, exact_out = double(half).detach(), 2 * half.detach()
    # The backward of cat hands the kernel a slice of upstream, which has gaps too.
    (grad,) = torch.autograd.grad(torch.cat([double(x), x], -1), x, upstream)
    (exact_grad,) = torch.autograd.grad(torch.cat([2 * x, x], -1), x, upstream)
    out_error = float((out - exact_out).norm() / exact_out.norm())
    grad_error = float((grad - exact_grad).norm() / exact_grad.norm())
    print(f"{label}, chunk before it: output off by {out_error:.0%}")
    print(f"{label}, cat after it: gradient off by {grad_error:.0%}")
    return out_error, grad_error


assert Double.apply(x).equal(2 * x), "the kernel is wrong even on a contiguous tensor"
print("kernel, contiguous input: output is right")
faulty = errors("kernel", Double.apply)
fixed = errors("kernel with .contiguous()", double_with_copies)

assert min(faulty) > 0.1, f"the bug did not show in both output and gradient: {faulty}"
assert max(fixed) < 1e-6, f"with contiguous copies, the errors are still {fixed}"
