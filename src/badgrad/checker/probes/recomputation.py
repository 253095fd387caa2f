"""Activation checkpointing must change no output, gradient or state."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from badgrad.checker.baseline import Baseline, UndecidedError
from badgrad.checker.modes import Mode
from badgrad.checker.probes.precision import autocasting
from badgrad.checker.probes.upstream import need_gradients
from badgrad.checker.state import seed_everything
from badgrad.checker.subject import Call, Forward, Results, Tensors, copies
from badgrad.checker.tensors import distance
from badgrad.measure.ambient import is_stock

CHAPTER = "swiglu-checkpoint-amp"
MASK_CHAPTER, STATE_CHAPTER = "recompute-dropout-mask", "recompute-side-effects"
DIFFERS = (
    "Recomputation does not repeat the forward: it draws from a generator that checkpoint does "
    "not rewind, reads state that forward changed, depends on the grad mode, or is started by "
    "a backward that reads its saved tensors inside a guard that skips autograd."
)
REDRAWS = "Recomputation draws again from a generator that checkpoint does not rewind."
REREADS = "Recomputation reads state that forward has already changed."
OWN_CHECKPOINT = (
    "The code's own checkpoint draws new random numbers: it has preserve_rng_state=False, or "
    "uses a generator that checkpoint does not rewind."
)
TWICE = "Recomputation updates this state a second time."
STOCK = (
    "A layer of PyTorch's, such as a batch norm, updates its buffers again when a checkpoint "
    f"recomputes it. See {STATE_CHAPTER}."
)


class Recomputing(Mode):
    """Backward's own ops run with grad mode off. Recomputation turns it on."""

    seen = False

    def after(self, name: str, args: Any, result: Any) -> None:
        self.seen |= torch.is_grad_enabled()


def rewind_draws(base: Baseline) -> None:
    """Put every generator where it stood before forward."""
    base.subject.state.rewind_generators()
    seed_everything(0)


def run_with_other_draws(base: Baseline, call: Call | None = None) -> Results:
    """Move the generators after forward. Only a backward that draws can notice."""
    forward = base.subject.start(call=call)
    with ExitStack() as hooks:
        # In hooks, because the subject seeds each backward itself.
        for output in forward.outputs.values():
            if output.requires_grad:
                hooks.enter_context(output.register_hook(lambda _: rewind_draws(base)))
        return base.subject.finish(forward)


def checkpointed(
    base: Baseline, reentrant: bool, autocast: bool, on_entry: Callable[[], None] = lambda: None
) -> Call:
    def call(inputs: Tensors) -> Tensors:
        names: list[str] = []

        def region(_: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
            on_entry()
            # Copies, because no checkpoint supports a region that edits its inputs.
            fresh = {name: t.clone() for name, t in zip(inputs, tensors, strict=True)}
            outputs = base.subject.call(fresh)
            names[:] = outputs
            return tuple(outputs.values())

        # The reentrant kind needs an input with a gradient; both find the device from inputs.
        anchor = torch.zeros((), device=base.device, requires_grad=True)
        outputs = checkpoint(region, anchor, *inputs.values(), use_reentrant=reentrant)
        return dict(zip(names, outputs, strict=True))

    return autocasting(base, call) if autocast else call


def sparing_stock_state(base: Baseline) -> Callable[[], None]:
    """PyTorch's own layers update their state twice. That is noted, and hides no fault."""
    buffers = base.subject.buffers(of=is_stock)
    before: Tensors = {}

    def on_entry() -> None:
        for name in [name for name in before if distance(buffers[name], before[name])]:
            buffers[name].data = before[name].clone()
            base.verdict.note(STOCK)
        before.update(copies(buffers))

    return on_entry


def finish(base: Baseline, forward: Forward) -> Results:
    """The reentrant kind gives every output a gradient, so name the ones that have one."""
    upstream = base.subject.upstream(forward)
    return base.subject.finish(forward, {name: upstream[name] for name in base.differentiable})


def diagnose(base: Baseline, call: Call, want: Results, floor: float) -> tuple[str, str] | None:
    """The cause and its chapter. `call` repeats forward's draws; if that fails, undo more."""
    for undo_state in False, True:
        with suppress(Exception):  # It still crashes, so this was not the cause.
            forward = base.subject.start(call=call)
            if undo_state:
                base.subject.argument_state.rewind()
                base.subject.reset()
            if not base.differences(finish(base, forward), want, floor):
                return (REREADS, STATE_CHAPTER) if undo_state else (REDRAWS, MASK_CHAPTER)
    return None


def under_checkpoint(base: Baseline, reentrant: bool, autocast: bool) -> None:
    subject, floor = base.subject, 0.05 if autocast else 0.0
    want = subject.run(call=autocasting(base, subject.call) if autocast else None)
    state = copies(subject.buffers() | subject.attributes())
    same_draws = checkpointed(base, reentrant, autocast, partial(rewind_draws, base))
    call = checkpointed(base, reentrant, autocast, sparing_stock_state(base))
    forward = subject.start(call=call)
    try:
        got = finish(base, forward)
    except Exception as error:
        if "use_reentrant=True" in str(error) or isinstance(error, NotImplementedError):
            raise UndecidedError("the code does not support this kind") from error
        cause, chapter = diagnose(base, same_draws, want, floor) or (DIFFERS, CHAPTER)
        base.crashed("backward", error, cause, chapter)
        return
    left = copies(subject.buffers() | subject.attributes())
    if base.differences(got, want, floor):
        cause, chapter = diagnose(base, same_draws, want, floor) or (DIFFERS, "checkpointing")
        base.compare(got, want, cause=cause, floor=floor, chapter=chapter)
    base.compare(left, state, cause=TWICE, floor=floor, chapter=STATE_CHAPTER)


def own_checkpoint(base: Baseline) -> None:
    """A backward may draw, to round stochastically for one. A recomputation may not."""
    errors = base.differences(run_with_other_draws(base))
    if errors and recomputes(base):
        base.found(errors, OWN_CHECKPOINT, MASK_CHAPTER)


def recomputes(base: Baseline) -> bool:
    forward = base.subject.start()
    upstream = base.subject.upstream(forward)
    recomputing = Recomputing()
    with torch.no_grad(), recomputing:
        base.subject.backward(forward, upstream)
    return recomputing.seen


def checkpointing(base: Baseline) -> None:
    need_gradients(base)
    if "rrelu_with_noise" in base.ops:
        raise UndecidedError("PyTorch's RReLU does not support recomputation")
    with base.trying("the random state changes between forward and backward"):
        own_checkpoint(base)
    for autocast, reentrant in (False, False), (False, True), (True, False):
        kind = f"checkpoint(use_reentrant={reentrant})"
        with base.trying(f"{kind} under autocast" if autocast else kind):
            under_checkpoint(base, reentrant, autocast)
