"""Other shapes than the example's: broadcast, a batch of one, and a new one in each call."""

import math
from collections.abc import Mapping
from functools import partial

from torch import Tensor

from badgrad.checker.baseline import Baseline, NotApplicableError, UndecidedError
from badgrad.checker.blame import came_from_user_code
from badgrad.checker.modes import DrawsInOrder, OverAllocate
from badgrad.checker.probes.history import declared_state, load_declared
from badgrad.checker.resizing import Resize, is_index, resizes
from badgrad.checker.subject import Results, Subject, Tensors, copies, outputs_of
from badgrad.checker.tensors import distance, has_nan, is_dense, laid_out, norm
from badgrad.report import describe

MOST_BROADCASTS = 16
STRIDED = "strided-kernel-input"
UNSUMMED = "Backward must sum the gradient over every dimension that forward broadcast."
NO_SIZE = "no size of the example can safely be changed"


def broadcast(base: Baseline) -> None:
    subject = base.subject
    if not base.has_own_backward and not subject.kernels.launches:
        raise NotApplicableError("the code has no backward of its own")
    forward = subject.start()
    read_only = [
        (name, dim)
        for name, tensor in reversed(subject.values.items())
        if is_dense(tensor) and not distance(forward.inputs[name], tensor)
        for dim, size in enumerate(tensor.shape)
        if size > 1
    ]
    for name, dim in read_only[:MOST_BROADCASTS]:
        with base.varying(f"{name} is broadcast along dimension {dim}"):
            broadcast_one(base, name, dim)


def broadcast_one(base: Baseline, name: str, dim: int) -> None:
    subject, shape = base.subject, base.subject.values[name].shape

    def call(form: str, inputs: Tensors) -> Tensors:
        row = inputs[name].narrow(dim, 0, 1)
        # In room for the whole, in case a kernel reads or writes that much.
        whole = laid_out(row.detach().expand(shape), row.contiguous().stride())
        room = whole.narrow(dim, 0, 1).detach()  # As a view, it would confuse autograd.
        given = row.expand(shape).contiguous() if form == "whole" else room.copy_(row)
        given = given.expand(shape) if form == "expanded" else given
        return subject.call(inputs | {name: given})

    with DrawsInOrder():
        want = subject.run(call=partial(call, "whole"))
    if any(map(has_nan, want.values())):
        return
    launched: list[object] = []
    for form in ["expanded"] if may_be_indexed(base, shape[dim]) else ["expanded", "single"]:
        with (
            base.varying(base.trigger + (", by expand()" if form == "expanded" else "")),
            OverAllocate(shape[dim] + 1),
            DrawsInOrder(),
            subject.kernels.listening(launched.extend),
        ):
            launched.clear()
            forward = subject.start(call=partial(call, form))
            if not (errors := visible_errors(base, copies(forward.outputs), want)):
                errors = visible_errors(base, subject.finish(forward), want)
                base.found(errors, UNSUMMED, STRIDED)
            # Code may not take a dimension of 1, unless it expands that itself for a kernel.
            elif form == "expanded" or any(is_expanded(t, shape, dim) for t in launched):
                base.found(errors, "A kernel assumes that no stride is zero.", STRIDED)


def may_be_indexed(base: Baseline, size: int) -> bool:
    """Labels would overrun a dimension cut to 1, and no one can stop a kernel on CUDA."""
    indices = [t for t in base.subject.values.values() if is_index(t) and t.is_cuda]
    return any(0 < int(tensor.max()) < size for tensor in indices)


def visible_errors(
    base: Baseline, got: Mapping[str, Tensor | None], want: Results
) -> dict[str, float]:
    """Equal elements can cancel, as in a norm, and leave nothing but rounding error."""
    return {
        name: error
        for name, error in base.differences(got, want).items()
        if distance(got[name], want[name]) > 10 * base.floor(name) * norm(base.plain.get(name))
    }


