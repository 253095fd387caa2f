"""Other shapes than the example's: broadcast, ragged, and changing from call to call."""

import math
from collections.abc import Mapping
from functools import partial

from torch import Tensor

from badgrad.checker.lab import Lab, NotApplicableError
from badgrad.checker.modes import DrawsInOrder, Roomy
from badgrad.checker.probes import derivatives, memory
from badgrad.checker.probes.history import declared_state, load_declared
from badgrad.checker.probes.reference import reference
from badgrad.checker.resizing import Resize, is_index, resizes
from badgrad.checker.subject import GRADIENT, Results, Tensors, copies
from badgrad.checker.tensors import distance, has_nan, is_dense, is_signed, laid_out, norm, rms
from badgrad.checker.variants import varied

MOST_BROADCASTS = 16
STRIDED = "strided-kernel-input"
UNSUMMED = "Backward must sum the gradient over every dimension that forward broadcast."
NO_SIZE = "no size of the example can safely be changed"


def broadcast(lab: Lab) -> None:
    subject = lab.subject
    if not lab.has_own_backward and not subject.kernels.launches:
        raise NotApplicableError("the code has no backward of its own")
    subject.reset()
    forward = subject.forward()
    read_only = [
        (name, dim)
        for name, tensor in reversed(subject.values.items())
        if is_dense(tensor) and not distance(forward.inputs[name], tensor)
        for dim, size in enumerate(tensor.shape)
        if size > 1
    ]
    for name, dim in read_only[:MOST_BROADCASTS]:
        with lab.varying(f"{name} is broadcast along dimension {dim}"):
            broadcast_one(lab, name, dim)


def broadcast_one(lab: Lab, name: str, dim: int) -> None:
    subject, shape = lab.subject, lab.subject.values[name].shape

    def call(form: str, inputs: Tensors) -> Tensors:
        row = inputs[name].narrow(dim, 0, 1)
        # In room for the whole, in case a kernel reads or writes that much.
        whole = laid_out(row.detach().expand(shape), row.contiguous().stride())
        room = whole.narrow(dim, 0, 1).detach()  # As a view, it would confuse autograd.
        given = row.expand(shape).contiguous() if form == "whole" else room.copy_(row)
        return subject.call(
            inputs | {name: given.expand(shape) if form == "expanded" else given}
        )

    with DrawsInOrder():
        want = subject.run(call=partial(call, "whole"))
    if any(map(has_nan, want.values())):
        return
    launched: list[object] = []
    for form in ["expanded"] if may_be_indexed(lab, shape[dim]) else ["expanded", "single"]:
        with (
            lab.varying(lab.trigger + ", by expand()" * (form == "expanded")),
            Roomy(shape[dim] + 1),
            DrawsInOrder(),
            subject.kernels.listening(launched.extend),
        ):
            launched.clear()
            subject.reset()
            forward = subject.forward(call=partial(call, form))
            if not (errors := visible_errors(lab, copies(forward.outputs), want)):
                lab.found(visible_errors(lab, subject.finish(forward), want), UNSUMMED, STRIDED)
            # Code may not take a dimension of 1, unless it expands that itself for a kernel.
            elif form == "expanded" or any(is_expanded(t, shape, dim) for t in launched):
                lab.found(errors, "A kernel assumes that no stride is zero.", STRIDED)


def may_be_indexed(lab: Lab, size: int) -> bool:
    """Labels would overrun a dimension cut to 1. The CPU raises, but CUDA loses its context."""
    indices = [t for t in lab.subject.values.values() if is_index(t) and t.is_cuda]
    return any(0 < int(tensor.max()) < size for tensor in indices)


def visible_errors(
    lab: Lab, got: Mapping[str, Tensor | None], want: Results
) -> dict[str, float]:
    """Equal elements can cancel, as in a norm, and leave nothing but rounding error."""
    return {
        name: error
        for name, error in lab.differences(got, want).items()
        if distance(got[name], want[name]) > 10 * lab.floor(name) * norm(lab.plain.get(name))
    }


def is_expanded(value: object, shape: tuple[int, ...], dim: int) -> bool:
    return isinstance(value, Tensor) and value.shape == shape and not value.stride(dim)


def batch_of_one(lab: Lab) -> None:
    subject = lab.subject
    lab.ledger.not_applicable[lab.ledger.probe] = "the example has no batch to cut to one"
    size = next((t.shape[:1] for t in subject.values.values()), ())
    values = {n: t for n, t in subject.values.items() if t.ndim and t.shape[:1] == size}
    # A kernel that is handed a shorter tensor than it expects can crash the process.
    if not values or subject.kernels.compiled or any(t.is_sparse for t in values.values()):
        return
    with lab.varying("the batch has one sample, as an epoch's last one may"):
        subject.reset()
        with Roomy():
            outputs = subject.forward({n: t[:1] for n, t in values.items()}).outputs
        batched = {
            n: t for n in outputs if (t := lab.plain[n]) is not None and t.shape[:1] == size
        }
        lab.count(batched)
        lost = [name for name, tensor in batched.items() if outputs[name].ndim < tensor.ndim]
        cause = "squeeze() with no dimension also removes the batch's. Name the dimension."
        lab.found(dict.fromkeys(lost, math.inf), cause, detail="it loses a dimension")


