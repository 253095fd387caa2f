"""The interpreter is slow and has no randomness, so a launch that it has seen can be replayed.

With the same arguments, and the same bytes wherever it loaded, a kernel stores the same bytes.
"""

import ctypes
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

from torch import Tensor

from badgrad.measure.arrays import np

MOST_BYTES, KEPT = 2**18, 16  # Of a launch's tensors; of launches with the same arguments.
SCALARS = int | float | str | None
Bytes = list[tuple[Any, Any]]  # For each storage: positions, and the values there.


class LaunchCache:
    def __init__(self) -> None:
        self.seen = defaultdict[Any, deque[tuple[Bytes, Bytes]]](lambda: deque(maxlen=KEPT))
        self.touched: list[tuple[int, Any, Any]] = []  # An address, what was read, and written.

    def note(self, addresses: Any, width: int, reads: bool, writes: bool) -> None:
        every_byte = (addresses.astype(np.int64)[:, None] + np.arange(width)).ravel()
        for start, read, written in self.touched:
            at = every_byte[(every_byte >= start) & (every_byte < start + len(read))] - start
            read[at] |= reads & ~written[at]
            written[at] |= writes

    def forget_this_launch(self) -> None:
        """For one that does more than load and store inside its own tensors."""
        self.touched = []

    def run(
        self, kernel: object, arguments: dict[str, Any], launch: Callable[[], None]
    ) -> None:
        tensors = [value for value in arguments.values() if isinstance(value, Tensor)]
        sizes = {t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in tensors}
        key: list[Any] = [kernel, *arguments, *sizes.values()]
        for value in arguments.values():
            if isinstance(value, Tensor) and value.is_cpu and value.numel():
                place = list(sizes).index(value.untyped_storage().data_ptr())
                key.append((place, value.dtype, value.storage_offset()))
            elif isinstance(value, SCALARS) or hasattr(value, "primitive_bitwidth"):
                key.append(repr(value))
            else:
                return launch()
        if sum(sizes.values()) > MOST_BYTES:
            return launch()
        memory = [
            np.ctypeslib.as_array((ctypes.c_uint8 * n).from_address(at))
            for at, n in sizes.items()
        ]
        for loads, stores in self.seen[tuple(key)]:
            if all((m[at] == old).all() for m, (at, old) in zip(memory, loads, strict=True)):
                for storage, (at, values) in zip(memory, stores, strict=True):
                    storage[at] = values
                return None
        before = [storage.copy() for storage in memory]
        self.touched = [(at, np.zeros(n, bool), np.zeros(n, bool)) for at, n in sizes.items()]
        try:
            launch()
            if self.touched:
                _, reads, writes = zip(*self.touched, strict=True)
                loads = [(at, old[at]) for at, old in zip(reads, before, strict=True)]
                stores = [(at, new[at]) for at, new in zip(writes, memory, strict=True)]
                self.seen[tuple(key)].append((loads, stores))
        finally:
            self.touched = []
        return None
