"""Cast a weight to FP8 on every call, or once inside a block that asks for that.

No hook sees every write to a weight, so keeping a cast is never the default. A cast depends on
nothing but the weight, so forgetting one costs time and never changes a result.
`Tensor._version` is private, but it is the only way to read a version counter.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage
from torch.optim.optimizer import register_optimizer_step_post_hook as after_every_step

from badgrad.fixes.fp8_cast import Cast, fp8_cast

# For each open block: storage -> view of it -> (version, cast). All threads share it, because
# on a GPU a checkpoint is recomputed in a thread of autograd's.
BLOCKS: list[WeakKeyDictionary[UntypedStorage, dict[object, tuple[int, Cast]]]] = []


def forget_casts(*_: object) -> None:
    """Pickled layers name this function by its module, so it stays here."""
    for casts in BLOCKS:
        casts.clear()


@contextmanager
def keeping_casts() -> Iterator[None]:
    # Fused optimizers do not move the version counter. A compiled step must really call this.
    with after_every_step(torch.compiler.disable(forget_casts)):
        BLOCKS.append(WeakKeyDictionary())
        try:
            yield
        finally:
            BLOCKS.pop()


# An op, so that selective checkpointing sees the same calls whether or not a cast is kept.
@torch.library.custom_op("badgrad::fp8_cached_cast", mutates_args=())
def cached_cast(weight: Tensor, transpose: bool) -> Cast:
    if not BLOCKS:
        return fp8_cast(weight, torch.float8_e4m3fn, transpose)  # type: ignore[no-any-return]
    casts = BLOCKS[-1].setdefault(weight.untyped_storage(), {})
    view = weight.storage_offset(), weight.shape, weight.stride(), weight.dtype
    if view not in casts or casts[view][0] != weight._version:
        with torch.inference_mode(False), torch.no_grad():  # Training may reuse it.
            casts[view] = weight._version, fp8_cast(weight, torch.float8_e4m3fn, True)
    data, transposed, unscale = casts[view][1]
    return data, transposed if transpose else transposed.new_empty(len(transposed), 0), unscale


def cast_weight(weight: Tensor, transpose: bool) -> Cast:
    """The weight in E4M3, as `fp8_cast` gives it."""
    if (
        torch.compiler.is_compiling()
        or type(weight) not in (Tensor, torch.nn.Parameter)  # It may have no memory of its own.
        or weight.is_meta
        or weight.is_inference()  # It has no version counter.
        or (weight.is_cuda and torch.cuda.is_current_stream_capturing())
    ):
        return fp8_cast(weight, torch.float8_e4m3fn, transpose)  # type: ignore[no-any-return]
    return cached_cast(weight, transpose)  # type: ignore[no-any-return]
