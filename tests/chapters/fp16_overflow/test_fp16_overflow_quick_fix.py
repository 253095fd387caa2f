"""The quick fix names the layer that overflows, and either remedy removes the NaN."""

from collections import OrderedDict

import pytest
import torch
from torch import nn

import badgrad
from quick_fixes import blocks
from support import DEVICE

with_bfloat16, layer_in_float32 = blocks("fp16-overflow")
pytestmark = pytest.mark.filterwarnings("ignore:Mismatch dtype between input and weight")


@pytest.fixture
def model():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Identity(), nn.Linear(8, 8), nn.RMSNorm(8), nn.Linear(8, 8))
    nn.init.uniform_(model[1].weight, 100, 200)
    return model.to(DEVICE)


@pytest.fixture
def x():
    return torch.full((2, 8), 100.0, device=DEVICE)


def in_float16(model, x):
    with torch.autocast(DEVICE, torch.float16):
        return model(x).float()


def test_bfloat16_agrees_with_float32(model, x):
    assert in_float16(model, x).isnan().all()
    output = with_bfloat16.paste(model=model, x=x)["output"]
    assert output.dtype == torch.bfloat16
    torch.testing.assert_close(output.float(), model(x), atol=0.03, rtol=0)


def traced_layers(model, x):
    with badgrad.watch(trace=True) as run:
        in_float16(model, x)
    return [finding.lines[0].module for finding in run.report.findings]


def test_the_trace_names_the_layer_to_patch_and_not_the_norm(model, x):
    assert traced_layers(model, x) == ["1"]
    layer_in_float32.paste(layer=model.get_submodule("1"))
    assert traced_layers(model, x) == []


def test_the_trace_names_the_module_around_a_product(x):
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.down = nn.Linear(8, 8)

        def forward(self, x):
            return self.down(x * x)

    model = nn.Sequential(OrderedDict(mlp=Gated())).to(DEVICE)
    assert traced_layers(model, 3 * x.half()) == ["mlp"]


def test_the_layer_in_float32_agrees_with_float32(model, x):
    exact = model(x)
    layer_in_float32.paste(layer=model[1])
    torch.testing.assert_close(in_float16(model, x), exact, atol=0.005, rtol=0)


def test_the_patch_casts_every_float_argument_and_no_other(x):
    class Product(nn.Module):
        def forward(self, a, rows, *, b, scale):
            return scale * a[rows] @ b.T

    layer, rows = Product(), torch.tensor([1, 0], device=DEVICE)
    exact = layer(x, rows, b=x, scale=2)
    with torch.autocast(DEVICE, torch.float16):
        assert layer(x.half(), rows, b=x.half(), scale=2).isinf().all()
        layer_in_float32.paste(layer=layer)
        assert layer(x.half(), rows, b=x.half(), scale=2).equal(exact)
        assert layer(a=x.half(), rows=rows, b=x.half(), scale=2).equal(exact)
