"""Tensors without data, ranks without peers, and a count of the memory that they would take.

PyTorch offers all three only privately, so the estimator's private imports are kept here.
"""

import copy
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, Self
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch._functorch import config as functorch_config
from torch._subclasses import fake_tensor
from torch.distributed._tools.mem_tracker import MemTracker
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

CATEGORIES = ("parameters", "optimizer", "gradients", "gathered", "activations", "temporaries")
CATEGORY_OF_PHASE = {
    "forward": "activations",
    "backward": "temporaries",
    "optimizer": "optimizer",
}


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
        with mode, torch.compiler.set_stance("force_eager"):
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


def fake_copy(model: nn.Module, batch: Any, device: torch.device) -> tuple[nn.Module, Any]:
    """Copies with fake tensors on `device`, and ties kept. Call it inside `fake_tensors`."""
    twins: dict[int, Any] = {}

    def twin(tensor: Tensor) -> Any:
        if id(tensor) not in twins:
            fake = torch.empty(tensor.shape, dtype=tensor.dtype, device=device)
            if isinstance(tensor, nn.Parameter):
                fake = nn.Parameter(fake, requires_grad=False)
            twins[id(tensor)] = fake.requires_grad_(tensor.requires_grad)
        return twins[id(tensor)]

    for tensor in held_tensors(model):
        if type(tensor) not in (Tensor, nn.Parameter):
            raise TypeError(
                f"model must hold plain tensors, got a {type(tensor).__name__}; pass it "
                "before it is sharded or quantized, and after lazy modules have run once"
            )
        twin(tensor)
    if isinstance(batch, Mapping):  # A tokenizer's output is a mapping, but not a dict.
        batch = dict(batch)
    return copy.deepcopy(model, dict(twins)), tree_map_only(Tensor, twin, batch)


def held_tensors(model: nn.Module) -> list[Tensor]:
    """Parameters, buffers, and tensors that are plain attributes, such as a cached table."""
    attributes = [value for module in model.modules() for value in vars(module).values()]
    return [*model.parameters(), *model.buffers(), *tensors_in(attributes)]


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

    def label(self, tensors: Any, category: Any) -> None:
        """Count these tensors under `category`, whether or not they were counted before."""
        for tensor in tensors_in(tensors):
            self._update_and_maybe_create_winfos(tensor, category)

    def sample(self, op: str) -> None:
        counts: Any = self._curr_mem_snap.get(self.device, {})
        allocated = {category: counts.get(category, 0) for category in CATEGORIES}
        moment = Moment(self.step, self.phase, op, allocated)
        if not self.moments or self.moments[-1]._replace(op=op) != moment:
            self.moments.append(moment)

    def __enter__(self) -> Self:
        self._track_resize()  # FSDP frees a gathered weight by resizing its storage.
        TorchDispatchMode.__enter__(self)
        return self

    def __exit__(self, *error: Any) -> None:
        self._restore_resize()
        TorchDispatchMode.__exit__(self, *error)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = op(*args, **kwargs or {})
        if op.namespace in ("prim", "profiler"):  # Most ops are these, and allocate nothing.
            return result
        category: Any = CATEGORY_OF_PHASE[self.phase]
        for tensor in tensors_in(result):
            self._track(category, tensor)
        if op.namespace == "fsdp":  # These ops fill FSDP's buffers and its unsharded weights.
            self.label([result, kwargs], "gathered")
        self.sample(op.name())
        return result