def is_expanded(value: object, shape: tuple[int, ...], dim: int) -> bool:
    return isinstance(value, Tensor) and value.shape == shape and not value.stride(dim)


def batch_of_one(base: Baseline) -> None:
    subject = base.subject
    base.verdict.lacks = "the example has no batch to cut to one"
    size = next((t.shape[:1] for t in subject.values.values()), ())
    values = {n: t for n, t in subject.values.items() if t.ndim and t.shape[:1] == size}
    # A kernel that is handed a shorter tensor than it expects can crash the process.
    if not values or subject.kernels.why_unseen or any(t.is_sparse for t in values.values()):
        return
    with base.varying("the batch has one sample, as an epoch's last one may"):
        subject.reset()
        with OverAllocate():
            outputs = subject.forward({n: t[:1] for n, t in values.items()}).outputs
        batched = {n: t for n, t in outputs_of(base.plain).items() if t.shape[:1] == size}
        base.count(batched)
        lost = [n for n, t in batched.items() if outputs.get(n, t).ndim < t.ndim]
        cause = "squeeze() with no dimension also removes the batch's. Name the dimension."
        base.found(dict.fromkeys(lost, math.inf), cause, detail="it loses a dimension")


def new_shape(base: Baseline) -> None:
    subject = base.subject
    candidates = [resize for resize in resizes(subject) if not resize.state()]
    cause = "A cache or workspace was made for the earlier shape: its key leaves out a size."

    def after(earlier: Tensors, values: Tensors) -> Results:
        subject.reset()
        declared = declared_state(subject)
        subject.step(earlier)
        load_declared(subject, declared)
        return subject.step(values)

    def differences_after(earlier: Tensors, values: Tensors, want: Results, old: int) -> None:
        try:
            errors, detail = base.differences(after(earlier, values), want), ""
        except Exception as error:
            if not came_from_user_code(error):
                raise
            errors, detail = {"the second call": math.inf}, f"it raises {describe(error)}"
        if errors and may_be_a_width(subject, old):
            base.give_up("the code keeps state for one last dimension, as it may for a width")
        else:
            base.found(errors, cause, detail=detail)

    if not candidates:
        raise NotApplicableError(NO_SIZE)
    if base.differences(after({}, {})):
        raise UndecidedError("even a call of the same shape changes the next one")
    for resize in candidates:
        with base.varying(f"one call has size {resize.old} where the other has {resize.new}"):
            if not follows_the_size(base, resize):
                continue
            smaller = resize.values()
            differences_after({}, smaller, subject.run(smaller), resize.old)
            differences_after(smaller, {}, base.plain, resize.old)
            base.trigger = f"an earlier call had size {2 * resize.old} in place of {resize.old}"
            with OverAllocate():
                subject.run(resize.doubled())  # The code may refuse that size in any call.
                differences_after(resize.doubled(), {}, base.plain, resize.old)


def may_be_a_width(subject: Subject, size: int) -> bool:
    """A layer's width never changes. It comes last, unless weights fit another dimension."""
    widths = {n for weight in subject.weights.values() for n in weight.shape if n > 1}
    return all(
        t.is_floating_point() and t.ndim > 1 and size not in t.shape[:-1]
        and widths.isdisjoint(t.shape[1:])
        for t in subject.values.values()
        if size in t.shape
    )  # fmt: skip


def follows_the_size(base: Baseline, resize: Resize) -> bool:
    """A kernel that is launched just as before has its size written into it."""
    subject = base.subject
    launches: list[list[object]] = []

    def note(arguments: tuple[object, ...]) -> None:
        launches[-1] += [a for a in arguments if callable(a) or isinstance(a, int | tuple)]

    for shrink in (False, True) if subject.kernels.launches else ():
        launches.append([])
        subject.reset()
        if shrink:
            resize.shrink_state()
        with subject.kernels.listening(note), OverAllocate():
            subject.forward(resize.values() if shrink else {})
    return not launches or not launches[0] or launches[0] != launches[1]
