"""The entry point: run each probe while there is time, and put everything back."""

import logging
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch

from badgrad.checker.baseline import Baseline, UndecidedError
from badgrad.checker.blame import came_from_user_code
from badgrad.checker.budget import OUT_OF_TIME, Budget, OutOfTime
from badgrad.checker.ledger import Ledger
from badgrad.checker.modes import EMPTY
from badgrad.checker.options import allowance, choose, validate
from badgrad.checker.probes import OF_KERNELS, PROBES, schedule
from badgrad.checker.probes.promises import validate_promises
from badgrad.checker.process import (
    StepsAnOptimizer,
    sparing_optimizers,
    without_fast_paths,
)
from badgrad.checker.state import keeping_random_state
from badgrad.checker.subject import Results, Subject, outputs_of
from badgrad.checker.tensors import has_nan, has_values
from badgrad.checker.variants import Variant
from badgrad.measure.internals import compiler_switched
from badgrad.measure.quiet import without_warnings
from badgrad.measure.versions import HIGHER_ORDER_OPS, lack_of
from badgrad.report import Finding, Report, Verdict, describe, expectations

QUIET_SECONDS = 10.0
LOG = logging.getLogger(__name__)  # Raising its level hides the progress.
NO_BFLOAT16 = "Triton's interpreter cannot compute in bfloat16"


def check(
    fn: Callable[..., Any],
    args: Any,
    kwargs: Mapping[str, Any] | None = None,
    *,
    reference: Callable[..., Any] | None = None,
    probes: Iterable[str] | None = None,
    skip: Iterable[str] = (),
    causal: int | None = None,
    independent: int | None = None,
    segments: tuple[int, Sequence[int]] | None = None,
    expect: Iterable[str | tuple[str, str] | Finding] = (),
    strict: bool = False,
    seconds: float | None = None,
) -> Report:
    """Run `fn(*args, **kwargs)` under changes that must not matter, and report what did.

    Gradients are checked for parameters and arguments that require them. `reference` is called
    as `fn` is. `probes` names the probes to run, and `skip` those to leave out. `causal`,
    `independent` and `segments` are promises about a dimension of the first tensor and of the
    output. `expect` accepts findings, and `strict` fails whatever was not checked. `seconds` is
    the budget, by default 60, and a check that outlasts it is not ok.

    Modules, arguments, gradients and random state are left as they were. If the plain call
    fails, RuntimeError is raised from its error.
    """
    args = (args,) if isinstance(args, torch.Tensor) else args
    validate(fn, args, kwargs, reference)
    subject = Subject(fn, tuple(args), dict(kwargs or {}), Budget(allowance(seconds)))
    given = validate_promises(subject.values, causal, independent, segments)
    given |= {} if reference is None else {"reference": reference}
    names = choose(probes, skip, given)
    verdicts = {name: Verdict("the example offers nothing to try") for name in names}
    ledger = Ledger(verdicts, expectations(expect, PROBES))
    subject.progress = progress(subject.budget, ledger, names)
    with (
        keeping_random_state(),
        without_warnings(),
        torch.inference_mode(False),
        torch.enable_grad(),
        without_fast_paths(),
        sparing_optimizers(),
        subject.sparing_callers_graph(),
        subject.kernels.guarding(),
    ):
        try:
            subject.remember()
            with ExitStack() as stances, subject.budget.watching():
                run_all(subject, ledger, names, given, stances)
        except StepsAnOptimizer:
            raise ValueError(
                "fn steps an optimizer, so no two calls would be alike. Nothing was changed. "
                "Check a function that ends with the loss."
            ) from None
        finally:
            subject.restore()
    if not any(verdict.was_tried for verdict in verdicts.values()):
        ledger.shortfalls.append("No probe compared anything.")
    elif untried := [name for name in names if name in given and not verdicts[name].was_tried]:
        asked = ", ".join(untried)
        ledger.shortfalls.append(f"You asked for {asked}, and nothing was compared for it.")
    return Report("badgrad.check", verdicts, ledger.shortfalls, ledger.expect, strict)


