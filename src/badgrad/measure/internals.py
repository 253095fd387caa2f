"""What PyTorch tells only through private APIs. This file can be imported on torch 2.3.

`tests/measure/test_internals.py` has a test for each name, which fails when its API moves.
"""

import math
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensor
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm
from torch.nn.modules.dropout import _DropoutNd as Dropout
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data.dataloader import _BaseDataLoaderIter as LoaderIterator

__all__ = ["BatchNorm", "Dropout", "FakeTensor", "LoaderIterator", "TorchDispatchMode"]

# An instrument's own ops must not reach a run's dispatch modes, which may count them.
hidden_from_modes = torch._C._DisableTorchDispatch
# The only check that a GPU makes by itself, with Python not waiting.
assert_on_device = torch._assert_async


def below_autograd() -> Any:
    """The very guard that xformers' C++ uses. torch 2.3 does not offer it to Python."""
    return torch._C._AutoDispatchBelowADInplaceOrView()


def excluded_keys() -> list[str]:
    """Which of autograd's dispatch keys this thread now skips."""
    return [
        name
        for name in ("AutogradFunctionality", "ADInplaceOrView")
        if torch._C._dispatch_tls_is_dispatch_key_excluded(getattr(torch._C.DispatchKey, name))
    ]


def inside_backward() -> bool:
    return torch._C._current_graph_task_id() >= 0


def inside_function() -> bool:
    """Forward of an autograd.Function turns off forward-mode AD, which `no_grad` leaves on."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def inside_torch_func() -> bool:
    return torch._C._are_functorch_transforms_active()


def inside_jit_trace() -> bool:
    return torch._C._get_tracing_state() is not None


def inside_another_step() -> bool:
    """Whether an optimizer's step, which is calling a hook, is part of another's."""
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    return sum(c.co_qualname.endswith("profile_hook_step.<locals>.wrapper") for c in codes) > 1


def age_of(node: Any) -> int:
    """A node's place in the order in which its thread made nodes."""
    return int(node._sequence_nr())


def version(tensor: Tensor) -> int:
    """How many writes autograd has been told of."""
    return 0 if tensor.is_inference() else tensor._version


def set_version(tensor: Tensor, count: int) -> None:
    """Keep live graphs valid, once the values that they saved are back."""
    if version(tensor) != count:
        torch._C._autograd._unsafe_set_version_counter((tensor,), (count,))


def base_of(tensor: Tensor) -> Tensor | None:
    return tensor._base


def gradient_hooks(tensor: Tensor) -> list[dict[int, Any]]:
    """The live tables, since a hook can otherwise be removed only through its handle."""
    tables = tensor._backward_hooks, tensor._post_accumulate_grad_hooks
    return [{} if table is None else table for table in tables]


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "_local_tensor")


def local_values(tensor: Tensor) -> Tensor | None:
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


def own_parameters(module: nn.Module) -> list[Tensor]:
    """Several times faster than `parameters(recurse=False)`, for code in every step."""
    return [weight for weight in module._parameters.values() if weight is not None]


def is_persistent(module: nn.Module, buffer_name: str) -> bool:
    """Asking `state_dict` instead would run its hooks."""
    return buffer_name not in module._non_persistent_buffers_set


def hooks_on(module: nn.Module) -> list[Callable[..., Any]]:
    """Every hook that a call of `module` runs, except those marked as `only_watches`."""
    everywhere = torch.nn.modules.module
    tables: list[Any] = [
        module._forward_pre_hooks, everywhere._global_forward_pre_hooks,
        module._forward_hooks, everywhere._global_forward_hooks,
        module._backward_pre_hooks, everywhere._global_backward_pre_hooks,
        module._backward_hooks, everywhere._global_backward_hooks,
    ]  # fmt: skip
    hooks = [hook for table in tables for hook in table.values()]
    return [hook for hook in hooks if not getattr(hook, "only_watches", False)]


def forget_keywords(hook_id: int) -> None:
    """Removing a global forward hook leaves this behind, and `torch.compile` warns of it."""
    nn.modules.module._global_forward_hooks_with_kwargs.pop(hook_id, None)


def uncompiled(module: nn.Module) -> Any:
    """What `torch.compile` wrapped, or else the module itself."""
    return uncompiled(module._orig_mod) if "_orig_mod" in module._modules else module  # type: ignore[arg-type]


def is_compiled(model: nn.Module) -> bool:
    return any(
        uncompiled(m) is not m or m._compiled_call_impl for m in nn.Module.modules(model)
    )


@contextmanager
def fresh_compilation() -> Iterator[None]:
    """Draw eager's random numbers, and bypass graph caches, which ignore a changed fake."""
    import torch._functorch.config
    import torch._inductor.config

    with (
        torch._inductor.config.patch(fallback_random=True, fx_graph_cache=False),
        torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        yield


def loader_facts(iterator: Any) -> tuple[Any, Any, int, int]:
    """A loader's dataset, sampler and number of workers, and this pass's count of batches."""
    return (
        iterator._dataset,
        iterator._index_sampler,
        iterator._num_workers,
        iterator._num_yielded,
    )


def default_store() -> Any:
    return torch.distributed.distributed_c10d._get_default_store()
