"""A linear layer over the microbatches of one step. Sizes: rows, inputs, outputs."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

import badgrad
from badgrad.bench.benchmark import Benchmark, Build, module_inputs, module_trial
from badgrad.bench.results import OURS, Case

MICROBATCHES = 4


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


def training(make: Callable[[int, int], nn.Module], compile: bool = False) -> Build:
    return lambda case, inputs: module_trial(
        make(*case.sizes[1:]), inputs, compile=compile, microbatches=MICROBATCHES
    )


BENCHMARK = Benchmark(
    cases=[Case((8192, 4096, 14336))],
    toy_cases=[Case((16, 32, 48))],
    make_inputs=make_inputs,
    reference=training(plain),
    contenders={
        OURS: training(ours),
        f"{OURS}, compiled": training(ours, compile=True),
        "nn.Linear": training(plain),
        "torchao, compiled": training(torchao_layer, compile=True),
    },
    tolerance=0.1,  # E5M2 keeps two bits of a gradient's mantissa.
    limit="float8 matmul",
    work=lambda case: MICROBATCHES * 6 * math.prod(case.sizes),
    steps=60,
)
