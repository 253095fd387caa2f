"""Record which weights are whole each time that one of them is read."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch.nn.functional as F
from torch import nn
from torch.distributed.tensor import DTensor
from torch.overrides import TorchFunctionMode


class Read(NamedTuple):
    layer: str
    whole: dict[str, bool]  # Of every watched layer, at that moment.


class Reads(TorchFunctionMode):
    """Watches the ops, since a fused loss reads a weight without firing its layer's hooks."""

    def __init__(self, layers: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.layers = layers
        self.seen: list[Read] = []

    def __torch_function__(
        self, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if op in (F.linear, F.embedding):
            weights = {name: layer.weight for name, layer in self.layers.items()}
            whole = {name: not isinstance(w, DTensor) for name, w in weights.items()}
            self.seen += [Read(name, whole) for name, w in weights.items() if w is args[1]]
        return op(*args, **(kwargs or {}))
