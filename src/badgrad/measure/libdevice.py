"""CUDA's mathematical functions, for Triton's interpreter, which has none of them."""

import inspect
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

erfc = np.vectorize(math.erfc, otypes=[float])
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcp": np.reciprocal,
    "div": np.divide,
    "divide": np.divide,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "fma": lambda a, b, c: a * b + c,
    "pow": np.power,
    "exp10": lambda x: 10.0**x,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "erfc": erfc,
    "normcdf": lambda x: erfc(-x / math.sqrt(2)) / 2,
    "lgamma": np.vectorize(math.lgamma, otypes=[float]),
    "nearbyint": np.rint,
    "llrint": lambda x: np.rint(x).astype(np.int64),
    "round": lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
    "saturatef": lambda x: np.clip(x, 0, 1),
    "finitef": np.isfinite,
    "isfinited": np.isfinite,
    **{name: getattr(np, f"arc{name[1:]}") for name in ("asin", "acos", "atan", "atan2")},
    **{name: getattr(np, f"arc{name[1:]}") for name in ("asinh", "acosh", "atanh")},
}
AS_IN_NUMPY = {
    "abs", "floor", "ceil", "trunc", "rint", "sqrt", "cbrt", "exp", "exp2", "expm1", "log",
    "log2", "log10", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh", "hypot", "fmod",
    "copysign", "signbit", "isnan", "isinf",
}  # fmt: skip
FUNCTIONS |= {name: getattr(np, name) for name in AS_IN_NUMPY}


class StandIns:
    """Put in for one interpreted launch at a time, since Triton's compiler refuses them."""

    def __init__(self) -> None:
        self.swaps: dict[int, tuple[dict[str, Any], dict[str, Any], dict[str, Any]]] = {}
        self.known_modules = 0

    def supply(self, names: dict[str, Any]) -> None:
        """For a module's globals, where it may have imported functions by name."""
        if id(names) not in self.swaps:
            real = {
                name: value
                for name, value in names.items()
                if inspect.isfunction(value) and _is_libdevice(value.__module__ or "")
            }
            ours = {name: _stand_in(value.__name__) for name, value in real.items()}
            self.swaps[id(names)] = names, real, ours
            names.update(ours)

    def __enter__(self) -> None:
        for names, _, ours in self.swaps.values():
            names.update(ours)
        if self.known_modules != len(sys.modules):
            self.known_modules = len(sys.modules)
            for name in filter(_is_libdevice, list(sys.modules)):
                self.supply(vars(sys.modules[name]))

    def __exit__(self, *_: object) -> None:
        for names, real, _ours in self.swaps.values():
            names.update(real)


def _is_libdevice(module: str) -> bool:
    return module.startswith("triton.") and module.endswith(".libdevice")


def _stand_in(name: str) -> Callable[..., Any]:
    plain = name.removeprefix("fast_").removesuffix("f") if name.startswith("fast_") else name

    def compute(*args: Any, **_: Any) -> Any:
        import triton.language as tl
        from triton.runtime.interpreter import TensorHandle

        if (function := FUNCTIONS.get(plain.removesuffix("_rn"))) is None:
            raise NotImplementedError(f"libdevice.{name} has no stand-in on the CPU")
        values = [
            a.handle.data if isinstance(a, tl.tensor) else getattr(a, "value", a) for a in args
        ]
        model = max((a for a in args if isinstance(a, tl.tensor)), key=lambda a: len(a.shape))
        result = np.asarray(function(*values))
        dtype = {"b": tl.int1, "i": tl.int64}.get(result.dtype.kind, model.dtype)
        result = result.astype(model.handle.data.dtype) if dtype is model.dtype else result
        kind = tl.block_type(dtype, list(result.shape)) if model.shape else dtype
        return tl.tensor(TensorHandle(result, dtype), kind)

    return compute
