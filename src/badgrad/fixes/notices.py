"""Tell the user, once, when a patched model trains with less fused than they would expect."""

import sys
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from badgrad.measure.nested import tensors_in

SAID = "_badgrad_said"
GO_BETWEENS = "torch", "transformers", "accelerate", "peft", "badgrad", "contextlib"


def share_notices(model: nn.Module, parts: list[nn.Module]) -> None:
    """So that thirty layers say a thing once between them."""
    said = vars(model).setdefault(SAID, set())
    for part in parts:
        vars(part)[SAID] = said


def warn(message: str) -> None:
    warnings.warn(f"badgrad.patch: {message}", stacklevel=1)


@torch.compiler.assume_constant_result  # It runs while the graph is traced, and not after.
def warn_while_tracing(message: str) -> None:
    if not torch.compiler.is_exporting():
        warn(message)


def say_if_trained(module: nn.Module, output: Any, message: str) -> None:
    """Wait for a gradient to reach `output`, since an evaluation may have gradients on too."""
    if not torch.is_grad_enabled():
        return
    if torch.compiler.is_compiling():
        warn_while_tracing(message)
        return
    said = vars(module).setdefault(SAID, set())

    def say(_: Tensor) -> None:
        if message not in said:
            said.add(message)
            warn(message)

    for leaf in () if message in said else tensors_in(output):
        if leaf.grad_fn is not None:
            leaf.register_hook(say)


def caller_outside(function: Callable[..., Any]) -> str | None:
    """The nearest line of the user's or a trainer's, unless `function` is on the stack."""
    frames = [*traceback.walk_stack(sys._getframe())]
    # By name, since the compiler gives a frame other code, and a prefix after a graph break.
    if any(
        frame.f_globals is function.__globals__ and function.__name__ in frame.f_code.co_name
        for frame, _ in frames
    ):
        return None
    for frame, line in frames:
        home = frame.f_globals.get("__name__") or ""
        if home.partition(".")[0] not in GO_BETWEENS:
            return f"{home} ({Path(frame.f_code.co_filename).name}:{line})"
    return "a library"
