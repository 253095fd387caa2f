"""Activation checkpointing must change no output, gradient or state."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from badgrad.checker.lab import Lab, NotCheckedError
from badgrad.checker.modes import Mode
from badgrad.checker.probes.precision import autocasting
from badgrad.checker.probes.upstream import need_gradients
from badgrad.checker.state import is_stock, seed_everything
from badgrad.checker.subject import Call, Forward, Results, Tensors, copies
from badgrad.checker.tensors import distance, is_plain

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


def rewind_draws(lab: Lab) -> None:
    """Put every generator where it stood before forward."""
    lab.subject.state.rewind_generators()
    seed_everything(0)


def finish_with_other_draws(lab: Lab, forward: Forward) -> Results:
    """Finish a step with the generators moved. Only a backward that draws can notice."""
    with ExitStack() as hooks:
        # In hooks, because the subject seeds each backward itself.
        for output in forward.outputs.values():
            if output.requires_grad:
                hooks.enter_context(output.register_hook(lambda _: rewind_draws(lab)))
        return lab.subject.finish(forward)


def start(lab: Lab, call: Call | None = None) -> Forward:
    lab.subject.reset()
    return lab.subject.forward(call=call)


def checkpointed(
    lab: Lab, reentrant: bool, autocast: bool, on_entry: Callable[[], None] = lambda: None
) -> Call:
    def call(inputs: Tensors) -> Tensors:
        names: list[str] = []

        def region(_: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
            on_entry()
            # Copies, because no checkpoint supports a region that edits its inputs.
            fresh = {name: t.clone() for name, t in zip(inputs, tensors, strict=True)}
            outputs = lab.subject.call(fresh)
            names[:] = outputs
            return tuple(outputs.values())

        # The reentrant kind needs an input with a gradient; both find the device from inputs.
        anchor = torch.zeros((), device=lab.device, requires_grad=True)
        outputs = checkpoint(region, anchor, *inputs.values(), use_reentrant=reentrant)
        return dict(zip(names, outputs, strict=True))

    return autocasting(lab, call) if autocast else call


def sparing_stock_state(lab: Lab) -> Callable[[], None]:
    """PyTorch's own layers update their state twice. That is noted, and hides no fault."""
    modules = {n: m for n, m in lab.subject.state.modules.items() if is_stock(m)}
    buffers = {
        f"{prefix}.{name}".lstrip("."): buffer
        for prefix, module in modules.items()
        for name, buffer in module.named_buffers(recurse=False)
        if is_plain(buffer)
    }
    before: Tensors = {}

    def on_entry() -> None:
        for name in [name for name in before if distance(buffers[name], before[name])]:
            buffers[name].data = before[name].clone()
            lab.ledger.note(STOCK)
        before.update(copies(buffers))

    return on_entry


def finish(lab: Lab, forward: Forward) -> Results:
    """The reentrant kind gives every output a gradient, so name the ones that have one."""
    upstream = lab.subject.upstream(forward)
    return lab.subject.finish(forward, {name: upstream[name] for name in lab.differentiable})


def diagnose(lab: Lab, call: Call, want: Results, floor: float) -> tuple[str, str] | None:
    """The cause and its chapter. `call` repeats forward's draws; if that fails, undo more."""
    for undo_state in False, True:
        with suppress(Exception):  # It still crashes, so this was not the cause.
            forward = start(lab, call)
            if undo_state:
                lab.subject.argument_state.rewind()
                lab.subject.reset()
            if not lab.differences(finish(lab, forward), want, floor):
                return (REREADS, STATE_CHAPTER) if undo_state else (REDRAWS, MASK_CHAPTER)
    return None


def under_checkpoint(lab: Lab, reentrant: bool, autocast: bool) -> None:
    subject, floor = lab.subject, 0.05 if autocast else 0.0
    want = subject.run(call=autocasting(lab, subject.call) if autocast else None)
    state = copies(subject.buffers() | subject.attributes())
    same_draws = checkpointed(lab, reentrant, autocast, partial(rewind_draws, lab))
    forward = start(lab, checkpointed(lab, reentrant, autocast, sparing_stock_state(lab)))
    try:
        got = finish(lab, forward)
    except Exception as error:
        if "use_reentrant=True" in str(error) or isinstance(error, NotImplementedError):
            raise NotCheckedError("the code does not support this kind") from error
        cause, chapter = diagnose(lab, same_draws, want, floor) or (DIFFERS, CHAPTER)
        lab.crashed("backward", error, cause, chapter)
        return
    left = copies(subject.buffers() | subject.attributes())
    if lab.differences(got, want, floor):
        cause, chapter = diagnose(lab, same_draws, want, floor) or (DIFFERS, "checkpointing")
        lab.compare(got, want, cause=cause, floor=floor, chapter=chapter)
    lab.compare(left, state, cause=TWICE, floor=floor, chapter=STATE_CHAPTER)


def own_checkpoint(lab: Lab) -> None:
    """A backward may draw, to round stochastically for one. A recomputation may not."""
    if errors := lab.differences(finish_with_other_draws(lab, start(lab))):
        forward = start(lab)
        upstream = lab.subject.upstream(forward)
        with torch.no_grad(), Recomputing() as recomputing:
            lab.subject.backward(forward, upstream)
        if recomputing.seen:
            lab.found(errors, OWN_CHECKPOINT, MASK_CHAPTER)


def checkpointing(lab: Lab) -> None:
    need_gradients(lab)
    if "rrelu_with_noise" in lab.ops:
        raise NotCheckedError("PyTorch's RReLU does not support recomputation")
    with lab.trying("the random state changes between forward and backward"):
        own_checkpoint(lab)
    for autocast, reentrant in (False, False), (False, True), (True, False):
        with lab.trying(f"checkpoint(use_reentrant={reentrant}){' under autocast' * autocast}"):
            under_checkpoint(lab, reentrant, autocast)
