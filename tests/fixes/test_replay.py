"""A checkpointed block is recomputed from what its forward saw, or says why it cannot be."""

import copy
import gc
import weakref
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.func import functional_call
from torch.nn.utils import parametrizations

from badgrad import checkpoint_blocks
from support import DEVICE

pytestmark = pytest.mark.parametrize("mode", ["full", "selective"])


class Block(nn.Module):
    def __init__(self, buffer_size=8):
        super().__init__()
        self.linear, self.norm, self.drop = nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout()
        self.register_buffer("shift", torch.ones(buffer_size))
        self.gain, self.calls = 1.0, []

    def forward(self, x, extras=None, before=lambda block: None):
        before(self)
        self.calls.append(None)
        values = vars(extras) if isinstance(extras, SimpleNamespace) else extras or {}
        x = self.linear(x + self.shift[:8] + sum(values.values())) * self.gain
        return (self.drop(self.norm(x)) + x * len(self.calls)).tanh()


def block_on_the_device(mode, prepare=lambda block: None, **options):
    torch.manual_seed(0)
    block = Block(**options).to(DEVICE)
    prepare(block)
    return checkpoint_blocks(nn.ModuleList([block]), mode)[0]


def rows():
    return torch.randn(4, 8, device=DEVICE)


def assert_as_without(mode, program, **options):
    """`program(block)` returns a loss. The gradients, and the state after them, must agree."""
    outcomes = []
    for each in "none", mode:
        block = block_on_the_device(each, **options)
        weights = list(block.parameters())
        grads = torch.autograd.grad(program(block), weights, materialize_grads=True)
        outcomes.append([grads, block.state_dict(), len(block.calls), block.gain])
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)


AFTER_FORWARD = {
    "nothing": lambda block: None,
    "a second forward": lambda block: block(rows()),
    "eval": lambda block: block.eval(),
    "an attribute": lambda block: setattr(block, "gain", 2.0),
    "a write to a buffer": lambda block: block.shift.add_(1),
    "a write through .data": lambda block: block.shift.data.add_(1),
    "a new buffer": lambda block: setattr(block, "shift", block.shift + 1),
    "a new parameter": lambda b: setattr(b.linear, "bias", nn.Parameter(b.linear.bias + 1)),
    "a new layer": lambda block: setattr(block, "drop", nn.Tanh()),
    "a new hook": lambda block: block.linear.register_forward_hook(lambda m, x, y: 2 * y),
}


@pytest.mark.parametrize("size", [8, 2**17])
@pytest.mark.parametrize("change", AFTER_FORWARD)
def test_a_change_after_the_forward_is_not_seen_and_not_lost(mode, change, size):
    def program(block):
        loss = block(rows()).sum()
        AFTER_FORWARD[change](block)
        return loss

    assert_as_without(mode, program, buffer_size=size)


@pytest.mark.parametrize(
    ("before", "size"),
    [
        (lambda block: block.shift.add_(1), 8),
        (lambda block: block.shift.add_(1), 2**17),
        (lambda block: block.shift.data.add_(1), 8),
        (lambda block: block.shift.data.add_(1), 2**17),
        (lambda block: setattr(block.shift, "data", block.shift + 1), 2**17),
        (lambda block: block.linear.bias.data.add_(1), 8),
        (lambda block: setattr(block.linear.bias, "data", block.linear.bias + 1), 8),
        (lambda block: setattr(block, "shift", block.shift + 1), 2**17),
        (lambda block: setattr(block, "gain", block.gain + 1), 8),
        (lambda block: block.linear.weight.detach().clamp_(-0.1, 0.1), 8),
    ],
)
def test_a_block_that_updates_its_own_state_does_so_once(mode, before, size):
    assert_as_without(mode, lambda block: block(rows(), before=before).sum(), buffer_size=size)


@pytest.mark.parametrize("kind", ["buffer", "attribute", "frozen", "trained"])
def test_a_moving_average_that_is_read_and_then_written_through_data(mode, kind):
    def prepare(block):
        codes = torch.randn(2**14, 8, device=DEVICE)
        if kind == "buffer":
            block.register_buffer("codes", codes)
        else:
            block.codes = (
                codes if kind == "attribute" else nn.Parameter(codes, kind == "trained")
            )

        def quantise(_, __, output):
            output = (output * block.codes[:4].clone()).sin()
            block.codes.data.mul_(0.5)
            return output

        block.linear.register_forward_hook(quantise)

    outcomes = []
    for each in "none", mode:
        block = block_on_the_device(each, prepare)
        (block(rows()) * block(rows())).sum().backward()
        outcomes.append([block.codes, *(p.grad for p in block.parameters())])
    torch.testing.assert_close(*outcomes)
    assert "data" not in vars(nn.Parameter)


