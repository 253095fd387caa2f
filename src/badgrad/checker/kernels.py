"""Triton's kernels during a check: seen, kept inside their tensors, and runnable on a CPU.

Everything patched here is private to Triton, and is put back when the check ends.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import numpy as np

from badgrad.checker.libdevice import standing_in
from badgrad.checker.nested import tensors_in


@dataclass(frozen=True)
class Stray:
    kernel: str
    access: str
    argument: str
    elements: int


class Kernels:
    def __init__(self) -> None:
        self.interpreted = self.compiled = 0  # Counts of launches.
        self.strays: list[Stray] = []
        self.listen: Callable[[tuple[Any, ...]], None] = lambda arguments: None
        self._kernel = ""
        self._extents: dict[str, tuple[int, int]] = {}

    @property
    def launches(self) -> int:
        return self.interpreted + self.compiled

    @contextmanager
    def listening(self, listen: Callable[[tuple[Any, ...]], None]) -> Iterator[None]:
        """Pass the grid and the arguments of every launch to `listen`."""
        with ExitStack() as patches:
            patches.enter_context(patch.object(self, "listen", listen))
            if triton := sys.modules.get("triton"):
                run = triton.JITFunction.run

                def launch(kernel: Any, *args: Any, **kwargs: Any) -> Any:
                    self.compiled += 1
                    listen((*args, *kwargs.values()))
                    return run(kernel, *args, **kwargs)

                patches.enter_context(patch.object(triton.JITFunction, "run", launch))
            yield

    @contextmanager
    def interpreting(self) -> Iterator[None]:
        wanted = os.environ.get("TRITON_INTERPRET") == "1" and find_spec("triton")
        with ExitStack() as patches:
            if wanted or "triton.runtime.interpreter" in sys.modules:
                from triton.runtime import interpreter

                self._guard(interpreter, patches)
                _behave_as_a_gpu(interpreter, patches)
            yield

    def _guard(self, interpreter: Any, patches: ExitStack) -> None:
        executor, builder = interpreter.GridExecutor, interpreter.InterpreterBuilder
        run, to_host = executor.__call__, executor._init_args_hst
        to_pointer = builder.create_int_to_ptr

        def launch(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            self.interpreted += 1
            self.listen((kernel.grid, *args, *kwargs.values()))
            with np.errstate(all="ignore"):
                return run(kernel, *args, **kwargs)

        def note_extents(kernel: Any, *given: Any) -> Any:
            args, kwargs = to_host(kernel, *given)
            self._kernel, self._extents = kernel.fn.__name__, {}
            for name, value in (
                dict(zip(kernel.arg_names, args, strict=False)) | kwargs
            ).items():
                # A descriptor, or a tensor of another dtype, wraps the tensor.
                for label, tensor in tensors_in(getattr(value, "base", value), name).items():
                    memory = tensor.untyped_storage()
                    self._extents[label] = (
                        memory.data_ptr(),
                        memory.data_ptr() + memory.nbytes(),
                    )
            return args, kwargs

        def from_a_table(*args: Any) -> Any:  # Such a pointer may rightly lead anywhere.
            self._extents = {}
            return to_pointer(*args)

        def guarded(method: str, access: str, pointers: int, mask: int) -> None:
            original = getattr(builder, method)

            def checked(*given: Any) -> Any:
                args = list(given)
                inside = self._inside(access, args[pointers], args[mask].data)
                args[mask] = interpreter.TensorHandle(inside, args[mask].dtype)
                return original(*args)

            patches.enter_context(patch.object(builder, method, checked))

        patches.enter_context(
            patch.multiple(executor, __call__=launch, _init_args_hst=note_extents)
        )
        patches.enter_context(patch.object(builder, "create_int_to_ptr", from_a_table))
        guarded("create_masked_load", "load", 1, 2)
        guarded("create_masked_store", "store", 1, 3)
        guarded("create_atomic_rmw", "atomic update", 2, 4)

    def _inside(self, access: str, pointers: Any, mask: Any) -> Any:
        """The mask without the lanes that point outside every argument, which are noted."""
        addresses, mask = pointers.data, mask.astype(bool)
        outside = np.broadcast_to(mask, addresses.shape).copy()
        for start, end in self._extents.values():
            outside &= (addresses < start) | (addresses >= end)
        if not self._extents or not outside.any():
            return mask
        first = int(addresses[outside][0])
        nearest = min(
            self._extents, key=lambda n: min(abs(first - e) for e in self._extents[n])
        )
        self.strays.append(Stray(self._kernel, access, nearest, int(outside.sum())))
        return mask & ~outside


def _behave_as_a_gpu(interpreter: Any, patches: ExitStack) -> None:
    from triton.runtime.autotuner import Autotuner

    from badgrad.measure.interpreter import float_arguments, loop_bounds

    run, bench = interpreter.InterpretedFunction.run, Autotuner._bench

    def with_libdevice(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        with standing_in(interpreter):
            return run(kernel, *args, **kwargs)

    def untimed(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(tuner.fn, interpreter.InterpretedFunction) or _wraps(
            tuner.fn, interpreter
        ):
            return [0.0, 0.0, 0.0]  # Timing needs a GPU, so the first configuration wins.
        return bench(tuner, *args, **kwargs)

    patches.enter_context(float_arguments())
    patches.enter_context(loop_bounds())
    for target, name, replacement in (
        (interpreter.InterpretedFunction, "run", with_libdevice),
        (Autotuner, "_bench", untimed),
    ):
        patches.enter_context(patch.object(target, name, replacement))


def _wraps(kernel: Any, interpreter: Any) -> bool:
    return isinstance(getattr(kernel, "fn", None), interpreter.InterpretedFunction)
