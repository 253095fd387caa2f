"""The code under test: one forward and backward at a time, from a known state."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from badgrad.checker.modes import Fill
from badgrad.checker.nested import replace_tensors, tensors_in
from badgrad.checker.private import is_persistent
from badgrad.checker.state import Snapshot, seed_everything
from badgrad.checker.tensors import noise_like, same_layout

Tensors = dict[str, Tensor]
Results = dict[str, Tensor | None]
Call = Callable[[Tensors], Tensors]
GRADIENT = "gradient of "


@dataclass
class Forward:
    """A live graph. `fn` was given `inputs`: copies of `leaves`, which it may edit in place."""

    leaves: Tensors
    inputs: Tensors
    outputs: Tensors


class Subject:
    def __init__(self, fn: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> None:
        self.fn, self.args, self.kwargs = fn, args, kwargs
        given = tensors_in(args, "args") | tensors_in(kwargs, "kwargs")
        self.names = {id(tensor): name for name, tensor in reversed(given.items())}
        self.values = {n: tensor for n, tensor in given.items() if self.names[id(tensor)] == n}
        self.state, self.argument_state = Snapshot(), Snapshot()
        self.weights: Tensors = {}
        self.zero_empty_memory = self.shares_a_graph = False
        self.progress: Callable[[], None] = lambda: None

    def remember(self) -> None:
        self.state.add(self.fn, "")
        for value in (*self.args, *self.kwargs.values()):
            if isinstance(value, nn.Module) or callable(value):
                self.state.add(value, type(value).__name__)
            elif not tensors_in(value, ""):  # A cache, for one.
                self.argument_state.add(value, type(value).__name__)
        self.weights = self.trainable()

    def trainable(self) -> Tensors:
        found: Tensors = {}
        for key, saved in self.state.tensors.items():
            if saved.requires_grad and saved.tensor.is_leaf:
                name = self.state.names[key]
                found[f"{name} ({len(found)})" if name in found else name] = saved.tensor
        return found

    def restore(self) -> None:
        self.argument_state.restore()
        self.state.restore()

    def reset(self) -> None:
        self.state.rewind()
        torch.clear_autocast_cache()

    def call(self, inputs: Tensors, fn: Callable[..., Any] | None = None) -> Tensors:
        args, kwargs = self.arguments(inputs)
        return tensors_in((self.fn if fn is None else fn)(*args, **kwargs), "output")

    def arguments(self, inputs: Tensors) -> Any:
        return replace_tensors((self.args, self.kwargs), lambda t: inputs[self.names[id(t)]])

    def memory(self) -> AbstractContextManager[object]:
        return Fill(poison=False) if self.zero_empty_memory else nullcontext()

    def forward(
        self,
        values: Tensors | None = None,
        *,
        call: Call | None = None,
        frozen: Collection[str] = (),
        layout: Callable[[Tensor], Tensor] | None = None,
        seed: int = 0,
    ) -> Forward:
        """Call the code on copies of its arguments, with `values` in place of some."""
        leaves, inputs = {}, {}
        for name, original in self.values.items():
            leaf = (values or {}).get(name, original).detach().clone()
            leaves[name] = leaf.requires_grad_(original.requires_grad and name not in frozen)
            if leaf.layout != torch.strided:
                inputs[name] = leaf.clone()
            else:
                room = (layout or same_layout)(original.detach().to(leaf.dtype))
                inputs[name] = room.copy_(leaf)
        return self.invoke(leaves, inputs, call, seed)

    def invoke(
        self, leaves: Tensors, inputs: Tensors, call: Call | None = None, seed: int = 0
    ) -> Forward:
        self.progress()
        self.argument_state.rewind()
        self.state.rewind_generators()
        seed_everything(seed)
        with self.memory():
            return Forward(leaves, inputs, (call or self.call)(inputs))

    def upstream(self, forward: Forward) -> Tensors:
        """A fixed, non-uniform gradient for each output."""
        return {
            name: (noise_like(out, name) if out.numel() > 1 else torch.full_like(out, 0.75))
            .to(out.dtype)
            for name, out in forward.outputs.items()
            if out.is_floating_point() or out.is_complex()
        }  # fmt: skip

    def backward(
        self, forward: Forward, upstream: Tensors | None = None, retain: bool = False
    ) -> None:
        upstream = self.upstream(forward) if upstream is None else upstream
        names = [name for name in upstream if forward.outputs[name].requires_grad]
        retain = retain or self.shares_a_graph
        seed_everything(100)
        with self.memory():
            outputs = [forward.outputs[name] for name in names]
            torch.autograd.backward(outputs, [upstream[n] for n in names], retain_graph=retain)

    def take_gradients(self, forward: Forward) -> Results:
        """Read the gradients, and clear them."""
        found: Results = {}
        for name, leaf in (forward.leaves | self.weights).items():
            if leaf.requires_grad:
                found[GRADIENT + name] = None if leaf.grad is None else leaf.grad.clone()
                leaf.grad = None
        return found

    def finish(self, forward: Forward, upstream: Tensors | None = None) -> Results:
        outputs = copies(forward.outputs)
        self.backward(forward, upstream)
        return {**outputs, **self.take_gradients(forward)}

    def run(self, values: Tensors | None = None, **options: Any) -> Results:
        """Outputs and gradients of one step from the caller's state."""
        self.reset()
        return self.finish(self.forward(values, **options))

    def buffers(self, persistent_only: bool = False) -> Tensors:
        return {
            "buffer " + f"{prefix}.{name}".lstrip("."): buffer
            for prefix, module in self.state.modules.items()
            for name, buffer in module.named_buffers(recurse=False)
            if is_persistent(module, name) or not persistent_only
        }

    def attributes(self) -> Tensors:
        """Numbers, tensors and the lengths of caches, that modules do not register."""
        found = {}
        for prefix, module in self.state.modules.items():
            for name, value in vars(module).items():
                path = f"{prefix}.{name}".lstrip(".")
                if isinstance(value, Tensor):
                    found[f"attribute {path}"] = value
                elif type(value) in (int, float):
                    found[f"attribute {path}"] = torch.tensor(float(value))
                elif isinstance(value, list) and tensors_in(value, ""):
                    found[f"length of {path}"] = torch.tensor(len(value))
        return found

    def first_run(self) -> Results:
        """The plain call, which also finds the modules and weights that `fn` hides."""

        def meet(module: nn.Module, _: object) -> None:
            self.state.add(module, type(module).__name__)

        self.reset()
        with nn.modules.module.register_module_forward_pre_hook(meet):
            forward = self.forward()
        ours = {id(leaf) for leaf in forward.leaves.values()}
        nodes = graph_nodes(forward.outputs)
        # A captured activation brings the caller's graph with it, which must not be freed.
        self.shares_a_graph = any(s.grad_fn in nodes for s in self.state.tensors.values())
        for index, leaf in enumerate(n.variable for n in nodes if hasattr(n, "variable")):
            if id(leaf) not in ours:
                self.state.add(leaf, f"captured tensor {index}")
        self.weights = self.trainable()
        for weight in self.weights.values():
            weight.grad = None
        return self.finish(forward)


def copies(tensors: Tensors) -> Tensors:
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


def graph_nodes(outputs: Tensors) -> dict[Any, None]:
    """The nodes of the graph, as an ordered set."""
    pending: list[Any] = [output.grad_fn for output in outputs.values()]
    nodes: dict[Any, None] = {}
    while pending:
        node = pending.pop()
        if node is not None and node not in nodes:
            nodes[node] = None
            pending += [parent for parent, _ in node.next_functions]
    return nodes
