"""What a checkpointed block keeps, what it runs again, and how much arithmetic that is."""

import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode, sdpa_backward_flop_count, sdpa_flop_count

from badgrad.fixes.fake_copies import Twins
from badgrad.fixes.simulation import fake_tensors, tensors_in
from badgrad.repro.llama3 import Llama, Shape, next_token_loss


@dataclass(frozen=True)
class Output:
    """One op's new tensor. `size` is in units of the block's input."""

    layer: str
    op: str
    size: float
    kept: bool
    rerun: bool


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.layer = ""
        self.seen: list[tuple[str, str, int, weakref.ref[torch.UntypedStorage]]] = []

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = op(*args, **kwargs or {})
        # Backward's own ops run with gradients off, and recomputation turns them on again.
        if torch.is_grad_enabled() and (outputs := tensors_in(result)):
            storage = outputs[0].untyped_storage()
            if all(storage is not given.untyped_storage() for given in tensors_in(args)):
                name = op.name().removeprefix("aten::").split(".")[0]
                self.seen.append((self.layer, name, storage.nbytes(), weakref.ref(storage)))
        return result


def trace_block(block: nn.Module, x: Tensor, *others: Tensor) -> list[Output]:
    """Run forward and backward, and report on each tensor that forward allocated."""
    recorder = _Recorder()

    def enter(name: str, *_: object) -> None:
        recorder.layer = name

    upstream = torch.ones_like(x)
    with ExitStack() as hooks, recorder:
        for name, child in block.named_children():
            hooks.enter_context(child.register_forward_pre_hook(partial(enter, name)))
            hooks.enter_context(child.register_forward_hook(partial(enter, "")))
        result = block(x, *others)
        # The block's result is the next block's input, and is counted there.
        survivors = [
            (layer, op, size, storage() not in (None, result.untyped_storage()))
            for layer, op, size, storage in recorder.seen
        ]
        recorder.seen.clear()
        torch.autograd.grad(result, [x, *block.parameters()], upstream)
    reruns = Counter(entry[:2] for entry in recorder.seen)
    outputs = []
    for layer, op, size, kept in survivors:
        outputs.append(Output(layer, op, size / x.nbytes, kept, reruns[layer, op] > 0))
        reruns[layer, op] -= 1
    return outputs


def step_flops(shape: Shape, length: int, prepare: Callable[[nn.Module], object]) -> int:
    """The FLOPs of one sequence's forward and backward, after `prepare(model)`.

    Blocks are alike, so this traces two and four of them and extends the line. `prepare` must
    treat every pair of blocks alike too.
    """
    aten = torch.ops.aten
    # PyTorch has formulas for CUDA's attention ops, but does not apply them to the CPU's.
    formulas = {
        aten._scaled_dot_product_flash_attention_for_cpu: (
            lambda *shapes, **_: sdpa_flop_count(*shapes[:3])
        ),
        aten._scaled_dot_product_flash_attention_for_cpu_backward: (
            lambda *shapes, **_: sdpa_backward_flop_count(*shapes[:4])
        ),
    }

    def count(blocks: int) -> int:
        with torch.device("meta"):
            template = Llama(replace(shape, blocks=blocks), length)
            tokens = torch.zeros(1, length, dtype=torch.long)
        with fake_tensors():
            twins = Twins(torch.device("cpu"))
            model, tokens = twins.copy_model(template), twins.twin(tokens)
            prepare(model)
            with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
                next_token_loss(model, tokens).backward()
        return int(counter.get_total_flops())

    two, four = count(2), count(4)
    return two + (four - two) * (shape.blocks - 2) // 2
