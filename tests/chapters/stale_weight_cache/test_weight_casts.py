import pytest
import torch
from torch import nn

from badgrad.chapters.stale_weight_cache.weight_casts import weight_casts


@pytest.mark.parametrize(("cache_enabled", "expected"), [(True, 1), (False, 3)])
def test_only_real_casts_of_weights_are_counted(cache_enabled, expected):
    layer, x = nn.Linear(4, 5, bias=False), torch.randn(2, 4)
    region = torch.autocast("cpu", torch.bfloat16, cache_enabled=cache_enabled)
    with weight_casts(layer) as casts, region:
        for _ in range(3):
            layer(x)  # This casts the input too.
    assert casts.notes == expected * [20 * (4 + 2)]
