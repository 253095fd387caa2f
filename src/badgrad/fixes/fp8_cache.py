"""Keep each weight's FP8 cast until the weight may have changed.

A cast depends on nothing but the weight, so forgetting one costs time and never changes a
result. `Tensor._version` is private, but it is the only way to read a version counter.
"""

from functools import cache
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage
from torch.optim.optimizer import register_optimizer_step_post_hook as after_every_step
from torch.optim.optimizer import register_optimizer_step_pre_hook as before_every_step

from badgrad.fixes.fp8_cast import Cast, fp8_cast

# Storage -> view of it -> (version, cast). An entry dies with the weight's memory.
CASTS: WeakKeyDictionary[UntypedStorage, dict[object, tuple[int, Cast]]] = WeakKeyDictionary()


def forget_casts(*_: object) -> None:
    CASTS.clear()


@cache
def watch_optimizers() -> None:
    """Fused optimizers do not move the version counter, so listen for every step."""
    forget = torch.compiler.disable(forget_casts)  # A compiled step must really call it.
    before_every_step(forget)  # Frees the casts while the optimizer needs the memory.
    after_every_step(forget)  # A closure may have made new ones.


# An op, so that selective checkpointing sees the same calls on a hit and on a miss.
@torch.library.custom_op("badgrad::fp8_cached_cast", mutates_args=())
def cached_cast(weight: Tensor) -> Cast:
    watch_optimizers()
    casts = CASTS.setdefault(weight.untyped_storage(), {})
    view = weight.storage_offset(), weight.shape, weight.stride(), weight.dtype
    if view not in casts or casts[view][0] != weight._version:
        with torch.inference_mode(False), torch.no_grad():  # Training may reuse it.
            casts[view] = weight._version, fp8_cast(weight, torch.float8_e4m3fn, True)
    return casts[view][1]


def cast_weight(weight: Tensor) -> Cast:
    """The weight in E4M3, from the cache wherever a change to the weight would be noticed."""
    if (
        torch.compiler.is_compiling()
        or type(weight) not in (Tensor, torch.nn.Parameter)  # It may have no memory of its own.
        or weight.is_meta
        or weight.is_inference()  # It has no version counter.
        or (weight.is_cuda and torch.cuda.is_current_stream_capturing())
    ):
        return fp8_cast(weight, torch.float8_e4m3fn, True)  # type: ignore[no-any-return]
    return cached_cast(weight)  # type: ignore[no-any-return]
