"""Compiled code must agree with eager code."""

import re
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch

from badgrad.checker.influence import KINKED, ROUNDED
from badgrad.checker.lab import Lab, NotCheckedError
from badgrad.checker.private import fresh_compilation
from badgrad.checker.probes.recomputation import MASK_CHAPTER, finish_with_other_draws, start
from badgrad.checker.subject import Call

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


def compiled(lab: Lab) -> None:
    if lab.interpreted:
        raise NotCheckedError("torch.compile cannot trace Triton's interpreter")
    subject = lab.subject
    if (ops := lab.ops.total()) * SECONDS_PER_OP > subject.budget.left:
        raise NotCheckedError(f"compiling {ops} ops would outlast the budget; raise seconds=")

    def compiled_call(fullgraph: bool) -> Call:
        fn = compile_afresh(subject.fn, fullgraph)
        return lambda inputs: subject.call(inputs, fn)

    if subject.zero_empty_memory:
        raise NotCheckedError("the code reads uninitialised memory")
    only_forward_draws = lab.random and not lab.differences(
        finish_with_other_draws(lab, start(lab))
    )
    with lab.trying("torch.compile"), fresh_compilation(), torch.compiler.set_stance("default"):
        try:
            call = compiled_call(fullgraph=True)
            got = subject.run(call=call)
        except Exception as error:
            if NO_FAKE.search(str(error)):
                cause = "A custom op has no fake implementation, so it cannot be compiled."
                lab.crashed("forward", error, cause, CHAPTER)
                return
            if WRONG_FAKE.search(str(error)):
                lab.crashed("a custom op", error, DIFFERS, CHAPTER)
                return
            call = compiled_call(fullgraph=False)  # A graph break is no fault.
            got = subject.run(call=call)
        # Compared with itself, so this holds even where eager code draws other numbers.
        if only_forward_draws and (
            errors := lab.differences(finish_with_other_draws(lab, start(lab, call)), got)
        ):
            lab.found(errors, REDRAWS, MASK_CHAPTER)
            return

        # Fusion skips roundings, and a last bit can move a value across a rounding boundary.
        def floor(name: str) -> float:
            if lab.floor(name) > 2e-3 and lab.reaches(KINKED, name):
                return 0.3
            return 0.1 if lab.reaches(ROUNDED, name) else 4 * lab.floor(name)

        lab.need_same_draws(lab.differences(got, floor=floor))
        want = {**lab.plain, **lab.plain_buffers}
        lab.compare({**got, **subject.buffers()}, want, cause=DIFFERS, floor=floor)
