"""Causal self-attention with its two projections. Sizes: tokens, heads, head width."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

import badgrad
from badgrad.bench.benchmark import Benchmark, Build, module_inputs, module_trial
from badgrad.bench.results import OURS, Case
from badgrad.fixes.attention_kernels import load_xformers


class PlainAttention(nn.Module):
    """The reference: the definition, a head at a time, with no fused kernel."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv, self.out = nn.Linear(dim, 3 * dim), nn.Linear(dim, dim)

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.out(self.mix(self.qkv(x).unflatten(2, (3, self.heads, -1))))
        return out

    def mix(self, qkv: Tensor) -> Tensor:
        """(batch, tokens, 3, heads, width) to (batch, tokens, dim)."""
        future = qkv.new_full((qkv.shape[1], qkv.shape[1]), -torch.inf).triu(1)
        mixed = []
        for head in qkv.unbind(3):
            query, key, value = head.unbind(2)
            mixed.append((query @ key.mT / key.shape[2] ** 0.5 + future).softmax(-1) @ value)
        return torch.cat(mixed, dim=2)


class XformersAttention(PlainAttention):
    """xformers picks its own kernel, or is given the one that torch.compile can trace."""

    def __init__(self, dim: int, heads: int, flash: bool = False) -> None:
        load_xformers()
        import xformers.ops as xops  # type: ignore[import-untyped]

        super().__init__(dim, heads)
        self.attend, self.mask = xops.memory_efficient_attention, xops.LowerTriangularMask()
        self.op = xops.MemoryEfficientAttentionFlashAttentionOp if flash else None
        # Its own unbind spares backward a copy. The compiler needs the ordinary one.
        self.unbind = torch.unbind if flash else xops.unbind

    def mix(self, qkv: Tensor) -> Tensor:
        mixed: Tensor = self.attend(*self.unbind(qkv, 2), attn_bias=self.mask, op=self.op)
        return mixed.flatten(2)


def ours(dim: int, heads: int) -> nn.Module:
    return badgrad.CausalSelfAttention(dim, heads)


def make_inputs(case: Case) -> list[Tensor]:
    tokens, heads, width = case.sizes
    dim = heads * width
    return module_inputs(PlainAttention(dim, heads), torch.randn(1, tokens, dim), dim)


def training(make: Callable[[int, int], nn.Module], compile: bool = False) -> Build:
    return lambda case, inputs: module_trial(
        make(case.sizes[1] * case.sizes[2], case.sizes[1]), inputs, compile=compile
    )


def flops(case: Case) -> int:
    """Four projections, and two products over half of the square. Backward doubles each."""
    tokens, heads, width = case.sizes
    dim = heads * width
    return 6 * (4 * tokens * dim**2 + tokens**2 * dim)


BENCHMARK = Benchmark(
    cases=[Case((8192, 32, 128)), Case((2048, 12, 64))],
    toy_cases=[Case((16, 2, 32))],
    make_inputs=make_inputs,
    reference=training(PlainAttention),
    contenders={
        OURS: training(ours, compile=True),
        f"{OURS}, not compiled": training(ours),
        "xformers": training(XformersAttention),
        "xformers, compiled": training(
            lambda dim, heads: XformersAttention(dim, heads, flash=True), compile=True
        ),
    },
    tolerance=3e-2,
    limit="bfloat16 matmul",
    work=flops,
    steps=32,
)
