"""NumPy's arrays and generators, in an environment that may have no NumPy."""

from importlib.util import find_spec
from typing import Any

# Each is a tuple, and is empty without NumPy.
ARRAYS: tuple[type[Any], ...] = ()
MAPPED_FILES: tuple[type[Any], ...] = ()
GENERATORS: tuple[type[Any], ...] = ()
GLOBAL_GENERATORS: tuple[Any, ...] = ()
np: Any = None  # For code that runs only in Triton's interpreter, which needs it too.

if find_spec("numpy"):
    import numpy

    np, GLOBAL_GENERATORS = numpy, (numpy.random,)
    ARRAYS, MAPPED_FILES = (numpy.ndarray,), (numpy.memmap,)
    GENERATORS = numpy.random.RandomState, numpy.random.Generator
