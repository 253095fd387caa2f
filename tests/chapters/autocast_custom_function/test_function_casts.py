import pytest
import torch

from badgrad.chapters.autocast_custom_function.casts import count_casts, trace_casts
from badgrad.chapters.check_your_kernel.specimens import saving
from support import DEVICE


def operands():
    return torch.ones(4, 6, device=DEVICE), torch.ones(6, 2, device=DEVICE)


def test_a_built_in_product_casts_and_saves_each_operand_once():
    steps = trace_casts(torch.mm, *operands())
    assert not any(step.failed for step in steps)
    assert count_casts(steps) == {
        "casts in forward": 2,
        "casts in backward": 2,
        "bytes saved": 2 * (4 * 6 + 6 * 2),
    }


def test_the_trace_ends_at_a_product_that_fails():
    product = saving(torch.mm, lambda grad, a, b: (grad @ b.T, a.T @ grad))
    last = trace_casts(product, *operands())[-1]
    assert (last.phase, last.failed) == ("backward", True)
    assert last.dtypes == (torch.bfloat16, torch.float32)


def test_any_other_error_is_raised():
    product = saving(torch.mm, lambda grad, a, b: (grad.view(7), None))
    with pytest.raises(RuntimeError, match="invalid for input"):
        trace_casts(product, *operands())
