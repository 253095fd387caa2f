"""Made-up records, and benchmarks whose contenders misbehave. Neither is ever evidence."""

import os
import pkgutil
import time
from dataclasses import replace

import torch

from badgrad.bench.benchmark import Benchmark, Trial
from badgrad.bench.parts import PARTS
from badgrad.bench.records import Record, fingerprint
from badgrad.bench.results import OURS, Case, Result
from badgrad.measure.meters import RehearsalMeter

LIMITS = {"copy": 3e12, "bfloat16 matmul": 7e14, "float8 matmul": 14e14}


def mock_record(name, change=lambda result: result):
    """Meets every target: ours runs at 90% of the limit, and each peer is slower in turn."""
    benchmark, results = pkgutil.resolve_name(PARTS[name]), []
    for case in benchmark.cases:
        work = benchmark.work(case)
        for rank, contender in enumerate(benchmark.contenders):
            ms = work / (0.9 * LIMITS[benchmark.limit]) * 1e3 * (1 + rank / 2)
            result = Result(
                case, contender, "ok", error=0.002, work=work,
                times_ms=(ms, ms, ms), peak_bytes=2**20 + rank * 2**30,
                saved_bytes=(1 + rank) * 2**28 if name == "swiglu" else None,
            )  # fmt: skip
            results.append(change(result))
    return Record(
        1, name, "2000-01-01", "Mock GPU", {"torch": "0"}, fingerprint(name), 1,
        benchmark.limit, LIMITS, results,
    )  # fmt: skip


def doing(action):
    def build(case, inputs):
        return Trial(lambda: lambda: (action(inputs[0]), inputs[0]))

    return build


def raising(error):
    def fail(*_):
        raise error

    return fail


def break_the_device(x):
    """As an illegal access does on CUDA: every later call in this process fails."""
    RehearsalMeter.wait = raising(RuntimeError("an illegal memory access"))
    RehearsalMeter().wait()


RIGHT = doing(lambda x: x + x)
TOY = Benchmark(
    cases=[Case((4,), "float32")],
    toy_cases=[Case((4,), "float32"), Case((8,), "float32")],
    make_inputs=lambda case: [torch.randn(case.sizes)],
    reference=doing(lambda x: 2 * x),
    contenders={OURS: RIGHT},
    tolerance=1e-3,
    limit="copy",
    work=lambda case: 1,
    steps=2,
)
FATAL = replace(
    TOY,
    contenders={
        "crashes": doing(lambda x: os._exit(9)),
        "hangs": doing(lambda x: time.sleep(600)),
        "breaks the device": doing(break_the_device),
        OURS: RIGHT,
    },
)
BAD_PEER = replace(TOY, contenders={"peer": doing(lambda x: 3 * x), OURS: RIGHT})
BAD_FIX = replace(TOY, contenders={OURS: doing(lambda x: 3 * x)})
