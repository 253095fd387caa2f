"""After a frozen embedding, the weights inside a reentrant checkpoint get no gradient."""

import warnings

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_default_device(device)
print("device:", device)

torch.manual_seed(0)
embedding = nn.Embedding(16, 8).requires_grad_(False)
block, head = nn.Linear(8, 8), nn.Linear(8, 1)
x = embedding(torch.arange(16))  # The embedding is frozen, so x.requires_grad is False.


def block_gradient(hidden: Tensor) -> Tensor | None:
    block.zero_grad()
    head(hidden).square().mean().backward()
    return block.weight.grad


exact = block_gradient(block(x))  # No checkpoint.
with warnings.catch_warnings(record=True) as caught:
    faulty = block_gradient(checkpoint(block, x, use_reentrant=True))  # The bug.
fixed = block_gradient(checkpoint(block, x, use_reentrant=False))  # The remedy.

for label, grad in [("no checkpoint", exact), ("reentrant", faulty), ("non-reentrant", fixed)]:
    found = "is None" if grad is None else f"has norm {grad.norm():.4f}"
    print(f"{label + ':':15}the block's gradient {found}")
for warning in caught:
    print(f"The reentrant run warned: {warning.message}")

assert faulty is None, "the bug did not appear: the reentrant run has a gradient"
assert exact is not None and fixed is not None, "the plain or the fixed run has no gradient"
assert torch.allclose(fixed, exact), "the fixed gradient differs from the plain run's"
