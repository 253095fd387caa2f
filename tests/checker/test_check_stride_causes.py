"""The strides probe tells a kernel that misreads its input from one whose forward copes."""

import pytest
import torch

import badgrad
from badgrad.chapters.check_your_kernel.specimens import leaf
from support import DEVICE


def flat(tensor):
    """What a kernel sees if it ignores the strides."""
    return tensor.as_strided((tensor.numel(),), (1,)).view(tensor.shape)


def square(fault):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            dense = flat(x) if fault == "forward" else x.contiguous()
            wanted = dense.requires_grad if fault == "flag" else ctx.needs_input_grad[0]
            ctx.save_for_backward(x if fault == "saved" else dense)
            ctx.factor = 2 if wanted or fault == "forward" else 0
            return dense.square()

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensors
            return ctx.factor * flat(x) * (flat(grad) if fault == "gradient" else grad)

    return Square.apply


def check_strides(fault):
    with torch.device(DEVICE):
        return badgrad.check(square(fault), (leaf(3, 4),), probes=["strides"])


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("forward", "A kernel assumes contiguous memory"),
        ("gradient", "A kernel assumes contiguous memory"),
        ("saved", "Forward copes with the layout"),
        ("flag", "Forward copes with the layout"),
    ],
)
def test_the_cause_fits_the_fault(fault, cause):
    finding = check_strides(fault).findings[0]
    assert finding.chapter == "strided-kernel-input"
    assert cause in repr(finding)


def test_the_correct_twin_passes():
    report = check_strides(None)
    assert report.ok and not report.not_checked, report
