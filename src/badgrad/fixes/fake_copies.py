"""Fake twins of the user's tensors, so that an estimate counts them all and changes none."""

import copy
import gc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FunctionType, ModuleType
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import is_fake
from torch.utils._pytree import tree_map

from badgrad.fixes.replay import map_tensors, plain_state, replace_state


def held_tensors(root: object) -> list[Tensor]:
    """Every tensor that an object holds, in containers and attributes of any depth."""
    seen, pending = {id(root): root}, [root]
    while pending:
        value = pending.pop()
        if not isinstance(value, Tensor | type | ModuleType | FunctionType):
            new = {id(part): part for part in gc.get_referents(value) if id(part) not in seen}
            seen |= new
            pending += new.values()
    return [value for value in seen.values() if isinstance(value, Tensor)]


class Twins:
    """Makes fake tensors on `device`, and keeps ties. Use it inside `fake_tensors`."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.made: dict[Tensor, Tensor] = {}

    def twin(self, tensor: Tensor) -> Tensor:
        if tensor not in self.made:
            fake = torch.empty(tensor.shape, dtype=tensor.dtype, device=self.device)
            if isinstance(tensor, nn.Parameter):
                fake = nn.Parameter(fake, requires_grad=False)
            self.made[tensor] = fake.requires_grad_(tensor.requires_grad)
        return self.made[tensor]

    def _copy(self, value: Any) -> Any:
        return copy.deepcopy(value, {id(t): self.twin(t) for t in held_tensors(value)})

    def copy_model(self, model: nn.Module) -> nn.Module:
        check_plain(model, "model")
        return self._copy(model)  # type: ignore[no-any-return]

    def copy_batch(self, batch: Any) -> Any:
        return tree_map(lambda leaf: self._copy(leaf) if held_tensors(leaf) else leaf, batch)

    @contextmanager
    def standing_in(self, own: nn.Module, count: Callable[[Tensor], None]) -> Iterator[None]:
        """Give twins to each module outside `own` that is called, until the block ends."""
        known, call = set(own.modules()), nn.Module._call_impl

        def adopt_and_call(called: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            for module in () if called in known else set(called.modules()) - known:
                known.add(module)
                state = plain_state(module)
                undo.callback(replace_state, module, state)
                replace_state(module, map_tensors(stand_in, state))
            return call(called, *args, **kwargs)

        def stand_in(tensor: Tensor) -> Tensor:
            if is_fake(tensor):  # The module was built during the estimate.
                return tensor
            check_plain(tensor, "a module that loss_fn calls")
            with torch.utils._python_dispatch._pop_mode_temporarily():  # It is no activation.
                twin = self.twin(tensor)
            count(twin)
            return twin

        # Not a global hook: the fused layers would make way for it, and keep more than they do.
        with ExitStack() as undo, patch.object(nn.Module, "_call_impl", adopt_and_call):
            yield


def check_plain(holder: object, name: str) -> None:
    for tensor in held_tensors(holder):
        if type(tensor) not in (Tensor, nn.Parameter):
            raise TypeError(
                f"{name} must hold plain tensors, got a {type(tensor).__name__}; pass it "
                "before it is sharded or quantized, and after lazy modules have run once"
            )