def test_batch_norm_with_many_features_updates_once(mode):
    plain = nn.ModuleList([nn.BatchNorm1d(2**17, device=DEVICE)])
    checkpointed, x = checkpoint_blocks(copy.deepcopy(plain), mode), rows().repeat(1, 2**14)
    for model in plain, checkpointed:
        model[0](x).square().sum().backward()
    torch.testing.assert_close(checkpointed.state_dict(), plain.state_dict())


@pytest.mark.parametrize("apply", [parametrizations.spectral_norm, nn.utils.spectral_norm])
def test_spectral_norm(mode, apply):
    def prepare(block):
        apply(block.linear)
        nn.init.normal_(max(block.linear.parameters(), key=torch.numel))

    assert_as_without(mode, lambda block: block(rows()).sum(), prepare=prepare)


@pytest.mark.parametrize("wrap", [nn.Parameter, lambda tensor: tensor])
def test_functional_call(mode, wrap):
    grads = []
    for each in "none", mode:
        block = block_on_the_device(each)
        weights = {name: wrap(3 * weight) for name, weight in block.named_parameters()}
        loss = functional_call(block, weights | {"shift": block.shift + 1}, rows()).sum()
        grads.append(torch.autograd.grad(loss, list(weights.values())))
    torch.testing.assert_close(*grads, rtol=0, atol=0)


@pytest.mark.parametrize("container", [dict, SimpleNamespace])
def test_an_argument_that_is_refilled_after_the_forward(mode, container):
    def program(block):
        extras = container(bias=rows())
        loss = block(rows(), extras=extras).sum()
        getattr(extras, "__dict__", extras).update(bias=rows(), more=rows())
        return loss

    assert_as_without(mode, program)


def test_the_forward_fills_the_callers_own_list(mode):
    class Collects(nn.Linear):
        def forward(self, x, seen):
            seen.append(super().forward(x * (1 + len(seen))).tanh())
            return seen[-1]

    plain, x, seen = nn.ModuleList([Collects(8, 8, device=DEVICE)]), rows(), []
    block = checkpoint_blocks(copy.deepcopy(plain), mode)[0]
    block(x, seen).sum().backward()
    plain[0](x, []).sum().backward()
    assert len(seen) == 1 and torch.equal(block.weight.grad, plain[0].weight.grad)


def test_adapters_that_are_switched_off_before_backward(mode):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(target_modules=["linear"], init_lora_weights=False)
    grads = []
    for each in "none", mode:
        block = block_on_the_device(each, lambda b: peft.inject_adapter_in_model(config, b))
        x = rows().requires_grad_()
        loss = block(x).sum()
        block.linear.set_scale("default", 0)
        grads.append(torch.autograd.grad(loss, x))
    torch.testing.assert_close(*grads, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (lambda block, extra: block.linear.bias, r"Linear\.bias of shape \(8,\), was modified"),
        (lambda block, extra: extra, "modified by an inplace operation"),
    ],
)
def test_a_write_that_cannot_be_undone_is_refused(mode, written, message):
    block, extra = block_on_the_device(mode), rows()
    loss = block(rows(), extras={"nested": extra}).sum()
    written(block, extra).detach().add_(1)
    with pytest.raises(RuntimeError, match=message):
        loss.backward()


def test_a_forward_that_keeps_changing_a_weight_is_refused(mode):
    block = block_on_the_device(mode)
    loss = block(rows(), before=lambda block: block.linear.bias.detach().add_(1)).sum()
    bias = block.linear.bias.clone()
    with pytest.raises(RuntimeError, match="by the block's own forward"):
        loss.backward()
    assert torch.equal(block.linear.bias, bias)


def test_a_stored_activation_does_not_keep_earlier_steps_alive(mode):
    block, inputs = block_on_the_device(mode), []
    block.linear.register_forward_hook(lambda m, x, y: setattr(m, "penalty", y.square()))
    for _ in range(3):
        inputs.append(weakref.ref(x := rows()))
        block(x)
    gc.collect()
    assert inputs[0]() is None
