"""Inputs that a long run meets sooner or later: large, far from zero, masked or empty."""

import math
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import multi_head_attention_forward

from badgrad.checker.baseline import Baseline, NotApplicableError
from badgrad.checker.influence import ROUNDED
from badgrad.checker.modes import EMPTY, Fill, Mode
from badgrad.checker.probes.precision import run_in
from badgrad.checker.resizing import is_index
from badgrad.checker.subject import GRADIENT, Results, Tensors, outputs_of
from badgrad.checker.tensors import (
    as_float64,
    has_nan,
    is_dense,
    is_signed,
    noise_like,
    relative,
    rms,
)
from badgrad.checker.variants import with_peak
from badgrad.measure.nested import tensors_in

PEAK = 256.0  # exp overflows float32 at 89.
# A value inside the code, such as a mean times a small factor, may need far larger inputs.
FAR_PEAK = 2.0**16
MASKS = "nan-through-masks"
NO_ACTIVATION = "no argument has values of both signs, as activations do"
BOUNDED = {
    "acos", "asin", "atanh", "acosh", "erfinv", "logit", "log", "log1p", "log2", "log10",
    "sqrt", "rsqrt", "pow", "xlogy", "linalg_cholesky_ex",
}  # fmt: skip


class Origin(Mode):
    """Where the first NaN was made, and whether a square overflowed."""

    op, stock, overflowed = "", False, False

    def after(self, name: str, args: Any, result: Any) -> None:
        # `full` makes a NaN only on request, as for the gaps around the checker's inputs.
        if name in (*EMPTY, "full") or not isinstance(result, Tensor) or not is_dense(result):
            return
        self.overflowed |= name in ("pow", "mul") and bool(result.isinf().any())
        inputs = (t for t in tensors_in(args) if t is not result and is_dense(t))
        if not self.op and has_nan(result) and not any(map(has_nan, inputs)):
            frames = [frame for frame, _ in traceback.walk_stack(None)]
            self.op = name
            self.stock = name.startswith("nll_loss") or any(
                frame.f_code is multi_head_attention_forward.__code__ for frame in frames
            )


def is_finite(tensor: Tensor | None) -> bool:
    return tensor is None or bool(as_float64(tensor).isfinite().all())


def newly_non_finite(base: Baseline, results: Results) -> list[str]:
    """What was finite on the caller's example, and no longer is."""
    names = [name for name in results if name in base.plain and is_finite(base.plain[name])]
    base.count({name: base.plain[name] for name in names})
    return [name for name in names if not is_finite(results[name])]


def finite(base: Baseline) -> None:
    subject = base.subject
    if any(map(has_nan, (subject.values | subject.weights).values())):
        raise NotApplicableError("the example itself holds NaN")
    outputs = outputs_of(base.plain)
    base.count(outputs)
    with base.trying("a plain call, on values that hold no NaN"):
        cause = (
            "0 / 0, inf - inf or 0 * inf, as in a mean or a softmax of nothing. Or a log, a "
            "root or a fractional power of a negative number."
        )
        base.found({name: math.inf for name, t in outputs.items() if has_nan(t)}, cause, MASKS)


def activations(base: Baseline, admits: Callable[[Tensor], bool] = is_signed) -> list[Tensors]:
    """Each signed argument, and then all of them together."""
    signed = {name: t.detach() for name, t in base.subject.values.items() if admits(t)}
    if base.subject.kernels.launches:  # There is no telling why a kernel made a NaN.
        signed = {name: t for name, t in signed.items() if t.abs().max() > 1}
    if not signed:
        raise NotApplicableError(NO_ACTIVATION)
    alone = [{name: tensor} for name, tensor in signed.items()][:4]
    return [*alone, signed] if len(signed) > 1 else alone


def is_unbounded(tensor: Tensor) -> bool:
    """Activations, or the logarithms of probabilities."""
    is_negative = is_dense(tensor) and tensor.isfinite().all() and tensor.max() < 0
    return is_signed(tensor) or bool(is_negative and (tensor != tensor.round()).any())


def spread_out(tensor: Tensor, peak: float) -> Tensor:
    """Among the logarithms of probabilities, each row's likeliest stays as likely."""
    top = 0 if is_signed(tensor) else tensor.amax(-1, keepdim=True)
    return (top + with_peak(tensor - top, peak)).nan_to_num(-peak)


