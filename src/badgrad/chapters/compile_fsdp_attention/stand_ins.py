"""What lets xformers 0.0.22 and torch 2.0's FSDP run without a GPU.

Each function replaces only what needs CUDA. Dynamo, the dispatcher, xformers' choice of kernel
and its Python kernel, and FSDP's casts and hooks stay as they were released.
"""

import os
import subprocess
import tempfile
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import torch
import torch._dynamo
import torch.nn.functional as F
from torch import Tensor
from torch.utils.cpp_extension import include_paths, library_paths

# In C++, because the chapter's claim is that the language of the registration matters.
CUTLASS_STAND_IN = """
#include <ATen/core/Tensor.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <torch/library.h>

void attend(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  auto heads_first = [&](int i) { return stack->at(i).toTensor().transpose(1, 2); };
  auto out = at::scaled_dot_product_attention(
      heads_first(0), heads_first(1), heads_first(2), {}, 0.0, /*is_causal=*/true);
  *stack = {out.transpose(1, 2).contiguous(), out.new_empty({0}), 0, 0};
}

TORCH_LIBRARY_IMPL(xformers, CPU, library) {
  library.impl("efficient_attention_forward_cutlass",
               torch::CppFunction::makeFromBoxedFunction<&attend>());
}
"""


def replace_flash_extension() -> None:
    """xformers' own Python kernel also serves CPU tensors, and ends in SDPA."""

    @torch._dynamo.disable  # Dynamo cannot see into the compiled extension either.
    def fwd(query: Tensor, key: Tensor, value: Tensor, *options: object) -> tuple[object, ...]:
        q, k, v = (tensor.transpose(1, 2) for tensor in (query, key, value))
        out = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)
        lse, rng_state = query.new_empty(0), query.new_empty(0)  # Read only by backward.
        return out.contiguous(), None, None, None, None, lse, None, rng_state

    flash: Any = import_module("xformers.ops.fmha.flash")
    flash._C_flashattention = SimpleNamespace(fwd=fwd)
    flash._flash_lib.impl("flash_fwd", flash._flash_fwd, "CPU")


def replace_cutlass_kernel() -> None:
    """xformers' C++ op gets a C++ kernel for CPU tensors, which calls SDPA."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "cutlass.cpp"), Path(folder, "cutlass.so")
        source.write_text(CUTLASS_STAND_IN)
        command = [os.environ.get("CXX", "c++"), str(source), "-o", str(library)]
        command += ["-shared", "-fPIC", "-std=c++17"]
        command += [f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
        command += [f"-I{path}" for path in include_paths()]
        command += [f"-L{path}" for path in library_paths()] + ["-lc10", "-ltorch_cpu"]
        subprocess.run(command, check=True)
        torch.ops.load_library(str(library))


def waive_hardware_checks() -> None:
    """The two kernels stop asking for an A100. Their rules about dtypes and shapes remain."""
    fmha = import_module("xformers.ops.fmha")
    for op in fmha.flash.FwOp, fmha.cutlass.FwOp:

        def reasons(inputs: object, original: Any = op.not_supported_reasons) -> list[str]:
            return [reason for reason in original(inputs) if "A100" not in reason]

        op.SUPPORTED_DEVICES = {"cpu"}
        op.not_supported_reasons = staticmethod(reasons)


def replace_fsdp_streams() -> None:
    """FSDP computes on the CPU, and its CUDA streams do nothing."""

    class TorchWithoutStreams:
        cuda = MagicMock(stream=lambda stream: nullcontext())

        def __getattr__(self, name: str) -> object:
            return getattr(torch, name)

    names = "_init_utils", "_runtime_utils", "flat_param", "_common_utils"
    modules: list[Any] = [import_module(f"torch.distributed.fsdp.{name}") for name in names]
    setup, runtime, flat_param, _ = modules
    TorchWithoutStreams.cuda.current_device.return_value = 0
    for module in modules:
        module.torch = TorchWithoutStreams()
    setup._get_compute_device = lambda *args: torch.device("cpu")
    runtime._to_kwargs = lambda args, kwargs, *device: ([args], [kwargs])
    runtime._no_dispatch_record_stream = flat_param._no_dispatch_record_stream = MagicMock()


def replace_collectives() -> None:
    """torch 2.0's gloo has no flat all-gather and no bfloat16. One rank needs neither."""

    @torch._dynamo.disable
    def all_gather(output: Tensor, shard: Tensor, group: object) -> None:
        output.copy_(shard)

    collectives: Any = torch.distributed
    collectives.all_gather_into_tensor, collectives.all_reduce = all_gather, MagicMock()
