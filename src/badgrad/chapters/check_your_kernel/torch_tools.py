"""PyTorch's four checking tools, each run as its documentation suggests, with no trigger."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from badgrad.measure.quiet import without_warnings


def gradcheck(fn: Any, args: tuple[Tensor, ...]) -> None:
    """In float64, over arguments and parameters, and seeded so that dropout can pass."""
    args = tuple(
        a.detach().double().requires_grad_(a.requires_grad) if a.is_floating_point() else a
        for a in args
    )
    weights = tuple(fn.double().parameters()) if isinstance(fn, nn.Module) else ()

    def seeded(*tensors: Tensor) -> Any:
        torch.manual_seed(0)
        return fn(*tensors[: len(args)])  # gradcheck perturbs the weights in place.

    torch.autograd.gradcheck(seeded, args + weights)


def opcheck(fn: Any, args: tuple[Tensor, ...]) -> None:
    """It takes only registered ops, so it has no objection to anything else."""
    if isinstance(fn, torch.library.CustomOpDef):  # type: ignore[attr-defined]
        torch.library.opcheck(fn, args)


def anomaly_mode(fn: Any, args: tuple[Tensor, ...]) -> None:
    with torch.autograd.detect_anomaly():
        fn(*args).sum().backward()


def determinism_check(fn: Any, args: tuple[Tensor, ...]) -> None:
    checkpoint(fn, *args, use_reentrant=False, determinism_check="default").sum().backward()


TOOLS = {
    "gradcheck": gradcheck,
    "opcheck": opcheck,
    "anomaly mode": anomaly_mode,
    "checkpoint": determinism_check,
}


def objects(tool: Callable[..., None], fn: Any, args: tuple[Tensor, ...]) -> bool:
    with without_warnings():
        try:
            tool(fn, args)
        except Exception:
            return True
    return False
