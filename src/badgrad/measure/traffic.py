"""Count the bytes that code moves and holds, and the times it waits for the device.

A Triton kernel is counted load by load, in the interpreter, even on a GPU. A PyTorch op is
counted as reading its inputs and writing its outputs once.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from weakref import WeakSet

import torch

from badgrad.measure.interpreter import interpreting
from badgrad.measure.nested import tensors_in
from badgrad.measure.ops import Call, OpRecorder

SYNCING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


@dataclass
class Traffic:
    bytes_moved: int = 0
    peak_bytes: int = 0
    host_syncs: int = 0


@contextmanager
def count_traffic() -> Iterator[Traffic]:
    traffic = Traffic()
    live: WeakSet[torch.UntypedStorage] = WeakSet()

    def hold(values: object) -> None:
        live.update(tensor.untyped_storage() for tensor in tensors_in(values))
        traffic.peak_bytes = max(traffic.peak_bytes, sum(storage.nbytes() for storage in live))

    def move(size: int) -> None:
        traffic.bytes_moved += size

    def note(call: Call) -> None:
        traffic.host_syncs += bool(SYNCING & set(call.op.tags))
        hold([call.args, call.result])
        if not call.op.is_view and "empty" not in call.name:
            only_shape = call.name.startswith("new_") or call.name.endswith("_like")
            unread = only_shape or call.name in ("copy_", "fill_", "zero_")
            # nll_loss takes all the log-probabilities, and reads one in each row.
            read = () if call.name.startswith("nll_loss") else call.args[unread:]
            move(sum(tensor.nbytes for tensor in tensors_in([read, call.result])))

    with interpreting(hold, move), OpRecorder[None](note, inside="badgrad"):
        yield traffic
