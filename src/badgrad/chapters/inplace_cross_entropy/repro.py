"""Reconstruction: a fused cross entropy gives the right loss and the wrong gradient.

Like Liger's, this kernel stores the gradient over the logits. Softmax had saved that memory.
"""

import os
from typing import Any

import torch
import torch.nn.functional as F

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when it is imported.

import triton
import triton.language as tl

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_default_device(device)
print("device:", device)


@triton.jit
def kernel(
    logits_ptr: tl.tensor, target_ptr: tl.tensor, loss_ptr: tl.tensor, CLASSES: tl.constexpr
) -> None:
    row, cols = tl.program_id(0), tl.arange(0, CLASSES)
    logits = tl.load(logits_ptr + row * CLASSES + cols)
    one_hot = tl.where(cols == tl.load(target_ptr + row), 1.0, 0.0)
    log_probs = logits - tl.log(tl.sum(tl.exp(logits)))
    tl.store(loss_ptr + row, -tl.sum(one_hot * log_probs))
    grad = (tl.exp(log_probs) - one_hot) / tl.num_programs(0)
    tl.store(logits_ptr + row * CLASSES + cols, grad)  # The bug: this overwrites the logits.


class FusedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        losses = logits.new_empty(len(logits))
        kernel[(len(logits),)](logits, target, losses, CLASSES=logits.shape[1])
        ctx.save_for_backward(logits.detach())  # By now this holds the gradient.
        return losses.mean()

    @staticmethod
    def backward(ctx: Any, grad_loss: torch.Tensor) -> tuple[torch.Tensor, None]:
        return ctx.saved_tensors[0] * grad_loss, None


torch.manual_seed(0)
x, target = torch.randn(8, 8, requires_grad=True), torch.randint(8, (8,))
exact_loss = F.cross_entropy(x.softmax(-1), target)
(exact_grad,) = torch.autograd.grad(exact_loss, x)


def gradient_error(label: str, loss: torch.Tensor) -> float:
    (grad,) = torch.autograd.grad(loss, x)
    error = float((grad - exact_grad).norm() / exact_grad.norm())
    print(f"{label:<17} loss {loss.item():.5f}, gradient off by {error:.0%}")
    assert torch.allclose(loss, exact_loss), f"the loss is {loss}, not {exact_loss}"
    return error


print(f"PyTorch:          loss {exact_loss.item():.5f}")
faulty = gradient_error("fused:", FusedCrossEntropy.apply(x.softmax(-1), target))
copy = x.softmax(-1).clone()  # The remedy: let the kernel overwrite a copy.
fixed = gradient_error("fused, on a copy:", FusedCrossEntropy.apply(copy, target))

assert faulty > 0.1, f"the bug did not appear: the gradient is off by only {faulty:.2g}"
assert fixed < 1e-5, f"on a copy, the gradient is still off by {fixed:.2g}"
