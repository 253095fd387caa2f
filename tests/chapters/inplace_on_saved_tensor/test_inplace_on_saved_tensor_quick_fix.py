"""The pasted lines name the line that wrote a saved tensor, and leave a sound step alone."""

import linecache

import pytest
import torch
from torch import nn

from quick_fixes import blocks
from support import DEVICE, ROOT

(finder,) = blocks("inplace-on-saved-tensor")


def blamed(step):
    with pytest.raises(RuntimeError, match="A saved tensor was written by") as caught:
        finder.paste(train_step=step)
    return str(caught.value)


def saved_output():
    return torch.randn(4, 4, device=DEVICE, requires_grad=True).exp()


def test_the_page_runs_the_lines_that_it_offers():
    page = (ROOT / "book/cases/inplace-on-saved-tensor.md").read_text()
    assert page.count(finder.code.split("\n\n\nwith ")[0]) == 2


def test_it_names_the_write_and_no_harmless_one():
    def step():
        out = torch.randn(4, 4, device=DEVICE, requires_grad=True).clone()
        out *= 2
        other = out.relu_().clone()
        out += 1
        other -= 1
        (out + other).sum().backward()

    message = blamed(step)
    assert message.endswith(": out += 1") and " and by " not in message
    assert linecache.getline(__file__, int(message.split(":")[1])).strip() == "out += 1"


@pytest.mark.parametrize(
    ("write", "named"),
    [
        (lambda t: t[0].zero_(), "aten.zero_"),
        (lambda t: torch.neg(torch.ones_like(t), out=t.detach()), "aten.neg.out"),
        (nn.ReLU(inplace=True), "aten.relu_"),
        (torch.autograd.graph.increment_version, "a custom kernel"),
    ],
)
def test_other_ways_to_write(write, named):
    def step():
        out = saved_output()
        write(out)
        out.sum().backward()

    assert named in blamed(step)


@pytest.mark.parametrize("kind", [{"foreach": False}, {"foreach": True}, {"fused": True}])
def test_it_names_an_optimizer_step(kind):
    weight = torch.ones(4, device=DEVICE, requires_grad=True)
    optimizer = torch.optim.AdamW([weight], **kind)

    def step():
        first, second = weight.sum(), weight.square().sum()
        first.backward()
        optimizer.step()
        second.backward()

    assert blamed(step).endswith(": optimizer.step()")


def test_a_sound_step_keeps_its_gradient():
    # On the CPU, a GRU writes to parts of a tensor whose other parts it has saved.
    model = nn.Sequential(nn.Embedding(8, 4, sparse=True), nn.BatchNorm1d(4), nn.GRU(4, 4))

    def step():
        for _ in range(2):
            model(torch.arange(8))[0].sum().backward()

    step()
    exact = [p.grad.to_dense() for p in model.parameters()]
    model.zero_grad()
    finder.paste(train_step=step)
    torch.testing.assert_close([p.grad.to_dense() for p in model.parameters()], exact)


def test_the_remedy_ends_the_error():
    def step(in_place):
        out = saved_output()
        (out.add_(1) if in_place else out + 1).sum().backward()

    assert "aten.add_" in blamed(lambda: step(in_place=True))
    finder.paste(train_step=lambda: step(in_place=False))
