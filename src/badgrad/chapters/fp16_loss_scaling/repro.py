"""GradScaler refuses float16 weights, and clipping before unscale_ shrinks every update."""

import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_default_device(device)
print("device:", device)


def one_step(weights: torch.dtype, unscale_first: bool) -> float:
    """Take one clipped step of SGD, and return how far the weights moved."""
    torch.manual_seed(0)
    layer, x = nn.Linear(8, 8, bias=False, dtype=weights), torch.randn(16, 8)
    optimizer, scaler = torch.optim.SGD(layer.parameters(), lr=1), torch.amp.GradScaler(device)
    before = layer.weight.detach().clone()
    with torch.autocast(device, torch.float16):
        loss = layer(x).float().square().mean()
    scaler.scale(loss).backward()
    if unscale_first:
        scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(layer.parameters(), max_norm=1.0)
    scaler.step(optimizer)
    scaler.update()
    return float((layer.weight.detach() - before).norm())


error = ""
try:
    one_step(torch.float16, unscale_first=True)  # The first bug.
except ValueError as raised:
    error = str(raised)
faulty = one_step(torch.float32, unscale_first=False)  # The second bug.
fixed = one_step(torch.float32, unscale_first=True)  # The remedy for both.

print(f"float16 weights:             ValueError: {error}")
print(f"float32, clip then unscale:  the weights moved by {faulty:.6f}")
print(f"float32, unscale then clip:  the weights moved by {fixed:.6f}")

assert "unscale FP16 gradients" in error, f"wrong or no error with float16 weights: {error!r}"
assert 0 < faulty < 1e-4, f"with clipping first, the weights moved by {faulty}"
assert fixed > 0.1, f"with unscaling first, the weights moved by only {fixed}"
