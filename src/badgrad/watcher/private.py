"""The private APIs that the watcher needs. `tests/watcher` exercises each."""

import math
import sys
import traceback
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils.data.dataloader import _BaseDataLoaderIter as LoaderIterator

__all__ = ["LoaderIterator"]


def inside_backward() -> bool:
    return torch._C._current_graph_task_id() >= 0


def is_transformed() -> bool:
    """Whether tensors stand for others just now: under vmap, a trace or a graph's capture."""
    return (
        torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state() is not None
        or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
    )


# Our ops must not reach the run's dispatch modes. A selective checkpoint counts what it sees.
unseen = torch._C._DisableTorchDispatch


def local(tensor: Tensor) -> Tensor | None:
    """The plain values that this rank holds, if any. Reading them starts no collective."""
    if type(tensor) is not Tensor:
        tensor = getattr(tensor, "_local_tensor", tensor)
    if type(tensor) not in (Tensor, nn.Parameter) or tensor.is_meta or tensor.is_nested:
        return None
    tensor = tensor._values() if tensor.is_sparse else tensor
    if tensor.layout != torch.strided or tensor.is_quantized or not tensor.numel():
        return None
    return tensor.detach() if tensor.untyped_storage().size() else None  # FSDP frees them.


def largest_magnitudes(many: list[Tensor]) -> list[Tensor]:
    """One for each tensor. A GPU reads all those of one dtype in a few launches."""
    return list(torch._foreach_norm(many, math.inf))


def version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "_local_tensor")


def own_parameters(module: nn.Module) -> list[Tensor]:
    """Several times faster than `parameters(recurse=False)`, and every step calls it."""
    return [weight for weight in module._parameters.values() if weight is not None]


def is_nested_step() -> bool:
    """Whether an optimizer's step, which is calling a hook, is part of another's."""
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    return sum(c.co_qualname.endswith("profile_hook_step.<locals>.wrapper") for c in codes) > 1


def is_compiled(model: nn.Module) -> bool:
    return any("_orig_mod" in m._modules or m._compiled_call_impl for m in model.modules())


def forget_keywords(hook_id: int) -> None:
    """Removing a global forward hook leaves this behind, and `torch.compile` warns of it."""
    nn.modules.module._global_forward_hooks_with_kwargs.pop(hook_id, None)


def source_of(iterator: Any) -> tuple[Any, Any, int]:
    """A loader's dataset and sampler, and how many batches this pass has given."""
    return iterator._dataset, iterator._index_sampler, iterator._num_yielded


def workers_of(iterator: Any) -> int:
    return int(iterator._num_workers)


def age_of(node: Any) -> int:
    """A node's place in the order in which nodes were made."""
    return int(node._sequence_nr())


def default_store() -> Any:
    return dist.distributed_c10d._get_default_store()
