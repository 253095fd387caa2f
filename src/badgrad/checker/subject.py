"""The code under test: one forward and backward at a time, from a known state."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from badgrad.checker.accumulators import take_gradient
from badgrad.checker.blame import blaming, came_from_user_code
from badgrad.checker.budget import Budget
from badgrad.checker.modes import Fill, RehearseOnCpu
from badgrad.checker.process import keeping_settings
from badgrad.checker.state import Snapshot, seed_everything
from badgrad.checker.tensors import is_plain, last_bit, noise_like, same_layout
from badgrad.measure.graph import graph_nodes, leaves_of
from badgrad.measure.internals import age_of, inside_backward, is_persistent
from badgrad.measure.launches import Kernels
from badgrad.measure.nested import named_tensors_in, replace_tensors, tensors_in

Tensors = dict[str, Tensor]
Results = dict[str, Tensor | None]
Call = Callable[[Tensors], Tensors]
ModuleFilter = Callable[[nn.Module], bool] | None
GRADIENT = "gradient of "


@dataclass
class Forward:
    """A live graph. `fn` was given `inputs`: copies of `leaves`, which it may edit in place."""

    leaves: Tensors
    inputs: Tensors
    outputs: Tensors


class Subject:
    def __init__(
        self, fn: Callable[..., Any], args: Any, kwargs: dict[str, Any], budget: Budget
    ) -> None:
        self.fn, self.args, self.kwargs, self.budget = fn, args, kwargs, budget
        given = named_tensors_in(args, "args") | named_tensors_in(kwargs, "kwargs")
        for name, tensor in given.items():
            if not is_plain(tensor):
                raise TypeError(f"{name} is nested, quantised or a subclass that wraps tensors")
        self.names = {id(tensor): name for name, tensor in reversed(given.items())}
        self.values = {n: tensor for n, tensor in given.items() if self.names[id(tensor)] == n}
        self.state, self.argument_state = Snapshot(), Snapshot()
        self.weights: Tensors = {}
        self.zero_empty_memory = self.shares_a_graph = self.rehearses = False
        self.first_age = 0
        self.kernels = Kernels()
        self.changed_settings: list[str] = []
        self.progress: Callable[[], None] = lambda: None
        self.vary: Callable[[], None] = lambda: None  # A variant's change, after each reset.

    def remember(self) -> None:
        self.first_age = age_of(torch.zeros((), requires_grad=True).clone().grad_fn)
        self.state.add(self.fn, "")
        for value in (*self.args, *self.kwargs.values()):
            if isinstance(value, nn.Module) or callable(value):
                self.state.add(value, type(value).__name__)
            elif not tensors_in(value):  # A cache, for one.
                self.argument_state.add(value, type(value).__name__)
        self.weights = self.trainable()

    def trainable(self) -> Tensors:
        found: Tensors = {}
        for key, saved in self.state.tensors.items():
            if saved.requires_grad and saved.tensor.is_leaf:
                name = self.state.names[key]
                found[f"{name} ({len(found)})" if name in found else name] = saved.tensor
        return found

    def needing_gradients(self) -> Tensors:
        return {n: t for n, t in (self.values | self.weights).items() if t.requires_grad}

    def restore(self) -> None:
        with ExitStack() as each:
            each.callback(self.state.restore)
            each.callback(self.argument_state.restore)

    def reset(self) -> None:
        self.state.rewind()
        self.vary()
        torch.clear_autocast_cache()

    @contextmanager
    def user_code(self) -> Iterator[None]:
        """A block that runs the code under test."""
        with (
            keeping_settings(self.changed_settings),
            blaming(user_code=True),
            Fill(poison=False) if self.zero_empty_memory else nullcontext(),
            RehearseOnCpu() if self.rehearses else nullcontext(),
            self.budget.interruptible(),
        ):
            yield

    def reaches_callers_graph(self, nodes: list[Any]) -> bool:
        """The code may have captured an activation, whose graph its owner still needs."""
        old = [node for node in nodes if age_of(node) < self.first_age]
        captured = {saved.grad_fn for saved in self.state.tensors.values()}
        return bool(old) or not captured.isdisjoint(nodes)

    def sparing_callers_graph(self) -> AbstractContextManager[object]:
        """A reentrant checkpoint starts a backward of its own, which would free that graph."""
        backward = torch.autograd.backward

        def spare(tensors: Any, *args: Any, **kwargs: Any) -> None:
            nodes = graph_nodes(tensors) if inside_backward() and len(args) < 2 else []
            if self.reaches_callers_graph(nodes):
                kwargs["retain_graph"] = True
                for leaf in leaves_of(nodes):
                    if isinstance(leaf, nn.Parameter):
                        self.state.add(leaf, "captured tensor in a checkpoint")
            backward(tensors, *args, **kwargs)

        return patch.object(torch.autograd, "backward", spare)

    def call(self, inputs: Tensors, fn: Callable[..., Any] | None = None) -> Tensors:
        args, kwargs = self.arguments(inputs)
        outputs = named_tensors_in((self.fn if fn is None else fn)(*args, **kwargs), "output")
        return {n: t if t.layout == torch.strided else t.to_dense() for n, t in outputs.items()}

    def arguments(self, inputs: Tensors) -> Any:
        return replace_tensors((self.args, self.kwargs), lambda t: inputs[self.names[id(t)]])

    def forward(
        self,
        values: Tensors | None = None,
        *,
        call: Call | None = None,
        frozen: Collection[str] = (),
        layout: Callable[[Tensor], Tensor] | None = None,
        seed: int | None = 0,
    ) -> Forward:
        """Call the code on copies of its arguments, with `values` in place of some."""
        leaves, inputs = {}, {}
        for name, original in self.values.items():
            leaf = (values or {}).get(name, original).detach().clone()
            model = original.detach().to(leaf.dtype) if original.shape == leaf.shape else leaf
            leaves[name] = leaf.requires_grad_(original.requires_grad and name not in frozen)
            if leaf.layout != torch.strided:
                inputs[name] = leaf.clone()
            else:
                room = (layout or same_layout)(model.detach())
                inputs[name] = room.copy_(leaf)
        return self.invoke(leaves, inputs, call, seed)

    def invoke(
        self, leaves: Tensors, inputs: Tensors, call: Call | None = None, seed: int | None = 0
    ) -> Forward:
        """With no `seed`, the generators go on from where they are."""
        self.progress()
        self.argument_state.rewind()
        if seed is not None:
            self.state.rewind_generators()
            seed_everything(seed)
        with self.user_code():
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
        outputs = [forward.outputs[name] for name in names]
        with self.user_code():
            torch.autograd.backward(outputs, [upstream[n] for n in names], retain_graph=retain)

    def take_gradients(self, forward: Forward) -> Results:
        """Read the gradients, and clear them."""
        found: Results = {}
        for name, leaf in (forward.leaves | self.weights).items():
            if leaf.requires_grad:
                found[GRADIENT + name] = take_gradient(leaf, self.state)
        return found

    def finish(self, forward: Forward, upstream: Tensors | None = None) -> Results:
        outputs = copies(forward.outputs)
        self.backward(forward, upstream)
        return {**outputs, **self.take_gradients(forward)}

    def start(self, values: Tensors | None = None, **options: Any) -> Forward:
        """A forward from the caller's state."""
        self.reset()
        return self.forward(values, **options)

    def step(self, values: Tensors | None = None, **options: Any) -> Results:
        """Outputs and gradients of one more step, from whatever state the last one left."""
        return self.finish(self.forward(values, **options))

    def run(self, values: Tensors | None = None, **options: Any) -> Results:
        """Outputs and gradients of one step from the caller's state."""
        return self.finish(self.start(values, **options))

    def run_with_other_last_bits(self) -> Results | None:
        """None if the code validates its input to the last bit."""
        self.reset()
        try:
            forward = self.forward(last_bit(self.values))
            return self.finish(forward, last_bit(self.upstream(forward)))
        except Exception as error:
            if not came_from_user_code(error):
                raise
        return None

    def buffers(self, persistent_only: bool = False, of: ModuleFilter = None) -> Tensors:
        return {
            "buffer " + f"{prefix}.{name}".lstrip("."): buffer
            for prefix, module in self.state.modules.items()
            if of is None or of(module)
            for name, buffer in module.named_buffers(recurse=False)
            if is_plain(buffer) and (is_persistent(module, name) or not persistent_only)
        }

    def roots(self) -> list[nn.Module]:
        """The modules that are inside no other."""
        modules = list(self.state.modules.values())
        inner = {id(child) for module in modules for child in module.children()}
        return [module for module in modules if id(module) not in inner]

    def train(self, mode: bool) -> None:
        with self.user_code():
            for module in self.roots():
                module.train(mode)

    def attributes(self) -> Tensors:
        """Numbers, tensors and the lengths of caches, that modules do not register."""
        found = {}
        for prefix, module in self.state.modules.items():
            for name, value in vars(module).items():
                path = f"{prefix}.{name}".lstrip(".")
                if isinstance(value, Tensor) and is_plain(value):
                    found[f"attribute {path}"] = value
                elif type(value) in (int, float):
                    found[f"attribute {path}"] = torch.tensor(float(value))
                elif isinstance(value, list) and tensors_in(value):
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
        self.shares_a_graph = self.reaches_callers_graph(nodes)
        for index, leaf in enumerate(leaves_of(nodes)):
            if id(leaf) not in ours:
                self.state.add(leaf, f"captured tensor {index}")
        self.weights = self.trainable()
        return self.finish(forward)


def copies(tensors: Tensors) -> Tensors:
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


def outputs_of(results: Results) -> Tensors:
    return {n: t for n, t in results.items() if n.startswith("output") and t is not None}
