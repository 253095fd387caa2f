"""Real Triton kernels: addresses outside a tensor, and what the interpreter lacks."""

import itertools
from functools import partial

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.libdevice import rsqrt
from triton.runtime import interpreter

import badgrad
from badgrad.measure import versions
from badgrad.measure.launches import Kernels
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


@triton.jit
def reduce_rows(x_ptr, out_ptr, width, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + tl.program_id(0) * width + columns, columns < width, other=0.0)
        total += tl.cos(x) if FAULT == "lanes" else tl.where(columns < width, tl.cos(x), 0.0)
    count = tl.cdiv(width, BLOCK) * BLOCK if FAULT == "mean" else width
    tl.store(out_ptr + tl.program_id(0), tl.sum(total) / count)


@interpreted
@pytest.mark.parametrize("fault", ["", "lanes", "mean"])
@pytest.mark.parametrize(
    ("width", "block"), [(32, None), (32, 128), (32, 8), (50, None), (8, None)]
)
def test_padding_must_not_count_whatever_the_block(fault, width, block):
    def mean_cosine(x):
        out, size = x.new_empty(len(x)), block or triton.next_power_of_2(x.shape[1])
        reduce_rows[(len(x),)](x.contiguous(), out, x.shape[1], size, fault)
        return out

    report = badgrad.check(mean_cosine, torch.randn(3, width), probes="ragged", strict=True)
    assert (found_by(report), report.passed) == (
        ({"ragged"}, []) if fault else (set(), ["ragged"])
    )


def add_up(x_ptr, total_ptr):
    tl.atomic_add(total_ptr, tl.sum(tl.load(x_ptr + tl.arange(0, 16))))


@pytest.mark.parametrize("guard", ["", "reset_to_zero", "restore_value"])
def test_an_autotuners_trials_must_not_add_into_the_real_tensor(guard):
    configs = [triton.Config({}, num_warps=count) for count in (1, 2)]
    options = {guard: ["total_ptr"]} if guard else {}
    kernel = triton.autotune(configs, key=[], **options)(triton.jit(add_up))

    def total(x):
        kernel[(1,)](x.contiguous(), out := x.new_zeros(1))
        return out

    for _ in "cold", "tuned already":
        report = badgrad.check(total, torch.randn(16, device=DEVICE), probes="second_call")
        assert found_by(report) == (set() if guard else {"second_call"}), report


@interpreted
def test_strict_is_usable_in_the_interpreter():
    lacking = "autocast", "low_precision", "compile"
    code = badgrad.SwiGLU(4, 8), torch.randn(3, 4, requires_grad=True)
    report = badgrad.check(*code, skip=lacking, strict=True, seconds=600)
    assert report.ok and "bounds" in report.passed, report


@triton.jit
def add_gathered(x_ptr, index_ptr, total_ptr, count):
    columns = tl.arange(0, 4)
    x = tl.load(x_ptr + tl.load(index_ptr + columns), columns < count, other=0.0)
    tl.atomic_add(total_ptr + columns, x, columns < count)
    tl.store(x_ptr, tl.sum(x) + tl.program_id(0))


@interpreted
def test_a_replayed_launch_leaves_what_a_real_one_does(monkeypatch):
    def launch_all():
        results = []
        for values, order, start, count, programs, shared in 2 * changes:
            x = torch.tensor([values, 2.0, 3.0, 4.0])
            total = x if shared else torch.full((4,), start)
            add_gathered[(programs,)](x, torch.arange(4).roll(order), total, count)
            results.append([*x.tolist(), *total.tolist()])
        return results

    changes = [
        *itertools.product([1.0, 5.0], [0, 1], [0.0, 9.0], [2, 4], [1, 2], [False, True])
    ]
    want, real, run = launch_all(), [], interpreter.GridExecutor.__call__
    monkeypatch.setattr(
        interpreter.GridExecutor, "__call__", lambda *a, **k: real.append(run(*a, **k))
    )
    with Kernels().guarding():
        assert launch_all() == want
    assert len(real) <= len(changes)


@interpreted
def test_an_older_triton_is_left_unpatched_and_named(monkeypatch):
    monkeypatch.setattr(versions, "release_of", {"torch": (2, 6), "triton": (3, 2)}.get)
    probes = ["bounds", "second_call", "strides"]
    report = badgrad.check(double, torch.randn(3, 12), probes=probes)
    assert report.passed == ["strides"] and [*report.not_checked] == probes[:2]
    assert all("needs triton 3.6" in reason for reason in report.not_checked.values())
