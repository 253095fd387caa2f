"""A small character-level transformer, and a fixed text to train it on."""

from collections.abc import Callable, Iterable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from badgrad.reader.corpus import compose

CHARACTERS, CONTEXT, WIDTH, HEADS = 128, 32, 64, 2
Model = Callable[[Tensor], Tensor]


@cache
def text() -> Tensor:
    """400,000 ASCII codes of made-up English, the same on every machine."""
    return torch.tensor(list(compose().encode("ascii")))


def batches(
    steps: int, device: str, *, size: int = 8, context: int = CONTEXT, held_out: bool = False
) -> Tensor:
    """Windows of text, (steps, size, context + 1). The global generator is left alone."""
    pages = text()[: len(text()) // 1000 * 1000].view(-1, 1000)
    part = pages[(torch.arange(len(pages)) % 10 == 0) == held_out].ravel()
    generator = torch.Generator().manual_seed(0)
    starts = torch.randint(len(part) - context, (steps, size, 1), generator=generator)
    return part[starts + torch.arange(context + 1)].to(device)


class Block(nn.Module):
    def __init__(self, linear: Callable[[int, int], nn.Module] = nn.Linear) -> None:
        super().__init__()
        self.attention_norm: nn.Module = nn.RMSNorm(WIDTH, elementwise_affine=False)
        self.mlp_norm: nn.Module = nn.RMSNorm(WIDTH, elementwise_affine=False)
        self.qkv, self.out = linear(WIDTH, 3 * WIDTH), linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(linear(WIDTH, 2 * WIDTH), nn.GELU(), linear(2 * WIDTH, WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        heads = self.qkv(self.attention_norm(x)).unflatten(-1, (3, HEADS, -1))
        query, key, value = heads.permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        y: Tensor = x + self.mlp(self.mlp_norm(x))
        return y


class LanguageModel(nn.Module):
    """Two blocks between an embedding and a head. It seeds torch, so runs start alike."""

    def __init__(self, block: Callable[[], nn.Module] = Block, seed: int = 0) -> None:
        super().__init__()
        torch.manual_seed(seed)
        self.embed = nn.Embedding(CHARACTERS, WIDTH)
        self.positions = nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        self.blocks = nn.Sequential(block(), block())
        self.norm, self.head = nn.RMSNorm(WIDTH), nn.Linear(WIDTH, CHARACTERS)

    def forward(self, characters: Tensor) -> Tensor:
        x = self.embed(characters) + self.positions[: characters.shape[-1]]
        logits: Tensor = self.head(self.norm(self.blocks(x)))
        return logits


def next_character_loss(model: Model, windows: Tensor) -> Tensor:
    return F.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].ravel())


def train(
    model: nn.Module,
    data: Iterable[Tensor],
    loss_fn: Callable[[nn.Module, Tensor], Tensor] = next_character_loss,
    lr: float = 0.005,
) -> Tensor:
    """Take one step of AdamW on each batch, and return the losses."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=lr, fused=True)
    losses = []
    for windows in data:
        loss = loss_fn(model, windows)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses).cpu()
