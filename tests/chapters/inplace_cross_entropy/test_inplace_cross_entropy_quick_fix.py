import pytest
import torch
import torch.nn.functional as F

from badgrad.reader.expect import relative_error
from quick_fixes import Block, blocks
from support import DEVICE

liger_on_a_copy, our_loss = blocks("inplace-cross-entropy")


def scores_and_target():
    x = torch.randn(4, 8, device=DEVICE, requires_grad=True)
    return x, torch.tensor([3, 0, 7, 2], device=DEVICE)


@pytest.mark.parametrize("block", [liger_on_a_copy, our_loss], ids=["copy", "badgrad"])
def test_the_logits_survive_and_the_gradient_is_right(block):
    x, target = scores_and_target()
    exact = F.cross_entropy(x.softmax(-1), target)
    logits = x.softmax(-1)

    loss = block.paste(logits=logits, target=target)["loss"]

    torch.testing.assert_close(loss, exact)
    torch.testing.assert_close(torch.autograd.grad(loss, x), torch.autograd.grad(exact, x))
    torch.testing.assert_close(logits, x.softmax(-1))


def test_in_place_false_does_not_help():
    x, target = scores_and_target()
    block = Block(liger_on_a_copy.code.replace(".clone(), target", ", target, in_place=False"))
    (exact,) = torch.autograd.grad(F.cross_entropy(x.softmax(-1), target), x)

    loss = block.paste(logits=x.softmax(-1), target=target)["loss"]

    assert relative_error(torch.autograd.grad(loss, x)[0], exact) > 0.1


@pytest.mark.parametrize("kept", [False, True], ids=["as printed", "logits kept"])
def test_deleting_the_logits_lets_the_gradient_take_their_memory(kept):
    x, target = scores_and_target()
    held = [x * 2]
    addresses = [held[0].data_ptr()]
    held[0].register_hook(lambda grad: addresses.append(grad.data_ptr()))

    names = our_loss.paste(logits=held[0] if kept else held.pop(), target=target)
    names["loss"].backward()

    of_logits, of_gradient = addresses
    assert (of_gradient == of_logits) != kept


@pytest.mark.parametrize("last_layer", [torch.nn.Tanh(), torch.nn.Softmax(-1)], ids=str)
def test_training_with_our_loss_follows_pytorch(last_layer):
    start, target = scores_and_target()

    def train(loss_fn):
        x = start.detach().clone().requires_grad_()
        optimizer = torch.optim.SGD([x], lr=1.0)
        for _ in range(10):
            optimizer.zero_grad()
            loss_fn(last_layer(x), target).backward()
            optimizer.step()
        return x - start

    ours = train(lambda logits, target: our_loss.paste(logits=logits, target=target)["loss"])
    assert relative_error(ours, train(F.cross_entropy)) < 1e-4
