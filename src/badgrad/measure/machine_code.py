"""Compile the kernels that a launcher asks for, for an H100, on a machine with no GPU.

The launcher runs for real on CPU tensors, so the arguments, specialisations and warp counts
are the ones that a GPU would get. Needs a process in which the interpreter is off.
Triton has no public way to bind a launch without a device, so its private one is kept here.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from types import ModuleType
from typing import Any
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

H100 = GPUTarget("cuda", 90, 32)
Table = dict[str, dict[str, Any]]


def compile_launch(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    backend = make_backend(H100)
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    bound, specialisation, options = bind(*args, **kwargs)
    options, signature, constants, attributes = kernel._pack_args(
        backend, kwargs, bound, specialisation, options
    )
    source = ASTSource(kernel, signature, constants, attributes)
    return triton.compile(source, target=H100, options=options.__dict__)


def describe(compiled: Any) -> dict[str, Any]:
    """Registers, spilled bytes, and the instructions of the whole kernel and of its loops."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        tool = triton.knobs.nvidia.cuobjdump.path
        usage = subprocess.check_output([tool, "-res-usage", cubin.name], text=True)
        sass = subprocess.check_output([tool, "-sass", cubin.name], text=True)
    lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+\s+)?([\w.]+)([^;]*);", sass)
    code = [(int(address, 16), name, operands) for address, name, operands in lines]
    jumps = [(int(to.split("0x")[-1], 16), at) for at, name, to in code if name == "BRA"]
    return {
        "name": compiled.name,
        "warps": compiled.metadata.num_warps,
        "registers": int(re.findall(r"REG:(\d+)", usage)[0]),
        "spilled_bytes": int(re.findall(r"STACK:(\d+)", usage)[0]),
        "instructions": [name for _, name, _ in code],
        # A jump backwards closes a loop.
        "loops": [[n for at, n, _ in code if to <= at < end] for to, end in jumps if to < end],
    }


@contextmanager
def compiled_launches(*modules: ModuleType) -> Iterator[list[dict[str, Any]]]:
    """Yield a list that gains a description of each launch. `modules` may use CPU tensors."""
    launches: list[dict[str, Any]] = []

    def run(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
        launches.append(describe(compile_launch(kernel, args, kwargs)))

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(JITFunction, "run", run))
        for module in modules:
            stack.enter_context(mock.patch.object(module, "launch_device", _anywhere))
        yield launches


def _anywhere(*_: object) -> nullcontext[None]:
    return nullcontext()


def summarise(kernel: dict[str, Any]) -> dict[str, Any]:
    """Loads and barriers are those of the kernel's loops, or of all of it if it has none."""
    hot = [name for loop in kernel["loops"] for name in loop] or kernel["instructions"]
    widths = {load_bits(name) for name in hot if name.startswith("LDG.")}
    return {
        "warps": kernel["warps"],
        "registers": kernel["registers"],
        "spilled bytes": kernel["spilled_bytes"],
        "bits a load": ", ".join(map(str, sorted(widths))),
        "barriers": sum(name.startswith("BAR") for name in hot),
    }


def load_bits(instruction: str) -> int:
    width = re.search(r"\.[US]?(8|16|64|128)(?:\.|$)", instruction)
    return int(width[1]) if width else 32


def compile_apart(module: str, *args: str) -> Any:
    """Run `module` in a process without the interpreter, and read the JSON that it prints."""
    variables = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    done = subprocess.run(
        [sys.executable, "-m", module, *args],
        env=variables | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"The kernels did not compile:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])
