"""The probes, in the order in which they run. Each is a function of a `Lab`."""

from collections.abc import Callable

from badgrad.checker.lab import Lab
from badgrad.checker.probes import (
    compilation,
    derivatives,
    history,
    memory,
    precision,
    recomputation,
    upstream,
)
from badgrad.checker.probes.reference import reference

PROBES: dict[str, Callable[[Lab], None]] = {
    "uninitialised": memory.uninitialised,  # First: what it finds would disturb the others.
    "writes": memory.writes,
    "late_edit": memory.late_edit,
    "strides": memory.strides,
    "second_backward": upstream.second_backward,
    "upstream": upstream.scaled,
    "frozen": upstream.frozen,
    "derivative": derivatives.derivative,
    "checkpoint": recomputation.checkpointing,
    "second_call": history.second_call,
    "two_forwards": history.two_forwards,
    "optimizer_step": history.optimizer_step,
    "autocast": precision.autocast,
    "low_precision": precision.low_precision,
    "compile": compilation.compiled,
    "reference": reference,
}
