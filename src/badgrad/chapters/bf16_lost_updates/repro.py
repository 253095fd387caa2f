"""A weight stored in bfloat16 has a gradient on every step, and never changes."""

import torch
from torch import Tensor, nn

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_default_device(device)
print("device:", device)


def train(stored: torch.dtype) -> Tensor:
    """Teach a norm to double its output, and return its weight, which starts at 1."""
    torch.manual_seed(0)
    norm, x = nn.RMSNorm(8, dtype=stored), torch.randn(32, 8, dtype=stored)
    target = 2 * norm(x).detach()
    optimizer = torch.optim.AdamW(norm.parameters(), lr=1e-3)
    for _ in range(200):
        optimizer.zero_grad()
        (norm(x) - target).square().mean().backward()
        optimizer.step()
    assert norm.weight.grad is not None and norm.weight.grad.all(), "an entry has no gradient"
    print(f"stored in {stored}: after 200 steps the weight is {norm.weight[0]:.4f}")
    return norm.weight


faulty = train(torch.bfloat16)  # The bug.
fixed = train(torch.float32)  # The remedy.

assert (faulty == 1).all(), f"the bfloat16 weight moved, to {faulty.tolist()}"
assert (fixed > 1.1).all(), f"a float32 weight is still at {fixed.min():.4f}"
