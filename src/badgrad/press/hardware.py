"""Which device a command will use, settled before any notebook starts."""

import os
import warnings

from badgrad.press.errors import BookError


def choose_device(request: str) -> tuple[str, str]:
    """Resolve auto, cpu or cuda to a device, and the name of the hardware behind it."""
    if request == "cpu":
        return "cpu", "CPU"
    import torch  # Seconds to load, so not on the CPU path.

    with warnings.catch_warnings(action="ignore"):  # A CUDA build warns if it finds no driver.
        available = torch.cuda.is_available()
    if available:
        refuse_interpreter()
        return "cuda", torch.cuda.get_device_name()
    if request == "cuda":
        raise BookError(
            f"This needs a GPU, and torch {torch.__version__} finds no CUDA device."
        )
    return "cpu", "CPU"


def refuse_interpreter() -> None:
    if os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y"):
        raise BookError(
            "TRITON_INTERPRET is set, so kernels would run in the interpreter, not on a GPU. "
            "Unset it."
        )
