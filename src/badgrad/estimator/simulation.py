"""Tensors without data, ranks without peers, and a count of the memory that they would take."""

import sys
import traceback
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

from badgrad.fixes import ownership
from badgrad.measure import fakes
from badgrad.measure.internals import FakeTensor, TorchDispatchMode
from badgrad.measure.nested import tensors_in

CATEGORIES = ("parameters", "optimizer", "gradients", "gathered", "activations", "temporaries")
CATEGORY_OF_PHASE = {
    "forward": "activations",
    "backward": "temporaries",
    "optimizer": "optimizer",
}
RECURRENT_KERNELS = {"aten::mkldnn_rnn_layer", "aten::_cudnn_rnn", "aten::miopen_rnn"}
CUDA_BLOCK = 512  # CUDA's allocator hands out multiples of this many bytes.


def grouped_product(a: Tensor, b: Tensor, offs: Tensor | None = None, *_: object) -> Tensor:
    """The experts' product. PyTorch's fake takes only bfloat16, where its kernel takes more."""
    groups = [] if a.dim() != b.dim() else [len(a if offs is None else offs)]
    return a.new_empty(*groups, a.shape[-2], b.shape[-1])


SHAPE_RULES = {"aten::_grouped_mm": grouped_product}


class Moment(NamedTuple):
    """The bytes that are allocated just after one op, by category."""

    step: int
    phase: str
    op: str
    allocated: dict[str, int]

    @property
    def total(self) -> int:
        return sum(self.allocated.values())


@contextmanager
def fake_tensors() -> Iterator[None]:
    """New tensors have shapes and no data. An op that needs the data raises, and is named."""
    try:
        with (
            fakes.fake_mode(),
            torch.compiler.set_stance("force_eager"),
            # The package's kernels then reuse a buffer wherever they would in the real run.
            patch.object(ownership, "COUNTED_TYPES", (Tensor, FakeTensor)),
        ):
            yield
    except fakes.NEEDS_DATA as error:
        raise RuntimeError(
            f"cannot estimate past {error.func}{_call_site(error)}: its result depends on the "
            "values in a tensor, and the estimate has only shapes. Replace it with an op of "
            "fixed shape while you estimate."
        ) from error


def _call_site(error: Exception) -> str:
    """The innermost line outside PyTorch and this package, since op names can be obscure."""
    libraries = Path(torch.__file__).parent, Path(__file__).parents[1]
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if not any(map(path.is_relative_to, libraries)) and path.name != "contextlib.py":
            return f" in `{frame.line}` ({path.name}:{frame.lineno})"
    return ""


def refuse_recurrent_kernel(kernel: str) -> NoReturn:
    raise RuntimeError(
        f"cannot estimate an LSTM or other RNN that runs as {kernel} kernel: only its library "
        "knows how much it keeps for backward. Measure a small batch instead."
    )


@contextmanager
def hugging_face_masks(batch: Any, card: bool) -> Iterator[None]:
    """Answer what Hugging Face's models would learn from the values of masks and positions."""
    keys = set(batch) if isinstance(batch, Mapping) else set()
    masking: Any = sys.modules.get("transformers.masking_utils")
    sdpa: Any = sys.modules.get("transformers.integrations.sdpa_attention")
    keeps_groups: Any = getattr(sdpa, "use_gqa_in_sdpa", None)

    def worst_groups(mask: Tensor | None, key: Tensor, *rest: Any) -> Any:
        # A batch that happens to need no mask keeps its keys grouped. In float32 a card has no
        # fused kernel for those, so that batch takes far more memory than a padded one.
        unfused = key.dtype == torch.float32 and not torch.is_autocast_enabled(key.device.type)
        return keeps_groups(None if unfused else mask, key, *rest)

    with ExitStack() as undo:
        # Each row is one sequence, or they would build a mask that the real run does not.
        if "position_ids" not in keys and hasattr(masking, "find_packed_sequence_indices"):
            undo.enter_context(
                patch.object(masking, "find_packed_sequence_indices", lambda _: None)
            )
        if card and keeps_groups and keys & {"attention_mask", "position_ids"}:
            undo.enter_context(patch.object(sdpa, "use_gqa_in_sdpa", worst_groups))
        yield


@contextmanager
def fake_ranks(ranks: int, device: torch.device) -> Iterator[DeviceMesh]:
    """A mesh on which this process is rank 0, and collectives return without sending."""
    if dist.is_initialized():
        raise RuntimeError(
            f"ranks={ranks} needs a process group of its own, and this process already has "
            "one; estimate before init_process_group, or in another process"
        )
    excepthook = sys.excepthook
    dist.init_process_group("fake", rank=0, world_size=ranks, store=fakes.FakeStore())
    try:
        yield init_device_mesh(device.type, (ranks,))
    finally:
        dist.destroy_process_group()
        sys.excepthook = excepthook  # Or every later traceback would start with "[rank0]".


@dataclass
class Allocation:
    """One live storage. It is counted in multiples of `unit` bytes."""

    storage: weakref.ref[torch.UntypedStorage]
    category: str
    unit: int
    size: int = 0


