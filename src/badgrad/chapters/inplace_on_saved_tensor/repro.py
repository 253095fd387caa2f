"""A residual connection written with += overwrites the output that ReLU saved for backward."""

import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_default_device(device)
print("device:", device)

torch.manual_seed(0)
linear, x = nn.Linear(4, 4), torch.randn(8, 4)


def step(in_place: bool) -> str:
    out = linear(x).relu()  # ReLU saves `out`, to know in backward where it was zero.
    if in_place:
        out += x  # The bug: this writes to the saved tensor.
    else:
        out = out + x  # The remedy: this makes a new one.
    try:
        out.sum().backward()
    except RuntimeError as error:
        return f"raises: {str(error).split(' Hint: ')[0]}"
    return "backward runs"


broken, fixed = step(in_place=True), step(in_place=False)
print(f"out += x       {broken}")
print(f"out = out + x  {fixed}")
assert "modified by an inplace operation" in broken, f"wrong or no error: {broken}"
assert fixed == "backward runs", f"with the remedy, backward still {fixed}"
