"""The dispatch keys that a call visits. There is no public API; the private ones stay here."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import resolve_key
from torch._subclasses import FakeTensorMode

# It only notes the thread's state on behalf of the Python key.
BOOKKEEPING = "PythonTLSSnapshot"


@dataclass(frozen=True)
class Visit:
    key: str  # Without its device: "Autograd" stands for AutogradCPU and AutogradCUDA.
    dtype: torch.dtype  # Of the op's first argument, as this key received it.


@contextmanager
def visits_of(op: Any) -> Iterator[list[Visit]]:
    """Collect the keys that calls to one overload, such as `aten.mm.default`, pass through.

    With the Python dispatcher on, the C++ dispatcher still picks each key, but asks the op
    what to run for it. The answer given here notes the key and runs its usual kernel.
    """
    visits: list[Visit] = []

    def kernel_for(key: Any) -> Callable[..., Any]:
        def kernel(first: Tensor, *args: Any, **kwargs: Any) -> Any:
            if key.name != BOOKKEEPING:
                name = key.name.removesuffix("CPU").removesuffix("CUDA") or key.name
                visits.append(Visit(name, first.dtype))
            return op._op_dk(resolve_key(op, key), first, *args, **kwargs)

        return kernel

    FakeTensorMode.cache_clear()  # A remembered result would hide the fake implementation.
    with (
        patch.dict(op._dispatch_cache, clear=True),
        patch.object(op, "_get_dispatch", kernel_for),
        enable_python_dispatcher(),
    ):
        yield visits
