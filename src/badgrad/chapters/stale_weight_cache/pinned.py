"""On the installed torch: what a `no_grad` call does to a later one in its autocast region."""

import json

import torch
from torch import nn


def without_gradient(clear_cache: bool) -> list[str]:
    """The parameters that backward misses, after a `no_grad` call in the same region."""
    model = nn.Sequential()
    model.add_module("linear", nn.Linear(4, 4))
    model.add_module("norm", nn.LayerNorm(4))
    x = torch.randn(2, 4)
    with torch.autocast("cpu", torch.bfloat16):
        with torch.no_grad():
            model(x)
        if clear_cache:
            torch.clear_autocast_cache()
        loss = model(x).square().mean()
    loss.backward()
    return [name for name, weight in model.named_parameters() if weight.grad is None]


def survey() -> dict[str, list[str]]:
    return {"one region": without_gradient(False), "cache cleared": without_gradient(True)}


if __name__ == "__main__":
    print(json.dumps(survey()))
