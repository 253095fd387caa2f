"""The quick fixes. The script's layer stands in for Transformer Engine's."""

import pytest
import torch
from torch.nn.functional import linear

from badgrad.chapters.fp8_pipeline_nan.repro import FP8, CachedLinear
from badgrad.reader.expect import relative_error
from quick_fixes import blocks
from support import DEVICE

cache_off, fp8_linear = blocks("fp8-pipeline-nan")


@torch.no_grad()
def test_with_the_cache_off_the_unfilled_cache_is_not_read():
    layer, x = CachedLinear().to(DEVICE), torch.randn(8, 16, device=DEVICE)
    layer(x, is_first_microbatch=True)
    assert layer(x, is_first_microbatch=False).isnan().all()
    y = cache_off.paste(layer=layer, x=x)["y"]
    torch.testing.assert_close(y, linear(x, layer.weight.to(FP8).float()))


def test_with_the_cache_off_nothing_is_cached():
    layer, x = CachedLinear().to(DEVICE), torch.randn(8, 16, device=DEVICE)
    cache_off.paste(layer=layer, x=x)
    assert layer.cache.float().isnan().all()


def test_fp8_linear_is_made_where_its_input_is():
    assert fp8_linear.paste(x=torch.empty(8, 32, device="meta"))["layer"].weight.is_meta


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_fp8_linear_is_right_and_repeats_itself_without_gradients(dtype):
    x = torch.randn(8, 32, device=DEVICE, dtype=dtype)
    with torch.no_grad():
        names = fp8_linear.paste(x=x)
        layer, y = names["layer"], names["y"]
        assert layer(x).equal(y)
    assert layer(x).equal(y)
    exact = linear(x.double(), layer.weight.double(), layer.bias.double())
    assert 0.01 < relative_error(y, exact) < 0.06  # FP8's rounding, and no more.
