"""The set-up cell: the one place where a notebook chooses between a GPU and the CPU."""

import gc
import logging
import os
import platform
import sys
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from importlib import metadata
from typing import TypeVar

import torch
from IPython.display import Markdown, display

T = TypeVar("T")
# The rest of the free memory is for workspaces, and for gaps between tensors.
USABLE_SHARE = 0.7
_UNTIL_EXIT = ExitStack()


@dataclass(frozen=True)
class Machine:
    device: str

    def pick(self, *, cpu: T, cuda: T) -> T:
        """A size for the interpreter, or one for real kernels."""
        return cuda if self.device == "cuda" else cpu

    @property
    def half(self) -> torch.dtype:
        """bfloat16, except on a card that only emulates it and has no fast kernels for it."""
        emulated = self.device == "cuda" and torch.cuda.get_device_capability() < (8, 0)
        return torch.float16 if emulated else torch.bfloat16

    def fit(self, size: int, *, gib: float, least: int = 1) -> int:
        """`size`, which takes `gib` on a GPU, halved until it fits in the free memory."""
        if self.device != "cuda":
            return size
        gc.collect()
        torch.cuda.empty_cache()
        most = size * USABLE_SHARE * torch.cuda.mem_get_info()[0] / 2**30 / gib
        while size > most and size // 2 >= least:
            size //= 2
        return size

    def on_the_cpu(self, what: str) -> None:
        """Keep work from being credited to a GPU. The page's status line repeats `what`."""
        if self.device == "cuda":
            display(
                Markdown(f"*On the CPU, not the GPU: {what}.*"),
                metadata={"badgrad_on_the_cpu": what},
            )

    def rank_device(self, what: str) -> str:
        """Where two ranks run. NCCL needs a GPU for each, so with one they use the CPU."""
        if self.device == "cuda" and torch.cuda.device_count() >= 2:
            return "cuda"
        self.on_the_cpu(what)
        return "cpu"

    def gpu_or_skip(self) -> bool:
        """Guards a cell tagged `gpu`, and says so where that cell cannot run."""
        if self.device != "cuda":
            display(Markdown("**Not run:** this cell needs a GPU."))
        return self.device == "cuda"


def set_up(
    device: str, *packages: str, needs: Mapping[str, str] | None = None, cpu_only: str = ""
) -> Machine:
    """Choose the device, seed torch, and show the versions of torch, Triton and `packages`.

    The keywords are those of the chapter's header, and are filled in from it.
    """
    device, why_cpu = choose_device(device, needs or {}, cpu_only)
    _choose_triton_mode(interpret=device == "cpu")
    if device == "cpu":
        # The tensors are tiny, and on a busy machine threads spend their time waiting.
        torch.set_num_threads(1)
    torch.manual_seed(0)
    _keep_noise_off_the_page()

    hardware = torch.cuda.get_device_name() if device == "cuda" else "CPU, Triton's interpreter"
    versions = {"Python": platform.python_version(), "torch": str(torch.__version__)}
    versions |= {name: metadata.version(name) for name in ("triton", *packages)}
    summary = ", ".join(f"{name} {version}" for name, version in versions.items())
    found = {"device": device, "hardware": hardware, "versions": versions}
    lines = [f"{hardware}; {summary}"]
    if why_cpu:
        found["why_cpu"] = why_cpu
        lines.append(f"This chapter runs on the CPU, because {why_cpu}.")
    display({"text/plain": "\n".join(lines)}, raw=True, metadata={"badgrad_machine": found})
    return Machine(device)


def choose_device(device: str, needs: Mapping[str, str], cpu_only: str) -> tuple[str, str]:
    """Where the chapter runs, and the reason if that is not the GPU that it was offered."""
    if device not in ("auto", "cpu", "cuda"):
        raise ValueError(f"device must be 'auto', 'cpu' or 'cuda', got {device!r}")
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda" and not torch.cuda.is_available():
        raise RuntimeError(f"device is 'cuda', but torch {torch.__version__} finds no GPU")
    why_cpu = _why_not_this_card(needs, cpu_only) if device == "cuda" else ""
    return ("cpu" if why_cpu else device), why_cpu


def _why_not_this_card(needs: Mapping[str, str], cpu_only: str) -> str:
    major, minor = torch.cuda.get_device_capability()
    for feature, least in needs.items():
        if (major, minor) < tuple(map(int, least.split("."))):
            return (
                f"it needs {feature} (compute capability {least}), and "
                f"{torch.cuda.get_device_name()} has capability {major}.{minor}"
            )
    return cpu_only


def _keep_noise_off_the_page() -> None:
    # Libraries that merely import tqdm would otherwise ask for Jupyter's widgets.
    warnings.filterwarnings("ignore", "IProgress not found")
    # torchao, which transformers imports, logs about extensions that no chapter uses, and has a
    # docstring that Python 3.12 objects to. accelerate comments on old Linux kernels, and
    # Inductor on a CUDA toolkit with no GPU.
    for noisy in "torchao", "torch.utils._pytree", "accelerate", "torch.utils.cpp_extension":
        logging.getLogger(noisy).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", category=SyntaxWarning, module=".*torchao")
    logging.getLogger("badgrad").setLevel(logging.ERROR)  # The checker's progress.


def _choose_triton_mode(*, interpret: bool) -> None:
    if interpret and "triton" not in sys.modules:
        os.environ["TRITON_INTERPRET"] = "1"
    import triton

    # Triton's own functions keep the mode that was set when it was imported.
    if isinstance(triton.language.zeros, triton.JITFunction) == interpret:
        raise RuntimeError(
            "Triton was imported for the other device. Restart the kernel and run the set-up "
            "cell first; on a GPU, leave TRITON_INTERPRET unset."
        )
    if interpret:
        from badgrad.measure.interpreter import loop_bounds

        _UNTIL_EXIT.enter_context(loop_bounds())  # For the page's own kernels, and Liger's.
