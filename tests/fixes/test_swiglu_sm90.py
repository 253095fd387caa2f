"""What the SwiGLU kernels compile to for an H100."""

import json

import pytest

from support import run_python

# Llama 3 8B's width, then the narrowest alignment that still allows 16-byte vectors.
ALIGNED = [
    *((dtype, 14336) for dtype in ("bfloat16", "float16", "float32")),
    ("bfloat16", 1368),
    ("float32", 44),
]
RAGGED = [("bfloat16", 2730), ("float16", 44), ("float16", 37), ("float32", 1)]
CASES = [(*case, parts) for case in ALIGNED + RAGGED for parts in (1, 2)]

COMPILE = f"""
import json, torch
from badgrad.measure import machine_code
from badgrad.fixes import swiglu as fix, swiglu_kernels as kernels

for dtype, width, count in {CASES}:
    down = torch.nn.Linear(width, 2, dtype=getattr(torch, dtype))
    parts = [down.weight.new_zeros(3, 2 * width // count, requires_grad=True)] * count
    with machine_code.compiled_launches(kernels) as launches:
        fix.project_gated(parts, down).sum().backward()
    print(json.dumps(launches))
"""


@pytest.fixture(scope="module")
def compiled():
    return dict(zip(CASES, map(json.loads, run_python(COMPILE).splitlines()), strict=True))


def named(kernel, *prefixes):
    return {name for name in kernel["instructions"] if name.startswith(prefixes)}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_no_spills_and_no_exchange_between_threads(compiled, case):
    assert [kernel["name"] for kernel in compiled[case]] == [
        "gate_kernel",
        "gate_gradient_kernel",
    ]
    for kernel in compiled[case]:
        assert kernel["spilled_bytes"] == 0
        # Writing in place is safe because the thread that reads an element also writes it.
        assert not named(kernel, "LDL", "STL", "BAR", "SHFL", "LDS", "STS")


@pytest.mark.parametrize("case", [case for case in CASES if case[:2] in ALIGNED], ids=str)
def test_128_bit_accesses(compiled, case):
    for kernel in compiled[case]:
        assert named(kernel, "LDG", "STG") == {"LDG.E.128", "STG.E.128"}
