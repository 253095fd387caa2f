"""The fused cast gives the bits of the plain one, and compiles well for an H100."""

import json

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from badgrad.fixes import fp8_cast as fix
from support import DEVICE, run_python

FORMATS = [torch.float8_e4m3fn, torch.float8_e5m2]
DTYPES = [torch.float32, torch.bfloat16, torch.float16]


@settings(max_examples=40)
@given(
    shape=st.tuples(st.sampled_from([1, 15, 64, 65, 130]), st.sampled_from([16, 64, 80])),
    dtype=st.sampled_from(DTYPES),
    fp8=st.sampled_from(FORMATS),
    transpose=st.booleans(),
    layout=st.sampled_from(["rows", "columns", "expanded"]),
    magnitude=st.sampled_from([0, 1e-3, 1, 1e3]),
)
def test_fused_equals_unfused(shape, dtype, fp8, transpose, layout, magnitude):
    torch.manual_seed(0)
    x = torch.randn(shape, device=DEVICE).mul(magnitude).to(dtype)
    x = {"rows": x, "columns": x.T.contiguous().T, "expanded": x[:1].expand(shape)}[layout]
    expected = fix.cast_unfused(x.cpu(), fp8, transpose)
    for actual, plain in zip(fix.cast_fused(x, fp8, transpose), expected, strict=True):
        assert actual.dtype == plain.dtype and plain.is_contiguous()
        assert torch.equal(actual.cpu().float(), plain.float())


@pytest.mark.parametrize("fp8", FORMATS, ids=str)
def test_values_beside_every_tie_are_rounded_once(fp8):
    values = torch.arange(128, dtype=torch.uint8).view(fp8).float()
    values = values[values.isfinite()]
    ties = (values[1:] + values[:-1]) / 2
    x = torch.stack([values[1:], ties, ties.nextafter(values[1:]), ties.nextafter(values[:-1])])
    x = torch.cat([x, -x]).T.repeat(1, 2).to(DEVICE)
    data, transposed, _ = fix.cast_fused(x, fp8, True)
    assert torch.equal(data.view(torch.uint8), x.to(fp8).view(torch.uint8))
    assert torch.equal(transposed.view(torch.uint8)[:, : len(x)], data.view(torch.uint8).T)


@pytest.mark.parametrize("fp8", FORMATS, ids=str)
def test_the_largest_magnitude_lands_on_the_largest_value(fp8):
    for amax in torch.logspace(-30, 38.5, 300):
        data, _, unscale = fix.cast_unfused(-amax.expand(1, 16), fp8, False)
        assert (data.float() == -torch.finfo(fp8).max).all()
        torch.testing.assert_close(unscale * torch.finfo(fp8).max, amax, atol=0, rtol=1e-6)


@pytest.mark.parametrize("cast", [fix.cast_fused, fix.cast_unfused])
@pytest.mark.parametrize("value", [torch.nan, -torch.inf])
def test_a_non_finite_value_reaches_the_scale(cast, value):
    x = torch.randn(70, 16, device=DEVICE)
    x[69, 3] = value
    assert not cast(x, FORMATS[0], True)[2].isfinite()


@pytest.mark.parametrize("fp8", FORMATS, ids=str)
@pytest.mark.parametrize("value", [torch.nan, -torch.nan, torch.inf, -torch.inf])
def test_a_non_finite_value_is_cast_to_nan(fp8, value):
    """A finite byte times the infinite scale would make a product infinite, and not NaN."""
    x = torch.randn(64, 16, device=DEVICE)
    x[63, 3] = value
    plain = fix.cast_unfused(x.cpu(), fp8, True)
    assert plain[0].float()[63, 3].isnan()
    for actual, expected in zip(fix.cast_fused(x, fp8, True), plain, strict=True):
        torch.testing.assert_close(actual.cpu().float(), expected.float(), equal_nan=True)


@pytest.mark.parametrize("fp8", FORMATS, ids=str)
def test_subnormal_inputs(fp8):
    x = torch.arange(-128, 128).view(16, 16) * 2.0**-133  # All that bfloat16 has.
    # The interpreter misreads them as bfloat16.
    x = x.bfloat16() if DEVICE == "cuda" else x
    actual, plain = fix.cast_fused(x.to(DEVICE), fp8, False), fix.cast_unfused(x, fp8, False)
    assert torch.equal(actual[0].cpu().view(torch.uint8), plain[0].view(torch.uint8))


def test_a_gpu_without_fp8(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "A100")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    with pytest.raises(RuntimeError, match=r"8\.9 or later\), got A100 \(8\.0\)"):
        fix.check_fp8_support(torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 9))
    fix.check_fp8_support(torch.device("cuda"))


COMPILE = """
import json, torch
from badgrad.measure import machine_code
from badgrad.fixes import fp8_cast as fix

with machine_code.compiled_launches(fix) as launches:
    fix.cast_fused(torch.ones(100, 64).bfloat16(), torch.float8_e4m3fn, True)
    fix.cast_fused(torch.ones(128, 64), torch.float8_e5m2, True)
    fix.cast_fused(torch.ones(1, 64).half(), torch.float8_e4m3fn, False)
print(json.dumps(launches))
"""


def test_compiles_for_an_h100_with_wide_accesses_and_no_cast_for_ptxas_to_break():
    kernels = json.loads(run_python(COMPILE))
    assert len(kernels) == 3
    for kernel in kernels:
        names = kernel["instructions"]
        assert kernel["spilled_bytes"] == 0
        # The narrow accesses are the amax and the scale.
        for access in "LDG", "STG":
            narrow = [n for n in names if n.startswith(access) and n != f"{access}.E.128"]
            assert f"{access}.E.128" in names and len(narrow) == 1
        assert not any(name.startswith("F2FP") for name in names)