def run_all(
    subject: Subject,
    ledger: Ledger,
    names: list[str],
    given: dict[str, Any],
    stances: ExitStack,
) -> None:
    pending = schedule(names)
    reason = f"the budget of {subject.budget.seconds:g} s ran out"
    try:
        base = set_up(subject, ledger, stances)
        base.given, ledger.of_pytorch = given, OF_KERNELS if base.is_all_stock() else ()
        if obstacle := why_not(base):
            ledger.shortfalls.append(f"{obstacle}.")
            reason = obstacle
        for name, variant in list(pending):
            if not obstacle or (name in ("finite", "writes") and variant is None):
                run_probe(base, name, variant)
                pending.remove((name, variant))
        if spoilt := [name for name, t in outputs_of(base.plain).items() if has_nan(t)]:
            known = (*subject.values.values(), *subject.weights.values())
            if not any(map(has_nan, known)):
                ledger.shortfalls.append(
                    f"{spoilt[0]} holds NaN, which hides what lies behind it."
                )
    except UndecidedError as lack:
        reason = str(lack)
    except OutOfTime:
        ledger.shortfalls.append(OUT_OF_TIME)
    if subject.budget.has_interrupted:
        ledger.shortfalls.append(OUT_OF_TIME)
    for name, _ in pending:
        ledger.verdicts[name].give_up(
            reason, "" if (name, None) in pending else "varied examples"
        )


def failed_in_higher_order_op() -> bool:
    return "_higher_order_ops" in traceback.format_exc()


def first_run(subject: Subject, stances: ExitStack) -> Results:
    """Run compiled code eagerly from here on, or probes would use up its recompilations."""
    stances.enter_context(compiler_switched(on=False))
    try:
        return subject.first_run()
    except Exception:
        if not failed_in_higher_order_op():
            raise
    stances.close()  # torch.cond and its kin cannot run without the compiler.
    return subject.first_run()


def set_up(subject: Subject, ledger: Ledger, stances: ExitStack) -> Baseline:
    try:
        first = first_run(subject, stances)
        base = Baseline(subject, ledger)
    except Exception as error:
        if failed_in_higher_order_op() and (lack := lack_of(HIGHER_ORDER_OPS)):
            raise UndecidedError(lack) from error
        culprit = (
            "The plain call of fn, or its backward,"
            if came_from_user_code(error)
            else "The checker"
        )
        why = f"{NO_BFLOAT16}; use float32" if "get_bf16" in str(error) else describe(error)
        raise RuntimeError(f"{culprit} fails before any probe: {why}") from error
    if not any(name.startswith("output") for name in first):
        raise ValueError(
            "fn must return a tensor, or tuples, lists, dicts or dataclasses that hold one; "
            "got no tensor"
        )
    base.first = first
    return base


def why_not(base: Baseline) -> str:
    """What makes every comparison of results worthless, if anything does."""
    outputs = [t for n, t in base.plain.items() if n.startswith("output") and t is not None]
    tensors = base.subject.values.values()
    if not any(t.numel() for t in outputs) or (tensors and not any(t.numel() for t in tensors)):
        return "The example or its output is empty"
    if (
        not any(map(has_values, outputs))
        and not base.unrepeatable
        and not base.ops.keys() & EMPTY
    ):
        return "No output holds a finite value"
    return NO_BFLOAT16 if base.interpreted and base.dtype == torch.bfloat16 else ""


def run_probe(base: Baseline, name: str, variant: Variant | None) -> None:
    ledger = base.ledger
    passed = "fn, args, kwargs" if base.subject.kwargs else "fn, args"
    if name in base.given:
        passed += f", {name}={'reference' if name == 'reference' else base.given[name]}"
    ledger.probe, ledger.call = name, f'badgrad.check({passed}, probes=["{name}"])'
    with base.trying(""):
        if variant is None:
            PROBES[name](base)
            if base.unrepeatable and name not in ("writes", "bounds", "finite"):
                base.give_up(f"{base.unrepeatable[0]} differs between equal, seeded runs")
        elif not ledger.is_settled() and (varied := variant(base)):
            with varied.trying(""):
                PROBES[name](varied)
    base.verdict.applies = base.verdict.was_tried


def progress(budget: Budget, ledger: Ledger, names: list[str]) -> Callable[[], None]:
    """Name each probe on standard error, once the run has become a long one."""
    waiting = set(names)

    def show() -> None:
        is_long = budget.spent > QUIET_SECONDS
        if is_long and ledger.probe in waiting and LOG.isEnabledFor(logging.WARNING):
            waiting.remove(ledger.probe)
            place = f"{names.index(ledger.probe) + 1} of {len(names)}"
            print(f"badgrad.check: {ledger.probe} ({place})", file=sys.stderr, flush=True)

    return show
