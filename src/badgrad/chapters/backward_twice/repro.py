"""A hidden state that is carried into the next step brings the last step's graph with it."""

import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_default_device(device)
print("device:", device)


def train(detach: bool, retain_graph: bool = False) -> str:
    torch.manual_seed(0)
    model, state = nn.RNNCell(4, 4), torch.zeros(8, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step, x in enumerate(torch.randn(3, 8, 4), start=1):
        state = model(x, state)  # The bug: `state` still points into the last step's graph.
        optimizer.zero_grad()
        try:
            state.square().mean().backward(retain_graph=retain_graph)
        except RuntimeError as error:
            return f"step {step} raises: {str(error).split(' (')[0].split(':')[0]}"
        optimizer.step()
        if detach:
            state = state.detach()  # The remedy: keep the values, and drop the graph.
    return "trains"


broken = train(detach=False)
retained = train(detach=False, retain_graph=True)  # What the error message suggests.
fixed = train(detach=True)
print(f"as written:        {broken}")
print(f"retain_graph=True: {retained}")
print(f"state.detach():    {fixed}")
assert broken.startswith("step 2 raises: Trying to backward"), f"wrong or no error: {broken}"
assert "inplace operation" in retained, f"no in-place error with retain_graph: {retained}"
assert fixed == "trains", f"even with detach, {fixed}"
