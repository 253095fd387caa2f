"""Give a recomputation the state that the forward saw. This file also runs on torch 2.3.

A module's state is its `__dict__`, whose private entries hold its parameters, buffers and
hooks.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin

from badgrad.fixes.parameter_data import noting_data
from badgrad.measure.internals import version

PLAIN = bool, int, float, str, type(None), tuple, list, set, dict, Tensor


def map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """A copy of nested lists and dicts, with `function` applied to their tensors."""
    if isinstance(value, Tensor):
        return function(value)
    if type(value) in (dict, OrderedDict):
        return type(value)((key, map_tensors(function, item)) for key, item in value.items())
    if type(value) in (list, tuple, set):
        return type(value)(map_tensors(function, item) for item in value)
    return value


def holders_among(values: Iterable[object]) -> list[object]:
    """The modules and other objects whose attributes a block may read."""
    found: list[object] = []
    for value in values:
        if isinstance(value, nn.Module):
            # A lazy module becomes another class in its first call, which cannot be undone.
            found += [part for part in value.modules() if not isinstance(part, LazyModuleMixin)]
        elif not callable(value) and not isinstance(value, Tensor | ModuleType):
            found += [value] if hasattr(value, "__dict__") else []
    return list({id(holder): holder for holder in found}.values())


def plain_state(holder: object) -> dict[str, Any]:
    # FSDP swaps parameters and their views as it gathers them, and puts the right ones back.
    sharded = getattr(holder, "_is_fsdp_managed_module", False)
    return {
        name: value
        for name, value in vars(holder).items()
        if isinstance(value, PLAIN)
        and not (sharded and (name == "_parameters" or isinstance(value, Tensor)))
    }


def replace_state(holder: object, state: dict[str, Any]) -> None:
    for name in plain_state(holder).keys() - state.keys():
        del vars(holder)[name]
    vars(holder).update(state)


def spare(copy: Tensor, original: Tensor) -> Tensor:
    """Another copy, for one recomputation to write to."""
    if type(original) is nn.Parameter:
        return nn.Parameter(copy.clone(), original.requires_grad)
    return copy.clone()


class Replay:
    """The state of some modules just before a forward, which runs inside `first_forward`."""

    def __init__(self, holders: list[object]) -> None:
        self.versions: dict[Tensor, int] = {}
        self.copies: dict[Tensor, Tensor] = {}
        self.written: dict[Tensor, Tensor] = {}
        self.states = [(h, map_tensors(self._remember, plain_state(h))) for h in holders]

    def _remember(self, tensor: Tensor) -> Tensor:
        if tensor.grad_fn is not None:  # Holding its graph would chain every step to the last.
            tensor = tensor.detach().requires_grad_()
        if tensor not in self.versions:
            self.versions[tensor] = version(tensor)
            # Batch norm, a kernel and `.data` all write without moving the version counter,
            # and comparing values would wait for the GPU. So every buffer is copied.
            if not (tensor.requires_grad or isinstance(tensor, nn.Parameter)):
                self.copies[tensor] = tensor.clone()
        return tensor

    @contextmanager
    def first_forward(self) -> Iterator[None]:
        """Parameters are too large to copy, except those whose `.data` the block takes."""
        exposed: dict[Tensor, Tensor] = {}

        def keep(parameter: Tensor) -> None:
            if parameter not in exposed and self.versions.get(parameter) == version(parameter):
                exposed[parameter] = parameter.detach().clone()

        with noting_data(keep):
            yield
        for parameter, copy in exposed.items():
            # Libraries that shard or offload a weight swap its data too, and put it back.
            layouts = {(t.shape, t.dtype, t.device) for t in (parameter, copy)}
            if len(layouts) == 1 and copy.numel():
                self.copies[parameter] = copy
        for tensor, before in self.versions.items():
            self.versions[tensor] = version(tensor)
            if version(tensor) != before and tensor not in self.copies:
                self.written[tensor] = tensor.detach().clone()

    @contextmanager
    def recomputing(self) -> Iterator[None]:
        """Whatever the block writes to its buffers and attributes in here is thrown away."""
        for tensor, expected in self.versions.items():
            if tensor not in self.copies and version(tensor) != expected:
                raise self._changed(tensor, "between the block's forward and its backward")
        scratch = {tensor: spare(copy, tensor) for tensor, copy in self.copies.items()}
        present = [(holder, plain_state(holder)) for holder, _ in self.states]
        try:
            for holder, state in self.states:
                replace_state(holder, map_tensors(lambda t: scratch.get(t, t), state))
            yield
        finally:  # A recomputation usually ends in an exception, which stops it early.
            for holder, state in present:
                replace_state(holder, state)
            # A write such as a clamp is harmless to repeat. Any other gave different weights.
            for tensor, after_forward in self.written.items():
                repeated = torch.equal(tensor, after_forward)
                with torch.no_grad():
                    self.versions[tensor] = version(tensor.copy_(after_forward))
                if not repeated:
                    raise self._changed(tensor, "by the block's own forward")

    def _changed(self, tensor: Tensor, when: str) -> RuntimeError:
        names = (
            f"{type(holder).__name__}.{name}"
            for holder, state in self.states
            for entries in (state, state.get("_parameters", {}), state.get("_buffers", {}))
            for name, value in entries.items()
            if value is tensor
        )
        return RuntimeError(
            f"a checkpointed block's parameter, {next(names, 'unnamed')} of shape "
            f"{tuple(tensor.shape)}, was modified by an inplace operation {when}, so the "
            "block cannot be recomputed. Change it after backward."
        )
