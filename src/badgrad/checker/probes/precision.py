"""Half precision may cost what rounding the inputs and weights costs, and not much more."""

from collections.abc import Callable

import torch

from badgrad.checker.baseline import Baseline, UndecidedError
from badgrad.checker.influence import KINKED, ROUNDED, SELECTED
from badgrad.checker.state import overwrite
from badgrad.checker.subject import GRADIENT, Call, Results, Tensors
from badgrad.checker.tensors import distance, is_real, jitter, norm, relative

Run = Callable[[Tensors], Results]
TINY = 2.0**-26  # Scaling by it is exact in bfloat16, and takes 1 to 0 in float16.


def autocasting(base: Baseline, call: Call) -> Call:
    def wrapped(inputs: Tensors) -> Tensors:
        with torch.autocast(base.device, base.half_dtype()):
            return call(inputs)

    return wrapped


def cast(tensors: Tensors, dtype: torch.dtype) -> Tensors:
    return {name: t.detach().to(dtype) if is_real(t) else t for name, t in tensors.items()}


def run_in(base: Baseline, values: Tensors, *dtypes: torch.dtype, shake: str = "") -> Results:
    """Run with inputs, weights and buffers cast to each dtype in turn, and then jittered."""
    subject, size = base.subject, torch.finfo(torch.bfloat16).eps / 4
    subject.reset()
    for dtype in dtypes:
        values = cast(values, dtype)
        for tensor in subject.state.held():
            if is_real(tensor) and tensor.is_leaf:
                tensor.data = tensor.data.to(dtype)
    if shake:
        values = {name: jitter(t.detach(), size, shake + name) for name, t in values.items()}
        for name, weight in subject.weights.items():
            overwrite(weight, jitter(weight.detach(), size, shake + name))
    forward = subject.forward(values)
    upstream = subject.upstream(forward)
    if shake:
        upstream = {n: jitter(g, size, shake + n) for n, g in upstream.items()}
    return subject.finish(forward, upstream)


def unexplained(
    base: Baseline, got: Results, want: Results, shaken: list[Results]
) -> dict[str, float]:
    errors = {}
    base.count(want)
    for name, expected in want.items():
        floor = 0.15 if base.reaches(ROUNDED, name) else 0.015
        if base.reaches(SELECTED, name) or (base.reaches(KINKED, name) and GRADIENT in name):
            floor = 0.5  # One rounding can choose another expert, or switch a gradient off.
        spread = max((distance(other[name], expected) for other in shaken), default=0.0)
        few = expected is not None and expected.numel() < 16  # Its spread is a poor estimate.
        margin = 8 if few else 4
        rounding = max(floor * norm(expected), base.rounding_error(name, want, floor))
        allowed = max(rounding, margin * spread)
        if name in got and distance(got[name], expected) > allowed:
            errors[name] = relative(got[name], expected)
    return errors


def excess_at(
    base: Baseline, narrow: Run, dtypes: tuple[torch.dtype, ...], values: Tensors
) -> dict[str, float]:
    got, want = narrow(values), run_in(base, values, *dtypes)
    shaken: list[Results] = []
    while (errors := unexplained(base, got, want, shaken)) and len(shaken) < 3:
        shaken.append(run_in(base, values, *dtypes, shake=f"shake {len(shaken)}"))
    return errors


def excess(base: Baseline, narrow: Run, dtypes: tuple[torch.dtype, ...]) -> dict[str, float]:
    """Errors that rounding does not explain, on two inputs, since one may sit on a tie."""
    first = excess_at(base, narrow, dtypes, base.subject.values)
    second = excess_at(base, narrow, dtypes, base.other_values()) if first else {}
    errors = {name: error for name, error in first.items() if name in second}
    base.need_same_draws(errors)
    return errors


def note_interpreter(base: Baseline) -> None:
    if base.interpreted:
        base.give_up(
            "Triton's interpreter cannot compute in bfloat16, so only float16 was tried"
        )


