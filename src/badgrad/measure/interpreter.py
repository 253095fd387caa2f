"""The patches that let Triton's interpreter stand in for a GPU. All are private to Triton."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np
import triton.language as tl
from torch.utils._python_dispatch import _disable_current_modes
from triton import JITFunction
from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner

from badgrad.measure.libdevice import StandIns


@contextmanager
def float_arguments() -> Iterator[None]:
    """Have Triton's interpreter pass a Python float as a GPU does: as a float32 scalar."""
    convert = interpreter._implicit_cvt

    def convert_floats_too(argument: Any) -> Any:
        if not isinstance(argument, float):
            return convert(argument)
        scalar = interpreter.TensorHandle(np.array([argument], np.float32), tl.float32)
        return tl.tensor(scalar, tl.float32)

    with patch.object(interpreter, "_implicit_cvt", convert_floats_too):
        yield


@contextmanager
def loop_bounds() -> Iterator[None]:
    """Let a kernel loop. Triton 3.6 calls int() on an array of one, which NumPy 2.4 refuses."""
    patch_tensor = interpreter._patch_lang_tensor

    def patch_index_too(tensor: Any, scope: Any) -> None:
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    with patch.object(interpreter, "_patch_lang_tensor", patch_index_too):
        yield


@contextmanager
def like_a_gpu() -> Iterator[None]:
    """Run kernels that were written for a GPU alone. Compiled kernels are not affected."""
    launch, timer_of = interpreter.InterpretedFunction.run, Autotuner.do_bench

    stand_ins, builder = StandIns(), interpreter.interpreter_builder
    # It works out whether each integer overflows, and then looks only when debugging.
    options = replace(builder.options, sanitize_overflow=builder.options.debug)

    def with_libdevice(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        patch_language, patched = interpreter._patch_lang, set()

        def patch_once(function: Any) -> Any:
            """Triton does it again for each call of a helper, such as tl.sum."""
            if id(function.__globals__) in patched:
                return None
            patched.add(id(function.__globals__))
            stand_ins.supply(function.__globals__)
            return patch_language(function)

        with stand_ins, patch.object(interpreter, "_patch_lang", patch_once):
            return launch(kernel, *args, **kwargs)

    def untimed(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        """Timing needs a GPU, so the first configuration wins."""
        kernels = tuner.fn, getattr(tuner.fn, "fn", None)
        if any(isinstance(kernel, interpreter.InterpretedFunction) for kernel in kernels):
            return [0.0, 0.0, 0.0]
        return timer_of.__get__(tuner)(*args, **kwargs)

    with (
        float_arguments(),
        loop_bounds(),
        patch.object(interpreter.InterpretedFunction, "run", with_libdevice),
        patch.object(builder, "options", options),
        patch.object(Autotuner, "do_bench", untimed),
    ):
        yield


@contextmanager
def arguments_freed() -> Iterator[None]:
    """The interpreter leaves a launch's storages in a reference cycle.

    Pausing the collector keeps that cycle in the youngest generation, which is quick to free.
    """
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.collect(0)
        if was_collecting:
            gc.enable()


@contextmanager
def interpreting(
    on_launch: Callable[[object], None], on_access: Callable[[int], None]
) -> Iterator[None]:
    """Interpret every kernel, and report its arguments and the bytes of each load and store."""
    builder = interpreter.InterpreterBuilder

    def counted(access: Callable[..., Any], mask_position: int) -> Callable[..., Any]:
        def run(self: Any, pointers: Any, *args: Any) -> Any:
            width = pointers.get_element_ty().primitive_bitwidth // 8
            on_access(int(args[mask_position].data.sum()) * width)
            return access(self, pointers, *args)

        return run

    def launch(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
        on_launch((args, kwargs))
        function = interpreter.InterpretedFunction(kernel.fn)
        # The interpreter's own copies are not the kernel's doing.
        with arguments_freed(), _disable_current_modes(), np.errstate(all="ignore"):
            interpreter.GridExecutor(function.rewrite(), function.arg_names, grid)(
                *args, **kwargs
            )

    with (
        patch.object(builder, "create_masked_load", counted(builder.create_masked_load, 0)),
        patch.object(builder, "create_masked_store", counted(builder.create_masked_store, 1)),
        patch.object(interpreter.InterpretedFunction, "run", launch),
        patch.multiple(JITFunction, run=launch, __call__=_interpret_call),
        loop_bounds(),
    ):
        yield


def _interpret_call(function: Any, *args: Any, **kwargs: Any) -> Any:
    # The interpreter's own version never undoes its patches, which breaks later compilation.
    patches = interpreter._patch_lang(function.fn)
    try:
        return interpreter.InterpretedFunction(function.fn).rewrite()(*args, **kwargs)
    finally:
        patches.restore()
