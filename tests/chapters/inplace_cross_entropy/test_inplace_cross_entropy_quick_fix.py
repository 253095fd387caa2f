import pytest
import torch
import torch.nn.functional as F

from quick_fixes import blocks
from support import DEVICE

liger_on_a_copy, our_loss = blocks("inplace-cross-entropy")


@pytest.mark.parametrize("block", [liger_on_a_copy, our_loss], ids=["copy", "badgrad"])
def test_the_logits_survive_and_the_gradient_is_right(block):
    x = torch.randn(4, 8, device=DEVICE, requires_grad=True)
    target = torch.tensor([3, 0, 7, 2], device=DEVICE)
    exact = F.cross_entropy(x.softmax(-1), target)
    logits = x.softmax(-1)

    loss = block.paste(logits=logits, target=target)["loss"]

    torch.testing.assert_close(loss, exact)
    torch.testing.assert_close(torch.autograd.grad(loss, x), torch.autograd.grad(exact, x))
    torch.testing.assert_close(logits, x.softmax(-1))
