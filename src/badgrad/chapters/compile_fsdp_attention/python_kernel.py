"""The smallest trigger of torch 2.0's assertion. It runs on today's torch too."""

from collections.abc import Callable
from functools import cache

import torch
import torch._dynamo
from torch import Tensor


@cache  # An op lasts only as long as its library.
def define_sine() -> torch.library.Library:
    library = torch.library.Library("demo", "DEF")
    library.define("sine(Tensor x) -> Tensor")
    library.impl("sine", lambda x: x.sin(), "CPU")
    library.impl("sine", lambda x: torch.empty_like(x), "Meta")  # A fake implementation.
    return library


def untraceable_caller(op: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    for _ in range(1):
        torch._dynamo.graph_break()  # Dynamo cannot resume in a loop, so it drops the frame.
    return op(x)


@cache  # On torch 2.11, an op that was called and then dropped breaks Inductor's import.
def define_probe() -> torch.library.Library:
    library = torch.library.Library("probe", "DEF")
    library.define("ask(Tensor x) -> bool")
    key = torch._C.DispatchKey.Python
    library.impl("ask", lambda x: torch._C._dispatch_tls_local_exclude_set().has(key), "CPU")
    return library


def python_key_is_excluded() -> bool:
    """Ask the dispatcher, from inside a Python kernel, what the failing line asks it."""
    define_probe()
    return bool(torch.ops.probe.ask(torch.zeros(1)))
