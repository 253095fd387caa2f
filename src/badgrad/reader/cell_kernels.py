"""What a kernel that a notebook defines compiles to for an H100, with or without a GPU."""

import inspect
import json
import runpy
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from badgrad.measure.machine_code import Table, compile_apart, compiled_launches, summarise

IMPORTS = "import torch\nimport triton\nimport triton.language as tl\n"


def compile_calls(kernels: Sequence[Any], calls: Mapping[str, partial[Any]]) -> Table:
    """A row for each call: a launcher with CPU tensors, which launches one of `kernels` once.

    Compiling needs a process without the interpreter, so kernels and launchers travel as
    source, and may use no other globals but torch, triton and tl.
    """
    functions = [kernel.fn for kernel in kernels] + [call.func for call in calls.values()]
    source = [IMPORTS, *map(inspect.getsource, dict.fromkeys(functions))]
    arguments = {name: (c.func.__name__, c.args, c.keywords) for name, c in calls.items()}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "cell.py").write_text("\n\n".join(source), encoding="utf-8")
        torch.save(arguments, Path(folder, "calls.pt"))  # It keeps strides and offsets.
        table: Table = compile_apart(__name__, folder)
    return table


def _main(folder: str) -> None:
    cell = runpy.run_path(str(Path(folder, "cell.py")))
    table = {}
    for name, (launcher, args, keywords) in torch.load(Path(folder, "calls.pt")).items():
        with compiled_launches() as launches:
            cell[launcher](*args, **keywords)
        (launch,) = launches
        table[name] = summarise(launch)
    print(json.dumps(table))


if __name__ == "__main__":
    _main(sys.argv[1])
