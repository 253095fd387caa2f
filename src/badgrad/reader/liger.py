"""Liger's real kernels on a CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import triton.language as tl
from liger_kernel.ops import geglu, rms_norm

from badgrad.measure.interpreter import float_arguments


@contextmanager
def runnable_on(device: str) -> Iterator[None]:
    """Triton's interpreter has no libdevice, so give it the two functions that Liger takes."""
    if device == "cuda":
        yield
        return
    with (
        float_arguments(),
        patch.object(rms_norm, "rsqrt", lambda x: tl.rsqrt(x)),
        patch.object(geglu, "tanh", lambda x: 2 / (1 + tl.exp(-2 * x)) - 1),
    ):
        yield
