"""Averaging the mean losses of microbatches does not give the whole batch's gradient."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_default_device(device)
print("device:", device)

torch.manual_seed(0)
model = nn.Embedding(16, 16)  # The smallest language model: a token in, logits out.
inputs, labels = torch.randint(16, (2, 2, 10))  # Two rows of ten tokens.
labels[0, 1:] = -100  # Cross entropy ignores -100, so row 0 has one token that counts.
microbatches = list(zip(inputs, labels, strict=True))  # One row in each.


def take_gradient() -> Tensor:
    gradient = model.weight.grad
    assert gradient is not None, "backward has not run"
    model.zero_grad()
    return gradient


F.cross_entropy(model(inputs).flatten(0, 1), labels.ravel()).backward()
whole_batch = take_gradient()

for x, y in microbatches:
    loss = F.cross_entropy(model(x), y) / len(microbatches)  # The bug: a mean of means.
    loss.backward()
faulty_error = (take_gradient() - whole_batch).norm() / whole_batch.norm()

tokens = (labels != -100).sum()  # Counted over the whole step.
for x, y in microbatches:
    loss = F.cross_entropy(model(x), y, reduction="sum") / tokens  # The remedy.
    loss.backward()
fixed_error = (take_gradient() - whole_batch).norm() / whole_batch.norm()

print(f"mean of means:           gradient is {faulty_error:.1%} off the whole batch's")
print(f"sum / the step's tokens: gradient is {fixed_error:.1%} off the whole batch's")
assert faulty_error > 0.1, f"the split changed the gradient by only {faulty_error:.2g}"
assert fixed_error < 1e-5, f"the fixed gradient is off by {fixed_error:.2g}"