def large_values(base: Baseline) -> None:
    for group in activations(base, is_unbounded):
        names, signed = ", ".join(group), all(map(is_signed, group.values()))
        with base.varying(f"{names} scaled up"):
            overflow(base, group, spread_out, [PEAK, FAR_PEAK], least=2)
            if all(tensor.dtype == torch.float16 for tensor in group.values()):
                silent_overflow(base, group)
        if signed:
            with base.varying(f"{names} negated and scaled up"):
                overflow(base, group, lambda t, peak: -with_peak(t, peak), [FAR_PEAK], least=2)
            with base.varying(f"{names} moved below zero"):
                overflow(base, group, Tensor.sub, [PEAK], least=80)  # Where exp underflows.


def overflow(
    base: Baseline,
    group: Tensors,
    move: Callable[[Tensor, float], Tensor],
    peaks: list[float],
    least: float,
) -> None:
    """A failure below the size `least` marks the edge of a domain, and is no overflow."""
    subject = base.subject
    widen = [torch.float32] if any(t.dtype == torch.float16 for t in group.values()) else []
    if base.dtype == torch.float16 and not widen:
        raise NotApplicableError("the code casts to float16, whose range is its own choice")

    def run(peak: float) -> Results:
        moved = {name: move(t.float() if widen else t, peak) for name, t in group.items()}
        return run_in(base, subject.values | moved, *widen)

    if base.ledger.is_settled():
        return
    for high in peaks:
        if names := newly_non_finite(base, run(high)):
            break
    else:
        return
    low, last = min(least, *(float(t.abs().max()) for t in group.values())), None
    for _ in range(8):
        middle = math.sqrt(low * high)
        if newly_non_finite(base, results := run(middle)):
            high = middle
        else:
            low, last = middle, results
    with Fill(poison=False), Origin() as origin:
        run(high)
    # The true result may itself be too large, or the input outside a function's domain.
    is_modest = last is not None and all(rms(t) < 1e12 for t in last.values())
    if origin.op not in BOUNDED and high > least and is_modest:
        cause = (
            "An intermediate overflows or underflows, although the result is of modest size. "
            "Subtract the maximum before exp, or use a stable form such as logsigmoid."
        )
        detail = f"it holds NaN or infinity once they reach {high:.0f}"
        base.found(dict.fromkeys(names, math.inf), cause, "autocast", detail)


def silent_overflow(base: Baseline, group: Tensors) -> None:
    values = base.subject.values | {name: with_peak(t, 2 * PEAK) for name, t in group.items()}
    with Origin() as origin:
        got = run_in(base, values)
    want = run_in(base, values, torch.float32)
    errors = {n: relative(got[n], want[n]) for n in outputs_of(got) if origin.overflowed}
    cause = "A square overflows float16, and its infinity ends as zero. Square in float32."
    base.found({n: e for n, e in errors.items() if 0.3 < e < math.inf}, cause, "fp16-overflow")


def large_offset(base: Baseline) -> None:
    for group in activations(base):
        outputs = [
            name
            for name, tensor in outputs_of(base.plain).items()
            if is_dense(tensor) and base.precision(name) in (torch.float32, torch.float64)
            if not base.reaches(ROUNDED, name) and name not in base.unrepeatable
        ]
        if not outputs:
            raise NotApplicableError("half precision and rounding cannot carry a large offset")
        with base.varying(f"{', '.join(group)} moved from zero by about 1000 times its spread"):
            errors = noisy(base, group, outputs, 1000)
            for offset in 1150, 1300:  # A tie that tips once is no cancellation.
                errors = noisy(base, group, list(errors), offset) if errors else {}
            if errors and not noisy(base, group, list(errors), 0):
                cause = (
                    "Two large terms cancel, as in mean(x * x) - mean(x)**2. Subtract the mean "
                    "first."
                )
                base.found(errors, cause, "autocast")


