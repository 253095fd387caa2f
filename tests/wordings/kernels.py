"""The wordings and signs of book/errors/kernels.yml."""

import torch


def unaligned_rows():
    offsets = torch.tensor([2, 4, 6], dtype=torch.int32)
    torch._grouped_mm(torch.ones(6, 8), torch.ones(3, 8, 5), offs=offsets)


def undetermined():
    before = torch.are_deterministic_algorithms_enabled()
    torch._C._set_deterministic_algorithms(True)
    try:
        torch.ones(2).put_(torch.tensor([0]), torch.ones(1))
    finally:
        torch._C._set_deterministic_algorithms(before)


def scaled_product(first, second):
    """The meta device checks what a GPU would."""
    first, second = (x.to("meta", torch.float8_e4m3fn) for x in (first, second))
    scale = torch.ones((), device="meta")
    torch._scaled_mm(first, second, scale, scale)


RAISED = {
    "self must be row_major": lambda: scaled_product(
        torch.ones(16, 16).T, torch.ones(16, 16).T
    ),
    "Expected self.size(1)": lambda: scaled_product(torch.ones(16, 8), torch.ones(16, 8).T),
    "strides should be": unaligned_rows,
    "RuntimeError: ... does not have a det": undetermined,
}
ELSEWHERE = {
    "torchao is not installed": ["dispatch: attempting"],
    "it needs a build of FlashAttention": ["flash_attn_interface.py"],
    "it takes a GPU, or a kernel library that a CPU install may lack": [
        "FlashAttention only supports Ampere GPUs or newer",
        "FlashAttention forward only supports head dimension at most",
        "FlashAttention backward for head dim > 192 requires",
        "Expected is_sm80 to be true, but got false",
        "This flash attention build does not support",
        "Softcapping does not support dropout for now",
        "causal_conv1d only supports channel dimension divisible by 8",
        "exceeds the recommended Triton blocksize",
        "DeepEP is supported for Ampere, Hopper, and Blackwell",
        "Your setup doesn't support bf16/gpu",
        "Feature '.bf16' requires .target sm_80 or higher",
        "--tf32 requires Ampere or a newer GPU arch",
        "bfloat16 is only supported on Ampere GPUs or newer",
        "FP8 execution requires 2D input matrices with height",
        "Expected trailing dimension of mat1 to be divisible by 16",
        "torch._scaled_mm is only supported on CUDA devices with",
        "FP8 block scaled GEMM requires Hopper and CUDA >= 12.9",
        "type fp8e4nv not supported in this architecture",
        "torch._grouped_mm is only supported on CUDA devices with",
        "expected data_ptr to be aligned to 16 bytes",
        "CUDA error: misaligned address",
        "Only multiplication of row-major",
        "Expected canUse32BitIndexMath(input) &&",
        "input tensor must fit into 32-bit index math",
        "CUDA error: invalid configuration argument",
        "Triton Error [CUDA]: invalid argument",
        "CUDA error: invalid argument",
        "DSLRuntimeError: None to Float conversion is not supported",
    ],
}
LOGS = {
    '  File "/fla/ops/chunk.py", line 9, in backward\nRuntimeError: bad': "This release",
    "TypeError: Multiple dispatch failed for 'torch.ops.aten.add'": "A quantized weight",
    (
        "File "
        '"/site-packages/flash_attn/cute/interface.py", '
        "line 9, in forward\n"
        "AssertionError: 2-CTA mode does not support "
        "block sparsity"
    ): "The run combines",
    (
        "File "
        '"/site-packages/flash_attn/cute/interface.py", '
        "line 9, in forward\n"
        "AssertionError: Only support compute capability "
        "9.x"
    ): "The kernel was written for another gen",
    (
        'File "/site-packages/fla/ops/chunk.py", line 9, '
        "in forward\n"
        "AssertionError: head_dim must be a power of 2"
    ): "The kernel has no version",
    (
        'File "/site-packages/fla/ops/chunk.py", line 9, '
        "in forward\n"
        "  assert K <= 256\n"
        "AssertionError"
    ): "A size of the model or",
    (
        'File "/site-packages/mamba_ssm/ops/scan.py", '
        "line 9, in forward\n"
        "RuntimeError: width must be a multiple of 8"
    ): "A size of the model or",
    "RuntimeError: Expected is_sm90 to be true": "The kernel was written for another gen",
    "RuntimeError: head_size should be a multiple of 8": "The kernel has no version",
    "Unsupported conversion from bf16 to f16": "The run asks for bfloat16",
    "RuntimeError: mat2 shape (8x30) must be divisible by 16": "The number of tokens in this",
    "AssertionError: Device compute capability 8.9 or higher required for FP8": (
        "The card has no hardware"
    ),
    "AssertionError: FP8 block scaled GEMM requires Hopper and CUDA >= 12.9.": (
        "The card would do"
    ),
    "RuntimeError: grouped gemm is not supported on ROCM": "The experts use",
    "RuntimeError: Triton Error [CUDA]: misaligned address": "A weight is a view",
    "RuntimeError: strides should be multiple of 16 bytes": "A row is not",
    "RuntimeError: upsample only supports tensors with less than INT_MAX elements": (
        "An input or output of"
    ),
    "CUDA kernel failed : invalid configuration argument": "The kernel's grid",
    "RuntimeError: Deterministic behavior was enabled with either": "The run demands",
    "OpError: expects the M-mode to be 64, but got 96": "This kernel is compiled",
    "RuntimeError: mat2 must be col_major, got stride (16, 1)": "An FP8 product needs",
    'File "train.py", line 9, in save_model\nRuntimeError: CUDA error: invalid argument': (
        "The call was given GPU memory"
    ),
    "storage._share_cuda_()\nRuntimeError: CUDA error: invalid argument": "A tensor was sent",
    "ValueError: Failed because float8 is only supported on SM89 or later.": (
        "The card has no hardware"
    ),
    "    host = buffer.cpu().pin_memory()\nRuntimeError: CUDA error: invalid argument": (
        "The host could not pin"
    ),
}
