import pytest
import torch
import torch.nn.functional as F

from quick_fixes import blocks
from support import DEVICE

decorate, cast_first, autocast_rule = blocks("autocast-custom-function")
DTYPES = [torch.float32, torch.bfloat16, torch.float16]


class WithOut(torch.autograd.Function):
    """Like a kernel, `out=` is skipped by autocast."""

    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return torch.mm(x, weight.T, out=x.new_empty(len(x), len(weight)))

    @staticmethod
    def backward(ctx, grad):
        x, weight = ctx.saved_tensors
        return grad @ weight, grad.T @ x


def assert_matches_linear(fn, dtype):
    inputs = [torch.randn(rows, 8, device=DEVICE, requires_grad=True) for rows in (16, 4)]
    with torch.autocast(DEVICE, dtype, enabled=dtype != torch.float32):
        outputs = fn(*inputs), F.linear(*inputs)
    upstream = torch.randn_like(outputs[0])
    got, want = ((y, *torch.autograd.grad(y, inputs, upstream.to(y.dtype))) for y in outputs)
    tolerance = max(2 * torch.finfo(dtype).eps, 1e-5)
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_decorated_function_matches_linear(dtype):
    assert_matches_linear(decorate.paste()["MyLinear"].apply, dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_casting_first_repairs_a_function_that_autocast_skips(dtype):
    assert_matches_linear(cast_first.paste(MyFunction=WithOut)["my_function"], dtype)


def test_casting_first_leaves_a_float32_product_in_float32():
    class Wide(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            return x.float() @ weight.float().T

    x = torch.ones(4, 4, device=DEVICE)
    with torch.autocast(DEVICE, torch.bfloat16):
        assert Wide.apply(x, x).dtype == torch.bfloat16
        assert cast_first.paste(MyFunction=Wide)["my_function"](x, x).dtype == torch.float32


def test_nothing_is_cast_outside_autocast():
    x = torch.ones(4, 4, device=DEVICE)
    assert cast_first.paste(MyFunction=WithOut)["my_function"](x, x).dtype == torch.float32


def test_the_rule_repairs_a_custom_op():
    @torch.library.custom_op("autocast_quick_fix::linear", mutates_args=())
    def op(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return x @ weight.T

    def save(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    op.register_autograd(WithOut.backward, setup_context=save)
    with pytest.raises(RuntimeError, match=r"same dtype|expected scalar type"):
        assert_matches_linear(op, torch.bfloat16)
    autocast_rule.paste(my_op=op)
    assert_matches_linear(op, torch.bfloat16)
