"""Sum matrix products in float32, and round the sum once, in as little memory as that takes.

A float32 sum and its 16-bit result would take six bytes an element together. Here the first
half of the sum lives in the result's own memory, so the two take four.
"""

import torch
from torch import Tensor


def add_product(total: Tensor, a: Tensor, b: Tensor, keep: bool) -> None:
    """Set the float32 `total` to a @ b, plus its old value if `keep`, without rounding."""
    if a.dtype == torch.float32:
        torch.addmm(total, a, b, beta=int(keep), out=total)
    elif a.is_cuda and torch.cuda.get_device_capability(a.device) >= (8, 0):
        torch.addmm(total, a, b, out_dtype=torch.float32, beta=int(keep), out=total)
    else:  # No product here is wider than its operands, so widen them, a part at a time.
        for index, parts in enumerate(zip(a.chunk(8, 1), b.chunk(8), strict=True)):
            add_product(total, parts[0].float(), parts[1].float(), keep or index > 0)


def allocate_sum(like: Tensor, rows: int, dtype: torch.dtype) -> list[Tensor]:
    """A matrix for the result, and float32 room for the rows whose sums do not fit in it."""
    inside = rows if dtype == torch.float32 else rows // 16 * 8  # Keeps both parts aligned.
    result = like.new_empty(rows, like.shape[1], dtype=dtype)
    return [result, like.new_empty(rows - inside, like.shape[1], dtype=torch.float32)]


def float32_parts(result: Tensor, overflow: Tensor) -> tuple[Tensor, Tensor]:
    """The sum's first rows, which are a view of `result`, and its other rows."""
    rows, width = len(result) - len(overflow), result.shape[1]
    slots = result.flatten()[: rows * width * 4 // result.element_size()]
    return slots.view(torch.float32).view(rows, width), overflow


@torch.library.custom_op("badgrad::round_sum", mutates_args=("out",))
def round_sum(out: Tensor, result: Tensor, overflow: Tensor, scale: Tensor) -> None:
    """Fill `out` with the scaled sum. It may be `result`: writing never overtakes reading."""
    start = 0
    for part in float32_parts(result, overflow):
        for piece in part.chunk(8):  # Through a small buffer, since the two may overlap.
            rows, start = out[start : start + len(piece)], start + len(piece)
            rows.copy_(torch.mul(piece, scale, out=torch.empty_like(rows)))
