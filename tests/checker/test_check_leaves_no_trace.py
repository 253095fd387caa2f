"""What `check` must not disturb beyond tensors: arrays, the caller's graph, a GPU's context."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import badgrad
from badgrad.chapters.check_your_kernel.specimens import Layer, leaf
from badgrad.measure.internals import TorchDispatchMode

PROBES = ["derivative", "second_call", "checkpoint", "double_backward"]


@pytest.mark.parametrize("place", ["attribute", "in a dict", "closure", "argument"])
def test_an_array_that_is_updated_in_place_is_put_back(place):
    usage = np.zeros(2)

    def count(array, x):
        array += 1
        return x.sin()

    layer = Layer(lambda m, x: count(m.kept if place == "attribute" else m.kept["a"], x))
    layer.kept = np.zeros(2) if place == "attribute" else {"a": np.zeros(2)}
    fn, args = {
        "closure": (lambda x: count(usage, x), (leaf(3),)),
        "argument": (count, (usage, leaf(3))),
    }.get(place, (layer, (leaf(3),)))
    badgrad.check(fn, args, probes=PROBES)
    assert not usage.any() and not np.any(
        layer.kept if place == "attribute" else layer.kept["a"]
    )


@pytest.mark.parametrize("way", ["closure", "out of sight", "in its own checkpoint"])
def test_the_graph_of_a_captured_activation_survives(way):
    encoder, decoder, x = nn.Linear(5, 5), nn.Linear(5, 5), leaf(4, 5)
    memory = encoder(x.detach())
    fn = {
        "closure": lambda x: decoder(x) + memory,
        "out of sight": lambda x, far=[[[[[memory]]]]]: decoder(x) + far[0][0][0][0][0],
        "in its own checkpoint": lambda x: checkpoint(
            lambda x: decoder(x) + memory, x, use_reentrant=True
        ),
    }[way]
    assert badgrad.check(fn, x, probes=PROBES).ok
    memory.sum().backward()
    assert encoder.bias.grad.tolist() == [4] * 5


@pytest.mark.parametrize("name", ["modules", "parameters", "buffers"])
def test_a_module_may_keep_a_list_under_the_name_of_a_method(name):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            setattr(self, name, [nn.Linear(5, 5), nn.Tanh()])
            self.net = nn.Sequential(*getattr(self, name))

        def forward(self, x):
            return self.net(x)

    report = badgrad.check(Net(), leaf(3, 5), skip="compile")
    assert report.ok and not report.not_checked, report


LAST_TOKENS = {
    "gather": lambda h, last: h.gather(1, last[:, None, None].expand(-1, 1, h.shape[2])),
    "index_select": lambda h, last: h.index_select(1, last),
    "embedding": lambda h, last: F.embedding(last, h[0]),
    "nll_loss": lambda h, last: F.nll_loss(h[..., 0], last),
}


@pytest.mark.parametrize("name", LAST_TOKENS)
def test_no_invented_input_sends_a_bad_index_to_the_device(name):
    """On CUDA that would be a device-side assert. The mode stands where that kernel does."""
    lowest = []

    class Device(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op.overloadpacket.__name__ in (name, f"{name}_forward"):
                lowest.extend(
                    int(a.min()) for a in args if getattr(a, "dtype", 0) == torch.long
                )
            return op(*args, **(kwargs or {}))

    def fn(hidden, mask):
        tried.append(int(mask.sum(1).min()))
        return LAST_TOKENS[name](hidden, mask.sum(1) - 1)

    tried, mask = [], (torch.arange(6) < torch.tensor([6, 2, 4])[:, None]).long()
    with Device():
        badgrad.check(fn, (leaf(3, 6, 8), mask), probes="empty_rows")
    assert min(tried) == 0 and min(lowest) == 0
