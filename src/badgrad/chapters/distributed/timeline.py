"""Record one rank's step: what it computes, what it sends, and which weights are whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode

COLLECTIVES = {
    "allreduce": "all-reduce",
    "broadcast": "broadcast",
    "allgather": "all-gather",
    "reduce_scatter": "reduce-scatter",
}


@dataclass(frozen=True)
class Event:
    kind: str  # "forward", "backward", "gradient", a collective, or the text of a mark.
    part: str  # The model's child, for the first three kinds.
    size: int  # In bytes, for a collective: of the whole tensor, not of a shard.
    held: dict[str, str]  # What each child's first weight was at that moment.


class Timeline(TorchDispatchMode):
    """Make it before wrapping the model. Each `with` block then records a new `events`.

    A dispatch mode sees the collectives that DDP starts from C++, and replaces none of them.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.events: list[Event] = []
        self.layers: dict[str, nn.Module] = {}
        self.recording = False
        for name, part in model.named_children():
            self._watch(name, part)

    def _watch(self, name: str, part: nn.Module) -> None:
        # Hooks on a layer inside the part run after FSDP's hooks on the part itself.
        layer = next(m for m in part.modules() if isinstance(m, nn.Linear | nn.Embedding))
        self.layers[name] = layer

        def on_forward(module: nn.Module, args: object, output: Tensor) -> None:
            self.mark("forward", name)
            if output.requires_grad:
                output.register_hook(lambda _: self.mark("backward", name))

        layer.register_forward_hook(on_forward)
        for weight in part.parameters():
            weight.register_post_accumulate_grad_hook(lambda _: self.mark("gradient", name))

    def mark(self, kind: str, part: str = "", size: int = 0) -> None:
        if self.recording:
            held = {name: describe(layer.weight) for name, layer in self.layers.items()}
            self.events.append(Event(kind, part, size, held))

    def __enter__(self) -> "Timeline":
        self.events, self.recording = [], True
        super().__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self.recording = False
        super().__exit__(*error)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if op.namespace == "c10d":
            (kind,) = (kind for text, kind in COLLECTIVES.items() if text in op.name())
            self.mark(kind, size=max(map(_bytes, args)))
        return op(*args, **(kwargs or {}))


def _bytes(argument: object) -> int:
    if isinstance(argument, list):
        return sum(map(_bytes, argument))
    return argument.nbytes if isinstance(argument, Tensor) else 0


def describe(matrix: object) -> str:
    """What a weight that was made with two dimensions is now."""
    assert isinstance(matrix, Tensor)
    if isinstance(matrix, DTensor):
        return f"`DTensor`, with {len(matrix.to_local())} of {len(matrix)} rows"
    return "whole" if matrix.dim() == 2 else f"flat, with {matrix.numel()} values"


def sizes(events: Sequence[Event], kind: str) -> list[int]:
    """The bytes of each collective of this kind."""
    return [event.size for event in events if event.kind == kind]
