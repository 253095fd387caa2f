"""xformers' packed SwiGLU op under checkpointing, at a version that still has it, on a CPU.

The module, the C++ autograd function and its guard are xformers' own. `install_stand_ins`
supplies what needs a GPU.
"""

import json
import re
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import CheckpointError, checkpoint

from badgrad.chapters.swiglu_checkpoint_amp.checkpoint_trace import Trace

Op = Callable[..., Tensor]
CHECKPOINTS = {"no checkpoint": None, "reentrant": True, "non-reentrant": False}


def two_projections(
    x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    gate, up = F.linear(x, w1, b1), F.linear(x, w2, b2)
    return gate, up, F.silu(gate) * up


def gate_gradient(gate: Tensor, up: Tensor, grad_hidden: Tensor) -> tuple[Tensor, Tensor]:
    silu = F.silu(gate)
    grad_gate = torch.ops.aten.silu_backward(grad_hidden * up, gate)
    return torch.stack((grad_gate, grad_hidden * silu), dim=1), silu * up


def product_and_sum(
    left: Tensor, right: Tensor, product: Tensor | None = None, row_sums: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """0.0.28 passes the two outputs in; 0.0.29.post1 does not."""
    return torch.mm(left, right, out=product), torch.sum(left, dim=1, out=row_sums)


def install_stand_ins(library: torch.library.Library, watch: Callable[[Op], Op]) -> None:
    """Three CUDA kernels in PyTorch, and routes from the CPU to xformers' CUDA entry points."""
    library.impl("dual_gemm_silu_identity_mul", two_projections, "CPU")
    library.impl("silu_bw_fused", gate_gradient, "CPU")
    library.impl("gemm_fused_operand_sum", product_and_sum, "CPU")

    def only(key: str) -> Any:
        return torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))

    def entry_point(key: str) -> Op:
        op = torch.ops.xformers.swiglu_packedw.default
        return lambda *tensors: op.redispatch(only(key), *tensors)

    def cast_and_enter(*tensors: Tensor) -> Tensor:
        # xformers' autocast kernel casts only CUDA tensors.
        cast = [tensor.to(torch.get_autocast_dtype("cpu")) for tensor in tensors]
        with torch._C._ExcludeDispatchKeyGuard(only("AutocastCPU")):
            return watch(entry_point("AutocastCUDA"))(*cast)

    library.impl("swiglu_packedw", entry_point("CUDA"), "CPU")
    library.impl("swiglu_packedw", cast_and_enter, "AutocastCPU")


def reported_block() -> tuple[Any, Tensor]:
    """The report's shapes. xformers would choose the fused op only on a GPU, so name it."""
    ops = import_module("xformers.ops")
    torch.manual_seed(0)
    block = ops.SwiGLU(128, 256, 128)
    block.op = ops.SwiGLUPackedFusedOp
    return block, torch.randn(64, 128, requires_grad=True)


def gradients(autocast: bool, reentrant: bool | None) -> list[Any]:
    block, x = reported_block()
    with torch.autocast("cpu", torch.float16, enabled=autocast):
        y = block(x) if reentrant is None else checkpoint(block, x, use_reentrant=reentrant)
        loss = F.mse_loss(y, torch.randn(64, 128))
    torch.amp.GradScaler("cpu").scale(loss).backward()
    return [tensor.grad for tensor in (x, *block.parameters())]


def outcome(autocast: bool, reentrant: bool | None) -> str:
    """The two counts, or "ok" if the gradients are real and equal those with no checkpoint."""
    try:
        found = gradients(autocast, reentrant)
    except CheckpointError as error:
        saved, recomputed = re.findall(r"saved during \w+: (\d+)", str(error))
        return f"{saved} against {recomputed}"
    real = all(grad.isfinite().all() and grad.any() for grad in found)
    return "ok" if real and all(map(torch.equal, found, gradients(autocast, None))) else "wrong"


def main() -> None:
    block, x = reported_block()
    trace = Trace()
    library = torch.library.Library("xformers", "IMPL")
    install_stand_ins(library, trace.watch)
    events = list(trace.run(block, x, autocast=True))
    grid = {
        precision: {name: outcome(autocast, kind) for name, kind in CHECKPOINTS.items()}
        for precision, autocast in (("float32", False), ("autocast", True))
    }
    print(json.dumps({"grid": grid, "trace": events}))


if __name__ == "__main__":
    main()
