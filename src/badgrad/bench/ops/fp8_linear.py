"""A linear layer over the microbatches of one step. Sizes: rows, inputs, outputs."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import badgrad
from badgrad.bench.benchmark import Benchmark, Build, module_inputs, module_trial
from badgrad.bench.results import OURS, Case

SHAPES = [(8192, 4096, 14336), (2048, 2048, 2048)]


def plain(inputs: int, outputs: int) -> nn.Module:
    return nn.Linear(inputs, outputs, bias=False)


def ours(inputs: int, outputs: int) -> nn.Module:
    return badgrad.Fp8Linear(inputs, outputs, bias=False)


def torchao_layer(inputs: int, outputs: int) -> nn.Module:
    from torchao.float8 import convert_to_float8_training  # type: ignore[import-untyped]

    layer: nn.Module = convert_to_float8_training(plain(inputs, outputs))
    return layer


def make_inputs(case: Case) -> list[Tensor]:
    rows, inputs, outputs = case.sizes
    return module_inputs(plain(inputs, outputs), torch.randn(rows, inputs), outputs)


def training(make: Callable[[int, int], nn.Module], **options: Any) -> Build:
    return lambda case, inputs: module_trial(
        make(*case.sizes[1:]), inputs, microbatches=case.microbatches, **options
    )


BENCHMARK = Benchmark(
    cases=[Case(sizes, microbatches=count) for sizes in SHAPES for count in (1, 4)],
    toy_cases=[Case((16, 32, 48), microbatches=2)],
    make_inputs=make_inputs,
    reference=training(plain),
    contenders={
        OURS: training(ours),
        f"{OURS}, reusing casts": training(ours, scope=badgrad.Fp8Linear.reuse_weight_casts),
        f"{OURS}, compiled": training(ours, compile=True),
        "nn.Linear": training(plain),
        "torchao, compiled": training(torchao_layer, compile=True),
    },
    tolerance=0.1,  # E5M2 keeps two bits of a gradient's mantissa.
    limit="float8 matmul",
    work=lambda case: case.microbatches * 6 * math.prod(case.sizes),
    steps=32,
)
