import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from quick_fixes import blocks
from support import DEVICE

copy_both_ways, copy_the_logits, is_it_affected = blocks("strided-kernel-input")


@triton.jit
def double_kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    index = tl.arange(0, BLOCK)
    tl.store(out_ptr + index, 2 * tl.load(x_ptr + index, index < size), index < size)


def launch(x):
    assert (x.storage_offset() + x.numel()) * x.itemsize <= x.untyped_storage().nbytes()
    out = x.new_empty(x.shape)
    double_kernel[(1,)](x, out, x.numel(), BLOCK=triton.next_power_of_2(x.numel()))
    return out


class Double(torch.autograd.Function):
    """Ignores the strides of its input and of its gradient."""

    @staticmethod
    def forward(ctx, x):
        return launch(x)

    @staticmethod
    def backward(ctx, grad):
        return launch(grad)


def test_copies_mend_the_output_and_the_gradient():
    x = torch.randn(8, 4, device=DEVICE).T.requires_grad_()
    upstream = torch.randn(8, 4, device=DEVICE).T
    faulty = Double.apply(x)
    assert not faulty.equal(2 * x)
    assert not torch.autograd.grad(faulty, x, upstream)[0].equal(2 * upstream)

    out = copy_both_ways.paste(kernel=Double.apply, x=x)["out"]

    assert out.equal(2 * x)
    assert torch.autograd.grad(out, x, upstream)[0].equal(2 * upstream)


def test_copies_work_in_evaluation():
    x = torch.randn(8, 4, device=DEVICE).T
    assert copy_both_ways.paste(kernel=Double.apply, x=x)["out"].equal(2 * x)


def test_liger_is_right_on_transposed_logits():
    logits = torch.randn(8, 4, device=DEVICE, requires_grad=True).T
    target = torch.tensor([3, 0, 7, 2], device=DEVICE)
    exact = torch.autograd.grad(F.cross_entropy(logits, target), logits)

    loss = copy_the_logits.paste(logits=logits, target=target)["loss"]

    torch.testing.assert_close(torch.autograd.grad(loss, logits), exact)


@pytest.mark.parametrize(
    ("kernel", "affected"),
    [(Double.apply, True), (lambda x: Double.apply(x.contiguous()), True), (torch.sin, False)],
    ids=["both ways", "only the gradient", "sound"],
)
def test_the_check_tells_whether_a_kernel_is_affected(kernel, affected, capsys):
    is_it_affected.paste(kernel=kernel, x=torch.randn(5, 7, device=DEVICE))
    assert ("Chapter: strided-kernel-input" in capsys.readouterr().out) == affected
