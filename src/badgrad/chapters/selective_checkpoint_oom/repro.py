"""Reconstruction: with checkpointing off, step 1 fits on the card and step 2 does not.

AdamW allocates its state at the end of step 1, so step 2 needs more memory. On a GPU the
tensors are real, and the model and its card are 16 times smaller, so that any GPU has room.
Otherwise they are on the meta device: they have sizes but no data, so nothing is allocated.
"""

from typing import Any
from weakref import WeakSet

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

device = "cuda" if torch.cuda.is_available() else "meta"
CARD_GIB, WIDTH = (1.5, 512) if device == "cuda" else (24, 2048)


class PeakMemory(TorchDispatchMode):
    """After each op, add up the tensors that are still alive."""

    def __init__(self) -> None:
        super().__init__()
        self.alive: WeakSet[torch.UntypedStorage] = WeakSet()
        self.gib = 0.0

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        outputs = result if isinstance(result, tuple | list) else [result]
        self.alive.update(t.untyped_storage() for t in outputs if torch.is_tensor(t))
        self.gib = max(self.gib, sum(storage.nbytes() for storage in self.alive) / 2**30)
        return result


def mlp() -> nn.Module:
    up, down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
    return nn.Sequential(up, nn.GELU(), down)


def peak_of_each_step(checkpointing: bool) -> dict[int, float]:
    peaks = {}
    with PeakMemory() as peak:
        with torch.device(device):
            blocks = nn.ModuleList(mlp() for _ in range(24))
        optimizer = torch.optim.AdamW(blocks.parameters())
        for step in 1, 2:
            peak.gib, x = 0.0, torch.randn(5, WIDTH, WIDTH, device=device)
            for block in blocks:
                if checkpointing:
                    x = x + checkpoint(block, x, use_reentrant=False)  # Remedy.
                else:
                    x = x + block(x)  # Bug: every block's activations stay until backward.
            x.mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            peaks[step] = peak.gib
    return peaks


if __name__ == "__main__":
    print("device:", device)
    off, on = peak_of_each_step(checkpointing=False), peak_of_each_step(checkpointing=True)
    for name, peaks in ("checkpointing off", off), ("checkpointing on", on):
        for step, gib in peaks.items():
            verdict = "fits" if gib <= CARD_GIB else "does not fit"
            print(f"{name}, step {step}: peak {gib:.2f} GiB, {verdict} in {CARD_GIB} GiB")
    assert off[1] < CARD_GIB < off[2], f"the card is not between the steps' peaks: {off}"
    assert max(on.values()) < CARD_GIB, f"even with checkpointing, a step does not fit: {on}"
