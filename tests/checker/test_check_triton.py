"""Real Triton kernels: addresses outside a tensor, and what the interpreter lacks."""

from functools import partial

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.libdevice import rsqrt

import badgrad
from checking import found_by
from support import DEVICE

interpreted = pytest.mark.skipif(DEVICE == "cuda", reason="needs Triton's interpreter")


@triton.jit
def double_rows(x_ptr, out_ptr, width, LOADED: tl.constexpr, STORED: tl.constexpr):
    columns = tl.arange(0, 16)
    offsets = tl.program_id(0) * width + columns
    x = tl.load(x_ptr + offsets, mask=(columns < width) | LOADED)
    tl.store(out_ptr + offsets, 2 * x, mask=(columns < width) | STORED)


def double(x, unmasked=""):
    out = torch.empty_like(x := x.contiguous())
    double_rows[(len(x),)](x, out, x.shape[1], unmasked == "load", unmasked == "store")
    return out


@interpreted
@pytest.mark.parametrize(("width", "probe"), [(12, "bounds"), (16, "ragged")])
@pytest.mark.parametrize(("access", "pointer"), [("load", "x_ptr"), ("store", "out_ptr")])
def test_a_missing_mask_is_found_whether_or_not_the_example_needs_it(
    width, probe, access, pointer
):
    x = torch.randn(3, width)
    (finding,) = badgrad.check(partial(double, unmasked=access), x, probes=[probe]).findings
    assert finding.tensor == f"{pointer} of double_rows" and f"a {access} of" in repr(finding)
    assert badgrad.check(double, x, probes=[probe], strict=True).ok


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
def test_addresses_of_a_compiled_kernel_are_not_checked():
    report = badgrad.check(double, torch.randn(3, 12, device=DEVICE), probes=["bounds"])
    assert not report.ok and "TRITON_INTERPRET=1" in report.not_checked["bounds"]


@triton.jit
def copy_kernel(x_ptr, out_ptr):
    tl.store(out_ptr + tl.arange(0, 16), tl.load(x_ptr + tl.arange(0, 16)))


@triton.jit
def squash_kernel(x_ptr, out_ptr, eps):
    x = tl.load(x_ptr + tl.arange(0, 16))
    tl.store(out_ptr + tl.arange(0, 16), libdevice.tanh(x) * rsqrt(x * x + eps.to(tl.float32)))


def squash(x):
    squash_kernel[(1,)](x, out := torch.empty_like(x), 0.5)
    return out


def test_libdevice_and_float_arguments_work_as_on_a_gpu():
    check = partial(badgrad.check, squash, torch.randn(16, device=DEVICE), probes=["reference"])
    assert check(reference=lambda x: x.tanh() * (x * x + 0.5).rsqrt(), strict=True).ok
    assert found_by(check(reference=lambda x: x.tanh() * (x * x + 0.6).rsqrt())) == {
        "reference"
    }


@interpreted
def test_the_interpreter_is_left_as_it_was():
    before = libdevice.tanh, rsqrt
    badgrad.check(squash, torch.randn(16), probes=["writes"])
    assert (libdevice.tanh, rsqrt) == before
    with pytest.raises(triton.runtime.errors.InterpreterError):
        squash(torch.randn(16))


@interpreted
def test_a_kernel_compiled_after_an_interpreted_one_would_see_the_real_libdevice():
    real, seen = (libdevice.tanh, rsqrt), set()

    def squash_and_look(x):
        out = squash(x)
        seen.add((libdevice.tanh, rsqrt))
        return out

    badgrad.check(squash_and_look, torch.randn(16), probes=["writes"])
    assert seen == {real}


@interpreted
def test_bfloat16_is_named_as_what_the_interpreter_lacks():
    def negate(x):  # It only copies.
        copy_kernel[(1,)](x, out := torch.empty_like(x))
        return out

    x = torch.randn(1, 16).bfloat16()
    report = badgrad.check(negate, x, reference=torch.neg)
    assert not report.ok and "bfloat16" in report.not_checked["reference"]
    with pytest.raises(RuntimeError, match="cannot compute in bfloat16; use float32"):
        badgrad.check(double, x)


@triton.jit
def gather_kernel(x_ptr, out_ptr, row_stride, column_stride):
    row, columns = tl.program_id(0), tl.arange(0, 16)
    values = tl.load(x_ptr + row * row_stride + columns * column_stride)
    tl.store(out_ptr + row * 16 + columns, values)


@pytest.mark.parametrize("faulty", [False, True])
def test_a_kernel_must_honour_the_zero_stride_that_its_wrapper_makes(faulty):
    def spread(x):
        x, out = x.contiguous().expand(3, 16), x.new_empty(3, 16)
        gather_kernel[(3,)](x, out, x.stride(0), 1 if faulty else x.stride(1))
        return out

    report = badgrad.check(spread, torch.randn(3, 16, device=DEVICE), probes=["broadcast"])
    assert found_by(report) == ({"broadcast"} if faulty else set()), report