def cured_by_autocast_backward(base: Baseline, errors: dict[str, float]) -> dict[str, float]:
    """The errors that go when backward is autocast too, which no tie in forward explains."""
    base.subject.reset()
    try:
        with torch.autocast(base.device, base.half_dtype()):
            got = base.subject.step()
    except RuntimeError:  # Not every backward can run under autocast.
        return {}
    return {n: e for n, e in errors.items() if relative(got[n], base.plain[n]) < e / 4}


def underflow(base: Baseline, call: Call) -> dict[str, float]:
    """The gradients that do not shrink in proportion to a tiny incoming one."""
    subject, runs = base.subject, []
    for scale in TINY, 1.0:
        forward = subject.start(call=call)
        subject.backward(forward, {n: g * scale for n, g in subject.upstream(forward).items()})
        gradients = subject.take_gradients(forward)
        runs.append({n: None if g is None else g / scale for n, g in gradients.items()})
    return base.differences(runs[0], runs[1], floor=0.25)


def autocast(base: Baseline) -> None:
    subject = base.subject
    note_interpreter(base)
    mismatch = "Forward is autocast and backward is not. Use torch.amp.custom_fwd/bwd."

    def narrow(values: Tensors) -> Results:
        forward = subject.start(values, call=autocasting(base, subject.call))
        try:
            return subject.finish(forward)
        except NotImplementedError:
            raise
        except Exception as error:
            base.crashed("backward", error, mismatch, "autocast-custom-function")
            raise UndecidedError("values were not compared, because backward raises") from error

    with base.trying(f"forward runs under autocast to {base.half_dtype()}"):
        errors = excess_at(base, narrow, (), subject.values)
        if errors and (cured := cured_by_autocast_backward(base, errors)):
            base.found(cured, mismatch, "autocast-custom-function")
        elif errors:
            cause = "Autocast rounds something that needs float32, such as positions or angles."
            base.found(excess(base, narrow, ()), cause, "rope-in-bf16")
        if torch.float16 not in (base.half_dtype(), base.dtype):
            base.trigger += f", and the incoming gradient is scaled by {TINY:.2g}"
            errors = underflow(base, autocasting(base, subject.call))
            if errors and not underflow(base, subject.call):
                cause = "Gradients pass through float16. Cast to autocast's own dtype."
                base.found(errors, cause, "autocast-custom-function")


def rounded_buffers(base: Baseline, half: torch.dtype) -> Tensors:
    """The buffers whose values a cast to `half` would change."""
    return {
        name: buffer
        for name, buffer in base.subject.buffers().items()
        if is_real(buffer) and distance(buffer.to(half), buffer)
    }


def buffer_rounding(base: Baseline, half: torch.dtype) -> None:
    subject = base.subject

    def narrow(values: Tensors) -> Results:
        subject.reset()
        for buffer in rounded_buffers(base, half).values():
            overwrite(buffer, buffer.to(half))
        return subject.step(values)

    subject.reset()
    exposed = rounded_buffers(base, half)
    if not exposed or not (errors := excess(base, narrow, ())):
        return
    # A module may shield its buffers from the cast, so make the real one.
    subject.reset()
    with subject.user_code():
        for module in subject.roots():
            module.to(half)
    names = [n for n, t in subject.buffers().items() if n in exposed and t.dtype == half]
    subject.reset()
    if names:
        cause = f"A buffer needs float32, as rotary frequencies do. Look at {names[0]}."
        base.found(errors, cause, "rope-in-bf16")


def low_precision(base: Baseline) -> None:
    note_interpreter(base)
    half = torch.float16 if base.dtype == torch.float16 else base.half_dtype()
    with base.trying(f"buffers are rounded, as by module.to({half})"):
        buffer_rounding(base, half)
    with base.trying(f"{half} is compared with float32 on the same values"):
        errors = excess(base, lambda values: run_in(base, values, half), (half, torch.float32))
        # A few roundings in a row cost a gradient this much, with no fault in the code.
        errors = {n: e for n, e in errors.items() if GRADIENT not in n or e > 0.05}
        cause = "A sum or an intermediate is kept in half precision. Use float32."
        base.found(errors, cause, "autocast")
