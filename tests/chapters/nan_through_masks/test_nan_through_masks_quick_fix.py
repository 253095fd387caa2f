"""Each block of the quick fix gives the right gradient where there was a NaN."""

import pytest
import torch
from torch import nn

from quick_fixes import blocks
from support import DEVICE

with_module, own_softmax, two_wheres, anomaly_mode = blocks("nan-through-masks")


def test_the_module_gets_the_gradient_of_the_unpadded_sample():
    torch.manual_seed(0)
    attention = nn.MultiheadAttention(8, 2, batch_first=True).to(DEVICE)
    x = torch.randn(1, 4, 8, device=DEVICE)
    future = torch.ones(4, 4, dtype=torch.bool, device=DEVICE).triu(1)
    padding = torch.tensor([[True, False, False, False]], device=DEVICE)

    def gradient(out):
        return torch.autograd.grad(out[:, -3:].square().sum(), attention.in_proj_weight)[0]

    faulty, _ = attention(x, x, x, attn_mask=future, key_padding_mask=padding)
    assert gradient(faulty).isnan().any()
    fixed = with_module.paste(attention=attention, x=x, future=future, padding=padding)["out"]
    real = x[:, 1:]
    exact, _ = attention(real, real, real, attn_mask=future[1:, 1:])
    torch.testing.assert_close(gradient(fixed), gradient(exact), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_an_empty_row_gets_zeros_and_the_others_are_unchanged(dtype):
    torch.manual_seed(0)
    scores = torch.randn(3, 4, dtype=dtype, device=DEVICE, requires_grad=True)
    allowed = torch.ones(3, 4, dtype=torch.bool, device=DEVICE).tril(-1)
    upstream = torch.randn_like(scores)
    faulty = (scores + torch.where(allowed, 0, -torch.inf).to(dtype)).softmax(-1)
    (faulty_grad,) = torch.autograd.grad(faulty, scores, upstream)
    with torch.autograd.set_detect_anomaly(True):  # No NaN on the way, either.
        fixed = own_softmax.paste(scores=scores, allowed=allowed)["weights"]
        (fixed_grad,) = torch.autograd.grad(fixed, scores, upstream)
    for before, after in (faulty, fixed), (faulty_grad, fixed_grad):
        assert before[0].isnan().all() and not after[0].any()
        torch.testing.assert_close(after[1:], before[1:])


def test_two_wheres_give_a_zero_gradient_outside_the_domain():
    x = torch.tensor([-1.0, 0.0, 4.0], device=DEVICE, requires_grad=True)
    assert torch.autograd.grad(torch.where(x > 0, x.sqrt(), 0).sum(), x)[0][:2].isnan().all()
    with torch.autograd.set_detect_anomaly(True):
        y = two_wheres.paste(x=x)["y"]
        (grad,) = torch.autograd.grad(y.sum(), x)
    assert (y.tolist(), grad.tolist()) == ([0, 0, 2], [0, 0, 0.25])


@pytest.mark.filterwarnings("ignore:Error detected in")
def test_anomaly_mode_names_the_square_root():
    zero = torch.zeros((), device=DEVICE, requires_grad=True)
    with pytest.raises(RuntimeError, match="'SqrtBackward0' returned nan values"):
        anomaly_mode.paste(compute_loss=lambda x: torch.where(x > 0, x.sqrt(), 0), batch=zero)
