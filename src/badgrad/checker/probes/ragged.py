"""At a size that no block divides, the tail must count, and the padding must not."""

import math
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

from torch import Tensor

from badgrad.checker.baseline import Baseline
from badgrad.checker.influence import ROUNDED, SELECTED
from badgrad.checker.modes import Mode, OverAllocate
from badgrad.checker.probes import derivatives, memory
from badgrad.checker.probes.reference import reference
from badgrad.checker.probes.shapes import NO_SIZE, follows_the_size
from badgrad.checker.resizing import Resize, resizes
from badgrad.checker.subject import GRADIENT, Tensors, copies
from badgrad.checker.tensors import as_float64, has_nan, is_dense, is_signed, norm, rms
from badgrad.checker.variants import varied

PADDING_COUNTS = (
    "Lanes past the end of the row enter a sum, or a mean is divided by the block's size. Mask "
    "them again after each change, and divide by the row's length."
)


def ragged(base: Baseline) -> None:
    base.verdict.lacks = NO_SIZE
    idle_lanes(base)
    for resize in resizes(base.subject):
        label = f"size {resize.old} becomes {resize.new}"
        with base.varying(label):
            if not base.ledger.is_settled() and follows_the_size(base, resize):
                # Off zero, since a padded lane that holds zero is otherwise near the mean.
                values = {n: shifted(t) for n, t in resize.values().items()}
                if variant := varied(base, label, values, resize.shrink_state):
                    try_ragged(base, variant, resize)


def shifted(tensor: Tensor) -> Tensor:
    is_activation = is_signed(tensor) and tensor.ndim > 1 and tensor.abs().max() > 1
    return tensor.detach() + rms(tensor) if is_activation else tensor.detach()


def try_ragged(base: Baseline, variant: Baseline, resize: Resize) -> None:
    probes = [memory.bounds, memory.uninitialised]
    if not any(map(has_nan, variant.plain.values())):
        probes += [reference] if "reference" in base.given else []
        probes += [derivatives.derivative] if base.has_own_backward else []
        across_sizes = lost_invariance, lost_tail, jump_at_a_block
        probes += [*(partial(probe, base, resize) for probe in across_sizes), idle_lanes]
    for probe in probes:
        with variant.varying(""):
            if not base.ledger.is_settled():
                probe(variant)
    base.count(variant.plain)


def lost_invariance(base: Baseline, resize: Resize, variant: Baseline) -> None:
    """What ignores an offset at one width, as a norm or a softmax does, does so at any."""
    if any(tensor.ndim > 1 for tensor in resize.state()):
        return
    for name, tensor in base.subject.values.items():
        if shifted(tensor).equal(tensor) or resize.old not in tensor.shape:
            continue
        moved = []
        for each in base, variant:
            each.subject.reset()
            value = each.subject.values[name].detach() + rms(tensor)
            moved.append(each.differences(copies(each.subject.forward({name: value}).outputs)))
        before, now = moved
        errors = {n: e for n, e in now.items() if n not in before and e > 10 * base.floor(n)}
        detail = f"an offset of {name} matters, which did not before"
        variant.found(errors, PADDING_COUNTS, detail=detail)


def lost_tail(base: Baseline, resize: Resize, variant: Baseline) -> None:
    """Every element had a gradient, and now the last ones have none."""
    pairs = [(t, variant.plain.get(n)) for n, t in base.plain.items() if t is not None]
    if has_windows(base) or any(b is None or resize.shape(a) != b.shape for a, b in pairs):
        return
    for name in base.subject.values:
        before, after = base.plain.get(GRADIENT + name), variant.plain.get(GRADIENT + name)
        if before is None or after is None or not is_dense(before) or not before.all():
            continue
        for dim in [dim for dim, size in enumerate(before.shape) if size == resize.old]:
            if after.select(dim, 0).all() and not after.select(dim, -1).any():
                cause = "A loop runs over whole blocks only, and drops what is left over."
                detail = f"its last elements along dimension {dim} get no gradient"
                variant.found({GRADIENT + name: math.inf}, cause, detail=detail)


