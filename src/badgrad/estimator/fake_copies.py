"""Fake twins of the user's tensors, so that an estimate counts them all and changes none."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from badgrad.fixes.replay import map_tensors, plain_state, replace_state
from badgrad.measure import fakes
from badgrad.measure.nested import referents, tensors_in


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
        return copy.deepcopy(value, {id(t): self.twin(t) for t in tensors_in(value, referents)})

    def copy_model(self, model: nn.Module) -> nn.Module:
        check_plain(model, "model")
        return self._copy(model)  # type: ignore[no-any-return]

    def copy_batch(self, batch: Any) -> Any:
        return fakes.tree_map(
            lambda leaf: self._copy(leaf) if tensors_in(leaf, referents) else leaf, batch
        )

    @contextmanager
    def standing_in(self, own: nn.Module, count: Callable[[Tensor], None]) -> Iterator[None]:
        """Give twins to each module outside `own` that is called, until the block ends."""
        known = set(own.modules())

        def adopt(called: nn.Module) -> None:
            for module in () if called in known else set(called.modules()) - known:
                known.add(module)
                state = plain_state(module)
                undo.callback(replace_state, module, state)
                replace_state(module, map_tensors(stand_in, state))

        def stand_in(tensor: Tensor) -> Tensor:
            if fakes.is_fake(tensor):  # The module was built during the estimate.
                return tensor
            check_plain(tensor, "a module that loss_fn calls")
            with fakes.outside_the_top_mode():  # It is no activation.
                twin = self.twin(tensor)
            count(twin)
            return twin

        with ExitStack() as undo, fakes.before_each_call(adopt):
            yield


def check_plain(holder: object, name: str) -> None:
    for tensor in tensors_in(holder, referents):
        if type(tensor) not in (Tensor, nn.Parameter):
            raise TypeError(
                f"{name} must hold plain tensors, got a {type(tensor).__name__}; pass it "
                "before it is sharded or quantized, and after lazy modules have run once"
            )
