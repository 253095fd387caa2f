"""The precision probes tell apart faults that look alike, and name the right chapter."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import badgrad
from support import DEVICE


def chapters(fn, args, probe):
    report = badgrad.check(fn, args, probes=[probe])
    assert probe not in report.not_checked, report
    return {finding.chapter for finding in report.findings}


def leaf(*shape):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(shape, generator=generator).to(DEVICE).requires_grad_()


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a @ b

    @staticmethod
    def backward(ctx, grad):
        a, b = ctx.saved_tensors
        return grad @ b.T, a.T @ grad


class Recomputing(torch.autograd.Function):
    """A cross entropy whose target in row i is class i."""

    @staticmethod
    def forward(ctx, x, weight):
        logits = (x @ weight.T).float()
        total = logits.logsumexp(-1, keepdim=True)
        ctx.save_for_backward(x, weight, total)
        return total.sum() - logits.trace()

    @staticmethod
    def backward(ctx, grad):
        x, weight, total = ctx.saved_tensors
        slope = ((x @ weight.T).float() - total).exp() - torch.eye(len(x), device=x.device)
        return grad * slope @ weight, grad * slope.T @ x


def decorated(function, cast_inputs=None):
    options = {"device_type": DEVICE}
    methods = {
        "forward": torch.amp.custom_fwd(function.forward, cast_inputs=cast_inputs, **options),
        "backward": torch.amp.custom_bwd(function.backward, **options),
    }
    return type("Decorated", (function,), {n: staticmethod(m) for n, m in methods.items()})


def test_a_backward_that_recomputes_in_float32_is_not_blamed_on_positions():
    rows = (
        F.normalize(leaf(32, 32).detach())
        * torch.linspace(3.3, 3.9, 32, device=DEVICE)[:, None]
    )
    args = rows, rows.clone().requires_grad_()
    assert chapters(Recomputing.apply, args, "autocast") == {"autocast-custom-function"}
    assert not chapters(decorated(Recomputing).apply, args, "autocast")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, None])
def test_only_float16_loses_tiny_gradients(dtype):
    found = chapters(decorated(Product, dtype).apply, (leaf(4, 6), leaf(6, 5)), "autocast")
    assert found == ({"autocast-custom-function"} if dtype == torch.float16 else set())


def test_code_that_is_always_float16_is_not_blamed_for_underflow():
    assert not chapters(lambda x: x.half().sin().float(), (leaf(4, 6),), "autocast")


class Rotary(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer(
            "inv_freq", torch.logspace(0, -3, 8, device=DEVICE), persistent=False
        )

    def forward(self, x, positions):
        return x * (positions[:, None].float() * self.inv_freq.float()).cos().to(x.dtype)


class Shielding(nn.Sequential):
    def forward(self, x, positions):
        return self[0](x, positions)

    def _apply(self, fn, recurse=True):
        exact = self[0].inv_freq
        super()._apply(fn, recurse)
        self[0].inv_freq = exact.to(self[0].inv_freq.device)
        return self


def at(start):
    return leaf(4, 8), torch.arange(start, start + 4, device=DEVICE)


def test_a_frequency_buffer_is_named_and_left_as_it_was():
    rotary = Rotary()
    buffer = rotary.inv_freq
    (finding,) = badgrad.check(rotary, at(5000), probes=["low_precision"]).findings
    assert finding.chapter == "rope-in-bf16" and "inv_freq" in repr(finding)
    assert rotary.inv_freq is buffer and torch.equal(buffer, Rotary().inv_freq)


def test_rounding_a_buffer_is_allowed_where_it_costs_little():
    assert not chapters(Rotary(), at(0), "low_precision")
    norm = nn.BatchNorm1d(6, device=DEVICE)
    norm(3 * leaf(16, 6) + 1)
    assert not chapters(norm.eval(), (leaf(8, 6),), "low_precision")


def test_a_module_that_shields_its_buffer_passes():
    assert not chapters(Shielding(Rotary()), at(5000), "low_precision")


@pytest.mark.parametrize("error", [1e-3, 1e-5])
def test_a_float64_gradient_is_held_to_float64_on_every_device(error):
    class SlightlyWrong(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, grad: 2 * (1 + error) * grad)

    x = torch.randn(4, 8, dtype=torch.float64, device=DEVICE, requires_grad=True)
    assert not badgrad.check(SlightlyWrong.apply, (x,), reference=lambda x: 2 * x).ok
