"""The probes, cheap ones first. Each is a function of a `Baseline`."""

from collections.abc import Callable, Sequence

from badgrad.checker import variants
from badgrad.checker.baseline import Baseline
from badgrad.checker.probes import (
    compilation,
    dead_weights,
    derivatives,
    extremes,
    history,
    lifecycle,
    long_runs,
    memory,
    precision,
    promises,
    ragged,
    recomputation,
    second_order,
    shapes,
    upstream,
)
from badgrad.checker.probes.reference import reference

PROBES: dict[str, Callable[[Baseline], None]] = {
    "uninitialised": memory.uninitialised,  # First: what it finds would disturb the others.
    "finite": extremes.finite,
    "reference": reference,
    "causal": promises.causal,
    "independent": promises.independent,
    "segments": promises.segments,
    "bounds": memory.bounds,
    "writes": memory.writes,
    "second_backward": upstream.second_backward,
    "upstream": upstream.scaled,
    "late_edit": memory.late_edit,
    "two_forwards": history.two_forwards,
    "accumulation": long_runs.accumulation,
    "kept_graph": long_runs.kept_graph,
    "random_state": long_runs.random_state,
    "registration": lifecycle.registration,
    "deepcopy": lifecycle.deep_copy,
    "state_dict": lifecycle.state_dict,
    "train_eval": lifecycle.train_eval,
    "settings": long_runs.settings,
    "derivative": derivatives.derivative,
    "frozen": upstream.frozen,
    "strides": memory.strides,
    "checkpoint": recomputation.checkpointing,
    "second_call": history.second_call,
    "optimizer_step": history.optimizer_step,
    "dead_weight": dead_weights.dead_weight,
    "double_backward": second_order.double_backward,
    "large_values": extremes.large_values,
    "large_offset": extremes.large_offset,
    "empty_rows": extremes.empty_rows,
    "broadcast": shapes.broadcast,
    "batch_of_one": shapes.batch_of_one,
    "new_shape": shapes.new_shape,
    "autocast": precision.autocast,
    "low_precision": precision.low_precision,
    "ragged": ragged.ragged,
    "compile": compilation.compiled,
}
GIVEN = ["reference", "causal", "independent", "segments"]  # These need an argument of `check`.
# What these find in a module that is all PyTorch's lies in its kernels, and not in their use.
OF_KERNELS = ["strides", "large_values", "large_offset", "empty_rows", "low_precision"]
AGAIN: dict[variants.Variant, list[str]] = {
    variants.trained: [
        *GIVEN, "derivative", "writes", "second_backward", "upstream", "late_edit",
        "two_forwards", "deepcopy", "state_dict", "train_eval", "frozen", "strides",
        "checkpoint", "double_backward", "broadcast",
    ],
    variants.training: ["derivative"],
    variants.enlarged: ["reference", "derivative"],
}  # fmt: skip


def schedule(names: Sequence[str]) -> list[tuple[str, variants.Variant | None]]:
    """Each probe on the caller's example, then some on varied ones, and compilation last."""
    jobs: list[tuple[str, variants.Variant | None]] = [(name, None) for name in names]
    jobs += [
        (name, variant) for variant, some in AGAIN.items() for name in some if name in names
    ]
    # A second derivative is worth trying only once the first is known to be right.
    return sorted(jobs, key=lambda job: (job[0] == "compile", job[0] == "double_backward"))
