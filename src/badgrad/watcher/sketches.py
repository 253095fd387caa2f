"""A few numbers that stand for a tensor, and how far apart two runs' numbers lie."""

import hashlib
import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest

import torch
from torch import Tensor

SUMS = 8  # One for each bit of a random byte.


@lru_cache(maxsize=64)
def signs(length: int, axis: str, device: torch.device) -> Tensor:
    """(length, SUMS). They come from a hash, so they are the same on every machine."""
    noise = torch.frombuffer(
        bytearray(hashlib.shake_128(axis.encode()).digest(length)), dtype=torch.uint8
    )
    bits = torch.stack([noise >> place & 1 for place in reversed(range(SUMS))], dim=1)
    return bits.to(device, torch.int8) * 2 - 1


@dataclass(frozen=True)
class Summary:
    """The distance between two `sketch`es estimates that between the tensors."""

    count: float = 0
    norm: float = 0.0
    sum: float = 0.0
    sketch: tuple[float, ...] = ()

    @classmethod
    def of(cls, values: Tensor, scale: float = 1.0, is_batch: bool = False) -> "Summary":
        """A batch is summed up to its last dimension, so samples may come in any order."""
        wide = (
            values.cpu() if values.is_mps else values
        ).double() / scale  # MPS has no float64.
        wide = wide.masked_fill(wide < -1e30, 0)  # Masks.
        if is_batch:
            matrix = wide.reshape(-1, wide.shape[-1] if wide.ndim > 1 else 1).sum(0)[None]
        else:
            matrix = wide.reshape(len(wide) if wide.ndim else 1, -1)
        rows, columns = (
            signs(length, axis, wide.device).double()
            for length, axis in zip(matrix.shape, ("rows", "columns"), strict=True)
        )
        sketch = (matrix @ columns * rows).sum(0) / math.sqrt(SUMS)
        return cls(wide.numel(), float(wide.norm()), float(wide.sum()), tuple(sketch.tolist()))

    def __add__(self, other: "Summary") -> "Summary":
        """Microbatches add up to what one large batch would give."""
        sketch = tuple(map(sum, zip_longest(self.sketch, other.sketch, fillvalue=0.0)))
        norm = math.hypot(self.norm, other.norm)
        return Summary(self.count + other.count, norm, self.sum + other.sum, sketch)

    def gaps(self, other: "Summary", least_size: float) -> dict[str, float]:
        """The relative difference in each measure that both have."""
        if not math.isfinite(self.norm + other.norm):
            alike = math.isfinite(self.norm) == math.isfinite(other.norm)
            return {"norm": 0.0 if alike else math.inf}
        size = max(self.norm, other.norm, least_size) or 1.0
        # What all samples share adds up in a batch's sums, and so does its rounding error.
        summed = max(size, math.hypot(*self.sketch))
        gaps = {"norm": abs(self.norm - other.norm) / size}
        gaps["sum"] = abs(self.sum - other.sum) / (summed + abs(self.sum) / 4)
        if self.sketch and len(self.sketch) == len(other.sketch):
            gaps["elements"] = math.dist(self.sketch, other.sketch) / summed
        return gaps
