"""Triton's launches: count them, keep them inside their tensors, and start them otherwise.

Everything patched here is private to Triton, and is put back when the block ends.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

from badgrad.measure.arrays import np
from badgrad.measure.launch_cache import LaunchCache
from badgrad.measure.nested import named_tensors_in, tensors_in
from badgrad.measure.versions import INSIDE_KERNELS, lack_of

ONLY_INTERPRETED = "only the interpreter shows addresses and lanes; use TRITON_INTERPRET=1"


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
        # For each size of block that was loaded, whether it had idle lanes every time.
        self.is_padded: dict[int, bool] | None = None  # Noted only once this is a dict.
        self.doubled_block = 0  # Interpreted launches get twice this size in its place.
        self._kernel, self._cache = "", LaunchCache()
        self._extents: dict[str, tuple[int, int]] = {}

    @property
    def launches(self) -> int:
        return self.interpreted + self.compiled

    @property
    def why_unseen(self) -> str:
        """Why the addresses and lanes of the launches so far could not be seen, if so."""
        if self.launches and (lack := lack_of(INSIDE_KERNELS)):
            return lack
        return ONLY_INTERPRETED if self.compiled else ""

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
    def guarding(self) -> Iterator[None]:
        """In the interpreter, note and suppress each access outside a kernel's tensors."""
        wanted = os.environ.get("TRITON_INTERPRET") == "1" and find_spec("triton")
        with ExitStack() as patches:
            if wanted or "triton.runtime.interpreter" in sys.modules:
                from triton.runtime import interpreter

                if lack_of(INSIDE_KERNELS):
                    self._count(interpreter.GridExecutor, patches)
                else:
                    from badgrad.measure.interpreter import like_a_gpu

                    self._guard(interpreter, patches)
                    patches.enter_context(like_a_gpu())
            yield

    def _count(self, executor: Any, patches: ExitStack) -> None:
        run = executor.__call__

        def launch(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            self.interpreted += 1
            self.listen((kernel.grid, *args, *kwargs.values()))
            return run(kernel, *args, **kwargs)

        patches.enter_context(patch.object(executor, "__call__", launch))

    def _guard(self, interpreter: Any, patches: ExitStack) -> None:
        executor, builder = interpreter.GridExecutor, interpreter.InterpreterBuilder
        run, to_host = executor.__call__, executor._init_args_hst

        def launch(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            self.interpreted += 1
            self.listen((kernel.grid, *args, *kwargs.values()))
            named = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
            self._double_block(kernel, named)
            with np.errstate(all="ignore"):
                if self.is_padded is not None or kernel.pre_run_hooks:
                    return run(kernel, **named)
                grid = kernel.grid
                with suppress(KeyError):  # It reads a default. Then no two launches are alike.
                    grid = tuple(grid(named) if callable(grid) else grid)
                return self._cache.run((kernel.fn, grid), named, lambda: run(kernel, **named))

        def note_extents(kernel: Any, *given: Any) -> Any:
            args, kwargs = to_host(kernel, *given)
            self._kernel, self._extents = kernel.fn.__name__, {}
            for name, value in [*zip(kernel.arg_names, args, strict=False), *kwargs.items()]:
                inner = getattr(value, "base", value)  # A descriptor or a cast wraps a tensor.
                for label, tensor in named_tensors_in(inner, name).items():
                    start = tensor.untyped_storage().data_ptr()
                    self._extents[label] = start, start + tensor.untyped_storage().nbytes()
            return args, kwargs

        def unguarded(method: str) -> None:
            original = getattr(builder, method)

            def noted(*args: Any) -> Any:
                self._cache.forget_this_launch()
                if method == "create_int_to_ptr":  # A pointer from a table may lead anywhere.
                    self._extents = {}
                return original(*args)

            patches.enter_context(patch.object(builder, method, noted))

        def guarded(method: str, access: str, pointers: int, mask: int) -> None:
            original = getattr(builder, method)

            def checked(*given: Any) -> Any:
                args = list(given)
                if access == "load":
                    self._note_lanes(args[mask].data)
                inside = self._inside(access, args[pointers], args[mask].data)
                used = args[pointers].data[np.broadcast_to(inside, args[pointers].data.shape)]
                width = max(1, args[pointers].get_element_ty().primitive_bitwidth // 8)
                self._cache.note(used, width, reads=access != "store", writes=access != "load")
                args[mask] = interpreter.TensorHandle(inside, args[mask].dtype)
                return original(*args)

            patches.enter_context(patch.object(builder, method, checked))

        patches.enter_context(
            patch.multiple(executor, __call__=launch, _init_args_hst=note_extents)
        )
        for method in "create_int_to_ptr", "create_ptr_to_int", "create_atomic_cas":
            unguarded(method)
        guarded("create_masked_load", "load", 1, 2)
        guarded("create_masked_store", "store", 1, 3)
        guarded("create_atomic_rmw", "atomic update", 2, 4)

    def _double_block(self, kernel: Any, named: dict[str, Any]) -> None:
        """Not if two constants have that value, or if a tensor is laid out by it."""
        block = self.doubled_block
        alike = [
            n for n in kernel.constexprs if type(named.get(n)) is int and named[n] == block
        ]
        if len(alike) == 1 and not any(block in t.shape for t in tensors_in(named)):
            named[alike[0]] = 2 * block

    def _note_lanes(self, mask: Any) -> None:
        for axis, size in enumerate(mask.shape):
            if self.is_padded is not None and self.is_padded.get(size, True):
                self.is_padded[size] = not mask.take(-1, axis).any()

    def _inside(self, access: str, pointers: Any, mask: Any) -> Any:
        """The mask without the lanes that point outside every argument, which are noted."""
        addresses, mask = pointers.data, mask.astype(bool)
        outside = np.broadcast_to(mask, addresses.shape).copy()
        for start, end in self._extents.values():
            outside &= (addresses < start) | (addresses >= end)
        if not self._extents or not outside.any():
            return mask
        first = int(addresses[outside][0])
        gaps = {name: min(abs(first - e) for e in ends) for name, ends in self._extents.items()}
        nearest = min(gaps, key=gaps.__getitem__)
        self._cache.forget_this_launch()
        self.strays.append(Stray(self._kernel, access, nearest, int(outside.sum())))
        return mask & ~outside


@contextmanager
def tuning_afresh() -> Iterator[list[str]]:
    """Have each autotuner run its trials again, and yield the names of the kernels that did."""
    tuned: list[str] = []
    if "triton" not in sys.modules:
        yield tuned
        return
    from triton.runtime.autotuner import Autotuner

    run = Autotuner.run

    def untuned(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        def one_trial(launch: Callable[[], None], **_: Any) -> list[float]:
            launch()
            tuned.append(tuner.base_fn.__name__)
            return [0.0, 0.0, 0.0]

        with patch.dict(vars(tuner), cache={}, cache_results=False, do_bench=one_trial):
            return run(tuner, *args, **kwargs)

    with patch.object(Autotuner, "run", untuned):
        yield tuned