class Timeline(TorchDispatchMode):
    """A count of the live storages on `device`, read after every op that changes it."""

    def __init__(self, device: torch.device, card: bool) -> None:
        super().__init__()
        self.device, self.card = device, card
        self.live: dict[int, Allocation] = {}
        self.allocated = dict.fromkeys(CATEGORIES, 0)
        self.moments: list[Moment] = []
        self.step, self.phase = 1, "forward"
        self.old_gradients: dict[Tensor, Tensor | None] = {}
        self.residents: set[torch.UntypedStorage] = set()

    def count_from_the_start(self, tensor: Tensor) -> None:
        """For a tensor outside the model, which was there all along though it is met late."""
        storage = tensor.untyped_storage()
        if tensor.device != self.device or storage in self.residents:
            return
        self.residents.add(storage)
        before = self.allocated["parameters"]
        self.label(tensor, "parameters")
        added = self.allocated["parameters"] - before
        for moment in self.moments:
            moment.allocated["parameters"] += added

    def _meet_real(self, tensor: Tensor) -> None:
        if not tensor.is_leaf and self.phase == "forward":
            raise ValueError(
                "loss_fn uses a tensor that was computed with gradients before the estimate, "
                "whose graph a backward would free; compute it inside loss_fn, or detach it"
            )
        # Backward will give it a fake gradient, so keep its own until we leave.
        if tensor.requires_grad and tensor not in self.old_gradients:
            self.old_gradients[tensor], tensor.grad = tensor.grad, None
        # Ops see this fake in its place, and their views share the fake's storage.
        self.count_from_the_start(fakes.fake_of(tensor))

    def label(self, tensors: Any, category: str) -> None:
        """Count these tensors under `category`, whether or not they were counted before."""
        for allocation in self._track(tensors, category):
            self._update(allocation, category, allocation.size)

    def relabel(self, old: str, new: str) -> None:
        for allocation in list(self.live.values()):
            if allocation.category == old:
                self._update(allocation, new, allocation.size)

    def _track(self, tensors: Any, category: str) -> list[Allocation]:
        """Count these tensors' storages at their present sizes, new ones under `category`."""
        allocations = []
        for tensor in tensors_in(tensors):
            for storage in fakes.storages_of(tensor) if tensor.device == self.device else ():
                key = id(storage)
                if key not in self.live:
                    # Most scalars, such as an optimizer's step counts, never reach the card.
                    unit = CUDA_BLOCK if self.card and tensor.dim() > 0 else 1
                    watched = weakref.ref(storage, partial(self._free, key))
                    self.live[key] = Allocation(watched, category, unit)
                allocations.append(self.live[key])
                self._update(self.live[key], self.live[key].category, storage.nbytes())
        return allocations

    def _update(self, allocation: Allocation, category: str, size: int) -> None:
        self.allocated[allocation.category] -= allocation.size
        allocation.category, allocation.size = category, size + -size % allocation.unit
        self.allocated[category] += allocation.size

    def _free(self, key: int, _: object) -> None:
        allocation = self.live.pop(key)
        self._update(allocation, allocation.category, 0)

    def sample(self, op: str) -> None:
        moment = Moment(self.step, self.phase, op, dict(self.allocated))
        if not self.moments or self.moments[-1]._replace(op=op) != moment:
            self.moments.append(moment)

    def __enter__(self) -> "Timeline":
        plain_resize = torch.UntypedStorage.resize_

        def resize(storage: torch.UntypedStorage, size: int) -> Any:
            if allocation := self.live.get(id(storage)):
                self._update(allocation, allocation.category, size)
            return plain_resize(storage, size)

        # FSDP frees a gathered weight by resizing its storage, which is no op.
        self.resizing = patch.object(torch.UntypedStorage, "resize_", resize)
        self.resizing.start()
        super().__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self.resizing.stop()
        for tensor, gradient in self.old_gradients.items():
            tensor.grad = gradient
        super().__exit__(*error)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if op.namespace in ("prim", "profiler"):  # Most ops are these, and allocate nothing.
            return op(*args, **kwargs or {})
        if op.name() in RECURRENT_KERNELS:
            refuse_recurrent_kernel(f"the {op.name()}")
        if op.name() != "aten::lift_fresh":  # Which makes torch.tensor's new constant fake.
            for tensor in tensors_in([args, kwargs]):
                if type(tensor) is not FakeTensor and not fakes.is_fake(tensor):
                    self._meet_real(tensor)
        rule = SHAPE_RULES.get(op.name())
        result = rule(*args, **kwargs or {}) if rule else fakes.run_fake(op, args, kwargs or {})
        self._track(result, CATEGORY_OF_PHASE[self.phase])
        if self.card and op.name() == "aten::_softmax_backward_data":
            # CUDA's kernel multiplies the gradient by the output first. In unfused attention,
            # that product is as large as anything in the step.
            product = torch.empty_like(args[0])
            self._track(product, "temporaries")
        if op.namespace == "fsdp":  # These ops fill FSDP's buffers and its unsharded weights.
            self.label([result, kwargs], "gathered")
        self.sample(op.name())
        return result
