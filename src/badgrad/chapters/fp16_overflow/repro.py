"""A linear layer overflows float16, and the norm after it turns the inf into NaN."""

import torch
from torch import Tensor, nn

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_default_device(device)
print("device:", device)

linear, norm = nn.Linear(8, 8, bias=False), nn.RMSNorm(8)
nn.init.constant_(linear.weight, 100)
x = torch.full((1, 8), 100.0)  # Inputs and weights fit in float16. 8 * 100 * 100 does not.


def run(label: str, dtype: torch.dtype) -> Tensor:
    with torch.autocast(device, dtype, enabled=dtype != torch.float32):
        hidden = x + linear(x)
        output: Tensor = norm(hidden)
    print(f"{label + ':':10}the norm gets {hidden[0, 0]:.0f} and returns {output[0, 0]:.2f}")
    return output


exact = run("float32", torch.float32)
faulty = run("float16", torch.float16)  # The bug.
fixed = run("bfloat16", torch.bfloat16)  # The remedy.

assert faulty.isnan().all(), f"float16 did not give NaN: {faulty}"
assert torch.allclose(fixed, exact, atol=0.01), f"bfloat16 differs from float32: {fixed}"
