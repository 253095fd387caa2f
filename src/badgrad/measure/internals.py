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

from badgrad.measure.ambient import modules_of, stored
from badgrad.measure.versions import release_of

__all__ = ["BatchNorm", "Dropout", "FakeTensor", "LoaderIterator", "TorchDispatchMode"]

TORCH = release_of("torch")
PLAIN = Tensor, nn.Parameter
# An instrument's own ops must not reach a run's dispatch modes, which may count them.
hidden_from_modes = torch._C._DisableTorchDispatch
# The only check that a GPU makes by itself, with Python not waiting.
assert_on_device = torch._assert_async
# The function and the file in which every optimizer's step calls its hooks.
STEP_WRAPPER = "wrapper", torch.optim.Optimizer.profile_hook_step.__code__.co_filename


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
    return sum((code.co_name, code.co_filename) == STEP_WRAPPER for code in codes) > 1


def age_of(node: Any) -> int:
    """A node's place in the order in which its thread made nodes."""
    return int(node._sequence_nr())


def next_age() -> int:
    """That of the next node that this thread makes."""
    return int(torch._C._autograd._get_sequence_nr())


def version(tensor: Tensor) -> int:
    """How many writes autograd has been told of."""
    return 0 if tensor.is_inference() else tensor._version


def set_version(tensor: Tensor, count: int) -> None:
    """Keep live graphs valid, once the values that they saved are back."""
    if version(tensor) != count:
        takes_lists = TORCH >= (2, 7)
        arguments: Any = ((tensor,), (count,)) if takes_lists else (tensor, count)
        torch._C._autograd._unsafe_set_version_counter(*arguments)


def base_of(tensor: Tensor) -> Tensor | None:
    return tensor._base


def objects_own_their_tensors() -> bool:
    """In older releases, the object of a tensor that only C++ holds does not keep it alive."""
    return TORCH >= (2, 10)


def gradient_hooks(tensor: Tensor) -> list[dict[int, Any]]:
    """The live tables, since a hook can otherwise be removed only through its handle."""
    tables = tensor._backward_hooks, tensor._post_accumulate_grad_hooks
    return [{} if table is None else table for table in tables]


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(type(tensor), "_local_tensor")


def local_values(tensor: Tensor) -> Tensor | None:
    """The plain values that this rank holds, if any. Reading them starts no collective."""
    if type(tensor) not in PLAIN and is_sharded(tensor):
        tensor = tensor._local_tensor  # type: ignore[attr-defined]
    if type(tensor) not in PLAIN or tensor.is_meta or tensor.is_nested:
        return None
    tensor = tensor._values() if tensor.is_sparse else tensor
    if tensor.layout != torch.strided or tensor.is_quantized or not tensor.numel():
        return None
    return tensor.detach() if tensor.untyped_storage().size() else None  # FSDP frees them.


def largest_magnitudes(many: list[Tensor]) -> list[Tensor]:
    """One for each tensor. A GPU reads all those of one dtype in a few launches."""
    return list(torch._foreach_norm(many, math.inf))


def norms(many: list[Tensor]) -> list[Tensor]:
    """Each tensor's L2 norm. A float16 one's would overflow, so that is taken in float32."""
    if many[0].dtype == torch.float16:
        return [torch.linalg.vector_norm(each, dtype=torch.float32) for each in many]
    return list(torch._foreach_norm(many))


def own_parameters(module: nn.Module) -> list[Tensor]:
    """Several times faster than `parameters(recurse=False)`, for code in every step."""
    return [weight for weight in module._parameters.values() if weight is not None]


def is_persistent(module: nn.Module, buffer_name: str) -> bool:
    """Asking `state_dict` instead would run its hooks."""
    return buffer_name not in module._non_persistent_buffers_set


def hooks_on(module: nn.Module) -> list[Callable[..., Any]]:
    """Every hook that a call of `module` runs."""
    everywhere = torch.nn.modules.module
    tables: list[Any] = [
        module._forward_pre_hooks, everywhere._global_forward_pre_hooks,
        module._forward_hooks, everywhere._global_forward_hooks,
        module._backward_pre_hooks, everywhere._global_backward_pre_hooks,
        module._backward_hooks, everywhere._global_backward_hooks,
    ]  # fmt: skip
    return [hook for table in tables for hook in table.values()]


def uncompiled(module: nn.Module) -> Any:
    """What `torch.compile` wrapped, or else the module itself."""
    return uncompiled(module._orig_mod) if "_orig_mod" in module._modules else module  # type: ignore[arg-type]


def is_compiled(model: nn.Module) -> bool:
    return any(uncompiled(m) is not m or m._compiled_call_impl for m in modules_of(model))


def compiler_switched(on: bool) -> Any:
    """A context. If not `on`, compiled code runs eagerly, and keeps its compilations."""
    if hasattr(torch.compiler, "set_stance"):  # From torch 2.6.
        return torch.compiler.set_stance("default" if on else "force_eager")
    from unittest.mock import patch

    from torch._dynamo import eval_frame

    switch: Any = torch._C._dynamo.eval_frame.set_eval_frame
    name = "_maybe_set_eval_frame" if TORCH >= (2, 5) else "set_eval_frame"
    return patch.object(eval_frame, name, switch if on else lambda _: switch(None))


@contextmanager
def fresh_compilation() -> Iterator[None]:
    """Draw eager's random numbers, and bypass graph caches, which ignore a changed fake."""
    import torch._functorch.config
    import torch._inductor.config

    autograd_cache = {"enable_autograd_cache": False} if TORCH >= (2, 5) else {}
    with (
        torch._inductor.config.patch(fallback_random=True, fx_graph_cache=False),
        torch._functorch.config.patch(autograd_cache),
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


def is_scaling(scaler: Any) -> bool:
    """This and the next read fields, since a subclass's methods are the user's code."""
    return bool(scaler._enabled)


def loss_scale(scaler: Any) -> float:
    return float(scaler._init_scale if scaler._scale is None else scaler._scale)


def scale_on_device(scaler: Any) -> Tensor | None:
    """Dividing by it needs no wait."""
    scale: Tensor | None = scaler._scale
    return scale


def has_comm_hook(wrapper: nn.Module) -> bool:
    """Whether DDP was given another way to exchange gradients than averaging them."""
    return bool(stored(wrapper, "_comm_hooks"))


def takes_uneven_inputs(wrapper: nn.Module) -> bool:
    """Whether DDP is under a Join, so that its ranks take different numbers of steps."""
    return bool(stored(wrapper, "_join_config").enable)


def default_store() -> Any:
    return torch.distributed.distributed_c10d._get_default_store()
