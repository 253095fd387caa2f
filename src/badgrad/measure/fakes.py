"""Tensors without data, and kernels swapped in the dispatcher. PyTorch keeps both private.

`tests/measure/test_internals.py` has a test for each name, which fails when its API moves.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from importlib import import_module
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch._functorch import config as functorch_config
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import is_fake
from torch.distributed._tools.common_utils import get_untyped_storages as storages_of
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import _pop_mode_temporarily as outside_the_top_mode
from torch.utils._pytree import tree_map

__all__ = ["FakeStore", "is_fake", "outside_the_top_mode", "storages_of", "tree_map"]

NEEDS_DATA = fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException
# Most of a step's ops. PyTorch's cache of fake results takes longer than they do themselves.
VIEWS = {
    "aten::_unsafe_view", "aten::detach", "aten::expand", "aten::slice.Tensor", "aten::t",
    "aten::transpose.int", "aten::unsqueeze", "aten::view",
}  # fmt: skip
without_autocast = torch._C._DisableAutocast
temporary_library = torch.library._scoped_library


def fake_mode() -> Any:
    # Otherwise a raw CUDA or Triton kernel would be launched on null pointers.
    with functorch_config.patch(fake_tensor_allow_unsafe_data_ptr_access=False):
        return fake_tensor.FakeTensorMode(allow_non_fake_inputs=True)


def fake_of(tensor: Tensor) -> Any:
    """What ops see in a real tensor's place, inside a fake mode."""
    mode: Any = torch._guards.active_fake_mode()
    return mode.from_tensor(tensor)


def run_fake(op: Any, args: Any, kwargs: Any) -> Any:
    source = args[0] if op.name() in VIEWS else None
    if type(source) is not fake_tensor.FakeTensor or source.constant is not None:
        return op(*args, **kwargs)
    with fake_tensor.in_kernel_invocation_manager(source.fake_mode):
        view = op(*args, **kwargs)
    return fake_tensor.FakeTensor(source.fake_mode, view, source.fake_device)


@contextmanager
def foreach_by_default() -> Iterator[None]:
    """An optimizer updates all of a card's tensors at once, which takes more scratch space.

    PyTorch grants that default only to real tensors, and not on the CPU.
    """
    with patch.multiple(
        import_module("torch.optim.optimizer"),
        _foreach_supported_types=[fake_tensor.FakeTensor],
        _get_foreach_kernels_supported_devices=lambda: ["cpu", "cuda"],
    ):
        yield


@cache
def autocast_only_on(key: str, other: str) -> list[Any]:
    """PyTorch's ops that have a rule under one autocast key and none under the other."""
    has_rule = torch._C._dispatch_has_kernel_for_dispatch_key
    names = [
        name.removeprefix("aten::").partition(".")
        for name in torch._C._dispatch_get_all_op_names()
        if name.startswith("aten::") and has_rule(name, key) and not has_rule(name, other)
    ]
    return [
        getattr(getattr(torch.ops.aten, name), overload or "default")
        for name, _, overload in names
    ]


def argument_names(op: Any) -> list[str]:
    return [argument.name for argument in op._schema.arguments]


def before_each_call(notice: Callable[[nn.Module], None]) -> AbstractContextManager[object]:
    """Like a global hook, but the fused layers do not see it, and so do not make way for it."""
    call = nn.Module._call_impl

    def notice_and_call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        notice(module)
        return call(module, *args, **kwargs)

    return patch.object(nn.Module, "_call_impl", notice_and_call)
