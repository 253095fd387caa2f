"""Tensors without data, ranks without peers, and a count of the memory that they would take.

PyTorch offers all three only privately, so the estimator's private imports are kept here.
"""

import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, Self
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch import Tensor
from torch._functorch import config as functorch_config
from torch._subclasses import fake_tensor
from torch.distributed._tools.mem_tracker import MemTracker
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from badgrad.fixes import ownership

CATEGORIES = ("parameters", "optimizer", "gradients", "gathered", "activations", "temporaries")
CATEGORY_OF_PHASE = {
    "forward": "activations",
    "backward": "temporaries",
    "optimizer": "optimizer",
}
RECURRENT_KERNELS = {"aten::mkldnn_rnn_layer", "aten::_cudnn_rnn", "aten::miopen_rnn"}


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
    # Otherwise a raw CUDA or Triton kernel would be launched on null pointers.
    with functorch_config.patch(fake_tensor_allow_unsafe_data_ptr_access=False):
        mode = fake_tensor.FakeTensorMode(allow_non_fake_inputs=True)
    try:
        with (
            mode,
            torch.compiler.set_stance("force_eager"),
            # The package's kernels then reuse a buffer wherever they would in the real run.
            patch.object(ownership, "COUNTED_TYPES", (Tensor, fake_tensor.FakeTensor)),
        ):
            yield
    except (
        fake_tensor.DataDependentOutputException,
        fake_tensor.DynamicOutputShapeException,
    ) as error:
        raise RuntimeError(
            f"cannot estimate past {error.func}{_call_site(error)}: its result depends on the "
            "values in a tensor, and the estimate has only shapes. Replace it with an op of "
            "fixed shape while you estimate."
        ) from error


def _call_site(error: Exception) -> str:
    """The innermost line outside PyTorch and this package, since op names can be obscure."""
    libraries = Path(torch.__file__).parent, Path(__file__).parent
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if not any(map(path.is_relative_to, libraries)) and path.name != "contextlib.py":
            return f" in `{frame.line}` ({path.name}:{frame.lineno})"
    return ""


def tensors_in(nested: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]


def unpacked_sequences(batch: Any) -> AbstractContextManager[object]:
    """Tell Hugging Face's models that each row is one sequence, unless the batch has positions.

    They find this out from the values of the positions. Unable to read those, they would build
    a mask of length by length that the real run never allocates.
    """
    masking = sys.modules.get("transformers.masking_utils")
    test = "find_packed_sequence_indices"
    if not hasattr(masking, test) or (isinstance(batch, Mapping) and "position_ids" in batch):
        return nullcontext()
    return patch.object(masking, test, lambda position_ids: None)


@contextmanager
def fake_ranks(ranks: int, device: torch.device) -> Iterator[DeviceMesh]:
    """A mesh on which this process is rank 0, and collectives return without sending."""
    if dist.is_initialized():
        raise RuntimeError(
            f"ranks={ranks} needs a process group of its own, and this process already has "
            "one; estimate before init_process_group, or in another process"
        )
    excepthook = sys.excepthook
    dist.init_process_group("fake", rank=0, world_size=ranks, store=FakeStore())
    try:
        yield init_device_mesh(device.type, (ranks,))
    finally:
        dist.destroy_process_group()
        sys.excepthook = excepthook  # Or every later traceback would start with "[rank0]".


class Timeline(MemTracker):
    """PyTorch's count of live storages, read after every op that changes it.

    The tracker's statistics for each module are left off. They take time in proportion to ops
    times modules, and refuse frozen parameters and a second step.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._ref_class = CATEGORIES  # type: ignore[assignment]
        self.device = device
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
        before = self._allocated()["parameters"]
        self.label(tensor, "parameters")
        added = self._allocated()["parameters"] - before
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
        mode: Any = torch._guards.active_fake_mode()
        self.count_from_the_start(mode.from_tensor(tensor))

    def label(self, tensors: Any, category: Any) -> None:
        """Count these tensors under `category`, whether or not they were counted before."""
        for tensor in tensors_in(tensors):
            self._update_and_maybe_create_winfos(tensor, category)

    def _allocated(self) -> dict[str, int]:
        counts: Any = self._curr_mem_snap.get(self.device, {})
        return {category: counts.get(category, 0) for category in CATEGORIES}

    def sample(self, op: str) -> None:
        moment = Moment(self.step, self.phase, op, self._allocated())
        if not self.moments or self.moments[-1]._replace(op=op) != moment:
            self.moments.append(moment)

    def __enter__(self) -> Self:
        self._track_resize()  # FSDP frees a gathered weight by resizing its storage.
        TorchDispatchMode.__enter__(self)
        return self

    def __exit__(self, *error: Any) -> None:
        self._restore_resize()
        for tensor, gradient in self.old_gradients.items():
            tensor.grad = gradient
        TorchDispatchMode.__exit__(self, *error)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if op.namespace in ("prim", "profiler"):  # Most ops are these, and allocate nothing.
            return op(*args, **kwargs or {})
        if op.name() in RECURRENT_KERNELS:
            raise RuntimeError(
                f"cannot estimate an LSTM or other RNN that runs as {op.name()}: only its "
                "library knows how much it keeps for backward. Measure a small batch instead."
            )
        if op.name() != "aten::lift_fresh":  # Which makes torch.tensor's new constant fake.
            for tensor in tensors_in([args, kwargs]):
                if not fake_tensor.is_fake(tensor):
                    self._meet_real(tensor)
        result = SHAPE_RULES.get(op.name(), op)(*args, **kwargs or {})
        category: Any = CATEGORY_OF_PHASE[self.phase]
        for tensor in tensors_in(result):
            self._track(category, tensor)
        if op.namespace == "fsdp":  # These ops fill FSDP's buffers and its unsharded weights.
            self.label([result, kwargs], "gathered")
        self.sample(op.name())
        return result
