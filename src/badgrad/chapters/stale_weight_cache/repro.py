"""With autocast around the whole training loop, the weights change but the loss does not.

Autocast keeps its bfloat16 copy of a weight until the outermost `autocast` block ends, so
every step computes with the weights of the first step.
"""

import torch
import torch.nn.functional as F
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_default_device(device)
print("device:", device)

torch.manual_seed(0)
x = torch.randn(256, 8)
target = x @ torch.randn(8, 1)


def new_model() -> tuple[nn.Linear, torch.optim.SGD]:
    torch.manual_seed(1)
    model = nn.Linear(8, 1)
    return model, torch.optim.SGD(model.parameters(), lr=0.1)


model, optimizer = new_model()
initial_weight, broken = model.weight.detach().clone(), []
with torch.autocast(device, torch.bfloat16):  # Bug: the block stays open across the steps.
    for _ in range(30):
        loss = F.mse_loss(model(x), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        broken.append(loss.item())
weight_changed = not torch.equal(model.weight, initial_weight)

model, optimizer = new_model()
fixed = []
for _ in range(30):
    with torch.autocast(device, torch.bfloat16):  # Remedy: only the forward pass and the loss.
        loss = F.mse_loss(model(x), target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    fixed.append(loss.item())

print(f"autocast around the loop: loss {broken[0]:.3f} -> {broken[-1]:.3f}")
print(f"  the weight changed: {weight_changed}")
print(f"autocast around forward:  loss {fixed[0]:.3f} -> {fixed[-1]:.3f}")
assert weight_changed, "the optimizer did not change the weight"
assert broken[-1] == broken[0], "the bug did not show: the loss moved inside one block"
assert fixed[-1] < fixed[0] / 100, f"with the remedy, the loss is still {fixed[-1]:.3f}"
