"""Learn when code takes a parameter's `.data`, through which no write shows in its version.

This file also runs on torch 2.3. A dispatch mode could see the writes themselves, but it would
slow every op down. This costs nothing until `.data` is used.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

_DATA: Any = Tensor.data
_listeners: list[Callable[[Tensor], None]] = []
_lock = threading.Lock()  # nn.DataParallel runs forwards in several threads.


def _tell(parameter: Tensor) -> None:
    # A subclass, such as a quantised weight, cannot be stood in for by a plain copy.
    for listener in _listeners.copy() if type(parameter) is nn.Parameter else ():
        listener(parameter)


def _read(parameter: Tensor) -> Any:
    _tell(parameter)
    return _DATA.__get__(parameter)


def _write(parameter: Tensor, value: Tensor) -> None:
    _tell(parameter)
    _DATA.__set__(parameter, value)


@contextmanager
def noting_data(listener: Callable[[Tensor], None]) -> Iterator[None]:
    """Call `listener` with a parameter just before its `.data` is read or assigned."""
    with _lock:
        _listeners.append(listener)
        nn.Parameter.data = property(_read, _write)  # type: ignore[assignment]
    try:
        yield
    finally:
        with _lock:
            _listeners.remove(listener)
            if not _listeners:
                del nn.Parameter.data