def noisy(
    base: Baseline, group: Tensors, outputs: list[str], offset: float
) -> dict[str, float]:
    """The outputs that a tiny change of the input moves far more than their slope explains."""
    spread = max(map(rms, group.values()))  # One for all, so that their differences stay.

    def run(step: float) -> Tensors:
        base.subject.reset()
        values = {
            n: (t + spread * (offset + step * noise_like(t, n))).to(t.dtype)
            for n, t in group.items()
        }
        return {n: as_float64(t) for n, t in base.subject.forward(values).outputs.items()}

    step = 2e-3
    centre, up, down, far_up, far_down = (run(k * step) for k in (0, 1, -1, 16, -16))
    errors = {}
    for name in outputs:
        if len({run[name].shape for run in (centre, up, down, far_up, far_down)}) > 1:
            continue
        base.count({name: centre[name]})
        noise = upper_quartile(up[name] + down[name] - 2 * centre[name])
        size = upper_quartile(centre[name] - centre[name].nanmedian()) or rms(centre[name])
        explained = upper_quartile(far_up[name] - far_down[name]) / 8 + 4e-6 * rms(centre[name])
        if size and noise > max(explained, 2e-3 * size):
            errors[name] = noise / size
    return errors


def upper_quartile(tensor: Tensor) -> float:
    """Of the magnitudes. A mean would be swamped by the few rows whose variance became zero."""
    return float(tensor.abs().flatten().kthvalue(math.ceil(0.75 * tensor.numel())).values)


def empty_rows(base: Baseline) -> None:
    base.verdict.lacks = "no argument has rows to mask or to empty"
    cause = (
        "A softmax, a mean or a square root of nothing gives 0 / 0. Padding brings such rows, "
        "and their NaN reaches the weights even if the loss leaves them out."
    )
    for name, tensor in base.subject.values.items():
        for label, values, forward_may_fail in emptied(base, tensor.detach()):
            with base.varying(f"in {name}, {label}"):
                # The true gradient at zero may be finite, and too large for float16.
                is_half = base.dtype == torch.float16 and is_signed(tensor)
                widen = [torch.float32] if is_half else []
                with Fill(poison=False), Origin() as origin:
                    results = run_in(base, base.subject.values | {name: values}, *widen)
                spoilt = newly_non_finite(base, results)
                names = [n for n in spoilt if GRADIENT in n or has_nan(results[n])]
                in_forward = not all(map(is_finite, outputs_of(results).values()))
                if not (forward_may_fail and in_forward) and not base.ledger.is_settled():
                    errors = dict.fromkeys(names, math.inf)
                    base.found(errors, cause, MASKS, in_pytorch=origin.stock)


def emptied(base: Baseline, tensor: Tensor) -> Iterator[tuple[str, Tensor, bool]]:
    """Each with whether the code must first show, by a finite output, that it takes it."""
    if tensor.layout != torch.strided or tensor.numel() < 2 or tensor.is_complex():
        return
    last_row = (-1,) * (tensor.ndim - 1)

    def with_row(row: Any, value: float) -> Tensor:
        changed = tensor.clone()
        changed[row] = value
        return changed

    kinds = set(tensor.double().unique().tolist())
    if is_signed(tensor):
        yield "one row is all zeros", with_row(last_row, 0), True
    elif tensor.requires_grad:
        return
    elif kinds <= {0, 1} or (max(kinds) == 0 and len(kinds) == 2 and min(kinds) <= -1e4):
        if tensor.ndim < 2 or tensor.numel() == tensor.shape[-1] or is_triangle(tensor):
            return
        pair = {0, 1} if kinds <= {0, 1} else kinds
        for value in pair:
            all_but_first = with_row((*last_row, slice(1, None)), value)
            yield "one row keeps only its first position", all_but_first, False
            yield "one row is wholly masked", with_row(last_row, value), False
    elif is_index(tensor):
        sizes = {size for t in base.subject.values.values() for size in t.shape[1:]}
        lowest = int(tensor.min())
        if -100 in kinds:
            is_the_only_row = tensor.numel() == tensor.shape[-1]
            yield "one row's labels are all ignored", with_row(last_row, -100), is_the_only_row
        elif tensor.ndim == 1 and lowest > 0 and max(kinds) in sizes:
            yield "one length is zero", with_row(int(tensor.argmin()), 0), False
        elif tensor.ndim == 1 and lowest == 0 and (tensor.diff() > 0).all() and len(tensor) > 2:
            yield "one segment is empty", with_row(1, 0), False
        elif 1 < len(kinds) < tensor.numel() and lowest >= 0:
            yield f"no element is {lowest}", with_row(tensor == lowest, sorted(kinds)[1]), False


def is_triangle(mask: Tensor) -> bool:
    """A causal mask never has an empty row."""
    corner = torch.ones(mask.shape[-2:], dtype=torch.bool, device=mask.device).tril()
    square = mask.shape[-1] == mask.shape[-2]
    return square and any(bool((mask.bool() == shape).all()) for shape in (corner, ~corner))
