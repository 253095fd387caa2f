"""The entry point: validate, run each probe, and put everything back."""

import logging
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any

import torch

from badgrad.checker.lab import Lab
from badgrad.checker.probes import PROBES
from badgrad.checker.report import Report, describe
from badgrad.checker.state import keeping_random_state
from badgrad.checker.subject import Results, Subject

QUIET_SECONDS = 10.0
LOG = logging.getLogger(__name__)  # Raising its level hides the progress.


def check(
    fn: Callable[..., Any],
    args: Any,
    kwargs: Mapping[str, Any] | None = None,
    *,
    reference: Callable[..., Any] | None = None,
    probes: Iterable[str] | None = None,
) -> Report:
    """Run `fn(*args, **kwargs)` under changes that must not matter, and report what did.

    Gradients are checked for parameters and arguments that require them. `reference` is called
    as `fn` is, and `probes` names the probes to run. Modules, arguments, gradients and random
    state are left as they were. If the plain call fails, RuntimeError is raised from its error.
    """
    args = (args,) if isinstance(args, torch.Tensor) else args
    validate(fn, args, kwargs, reference)
    names = choose(probes, reference)
    subject = Subject(fn, tuple(args), dict(kwargs or {}))
    with (
        keeping_random_state(),
        warnings.catch_warnings(action="ignore"),
        torch.inference_mode(False),
        torch.enable_grad(),
        ExitStack() as stances,
    ):
        try:
            subject.remember()
            lab = set_up(subject, reference, stances)
            subject.progress = progress(lab, names)
            given = "fn, args" + ", kwargs" * bool(kwargs)
            for name in names:
                extra = ", reference=reference" * (name == "reference")
                lab.probe, lab.call = name, f'badgrad.check({given}{extra}, probes=["{name}"])'
                run_probe(lab)
        finally:
            subject.restore()
    return summarise(lab, names)


def validate(fn: object, args: object, kwargs: object, reference: object) -> None:
    for name, value, valid, needed in (
        ("fn", fn, callable(fn), "a module or a callable"),
        ("args", args, isinstance(args, tuple | list), "a tuple of positional arguments"),
        ("kwargs", kwargs, isinstance(kwargs, Mapping | None), "a dict or None"),
        ("reference", reference, reference is None or callable(reference), "callable or None"),
    ):
        if not valid:
            raise TypeError(f"{name} must be {needed}, got {type(value).__name__}")


def choose(probes: Iterable[str] | None, reference: object) -> list[str]:
    if probes is None:
        return [name for name in PROBES if name != "reference" or reference is not None]
    wanted = [probes] if isinstance(probes, str) else list(probes)
    if not wanted or set(wanted) - set(PROBES):
        raise ValueError(f"probes must name some of {', '.join(PROBES)}; got {wanted}")
    return [name for name in PROBES if name in wanted]


def first_run(subject: Subject, stances: ExitStack) -> Results:
    """Run compiled code eagerly from here on, or probes would use up its recompilations."""
    stances.enter_context(torch.compiler.set_stance("force_eager"))
    try:
        return subject.first_run()
    except Exception:
        if "_higher_order_ops" not in traceback.format_exc():
            raise
    stances.close()  # torch.cond and its kin cannot run without the compiler.
    return subject.first_run()


def set_up(subject: Subject, reference: object, stances: ExitStack) -> Lab:
    try:
        first = first_run(subject, stances)
        lab = Lab(subject, first, reference)
    except Exception as error:
        raise RuntimeError(
            f"The plain call of fn, or its backward, fails before any probe: {describe(error)}"
        ) from error
    if not any(name.startswith("output") for name in first):
        raise ValueError(
            "fn must return a tensor, or tuples, lists, dicts or dataclasses that hold one; "
            "got no tensor"
        )
    return lab


def run_probe(lab: Lab) -> None:
    with lab.trying(""):
        if lab.interpreted and lab.dtype == torch.bfloat16 and lab.probe != "writes":
            lab.skip("Triton's interpreter cannot compute in bfloat16")
            return
        PROBES[lab.probe](lab)
        if lab.unrepeatable and lab.probe != "writes":
            lab.skip(f"{lab.unrepeatable[0]} differs between equal, seeded runs")


def progress(lab: Lab, names: list[str]) -> Callable[[], None]:
    """Name each probe on standard error, once the run has become a long one."""
    start, shown = time.monotonic(), set()

    def show() -> None:
        is_long = time.monotonic() - start > QUIET_SECONDS
        if is_long and lab.probe not in shown and LOG.isEnabledFor(logging.WARNING):
            shown.add(lab.probe)
            place = f"{names.index(lab.probe) + 1} of {len(names)}"
            print(f"badgrad.check: {lab.probe} ({place})", file=sys.stderr, flush=True)

    return show


def summarise(lab: Lab, names: list[str]) -> Report:
    not_checked = {
        probe: "; ".join(
            f"{reason} ({', '.join(triggers)})" if triggers else reason
            for reason, triggers in reasons.items()
        )
        for probe, reasons in lab.skipped.items()
    }
    unsettled = {finding.probe for finding in lab.findings} | set(not_checked)
    return Report(lab.findings, not_checked, [name for name in names if name not in unsettled])
