"""The parts of a run, in order. Named, not imported, so that records are read without torch."""

import difflib
from collections.abc import Sequence

from badgrad.records.errors import BookError

PARTS = {
    "cross-entropy": "badgrad.bench.ops.cross_entropy:BFLOAT16",
    "linear-cross-entropy": "badgrad.bench.ops.linear_cross_entropy:BENCHMARK",
    "swiglu": "badgrad.bench.ops.swiglu:BENCHMARK",
    "fp8-linear": "badgrad.bench.ops.fp8_linear:BENCHMARK",
    "attention": "badgrad.bench.ops.attention:BENCHMARK",
    "cross-entropy-fp32": "badgrad.bench.ops.cross_entropy:FLOAT32",
    "fine-tune": "badgrad.bench.ops.fine_tune:BENCHMARK",
    "watch": "badgrad.bench.ops.watch:BENCHMARK",
}


def select(names: Sequence[str]) -> list[str]:
    """The named parts, or all of them when none is named."""
    for name in names:
        if name not in PARTS:
            typed = name.lower().replace("_", "-")
            near = [part for part in PARTS if typed in part]
            near = near or difflib.get_close_matches(typed, PARTS, cutoff=0.5)
            hint = "Did you mean" if near else "The benchmarks are"
            raise BookError(
                f"No benchmark is named {name!r}. {hint}: {', '.join(near or PARTS)}"
            )
    return list(dict.fromkeys(names or PARTS))
