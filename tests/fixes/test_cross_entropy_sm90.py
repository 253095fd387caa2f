"""What the cross-entropy kernels compile to for an H100."""

import json

import pytest

from support import run_python

CASES = [
    (dtype, classes, weighted, smoothing)
    for dtype in ("bfloat16", "float16", "float32")
    for classes, weighted, smoothing in [(131072, False, 0.0), (50257, False, 0.0)]
] + [("bfloat16", 50257, True, 0.1), ("float32", 4096, False, 0.1), ("bfloat16", 1, True, 0.0)]

COMPILE = f"""
import json, torch
from badgrad.measure import machine_code
from badgrad.fixes import cross_entropy as fix, cross_entropy_kernels as kernels

for dtype, classes, weighted, smoothing in {CASES}:
    logits = torch.zeros(2, classes, dtype=getattr(torch, dtype), requires_grad=True)
    weight = torch.ones(classes) if weighted else None
    with machine_code.compiled_launches(kernels) as launches:
        target = torch.zeros(2).long()
        fix.cross_entropy(logits, target, weight=weight, label_smoothing=smoothing).backward()
    print(json.dumps(launches))
"""


@pytest.fixture(scope="module")
def compiled():
    return dict(zip(CASES, map(json.loads, run_python(COMPILE).splitlines()), strict=True))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_no_spills_and_128_bit_accesses(compiled, case):
    _, _, weighted, smoothing = case
    forward, backward = compiled[case]
    for kernel, stores in (forward, set()), (backward, {"STG.E.128"}):
        assert kernel["spilled_bytes"] == 0
        assert not [name for name in kernel["instructions"] if name.startswith(("LDL", "STL"))]
        (loop,) = kernel["loops"]
        # Class weights cannot be aligned with every row at once; they come from the cache.
        weights = {"LDG.E"} if weighted and smoothing else set()
        assert {name for name in loop if name.startswith("LDG")} == {"LDG.E.128"} | weights
        assert {name for name in loop if name.startswith("STG")} == stores
        assert not [name for name in loop if name.startswith(("BAR", "SHFL"))]
