"""Which device a command will use, settled before any notebook starts."""

import os
import platform
import re
import sys
import warnings
from contextlib import suppress
from importlib import metadata

from badgrad.records.errors import BookError

PACKAGES = ["torch", "triton", "liger-kernel", "xformers", "torchao", "transformers"]
ANOTHER_BUILD = "install a build of torch for it (https://pytorch.org/get-started/locally/)"


def choose_device(request: str) -> tuple[str, str]:
    """Resolve auto, cpu or cuda to a device, and the name of the hardware behind it."""
    if request == "cpu":
        return "cpu", "CPU"
    import torch  # Seconds to load, so not on the CPU path.

    # torch reports a card that it cannot use only by a warning.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        name = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    causes = (cause_of(str(warning.message), name) for warning in caught)
    cause = next(filter(None, causes), "")
    if name is not None and not cause:
        refuse_interpreter()
        return "cuda", name
    if request == "cuda":
        raise BookError(
            f"This needs a GPU, and torch {torch.__version__} finds no CUDA device"
            + (f" that it can use. {cause}" if cause else ".")
        )
    if cause:
        print(f"Running on the CPU. {cause}", file=sys.stderr, flush=True)
    return "cpu", "CPU"


def cause_of(warning: str, card: str | None) -> str:
    """Why torch cannot use the card, and the remedy, if that is what the warning is about."""
    import torch

    warning = " ".join(warning.split()).split(" (Triggered internally")[0]
    if re.search("driver.* too old|driver version is insufficient", warning):
        found = re.search(r"found version (\d+)", warning)
        newest = f"{int(found[1]) // 1000}.{int(found[1]) % 1000 // 10}" if found else None
        return (
            f"The NVIDIA driver is too old for torch {torch.__version__}"
            + (f": it supports CUDA up to {newest}" if newest else "")
            + f". Update the driver (CUDA 13 needs 580 or later), or {ANOTHER_BUILD}."
        )
    if card and "is not compatible with the current PyTorch" in warning:
        return (
            f"torch {torch.__version__} has no kernels for {card}. To use it, {ANOTHER_BUILD}."
        )
    if not card and "CUDA initialization" in warning and "no NVIDIA driver" not in warning:
        return f"Check the driver with nvidia-smi. torch said: {warning}"
    return ""


def refuse_interpreter() -> None:
    if os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y"):
        raise BookError(
            "TRITON_INTERPRET is set, so kernels would run in the interpreter, not on a GPU. "
            "Unset it."
        )


def installed_versions() -> dict[str, str]:
    versions = {"Python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
