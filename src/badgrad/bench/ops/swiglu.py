"""A SwiGLU block without biases, as Liger's has none. Sizes: rows, width, hidden width."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import badgrad
from badgrad.bench.benchmark import Benchmark, Build, Trial, module_inputs, module_trial
from badgrad.bench.peers import liger_block
from badgrad.bench.results import OURS, Case
from badgrad.fixes.attention_kernels import load_xformers
from badgrad.measure.memory import saved_bytes


class EagerSwiGLU(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.down(F.silu(self.gate(x)) * self.up(x))
        return out


def xformers_block(width: int, hidden: int) -> nn.Module:
    # Only attention needs the extension, but the first import decides whether it loads.
    with suppress(ImportError):
        load_xformers()
    from xformers.ops import SwiGLU  # type: ignore[import-untyped]

    block: nn.Module = SwiGLU(width, hidden, bias=False)
    return block


def make_inputs(case: Case) -> list[Tensor]:
    rows, width, hidden = case.sizes
    return module_inputs(EagerSwiGLU(width, hidden), torch.randn(rows, width), width)


def training(make: Callable[[int, int], nn.Module], compile: bool = False) -> Build:
    def build(case: Case, inputs: Sequence[Tensor]) -> Trial:
        block, x = make(*case.sizes[1:]), inputs[0].detach().requires_grad_()
        trial = module_trial(block, inputs, compile=compile)
        # Counting would run the block uncompiled, which saves other tensors.
        return trial if compile else replace(trial, count_saved=lambda: saved_bytes(block, x))

    return build


BLOCKS: dict[str, Callable[[int, int], nn.Module]] = {
    OURS: lambda width, hidden: badgrad.SwiGLU(width, hidden, bias=False),
    "xformers": xformers_block,
    "Liger": liger_block,
    "eager": EagerSwiGLU,
}
BENCHMARK = Benchmark(
    cases=[Case((8192, 4096, 14336)), Case((2048, 768, 2048))],
    toy_cases=[Case((4, 16, 56), "float16")],
    make_inputs=make_inputs,
    reference=training(EagerSwiGLU),
    contenders={name: training(make) for name, make in BLOCKS.items()}
    | {"compiled": training(EagerSwiGLU, compile=True)},
    tolerance=3e-2,
    limit="bfloat16 matmul",
    work=lambda case: 3 * 6 * math.prod(case.sizes),  # Three projections.
    steps=32,
)
