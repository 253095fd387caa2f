"""Reconstruction of the FP8 weight cache in Transformer Engine before 1.4.

With a pipeline's order and a reentrant checkpoint, the second microbatch's loss is NaN.
The order is written out here, so one process is enough.
"""

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

FP8 = torch.float8_e4m3fn


class CachedLinear(nn.Module):
    """The first microbatch casts the weight to FP8, and the later ones reuse that cast."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(16, 16) / 4)
        # Stands for torch.empty, which may hold any bytes. In FP8, 0xFF is NaN.
        self.cache = nn.Buffer(torch.full((16, 16), 0xFF, dtype=torch.uint8).view(FP8))

    def forward(self, x: Tensor, is_first_microbatch: bool | None) -> Tensor:
        weight = self.weight.detach()
        weight8: Tensor = self.cache
        if is_first_microbatch is None:  # The cache is off.
            weight8 = weight.to(FP8)
        elif is_first_microbatch and torch.is_grad_enabled():
            weight8.copy_(weight.to(FP8))
        elif is_first_microbatch:
            weight8 = weight.to(FP8)  # BUG: makes a new tensor, and leaves the cache unfilled.
        # Multiply by the FP8 values, and send the gradient to the float32 weight.
        return x @ (weight8.float() + (self.weight - weight)).T


def step(flags: list[bool | None], recompute: bool) -> tuple[Tensor, Tensor]:
    """Return the loss of each of two microbatches, and the weight's gradient."""
    torch.manual_seed(0)
    layer, microbatches = CachedLinear(), torch.randn(2, 8, 16, requires_grad=True)
    losses = []
    # Like a pipeline's first stage, run both forwards before the first backward.
    for x, flag in zip(microbatches, flags, strict=True):
        # A reentrant checkpoint runs its first pass under no_grad.
        y = checkpoint(layer, x, flag, use_reentrant=True) if recompute else layer(x, flag)
        losses.append(y.square().mean())
    for loss in losses:
        loss.backward()
    assert layer.weight.grad is not None, "the weight got no gradient"
    return torch.stack(losses).detach(), layer.weight.grad


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.set_default_device(device)
    print("device:", device)
    right_losses, right_grad = step([True, False], recompute=False)
    bug_losses, _ = step([True, False], recompute=True)
    fixed_losses, fixed_grad = step([None, None], recompute=True)  # REMEDY: turn the cache off.

    print(f"no recomputation:         losses {right_losses[0]:.3f}, {right_losses[1]:.3f}")
    print(f"recomputation, cache on:  losses {bug_losses[0]:.3f}, {bug_losses[1]:.3f}")
    print(f"recomputation, cache off: losses {fixed_losses[0]:.3f}, {fixed_losses[1]:.3f}")

    assert bug_losses[0].isfinite() and bug_losses[1].isnan(), f"no lone NaN in {bug_losses}"
    assert fixed_losses.allclose(right_losses), f"the fixed losses are {fixed_losses}"
    assert fixed_grad.allclose(right_grad, atol=1e-6), "the fixed gradient is wrong"
