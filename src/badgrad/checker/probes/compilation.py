"""Compiled code must agree with eager code."""

import re
from collections.abc import Callable
from types import FunctionType
from typing import Any
from unittest.mock import patch

import torch

from badgrad.checker.baseline import Baseline, UndecidedError
from badgrad.checker.budget import OUT_OF_TIME
from badgrad.checker.influence import KINKED, ROUNDED
from badgrad.checker.modes import CUSTOM_OP
from badgrad.checker.probes.memory import LAYOUTS
from badgrad.checker.probes.recomputation import MASK_CHAPTER, run_with_other_draws
from badgrad.checker.subject import Call
from badgrad.measure.internals import compiler_switched, fresh_compilation
from badgrad.measure.versions import FAKE_STRIDES, lack_of

CHAPTER = "compile-fsdp-attention"
SECONDS_PER_OP = 0.02  # Less than Inductor takes. It unrolls every Python loop.
NO_FAKE = re.compile("no fake impl|not support running with fake tensors", re.IGNORECASE)
WRONG_FAKE = re.compile(r"expected size \d+==\d+, stride|wrong number of dimensions")
DIFFERS = (
    "A custom op's fake implementation or mutates_args does not describe its kernel, or the "
    "code relies on Python state that the compiler freezes."
)
REDRAWS = (
    "The compiled backward draws its random numbers again, as it may when "
    "activation_memory_budget is below 1."
)


def compile_afresh(fn: Callable[..., Any], fullgraph: bool) -> Callable[..., Any]:
    """Dynamo caches by code object, and stops compiling one that it has seen too often."""

    def entry(*args: Any, **kwargs: Any) -> Any:
        return fn(*args, **kwargs)

    fresh = FunctionType(entry.__code__.replace(), globals(), closure=entry.__closure__)
    return torch.compile(fresh, fullgraph=fullgraph, dynamic=False)


def compiled(base: Baseline) -> None:
    if base.interpreted:
        raise UndecidedError("torch.compile cannot trace Triton's interpreter")
    subject = base.subject
    if (ops := base.ops.total()) * SECONDS_PER_OP > subject.budget.left:
        base.ledger.shortfalls.append(OUT_OF_TIME)
        raise UndecidedError(f"compiling {ops} ops would outlast the budget")

    def compiled_call(fullgraph: bool) -> Call:
        fn = compile_afresh(subject.fn, fullgraph)
        return lambda inputs: subject.call(inputs, fn)

    if subject.zero_empty_memory:
        raise UndecidedError("the code reads uninitialised memory")
    only_forward_draws = base.random and not base.differences(run_with_other_draws(base))
    with (
        base.trying("torch.compile"),
        fresh_compilation(),
        compiler_switched(on=True),
        patch.object(subject, "rehearses", False),  # The example is the caller's own.
    ):
        try:
            call = compiled_call(fullgraph=True)
            got = subject.run(call=call)
        except Exception as error:
            if NO_FAKE.search(str(error)):
                cause = "A custom op has no fake implementation, so it cannot be compiled."
                base.crashed("forward", error, cause, CHAPTER)
                return
            if WRONG_FAKE.search(str(error)):
                base.crashed("a custom op", error, DIFFERS, CHAPTER)
                return
            call = compiled_call(fullgraph=False)  # A graph break is no fault.
            got = subject.run(call=call)
        # Compared with itself, so this holds even where eager code draws other numbers.
        if only_forward_draws and (
            errors := base.differences(run_with_other_draws(base, call), got)
        ):
            base.found(errors, REDRAWS, MASK_CHAPTER)
            return

        # Fusion skips roundings, and a last bit can move a value across a rounding boundary.
        def floor(name: str) -> float:
            if base.floor(name) > 2e-3 and base.reaches(KINKED, name):
                return 0.3
            return 0.1 if base.reaches(ROUNDED, name) else 4 * base.floor(name)

        base.need_same_draws(base.differences(got, floor=floor))
        want = {**base.plain, **base.plain_buffers}
        base.compare({**got, **subject.buffers()}, want, cause=DIFFERS, floor=floor)
        if CUSTOM_OP in base.ops and not base.ledger.is_settled():
            if lack := lack_of(FAKE_STRIDES):
                raise UndecidedError(lack)
            with base.varying("torch.compile, on transposed inputs"):
                fakes_with_other_strides(base, compiled_call(fullgraph=False))


def fakes_with_other_strides(base: Baseline, call: Call) -> None:
    """A fake such as `empty_like` copies its input's strides, which its kernel may not."""
    try:
        base.subject.run(call=call, layout=LAYOUTS["transposed"])
    except Exception as error:
        if not WRONG_FAKE.search(str(error)):
            raise
        base.crashed("a custom op", error, DIFFERS, CHAPTER)