def has_windows(base: Baseline) -> bool:
    """A stride drops a tail by design, and makes a result move in steps with the size."""
    return any(part in op for op in base.ops for part in ("conv", "pool", "unfold", "im2col"))


def idle_lanes(base: Baseline) -> None:
    """Where one block covers a whole dimension, one twice as wide gives the same results."""
    subject, kernels = base.subject, base.subject.kernels
    if kernels.why_unseen and "reference" not in base.given:
        base.give_up(kernels.why_unseen)
    # A random kernel's offsets in a block may seed its draws.
    if kernels.why_unseen or not kernels.launches or base.random:
        return
    with patch.object(kernels, "is_padded", blocks := dict[int, bool]()):
        subject.run()
    for block in [size for size, is_padded in blocks.items() if is_padded]:
        doubled: dict[int, bool] = {}
        with (
            base.varying(f"a block of {block} with idle lanes becomes one of {2 * block}"),
            patch.multiple(kernels, doubled_block=block, is_padded=doubled, strays=[]),
            OverAllocate(),
        ):
            got = subject.run()
            # Or else that constant was no block's size, or was a stride too.
            if doubled.get(2 * block) and not kernels.strays:
                base.compare(got, cause=PADDING_COUNTS)


class Paddings(Mode):
    """The shapes before and after each pad."""

    def __init__(self) -> None:
        super().__init__()
        self.shapes: list[tuple[Any, Any]] = []

    def after(self, name: str, args: Any, result: Any) -> None:
        if name == "constant_pad_nd":
            self.shapes.append((args[0].shape, result.shape))

    def fills_one_block_with(self, other: "Paddings") -> bool:
        pairs = zip(self.shapes, other.shapes, strict=False)
        return any(ours[0] != theirs[0] and ours[1] == theirs[1] for ours, theirs in pairs)


def jump_at_a_block(base: Baseline, resize: Resize, variant: Baseline) -> None:
    """On rows of one repeated value, a result moves smoothly with their length.

    Just past a power of two, a new block begins that is nearly all padding.
    """
    subject, edge = base.subject, 2 ** ((resize.old - 2).bit_length() - 1)
    sizes = [replace(resize, new=size, repeats=True) for size in (edge - 2, edge, edge + 2)]
    is_rough = base.random or has_windows(base) or any(map(base.reaches, (SELECTED, ROUNDED)))
    can_tell = edge >= 8 and not is_rough and all(size.is_safe() for size in sizes)
    can_tell &= all(tensor.ndim < 2 for tensor in resize.state())

    def run(size: Resize) -> tuple[Tensors, Paddings]:
        subject.reset()
        values = {name: shifted(tensor) for name, tensor in size.values().items()}
        size.shrink_state()
        with OverAllocate(), Paddings() as paddings:
            return copies(subject.forward(values).outputs), paddings

    if not can_tell and "constant_pad_nd" not in variant.ops:
        return
    runs = [*map(run, sizes if can_tell else [replace(resize, new=resize.old), resize])]
    if "reference" not in base.given and runs[-1][1].fills_one_block_with(runs[-2][1]):
        base.give_up(
            "it pads to a fixed size, and only a reference shows if the padding counts"
        )
    errors = {}
    for name in runs[0][0] if can_tell else ():
        outputs = [outputs[name] for outputs, _ in runs]
        # The first element along each dimension that follows the size.
        first = tuple(
            slice(a if a == b == c else 1)
            for a, b, c in zip(*(t.shape for t in outputs), strict=True)
        )
        below, at, above = (as_float64(tensor[first]) for tensor in outputs)
        jump, size = norm((above - at) - (at - below)), norm(at) + rms(base.plain[name])
        # Even a fourth power of the length bends less than this.
        if jump > 1.5 * norm(at - below) + 100 * base.floor(name) * size:
            errors[name] = jump / size
    variant.found(errors, PADDING_COUNTS, detail=f"it jumps from size {edge} to {edge + 2}")
