"""A table whose keys are someone else's objects: known by identity, and not kept alive."""

import weakref
from typing import Any

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary, WeakIdRef


class QuietRef(WeakIdRef):
    """PyTorch's own asks every object for a tensor's method, which runs its `__getattr__`."""

    __slots__ = ()

    def __call__(self) -> Any:
        thing = weakref.ref.__call__(self)
        return super().__call__() if issubclass(type(thing), Tensor) else thing


class WeakTable(WeakIdKeyDictionary):
    def __init__(self) -> None:
        super().__init__(ref_type=QuietRef)
