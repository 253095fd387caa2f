"""Left padding under a causal mask gives attention a finite loss and NaN gradients."""

import torch
from torch import Tensor, nn

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_default_device(device)
print("device:", device)

torch.manual_seed(0)
attention = nn.MultiheadAttention(8, num_heads=2, batch_first=True)
x = torch.randn(2, 4, 8)
future = torch.ones(4, 4, dtype=torch.bool).triu(1)
# The second sample's first token is padding. It may see neither itself nor the future.
padding = torch.tensor([[False, False, False, False], [True, False, False, False]])


def step(need_weights: bool) -> tuple[Tensor, Tensor]:
    out, _ = attention(
        x, x, x, attn_mask=future, key_padding_mask=padding, need_weights=need_weights
    )
    loss = out[~padding].square().mean()  # The loss leaves the padding out.
    (grad,) = torch.autograd.grad(loss, attention.in_proj_weight)
    print(f"{need_weights=}: loss {loss:.4f}, gradient norm {grad.norm():.4f}")
    return loss, grad


faulty_loss, faulty_grad = step(need_weights=True)  # The bug, and the default.
fixed_loss, fixed_grad = step(need_weights=False)  # The remedy.

assert faulty_grad.isnan().any(), "the wholly masked row gave no NaN gradient"
assert fixed_grad.isfinite().all(), "with need_weights=False, the gradient is not finite"
assert torch.allclose(faulty_loss, fixed_loss, rtol=1e-4), "the remedy changed the loss"
