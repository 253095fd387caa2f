"""What our kernels and Liger's compile to for an H100, at the benchmarks' widths."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import torch

from badgrad.bench.ops.cross_entropy import LOSSES
from badgrad.bench.ops.swiglu import BLOCKS
from badgrad.bench.results import OURS
from badgrad.bench.sm90 import compiled_launches
from badgrad.fixes import cross_entropy, swiglu

Table = dict[str, dict[str, Any]]


def kernel_tables() -> dict[str, Table]:
    """A table for each op and width. Compiling needs a process without the interpreter."""
    variables = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    done = subprocess.run(
        [sys.executable, "-m", "badgrad.bench.machine_code"],
        env=variables | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"The kernels did not compile:\n{done.stderr}")
    tables: dict[str, Table] = json.loads(done.stdout.splitlines()[-1])
    return tables


def summarise(kernel: dict[str, Any]) -> dict[str, Any]:
    """Loads and barriers are those of the kernel's loops, or of all of it if it has none."""
    hot = [name for loop in kernel["loops"] for name in loop] or kernel["instructions"]
    widths = {load_bits(name) for name in hot if name.startswith("LDG.")}
    return {
        "warps": kernel["warps"],
        "registers": kernel["registers"],
        "spilled bytes": kernel["spilled_bytes"],
        "bits a load": ", ".join(map(str, sorted(widths))),
        "barriers": sum(name.startswith("BAR") for name in hot),
    }


def load_bits(instruction: str) -> int:
    width = re.search(r"\.[US]?(8|16|64|128)(?:\.|$)", instruction)
    return int(width[1]) if width else 32


def _compile_all() -> Iterator[tuple[str, str, list[dict[str, Any]]]]:
    for name in OURS, "Liger":
        for classes in 131072, 50257:
            logits = torch.zeros(32, classes, dtype=torch.bfloat16, requires_grad=True)
            with compiled_launches(cross_entropy) as launches:
                # Scaled, so that Liger launches its second kernel.
                (LOSSES[name]()(logits.clone(), torch.zeros(32).long()) * 0.5).backward()
            yield f"cross entropy, {classes}", name, launches
        block = BLOCKS[name](16, 14336).bfloat16()
        with compiled_launches(swiglu) as launches:
            block(torch.zeros(2, 16, dtype=torch.bfloat16)).sum().backward()
        yield "SwiGLU, 14336", name, launches


def _main() -> None:
    tables: dict[str, Table] = {}
    for title, name, launches in _compile_all():
        for direction, kernel in zip(["forward", "backward"], launches, strict=True):
            tables.setdefault(title, {})[f"{name}, {direction}"] = summarise(kernel)
    print(json.dumps(tables))


if __name__ == "__main__":
    _main()
