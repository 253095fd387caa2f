"""A Llama 3 that saves for backward what torchtitan's did in July 2024, on any torch 2."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass(frozen=True)
class Shape:
    blocks: int
    width: int
    heads: int
    kv_heads: int
    hidden: int
    vocabulary: int


LLAMA3_8B = Shape(blocks=32, width=4096, heads=32, kv_heads=8, hidden=14336, vocabulary=128256)
TINY = Shape(blocks=4, width=64, heads=4, kv_heads=2, hidden=224, vocabulary=256)


class RMSNorm(nn.Module):
    """Written out, because a fused norm would save less than the report's did."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        scale = torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-5)
        return self.weight * (wide * scale).type_as(x)


def rotate(x: Tensor, turns: Tensor) -> Tensor:
    """Rotary positions: each pair of channels is a complex number, multiplied by `turns`."""
    pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
    return torch.view_as_real(pairs * turns).reshape(x.shape).type_as(x)


class Block(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.head_width = shape.width // shape.heads
        self.group = shape.heads // shape.kv_heads
        self.attention_norm = RMSNorm(shape.width)
        self.query = nn.Linear(shape.width, shape.width, bias=False)
        self.key = nn.Linear(shape.width, shape.width // self.group, bias=False)
        self.value = nn.Linear(shape.width, shape.width // self.group, bias=False)
        self.out = nn.Linear(shape.width, shape.width, bias=False)
        self.mlp_norm = RMSNorm(shape.width)
        self.gate = nn.Linear(shape.width, shape.hidden, bias=False)
        self.up = nn.Linear(shape.width, shape.hidden, bias=False)
        self.down = nn.Linear(shape.hidden, shape.width, bias=False)

    def attend(self, x: Tensor, turns: Tensor) -> Tensor:
        by_head = (*x.shape[:2], -1, self.head_width)
        query = rotate(self.query(x).view(by_head), turns)
        key = rotate(self.key(x).view(by_head), turns).repeat_interleave(self.group, dim=2)
        value = self.value(x).view(by_head).repeat_interleave(self.group, dim=2)
        mixed = F.scaled_dot_product_attention(
            query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2), is_causal=True
        )
        return mixed.transpose(1, 2).reshape(x.shape)

    def forward(self, x: Tensor, turns: Tensor) -> Tensor:
        x = x + self.out(self.attend(self.attention_norm(x), turns))
        normed = self.mlp_norm(x)
        result: Tensor = x + self.down(F.silu(self.gate(normed)) * self.up(normed))
        return result


class Llama(nn.Module):
    """From (batch, length) tokens to float32 logits."""

    turns: Tensor

    def __init__(self, shape: Shape, max_length: int = 8192) -> None:
        super().__init__()
        self.embedding = nn.Embedding(shape.vocabulary, shape.width)
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.blocks))
        self.norm = RMSNorm(shape.width)
        self.head = nn.Linear(shape.width, shape.vocabulary, bias=False)
        pairs = shape.width // shape.heads // 2
        rates = 500_000.0 ** -(torch.arange(pairs) / pairs)
        angles = torch.arange(max_length).view(-1, 1, 1) * rates
        self.register_buffer("turns", torch.polar(torch.ones_like(angles), angles))

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x, self.turns[: tokens.shape[1]])
        logits: Tensor = self.head(self.norm(x)).float()
        return logits


def next_token_loss(model: nn.Module, tokens: Tensor) -> Tensor:
    """Each position predicts the next token, and the last one the first."""
    return F.cross_entropy(model(tokens).flatten(0, 1), tokens.roll(-1, 1).flatten())
