"""An optimizer that was built before the weights were replaced never updates the model."""

import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_default_device(device)
print("device:", device)


def train(optimizer_first: bool) -> tuple[float, float]:
    torch.manual_seed(0)
    model, pretrained = nn.Linear(4, 1), nn.Linear(4, 1).state_dict()
    if optimizer_first:  # The bug.
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model.load_state_dict(pretrained, assign=True)  # Gives the model new Parameter objects.
    if not optimizer_first:  # The remedy.
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    x, losses = torch.randn(64, 4), []
    for _ in range(20):
        loss = (model(x) - x.sum(1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert model.weight.grad is not None, "the weight got no gradient"
    return losses[0], losses[-1]


faulty, fixed = train(optimizer_first=True), train(optimizer_first=False)
print(f"optimizer built first: the loss goes from {faulty[0]:.3f} to {faulty[1]:.3f}")
print(f"optimizer built last:  the loss goes from {fixed[0]:.3f} to {fixed[1]:.3f}")

assert faulty[1] > 0.999 * faulty[0], f"the stale optimizer lowered the loss: {faulty}"
assert fixed[1] < 0.1 * fixed[0], f"with the optimizer built last, the loss stalls: {fixed}"
