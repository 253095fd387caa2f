"""What each part of the package needs of the reader's torch and Triton. It imports neither."""

import re
from importlib import import_module
from importlib.util import find_spec

Release = tuple[int, ...]
TORCH_FOR_TOOLS, TORCH_FOR_FIXES, TRITON_FOR_FIXES = (2, 4), (2, 11), (3, 6)
# What the tools can do only with a later release than their own floor.
LATER = {
    "checking a custom op's fake strides": ("torch", (2, 7)),  # Inductor then asserts them.
    "following torch.cond, flex attention and their kin": ("torch", (2, 9)),
    "looking inside a kernel": ("triton", (3, 6)),
    "repeating an autotuner's trials": ("triton", (3, 6)),
}
FAKE_STRIDES, HIGHER_ORDER_OPS, INSIDE_KERNELS, AUTOTUNER = LATER
INSTALL_KERNELS = (
    "Install the extra badgrad[kernels], which may replace your torch: use its line under "
    'Install on the site\'s front page, or in a clone, pip install ".[kernels]"'
)


def release_of(package: str) -> Release:
    """The major and minor version. It imports the package, and is empty if there is none."""
    if find_spec(package) is None:
        return ()
    return tuple(map(int, re.findall(r"\d+", import_module(package).__version__)[:2]))


def shortfall(package: str, least: Release) -> str:
    """Words to follow a subject, or nothing if the package is new enough."""
    if (found := release_of(package)) >= least:
        return ""
    has = f"has {dotted(found)}" if found else "has none"
    return f"needs {package} {dotted(least)} or later, and this Python {has}"


def lack_of(ability: str) -> str:
    """Why one of `LATER` cannot be done here, or nothing if it can."""
    lack = shortfall(*LATER[ability])
    return lack and f"{ability} {lack}"


def dotted(release: Release) -> str:
    return ".".join(map(str, release))


def require_for_tools(name: str) -> None:
    if lack := shortfall("torch", TORCH_FOR_TOOLS):
        raise ImportError(f"badgrad.{name} {lack}.")


def require_for_fixes(name: str) -> None:
    if lack := shortfall("torch", TORCH_FOR_FIXES):
        raise ImportError(f"badgrad.{name} {lack}. {INSTALL_KERNELS}")


def require_for_kernels(name: str) -> None:
    require_for_fixes(name)
    if lack := shortfall("triton", TRITON_FOR_FIXES):
        raise ImportError(f"badgrad.{name} {lack}. {INSTALL_KERNELS}")
    if find_spec("numpy") is None:
        raise ImportError(f"badgrad.{name} needs NumPy: pip install numpy")