def new_shape(lab: Lab) -> None:
    subject = lab.subject
    candidates = [resize for resize in resizes(subject) if not resize.state()]
    cause = (
        "A cache or workspace was made for the earlier shape, and its key leaves out a size."
    )

    def after(earlier: Tensors, values: Tensors) -> Results:
        subject.reset()
        declared = declared_state(subject)
        subject.finish(subject.forward(earlier))
        load_declared(subject, declared)
        return subject.finish(subject.forward(values))

    if not candidates or lab.differences(after({}, {})):
        raise NotApplicableError(NO_SIZE)
    for resize in candidates:
        with lab.varying(f"one call has size {resize.old} where the other has {resize.new}"):
            if not follows_the_size(lab, resize):
                continue
            smaller = resize.values()
            cold = subject.run(smaller)
            for earlier, values, want in ({}, smaller, cold), (smaller, {}, lab.plain):
                try:
                    lab.compare(after(earlier, values), want, cause=cause)
                except Exception as error:
                    lab.crashed("the second call", error, cause)
            lab.trigger = f"an earlier call had size {2 * resize.old} in place of {resize.old}"
            with Roomy():
                lab.compare(after(resize.doubled(), {}), cause=cause)


def follows_the_size(lab: Lab, resize: Resize) -> bool:
    """A kernel that is launched just as before has its size written into it."""
    subject = lab.subject
    launches: list[list[object]] = []

    def note(arguments: tuple[object, ...]) -> None:
        launches[-1] += [a for a in arguments if callable(a) or isinstance(a, int | tuple)]

    for shrink in (False, True) if subject.kernels.launches else ():
        launches.append([])
        subject.reset()
        if shrink:
            resize.shrink_state()
        with subject.kernels.listening(note), Roomy():
            subject.forward(resize.values() if shrink else {})
    return not launches or not launches[0] or launches[0] != launches[1]


def ragged(lab: Lab) -> None:
    lab.ledger.not_applicable[lab.ledger.probe] = NO_SIZE
    for resize in resizes(lab.subject):
        label = f"size {resize.old} becomes {resize.new}"
        with lab.varying(label):
            if not lab.ledger.is_settled() and follows_the_size(lab, resize):
                # Off zero, since a padded lane that holds zero is otherwise near the mean.
                values = {n: shifted(t) for n, t in resize.values().items()}
                if variant := varied(lab, label, values, resize.shrink_state):
                    try_ragged(lab, variant, resize)


def shifted(tensor: Tensor) -> Tensor:
    is_activation = is_signed(tensor) and tensor.ndim > 1 and tensor.abs().max() > 1
    return tensor.detach() + rms(tensor) if is_activation else tensor.detach()


def try_ragged(lab: Lab, variant: Lab, resize: Resize) -> None:
    probes = [memory.bounds, memory.uninitialised]
    if not any(map(has_nan, variant.plain.values())):
        probes += [reference] * ("reference" in lab.given)
        probes += [derivatives.derivative] * lab.has_own_backward
        probes += [partial(lost_invariance, lab, resize), partial(lost_tail, lab, resize)]
    for probe in probes:
        with variant.varying(""):
            if not lab.ledger.is_settled():
                probe(variant)
    lab.count(variant.plain)


def lost_invariance(lab: Lab, resize: Resize, variant: Lab) -> None:
    """What ignores an offset at one width, as a norm or a softmax does, does so at any."""
    if any(tensor.ndim > 1 for tensor in resize.state()):
        return
    for name, tensor in lab.subject.values.items():
        if shifted(tensor).equal(tensor) or resize.old not in tensor.shape:
            continue
        moved = []
        for each in lab, variant:
            each.subject.reset()
            value = each.subject.values[name].detach() + rms(tensor)
            moved.append(each.differences(copies(each.subject.forward({name: value}).outputs)))
        cause = "Lanes past the end of the row enter a sum. Mask them again after each change."
        errors = {
            n: e for n, e in moved[1].items() if n not in moved[0] and e > 10 * lab.floor(n)
        }
        variant.found(
            errors, cause, detail=f"an offset of {name} matters, which did not before"
        )


def lost_tail(lab: Lab, resize: Resize, variant: Lab) -> None:
    """Every element had a gradient, and now the last ones have none."""
    windows = any(part in op for op in lab.ops for part in ("conv", "pool", "unfold", "im2col"))
    pairs = [(t, variant.plain.get(n)) for n, t in lab.plain.items() if t is not None]
    if windows or any(b is None or resize.shape(a) != b.shape for a, b in pairs):
        return
    for name in lab.subject.values:
        before, after = lab.plain.get(GRADIENT + name), variant.plain.get(GRADIENT + name)
        if before is None or after is None or not is_dense(before) or not before.all():
            continue
        for dim in [dim for dim, size in enumerate(before.shape) if size == resize.old]:
            if after.select(dim, 0).all() and not after.select(dim, -1).any():
                cause = "A loop runs over whole blocks only, and drops what is left over."
                detail = f"its last elements along dimension {dim} get no gradient"
                variant.found({GRADIENT + name: math.inf}, cause, detail=detail)
