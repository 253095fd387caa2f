"""The output projection and its loss. Sizes: rows, hidden width, vocabulary."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import badgrad
from badgrad.bench.benchmark import Benchmark, Build, Trial, compiled
from badgrad.bench.results import OURS, Case

HeadLoss = Callable[[Tensor, Tensor, Tensor], Tensor]


def make_inputs(case: Case) -> list[Tensor]:
    rows, width, classes = case.sizes
    head = torch.randn(classes, width).mul_(3 / width**0.5)  # Peaked, to check the softmax.
    return [torch.randn(rows, width), head, torch.randint(classes, (rows,))]


def training(load: Callable[[], HeadLoss]) -> Build:
    def build(case: Case, inputs: Sequence[Tensor]) -> Trial:
        loss_fn, target = load(), inputs[2]
        hidden, head = (tensor.detach().requires_grad_() for tensor in inputs[:2])

        def step() -> Sequence[Tensor]:
            loss = loss_fn(hidden, head, target)
            return loss.detach(), *torch.autograd.grad(loss, [hidden, head])

        return Trial(lambda: step)

    return build


def eager(hidden: Tensor, head: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(F.linear(hidden, head), target)


def liger(accum_dtype: torch.dtype | None = None) -> HeadLoss:
    from liger_kernel.transformers.functional import liger_fused_linear_cross_entropy

    return partial(liger_fused_linear_cross_entropy, accum_dtype=accum_dtype)


def torch_chunked() -> HeadLoss:
    # Without options it would be `eager` by another name. Older releases have neither.
    from torch.nn import LinearCrossEntropyOptions
    from torch.nn.functional import linear_cross_entropy

    return partial(linear_cross_entropy, options=LinearCrossEntropyOptions())


BENCHMARK = Benchmark(
    cases=[Case((16384, 4096, 128256)), Case((2048, 4096, 128256)), Case((2048, 768, 50257))],
    toy_cases=[Case((8, 16, 40), "float16"), Case((8, 4, 40), "float32")],
    make_inputs=make_inputs,
    reference=training(lambda: eager),
    contenders={
        OURS: training(lambda: badgrad.linear_cross_entropy),
        "Liger": training(liger),
        # Ours always sums the weight's gradient in float32. Liger does when asked.
        "Liger, float32 sum": training(lambda: liger(torch.float32)),
        "F.linear_cross_entropy": training(torch_chunked),
        "eager": training(lambda: eager),
        "compiled": training(lambda: compiled(eager)),
    },
    tolerance=3e-2,
    limit="bfloat16 matmul",
    work=lambda case: 6 * math.prod(case.sizes),  # One product forward, and two backward.
    steps=12,
)
