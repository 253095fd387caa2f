"""Cast a matrix to FP8 with a scale taken from the matrix itself."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from badgrad.fixes.launch import launch_device

# The FP8 matrix, its transpose, and the factor that restores their magnitude.
Cast = tuple[Tensor, Tensor, Tensor]
# FP8 tensor cores need the summed dimension to be a multiple of this.
ALIGNMENT = 16
# Keeps the scale of a matrix of zeros finite.
SMALLEST_AMAX = 2.0**-100


def allocate_cast(x: Tensor, dtype: torch.dtype, transpose: bool) -> Cast:
    """Both layouts are row-major. The transpose is padded, or has no columns if unwanted."""
    n_rows, n_cols = x.shape
    padded_rows = (n_rows + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT if transpose else 0
    data = x.new_empty((n_rows, n_cols), dtype=dtype)
    transposed = x.new_empty((n_cols, padded_rows), dtype=dtype)
    return data, transposed, x.new_empty((), dtype=torch.float32)


def cast_unfused(x: Tensor, dtype: torch.dtype, transpose: bool) -> Cast:
    """The definition of the cast, and what runs on the CPU."""
    amax = x.abs().max().float().clamp(min=SMALLEST_AMAX)
    scale = torch.full_like(amax, torch.finfo(dtype).max) / amax
    # Nothing can overflow, so there is no clamp to hide an infinity from a loss scaler.
    scaled = x.float() * scale
    padded = torch.nn.functional.pad(scaled, (0, 0, 0, -len(x) % ALIGNMENT))
    transposed = (padded if transpose else padded[:0]).t()
    return scaled.to(dtype).contiguous(), transposed.to(dtype).contiguous(), scale.reciprocal()


@triton.jit
def encode(x: tl.tensor, MANTISSA: tl.constexpr, BIAS: tl.constexpr) -> tl.tensor:
    """The FP8 byte nearest to `x`, which is in range or NaN.

    Triton's own cast will not do. On an H100, ptxas 12.8 and 12.9 corrupt its result if that is
    stored in two layouts. On older cards it rounds twice, through float16.
    """
    bits = x.to(tl.int32, bitcast=True)
    exponent = tl.maximum(bits & 0x7F800000, (128 - BIAS) << 23)
    # The last bit of a sum with this is worth as much as the last bit of FP8 is at x.
    pivot = (exponent + ((23 - MANTISSA) << 23)).to(tl.float32, bitcast=True)
    steps = (tl.abs(x) + pivot).to(tl.int32, bitcast=True)
    magnitude = steps + (exponent >> (23 - MANTISSA)) - ((128 - BIAS) << MANTISSA)
    magnitude = tl.where(x == x, magnitude, 0x7F)  # NaN, in both formats.
    return (magnitude | ((bits >> 24) & 0x80)).to(tl.uint8)


@triton.jit
def cast_kernel(
    x_ptr: tl.tensor, amax_ptr: tl.tensor,
    data_ptr: tl.tensor, transposed_ptr: tl.tensor, unscale_ptr: tl.tensor,
    n_rows: tl.tensor, n_cols: tl.tensor, padded_rows: tl.tensor,
    row_stride: tl.tensor, col_stride: tl.tensor,
    LARGEST: tl.constexpr, MANTISSA: tl.constexpr, BIAS: tl.constexpr,
    FLOOR: tl.constexpr, TRANSPOSE: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """Read one tile, and write it in both layouts."""
    rows = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)[:, None]
    cols = tl.program_id(1).to(tl.int64) * TILE + tl.arange(0, TILE)[None, :]
    amax = tl.load(amax_ptr).to(tl.float32)
    # `where` keeps a NaN, which `maximum` would drop. `div_rn` rounds as torch does.
    scale = tl.div_rn(LARGEST, tl.where(amax < FLOOR, FLOOR, amax))
    if tl.program_id(0) + tl.program_id(1) == 0:
        tl.store(unscale_ptr, tl.div_rn(1.0, scale))

    inside = (rows < n_rows) & (cols < n_cols)
    x = tl.load(x_ptr + rows * row_stride + cols * col_stride, inside, other=0.0)
    tile = encode(x.to(tl.float32) * scale, MANTISSA, BIAS)
    tile = tile.to(data_ptr.dtype.element_ty, bitcast=True)
    tl.store(data_ptr + rows * n_cols + cols, tile, inside)
    if TRANSPOSE:
        inside_padding = (rows < padded_rows) & (cols < n_cols)
        tl.store(transposed_ptr + cols * padded_rows + rows, tile, inside_padding)


def cast_fused(x: Tensor, dtype: torch.dtype, transpose: bool) -> Cast:
    """The same cast in one reduction and one kernel. The scale never leaves the GPU."""
    data, transposed, unscale = allocate_cast(x, dtype, transpose)
    amax = torch.linalg.vector_norm(x, torch.inf)
    tile, (mantissa, bias) = 64, (3, 7) if dtype == torch.float8_e4m3fn else (2, 15)
    grid = triton.cdiv(x.shape[0], tile), triton.cdiv(x.shape[1], tile)
    with launch_device(cast_kernel, x):
        cast_kernel[grid](
            x, amax, data, transposed, unscale, *x.shape, transposed.shape[1], *x.stride(),
            torch.finfo(dtype).max, mantissa, bias, SMALLEST_AMAX, transpose, tile,
        )  # fmt: skip
    return data, transposed, unscale


def check_fp8_support(device: torch.device) -> None:
    capability = torch.cuda.get_device_capability(device)
    if capability < (8, 9):
        raise RuntimeError(
            "Fp8Linear needs a GPU with FP8 tensor cores (compute capability 8.9 or later), "
            f"got {torch.cuda.get_device_name(device)} ({capability[0]}.{capability[1]})"
        )


@torch.library.custom_op("badgrad::fp8_cast", mutates_args=())
def fp8_cast(x: Tensor, dtype: torch.dtype, transpose: bool) -> Cast:
    """Scale the matrix `x` so that its largest magnitude is the largest value of `dtype`."""
    if not x.is_cuda:
        return cast_unfused(x, dtype, transpose)
    check_fp8_support(x.device)
    return cast_fused(x, dtype, transpose)


fp8_cast.register_fake(allocate_cast)
