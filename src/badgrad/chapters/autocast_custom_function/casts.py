"""Trace the casts, matrix products and saved tensors of one step under autocast."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from badgrad.measure.ops import Call, OpRecorder


@dataclass
class Step:
    """`dtypes` holds a cast's source and result, a product's operands, or what is saved."""

    phase: str
    kind: str
    dtypes: tuple[torch.dtype, ...]
    size: int = 0
    failed: bool = False


def trace_casts(fn: Callable[..., Tensor], *inputs: Tensor) -> list[Step]:
    """Forward under bfloat16 autocast, and backward outside it, up to a product that fails."""
    leaves, phase = [tensor.detach().requires_grad_() for tensor in inputs], "forward"

    def note(call: Call) -> Step | None:
        if call.name == "mm":
            operands = tuple(tensor.dtype for tensor in call.args)
            return Step(phase, "product", operands, failed=call.result is None)
        if call.name == "_to_copy" and call.result.dtype != call.args[0].dtype:
            return Step(phase, "cast", (call.args[0].dtype, call.result.dtype))
        return None

    def save(tensor: Tensor) -> Tensor:
        recorder.notes.append(Step(phase, "save", (tensor.dtype,), tensor.nbytes))
        return tensor

    recorder = OpRecorder(note)
    with (
        torch.autocast(leaves[0].device.type, torch.bfloat16),
        torch.autograd.graph.saved_tensors_hooks(save, lambda tensor: tensor),
        recorder,
    ):
        output = fn(*leaves)
    phase = "backward"
    try:
        with recorder:
            torch.autograd.grad(output, leaves, torch.ones_like(output))
    except RuntimeError:
        if not any(step.failed for step in recorder.notes):
            raise
    return recorder.notes


def count_casts(steps: list[Step]) -> dict[str, int]:
    def casts(phase: str) -> int:
        return sum(step.kind == "cast" and step.phase == phase for step in steps)

    return {
        "casts in forward": casts("forward"),
        "casts in backward": casts("backward"),
        "bytes saved": sum(step.size for step in steps),
    }
