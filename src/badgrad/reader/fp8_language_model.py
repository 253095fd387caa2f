"""A small character-level transformer, trained on the help text that ships with Python."""

from collections.abc import Callable
from pydoc_data.topics import topics

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Linear = Callable[[int, int], nn.Module]
CHARACTERS, CONTEXT, WIDTH, HEADS = 128, 32, 64, 2


class Block(nn.Module):
    def __init__(self, linear: Linear) -> None:
        super().__init__()
        self.qkv, self.out = linear(WIDTH, 3 * WIDTH), linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(linear(WIDTH, 2 * WIDTH), nn.GELU(), linear(2 * WIDTH, WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        heads = self.qkv(F.rms_norm(x, [WIDTH])).unflatten(-1, (3, HEADS, -1))
        query, key, value = heads.permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        y: Tensor = x + self.mlp(F.rms_norm(x, [WIDTH]))
        return y


class LanguageModel(nn.Module):
    def __init__(self, linear: Linear) -> None:
        super().__init__()
        self.embed = nn.Embedding(CHARACTERS, WIDTH)
        self.positions = nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        self.blocks = nn.Sequential(Block(linear), Block(linear), nn.RMSNorm(WIDTH))
        self.head = nn.Linear(WIDTH, CHARACTERS)

    def forward(self, characters: Tensor) -> Tensor:
        logits: Tensor = self.head(self.blocks(self.embed(characters) + self.positions))
        return logits


def train_language_model(linear: Linear, device: str, steps: int = 100) -> Tensor:
    """The loss at each step under bfloat16 autocast, with `linear` in the blocks."""
    prose = " ".join(word for topic in topics.values() for word in topic.split())
    text = torch.tensor(list(prose.encode("ascii", errors="ignore")))
    torch.manual_seed(0)
    model = LanguageModel(linear).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.005, fused=True)
    losses = []
    for starts in torch.randint(len(text) - CONTEXT, (steps, 8, 1)):
        windows = text[starts + torch.arange(CONTEXT + 1)].to(device)
        with torch.autocast(device, torch.bfloat16):
            loss = F.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].ravel())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses).cpu()
