"""Hold fixed what autograd was told to treat as a constant.

After `detach()`, under `no_grad`, or past an `argmax`, backward is not meant to follow forward.
If those values stay as they were while an input moves, finite differences measure exactly what
backward should compute.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode

from badgrad.checker.blame import blaming
from badgrad.checker.influence import ESTIMATED, Influence
from badgrad.checker.tensors import distance, is_plain
from badgrad.measure.internals import base_of, inside_function, version
from badgrad.measure.nested import replace_tensors, tensors_in

FLAT = {"round", "floor", "ceil", "trunc", "sign"}
# These cut the graph too, but are seldom written for that purpose.
ACCIDENTS = {"__get__", "tensor", "as_tensor", "__deepcopy__", "requires_grad_"}


@dataclass
class Custom:
    """An output of an autograd.Function."""

    tensor: Tensor
    node: Any
    values: Tensor
    stepped: bool
    unchanged: str  # "alias" or "copy", if forward handed back its input.


class FixedConstants(TorchFunctionMode):
    """Records those values, or with `centre` puts back the ones that it recorded.

    `cut` holds the outputs of some custom functions too, by their order of appearance.
    """

    def __init__(
        self,
        centre: "FixedConstants | None" = None,
        cut: Collection[int] = (),
        decisions: bool = True,
    ) -> None:
        super().__init__()
        self.centre, self.cut, self.decisions = centre, cut, decisions
        self.influence = Influence()
        self.tape: list[Tensor] = []
        self.customs: list[Custom] = []
        self.replaced: dict[int, Tensor] = {}
        self.clones: list[Tensor] = []
        self.reads_data = False

    def __torch_function__(
        self, function: Any, _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        with blaming(user_code=False):
            args, kwargs = replace_tensors((args, kwargs or {}), self.meet)
            live = any(t.requires_grad for t in tensors_in((args, kwargs)))
        if not live or inside_function():
            result = function(*args, **kwargs)
            self.clones += [result] if live and name == "clone" else []
            return result
        if name == "register_hook":  # A hook changes a gradient on purpose.
            return function(args[0], lambda _: None)
        attribute = getattr(function, "__self__", None)
        self.reads_data |= getattr(attribute, "__name__", "") == "data"
        if name in ACCIDENTS or name.endswith("_like") or name.startswith("new_"):
            return function(*args, **kwargs)
        writes = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        if writes and not torch.is_grad_enabled() and isinstance(args[0], Tensor):
            return self._hold_write(function, args, kwargs)
        if name == "gumbel_softmax" and kwargs.get("hard"):  # Its own detach is out of sight.
            soft = function(*args, **kwargs | {"hard": False})
            chosen = soft == soft.amax(kwargs.get("dim", -1), keepdim=True)
            return self._held(chosen.to(soft.dtype) - soft.detach()) + soft
        result = function(*args, **kwargs)
        with blaming(user_code=False):
            if name in ("embedding", "embedding_bag"):
                return self._hold_embedding(args[0], args[1], kwargs, result)
            if not isinstance(result, Tensor | tuple):
                return result
            return replace_tensors(result, lambda t: self._hold_if_cut(name, t, args))

    def meet(self, tensor: Tensor) -> Tensor:
        """A custom function cannot be intercepted, so its output is met where it is used."""
        if id(tensor) not in self.replaced and isinstance(tensor.grad_fn, BackwardCFunction):
            index, base = len(self.customs), base_of(tensor)
            is_copy = any(t is tensor and not version(t) for t in self.clones)
            unchanged = "copy" if is_copy else ""
            if base is not None and base.requires_grad and base.grad_fn is not tensor.grad_fn:
                unchanged = "alias"
            stepped = self.influence.take(tensor, ESTIMATED)
            values = tensor.detach().clone()
            self.customs.append(Custom(tensor, tensor.grad_fn, values, stepped, unchanged))
            self.replaced[id(tensor)] = tensor
            if self.centre and index in self.cut:
                self.replaced[id(tensor)] = _like(tensor, self.centre.customs[index].values)
        return self.replaced.get(id(tensor), tensor)

    def _hold_if_cut(self, name: str, result: Tensor, args: Any) -> Tensor:
        on_purpose = name.startswith("detach") or not torch.is_grad_enabled()
        decided = self.decisions and (name in FLAT or not result.requires_grad)
        untouched = any(result is arg for arg in args) and not name.endswith("_")
        return self._held(result) if (on_purpose or decided) and not untouched else result

    def _held(self, tensor: Tensor) -> Tensor:
        if not is_plain(tensor) or tensor.layout != torch.strided:
            return tensor
        position = len(self.tape)
        self.tape.append(tensor.detach().clone())
        if self.centre is None or position >= len(self.centre.tape):
            return tensor
        held = self.centre.tape[position]
        fits = (held.shape, held.dtype) == (tensor.shape, tensor.dtype)
        return _like(tensor, held) if fits and distance(tensor, held) else tensor

    def _hold_write(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Autograd does not see a write under `no_grad`, so what it added is the constant."""
        target = args[0]
        before = target.detach().clone() if target.requires_grad else None
        result = function(*args, **kwargs)
        if before is None:
            target.data.copy_(self._held(target.detach()))
        elif (held := self._held(change := target.detach() - before)) is not change:
            target.data.copy_(before + held)
        return result

    def _hold_embedding(
        self, tokens: Tensor, table: Tensor, options: dict[str, Any], rows: Tensor
    ) -> Tensor:
        if options.get("scale_grad_by_freq") or options.get("max_norm") is not None:
            return self._held(rows.detach()) + 0 * rows
        if (padding := options.get("padding_idx")) is None or rows.shape[:-1] != tokens.shape:
            return rows
        is_padding = tokens == padding % len(table)  # It may count from the end.
        return torch.where(is_padding[..., None], self._held(rows.detach()), rows)


def _like(tensor: Tensor, values: Tensor) -> Tensor:
    """The values in new memory, which still asks for a gradient if `tensor` did."""
    with torch.enable_grad():
        return values.clone().requires_grad_(tensor.requires_grad).clone()
