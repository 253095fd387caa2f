"""With preserve_rng_state=False, backward uses a different dropout mask than forward did.

x and w are all ones, so the output and the gradient of w should both equal the mask.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_default_device(device)
print("device:", device)


def layer(x: Tensor, w: Tensor) -> Tensor:
    return F.dropout(x, p=0.5) * w


def as_digits(values: Tensor) -> str:
    return "".join("1" if value else "0" for value in values)


def masks_match(preserve_rng_state: bool) -> bool:
    torch.manual_seed(0)
    x, w = torch.ones(32), torch.ones(32, requires_grad=True)
    y = checkpoint(layer, x, w, use_reentrant=False, preserve_rng_state=preserve_rng_state)
    (grad_w,) = torch.autograd.grad(y.sum(), w)
    match = torch.equal(y, grad_w)
    print(f"preserve_rng_state={preserve_rng_state}")
    print("  mask in the output:  ", as_digits(y))
    print("  mask in the gradient:", as_digits(grad_w), "(same)" if match else "(different)")
    return match


if __name__ == "__main__":
    broken = masks_match(preserve_rng_state=False)  # Bug: the rerun draws a new mask.
    fixed = masks_match(preserve_rng_state=True)  # Remedy: the default replays the mask.
    assert not broken, "the bug did not show: the masks match with preserve_rng_state=False"
    assert fixed, "the masks still differ with preserve_rng_state=True"
