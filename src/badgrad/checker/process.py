"""What belongs to the whole process: torch's settings, and the optimizers that exist."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

SETTINGS: dict[str, tuple[Callable[[], Any], Callable[[Any], Any]]] = {
    "the grad mode": (torch.is_grad_enabled, torch.set_grad_enabled),
    "the default dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "anomaly detection": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "the precision of float32 products": (
        torch.get_float32_matmul_precision,
        torch.set_float32_matmul_precision,
    ),
    "deterministic algorithms": (
        torch.are_deterministic_algorithms_enabled,
        torch.use_deterministic_algorithms,
    ),
    **{
        f"autocast on {device}": (
            partial(torch.is_autocast_enabled, device),
            partial(torch.set_autocast_enabled, device),
        )
        for device in ("cpu", "cuda")
    },
}


class StepsAnOptimizer(BaseException):
    """Raised before the step. It must pass through the code's own `except Exception`."""


def _read_settings() -> dict[str, Any]:
    found = {}
    for name, (read, _) in SETTINGS.items():
        with suppress(RuntimeError):  # A precision that was set per back end cannot be read.
            found[name] = read()
    return found


@contextmanager
def keeping_settings(changed: list[str]) -> Iterator[None]:
    """Put back each setting that the block leaves changed, and add its name to `changed`."""
    before = _read_settings()
    try:
        yield
    finally:
        for name, value in _read_settings().items():
            if value != before.get(name, value):
                SETTINGS[name][1](before[name])
                changed.append(name)


@contextmanager
def without_fast_paths() -> Iterator[None]:
    """In `eval()`, PyTorch's transformer layers may return zeros for padding."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


@contextmanager
def sparing_optimizers() -> Iterator[None]:
    """Only an optimizer that was made during the check may step."""
    made: list[Optimizer] = []
    initialise = Optimizer.__init__

    def note(optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        made.append(optimizer)
        initialise(optimizer, *args, **kwargs)

    def refuse(optimizer: Optimizer, *_: object) -> None:
        if not any(optimizer is other for other in made):
            raise StepsAnOptimizer

    with patch.object(Optimizer, "__init__", note), register_optimizer_step_pre_hook(refuse):
        yield
