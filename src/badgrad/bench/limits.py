"""The rates that the card reaches on the simplest work, measured rather than quoted."""

import torch

from badgrad.measure.meters import Meter

LIMITS = ["copy", "bfloat16 matmul", "float8 matmul"]


def measure_limit(name: str, meter: Meter, toy: bool) -> float:
    """Bytes read and written a second for a copy, and FLOPs a second for a product."""
    side, steps = (32, 2) if toy else (8192, 40)
    if name == "copy":
        source = torch.randn(4 * side, side, device=meter.device)  # 1 GiB: no cache holds it.
        copy = torch.empty_like(source)
        return meter.rate(lambda: copy.copy_(source), 2 * source.nbytes, steps)
    # Random, because a GPU multiplies zeros on less power, and so at a higher clock.
    a, b = torch.randn(2, side, side, device=meter.device, dtype=torch.bfloat16)
    if name == "bfloat16 matmul":
        return meter.rate(lambda: a @ b.t(), 2 * side**3, steps)
    a8, b8 = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn)
    one = torch.ones((), device=meter.device)
    # Private, but the one FP8 product that every supported torch has on both devices.
    return meter.rate(
        lambda: torch._scaled_mm(a8, b8.t(), one, one, out_dtype=a.dtype), 2 * side**3, steps
    )
