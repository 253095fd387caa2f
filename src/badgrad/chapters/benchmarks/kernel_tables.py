"""What our kernels and Liger's compile to for an H100, at the benchmarks' widths."""

import json
from collections.abc import Iterator
from typing import Any

import torch

from badgrad.bench.ops.cross_entropy import LOSSES
from badgrad.bench.ops.swiglu import BLOCKS
from badgrad.bench.results import OURS
from badgrad.fixes import cross_entropy_kernels, swiglu_kernels
from badgrad.measure.machine_code import Table, compiled_launches, summarise


def _compile_all() -> Iterator[tuple[str, str, list[dict[str, Any]]]]:
    for name in OURS, "Liger":
        for classes in 131072, 50257:
            logits = torch.zeros(32, classes, dtype=torch.bfloat16, requires_grad=True)
            with compiled_launches(cross_entropy_kernels) as launches:
                # Scaled, so that Liger launches its second kernel.
                (LOSSES[name]()(logits.clone(), torch.zeros(32).long()) * 0.5).backward()
            yield f"cross entropy, {classes}", name, launches
        block = BLOCKS[name](16, 14336).bfloat16()
        with compiled_launches(swiglu_kernels) as launches:
            block(torch.zeros(2, 16, dtype=torch.bfloat16)).sum().backward()
        yield "SwiGLU, 14336", name, launches


if __name__ == "__main__":
    tables: dict[str, Table] = {}
    for title, name, launches in _compile_all():
        for direction, kernel in zip(["forward", "backward"], launches, strict=True):
            tables.setdefault(title, {})[f"{name}, {direction}"] = summarise(kernel)
    print(json.dumps(tables))
