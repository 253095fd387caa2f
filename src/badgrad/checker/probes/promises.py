"""What the caller promises: that some positions of the output ignore some of the input."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from operator import index
from typing import Any

import torch
from torch import Tensor

from badgrad.checker.baseline import Baseline, UndecidedError
from badgrad.checker.influence import ROUNDED
from badgrad.checker.subject import GRADIENT, Results, Tensors, outputs_of
from badgrad.checker.tensors import has_nan, is_real, is_signed, noise_like, norm, rms

MOST_CUTS = 6
FLOOR = {ROUNDED: 0.1}  # A scale that all positions share moves with any of them.


def validate_promises(
    values: Tensors, causal: Any, independent: Any, segments: Any
) -> dict[str, Any]:
    stated = {"causal": causal, "independent": independent, "segments": segments}
    stated = {name: promise for name, promise in stated.items() if promise is not None}
    shape = next((tuple(tensor.shape) for tensor in values.values()), ())
    for name, dim in stated.items():
        if name == "segments":
            try:
                dim, lengths = dim[0], [index(length) for length in dim[1]]
            except (TypeError, IndexError):
                raise TypeError(f"segments must be (dim, lengths), got {segments!r}") from None
            stated[name] = dim, lengths
        if type(dim) is not int:
            raise TypeError(f"{name} must name a dimension, such as 1; got {dim!r}")
        if not -len(shape) <= dim < len(shape):
            raise ValueError(
                f"{name} names dimension {dim}, and the first tensor has shape {shape}"
            )
        if name == "segments" and (sum(lengths) != shape[dim] or min(lengths, default=0) < 0):
            raise ValueError(
                f"the lengths of segments must add up to {shape[dim]}, got {lengths}"
            )
    return stated


def causal(base: Baseline) -> None:
    promise = Promise(base, "causal", "An output depends on a later position.")
    for start in spread(range(1, promise.size)):
        promise.change(start, promise.size)


def independent(base: Baseline) -> None:
    cause = "Samples are mixed: by a view that needs a transpose, or a statistic of the batch."
    promise = Promise(base, "independent", cause)
    for sample in spread(range(promise.size)):
        promise.change(sample, sample + 1)


def segments(base: Baseline) -> None:
    cause = "Attention, a convolution or a recurrent state crosses from one segment to another."
    promise = Promise(base, "segments", cause)
    spans = [span for span in promise.spans if span[0] < span[1]]
    if len(spans) < 2:
        raise UndecidedError("there is only one segment")
    for start, stop in spread(spans):
        promise.change(start, stop)


def spread(items: Sequence[Any]) -> list[Any]:
    last = len(items) - 1
    return [items[i] for i in sorted({k * last // (MOST_CUTS - 1) for k in range(MOST_CUTS)})]


class Promise:
    def __init__(self, base: Baseline, name: str, cause: str) -> None:
        if name not in base.given:
            raise UndecidedError(f"{name}= was not given")
        self.base, self.cause, values = base, cause, base.subject.values
        self.chapter = "packed-sequence-leak" if name == "segments" else None
        self.dim: int
        self.dim, lengths = base.given[name] if name == "segments" else (base.given[name], [])
        self.first = next(iter(values.values()))
        self.size = self.first.shape[self.dim]
        self.spans = [*pairwise(accumulate([0, *lengths]))]
        if self.size < 2:
            raise UndecidedError("the example has only one position along that dimension")
        self.inputs = {n: d for n, t in values.items() if (d := self.input_dim(t)) is not None}
        self.outputs = self.output_dims()

    def lines_up(self, tensor: Tensor) -> bool:
        end = self.dim % self.first.ndim + 1
        if tensor.ndim < end or tensor.shape[end - 1] != self.size:
            return False
        return all(tensor.shape[dim] in (self.first.shape[dim], 1) for dim in range(end))

    def only_dim(self, tensor: Tensor) -> int | None:
        return tensor.shape.index(self.size) if tensor.shape.count(self.size) == 1 else None

    def input_dim(self, tensor: Tensor) -> int | None:
        if tensor.layout != torch.strided:
            return None
        dim, unique = self.dim % self.first.ndim, self.only_dim(self.first) is not None
        if tensor is self.first:
            return dim
        if unique and tensor.shape.count(self.size) > 1:
            return None  # A square mask may be what keeps the promise.
        # A weight may have the size by chance. It would lack the example's leading sizes.
        may_be_a_weight = tensor.requires_grad and tensor.ndim != self.first.ndim
        if self.lines_up(tensor) and (unique or not may_be_a_weight):
            return dim
        is_mask = not is_real(tensor) or not (tensor.requires_grad or is_signed(tensor))
        return self.only_dim(tensor) if unique and is_mask else None

    def output_dims(self) -> dict[str, int]:
        outputs = outputs_of(self.base.plain)
        dim = self.dim % self.first.ndim
        if found := {name: dim for name, tensor in outputs.items() if self.lines_up(tensor)}:
            return found
        for name, tensor in outputs.items():
            has_dim = -tensor.ndim <= self.dim < tensor.ndim
            fits = has_dim and tensor.shape[self.dim] == self.size
            if (at := self.dim if fits else self.only_dim(tensor)) is not None:
                return {name: at}
        raise UndecidedError(f"no output has a dimension of size {self.size}")

    def change(self, start: int, stop: int) -> None:
        """Whatever happens at these positions, the others stay as they are."""
        base = self.base
        where = f"position {start}" + (f" to {stop - 1}" if stop > start + 1 else "")
        kept = [i for i in range(self.size) if not start <= i < stop]
        for name, dim in self.inputs.items():
            tensor = base.subject.values[name].detach()
            if self.is_structure(tensor, dim):
                continue
            trigger = f"{name} is changed at {where} of dimension {dim}"
            for changed in others(tensor, dim, start, stop):
                with base.varying(f"{trigger}, and other positions move"):
                    self.compare(base.subject.start({name: changed}).outputs, kept)
        with base.varying(f"the loss leaves out {where}, which gets a gradient all the same"):
            if not base.ledger.is_settled():
                self.backward_leak(start, stop)

    def compare(self, got: Tensors, kept: list[int]) -> None:
        want = self.select(self.base.plain)
        is_spoilt = any(has_nan(got[name]) > has_nan(t) for name, t in want.items())
        if not is_spoilt and all(got[name].shape == t.shape for name, t in want.items()):
            pair = self.select(got, kept), self.select(want, kept)
            self.base.compare(*pair, cause=self.cause, chapter=self.chapter, floor=FLOOR)

    def select(self, results: Results | Tensors, kept: list[int] | None = None) -> Tensors:
        positions = torch.tensor([*range(self.size)] if kept is None else kept)
        return {
            name: tensor.detach().index_select(dim, positions.to(tensor.device))
            for name, dim in self.outputs.items()
            if (tensor := results[name]) is not None
        }

    def is_structure(self, tensor: Tensor, dim: int) -> bool:
        """Document numbers, positions and boundary flags say where the segments are."""
        if not self.spans or tensor is self.first or tensor.requires_grad or is_signed(tensor):
            return False
        parts = [tensor.double().narrow(dim, a, b - a) for a, b in self.spans if a < b]
        steps = torch.cat([part.diff(dim=dim) for part in parts], dim)
        starts = torch.cat([part.narrow(dim, 0, 1) for part in parts], dim)
        if not steps.any():
            return bool(starts.diff(dim=dim).any())
        whole = not is_real(tensor) or bool((tensor == tensor.round()).all())
        # A flag marks the start of every segment, or of every one but the first.
        flags = starts.numel(), starts.numel() - starts.numel() // len(parts)
        return bool((steps == 1).all()) or (whole and int(steps.count_nonzero()) in flags)

    def backward_leak(self, start: int, stop: int) -> None:
        base, subject = self.base, self.base.subject
        forward = subject.start()
        upstream = {n: g for n, g in subject.upstream(forward).items() if n in self.outputs}
        for name, gradient in upstream.items():
            gradient.narrow(self.outputs[name], start, stop - start).zero_()
        results, errors = subject.finish(forward, upstream), {}
        for name, dim in self.inputs.items():
            if (whole := results.get(key := GRADIENT + name)) is not None:
                leak = norm(whole.narrow(dim, start, stop - start))
                allowed = 10 * base.floor(key, FLOOR) * norm(base.plain[key])
                if leak > allowed + 6 * base.noise[key] + base.rounding_error(key, base.plain):
                    errors[key] = leak / norm(whole)
        self.base.found(errors, self.cause, self.chapter)


def others(tensor: Tensor, dim: int, start: int, stop: int) -> list[Tensor]:
    """Copies that differ between `start` and `stop`, with values of the kind that it holds."""
    kinds = tensor.unique() if not tensor.is_complex() else tensor.flatten()
    if is_signed(tensor) or tensor.is_complex():
        peak = tensor.abs().max()  # Beyond it, so that a maximum over positions changes too.
        sources = [tensor.flip(-1) * -0.7 + rms(tensor) * noise_like(tensor, "other") / 2]
        sources += [tensor * 0 + 1.5 * peak * noise_like(tensor, "peak").sgn()]
    elif is_real(tensor) and (tensor.requires_grad or (kinds != kinds.round()).any()):
        sources = [(tensor + (not tensor.any())) * noise_like(tensor, "other").sigmoid()]
    elif len(kinds) > 1 or kinds.item() in (0, 1):
        kinds = kinds if len(kinds) > 1 else torch.tensor([0, 1]).to(tensor)
        places = torch.searchsorted(kinds.double(), tensor.double().contiguous())
        sources = [kinds[(places + 1) % len(kinds)]]
        # A mask is also flipped in its later half alone, which leaves no row empty.
        late = torch.arange(tensor.shape[-1], device=tensor.device) >= tensor.shape[-1] // 2
        if len(kinds) == 2:
            sources.append(torch.where(late, sources[0], tensor))
    else:
        sources = [tensor - 1] if kinds.item() > 1 else []
    copies = [tensor.clone() for _ in sources]
    for copy, source in zip(copies, sources, strict=True):
        copy.narrow(dim, start, stop - start).copy_(source.narrow(dim, start, stop - start))
    return [copy for copy in copies if not torch.equal(copy, tensor)]
