"""Reconstruction: two ways in which bfloat16 silently rounds the angles of a rotary embedding.

An angle is a position times a frequency. Autocast rounds it if that is a matrix product,
and `.to(torch.bfloat16)` rounds the frequencies if they are a floating-point buffer.
"""

import torch
from torch import Tensor, nn

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_default_device(device)
print("device:", device)

FREQUENCIES = 10000 ** -(torch.arange(64) / 64)
POSITIONS = torch.arange(8192)


class Rotary(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.inv_freq = nn.Buffer(FREQUENCIES)  # Bug 2: .to(dtype) rounds this buffer.

    def forward(self, positions: Tensor) -> Tensor:
        # Bug 1: autocast runs @ in bfloat16, in spite of .float().
        return (positions[:, None].float() @ self.inv_freq[None].float()).cos()


class FixedRotary(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # Remedy 2: store the same bits as integers, which .to(dtype) leaves alone.
        self.frequency_bits = nn.Buffer(FREQUENCIES.view(torch.int32))

    def forward(self, positions: Tensor) -> Tensor:
        # Remedy 1: autocast leaves * alone.
        return (positions[:, None].float() * self.frequency_bits.view(torch.float32)).cos()


def largest_error(rotary: nn.Module) -> float:
    exact = (POSITIONS[:, None] * FREQUENCIES.double()).cos()
    return (rotary(POSITIONS) - exact).abs().max().item()


errors = {}
print("Largest error of a cosine, over 8192 positions (2 is the worst possible)")
for name, make in {"broken": Rotary, "fixed": FixedRotary}.items():
    errors[name, "in float32"] = largest_error(make())
    with torch.autocast(device, torch.bfloat16):
        errors[name, "under autocast"] = largest_error(make())
    errors[name, "after .to(bfloat16)"] = largest_error(make().to(torch.bfloat16))
for (name, setting), error in errors.items():
    print(f"{name + ',':7} {setting + ':':20} {error:.3f}")

assert errors["broken", "in float32"] < 0.01, "the broken module is wrong even in float32"
assert errors["broken", "under autocast"] > 1, "bug 1 did not show under autocast"
assert errors["broken", "after .to(bfloat16)"] > 1, "bug 2 did not show after the cast"
assert errors["fixed", "in float32"] < 0.01, "the fixed module is wrong in float32"
assert errors["fixed", "under autocast"] < 0.01, "the fixed module is wrong under autocast"
assert errors["fixed", "after .to(bfloat16)"] < 0.01, "the fixed module is wrong after the cast"
