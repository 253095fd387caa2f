"""Probes of what the code writes, keeps and reads."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from badgrad.checker.baseline import Baseline, NotApplicableError, UndecidedError
from badgrad.checker.modes import DrawsInOrder, Fill, OverAllocate
from badgrad.checker.subject import GRADIENT, Tensors, copies
from badgrad.checker.tensors import (
    dense_strides,
    has_values,
    is_dense,
    is_real,
    laid_out,
    relative,
)
from badgrad.measure.internals import version

CHAPTER = "inplace-cross-entropy"
RRELU = (
    "PyTorch's RReLU saves its slopes before it has drawn them, so it is not safe under "
    "saved-tensor hooks or a non-reentrant checkpoint"
)
LAYOUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "transposed": lambda t: laid_out(t, dense_strides(t.shape[::-1])[::-1]),
    "sliced": lambda t: laid_out(
        t, [2 * step for step in dense_strides(t.shape)[:-1]] + [1] * min(t.ndim, 1), 16
    ),
    "every second element": lambda t: laid_out(t, [2 * n for n in dense_strides(t.shape)]),
}
FORWARD_COPES = (
    "Forward copes with the layout, and its gradient does not. Backward may assume that a "
    "saved input is contiguous, or forward may read requires_grad from its contiguous copy."
)


def uninitialised(base: Baseline) -> None:
    subject = base.subject
    with base.trying("torch.empty returns NaN"):
        with Fill(poison=False):
            clean, again = subject.run(), subject.run()
        with Fill(poison=True):
            poisoned = subject.run()
        if usable := [name for name, tensor in clean.items() if has_values(tensor)]:
            base.verdict.passes(usable)
        # The plain runs saw arbitrary memory, so their noise is no measure here.
        errors = {name: relative(poisoned[name], want) for name, want in clean.items()}
        if any(errors[n] > 10 * relative(again[n], clean[n]) + base.floor(n) for n in errors):
            subject.zero_empty_memory = True
            base.calibrate()
            cause = "Part of an empty tensor is read or returned, but never written."
            base.compare(poisoned, cause=cause)


def bounds(base: Baseline) -> None:
    subject, kernels = base.subject, base.subject.kernels
    if not kernels.launches:
        raise NotApplicableError("the code launches no Triton kernel")
    if kernels.why_unseen:
        raise UndecidedError(kernels.why_unseen)
    kernels.strays.clear()
    base.count(subject.run(layout=torch.empty_like))  # Unlike other runs, with no spare room.
    for stray in kernels.strays:
        cause = "A load or store has no mask, or an offset or a stride is wrong."
        detail = f"a {stray.access} of {stray.elements} elements falls outside the tensor"
        base.found({f"{stray.argument} of {stray.kernel}": math.inf}, cause, detail=detail)


class Witness:
    """Tensors as they were, to tell later which were written."""

    def __init__(self, tensors: Tensors) -> None:
        self.tensors, self.before = tensors, copies(tensors)
        self.versions = {name: version(tensor) for name, tensor in tensors.items()}

    def written(self, declared_too: bool = False) -> dict[str, float]:
        return {
            name: error
            for name, tensor in self.tensors.items()
            if declared_too or version(tensor) == self.versions[name]
            if (error := relative(tensor, self.before[name]))
        }


def writes(base: Baseline) -> None:
    subject, witnesses = base.subject, []
    cause = "A kernel stores into memory that other ops may read, and autograd is not told."

    def watched(inputs: Tensors) -> Tensors:
        witnesses.append(Witness(inputs))
        return subject.call(inputs)

    with base.trying("forward overwrites it"):
        forward = subject.start(call=watched)
        base.found(witnesses[0].written(), cause, CHAPTER)
        base.trigger = "backward overwrites it"
        # A kernel may skip its write when the gradient is 1, or copy one that is not dense.
        upstream = subject.upstream(forward)
        sent = {n: g for n, g in upstream.items() if forward.outputs[n].requires_grad}
        incoming = Witness({f"gradient arriving at {n}": g for n, g in sent.items()})
        visible = Witness(forward.outputs | forward.inputs | subject.weights)
        subject.backward(forward, upstream)
        base.found(visible.written(), cause, CHAPTER)
        base.count(visible.before | incoming.before)
        shared = "Backward reuses its incoming gradient, which a residual branch also holds."
        base.found(incoming.written(declared_too=True), shared, "shared-grad-output")
    if "rrelu_with_noise" in base.ops:
        base.give_up(RRELU)
    elif not base.ledger.is_settled():
        saved_tensors(base, cause)


def saved_tensors(base: Baseline, cause: str) -> None:
    subject = base.subject

    def unpack(witness: Witness) -> Tensor:
        (tensor,) = witness.tensors.values()
        # Batch norm saves its running statistics, but does not use them in training.
        if all(tensor.data_ptr() != b.data_ptr() for b in subject.buffers().values()):
            base.found(witness.written(), cause, CHAPTER)
        return tensor

    def pack(tensor: Tensor) -> Witness:
        return Witness({f"a saved tensor of shape {tuple(tensor.shape)}": tensor.detach()})

    with base.trying("it changes between being saved and being used"), Fill(poison=False):
        subject.reset()
        with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
            forward = subject.forward()
        subject.backward(forward)


def late_edit(base: Baseline) -> None:
    subject = base.subject
    cause = "Backward reads a tensor kept on ctx or self. Use ctx.save_for_backward."
    names = list(subject.values)
    # One at a time where possible, since one refusal would hide the rest.
    groups = [*([name] for name in names[:3]), names[3:], base.differentiable]
    for group in filter(None, groups):
        with base.trying(f"{', '.join(group)} edited in place between forward and backward"):
            forward = subject.start()
            for name in group:
                tensor = (forward.inputs | forward.outputs)[name].detach()
                tensor.mul_(0.5) if is_real(tensor) else tensor.zero_()
            try:
                subject.backward(forward)
            except RuntimeError:  # Autograd noticed, as it should.
                base.count({n: base.plain.get(GRADIENT + n, base.plain.get(n)) for n in group})
                continue
            base.compare(subject.take_gradients(forward), cause=cause, chapter="saved-tensors")


def strides(base: Baseline) -> None:
    subject = base.subject
    cause = "A kernel assumes contiguous memory. Pass it the strides, or call .contiguous()."
    compare = partial(base.compare, cause=cause, chapter="strided-kernel-input")
    layouts = dict(LAYOUTS)
    if not all(t.is_sparse or t.is_contiguous() for t in subject.values.values()):
        layouts["contiguous"] = lambda t: laid_out(t, dense_strides(t.shape))
    with DrawsInOrder():
        want = subject.run() if base.random else base.plain
    for label, layout in layouts.items():
        with base.trying(f"inputs: {label}"):
            with OverAllocate(), DrawsInOrder():
                got = subject.run(layout=layout)
            only_gradients = all(n.startswith(GRADIENT) for n in base.differences(got, want))
            compare(got, want, cause=FORWARD_COPES if only_gradients else cause)
    if filters := [w for w in subject.weights.values() if w.ndim == 4 and is_dense(w)]:
        with base.varying("weights: channels_last"), OverAllocate(), DrawsInOrder():
            subject.reset()
            for weight in filters:
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)
            compare(subject.step(), want)
    for label, layout in LAYOUTS.items():
        with base.trying(f"incoming gradient: {label}"), OverAllocate():
            forward = subject.start()
            upstream = {n: layout(g).copy_(g) for n, g in subject.upstream(forward).items()}
            compare(subject.finish(forward, upstream))
    with base.trying("incoming gradient: expanded, as from .sum()"), OverAllocate():
        results = []
        for expanded in (True, False):
            forward = subject.start()
            upstream = {
                name: laid_out(g, [0] * g.ndim if expanded else g.stride()).fill_(1)
                for name, g in subject.upstream(forward).items()
            }
            results.append(subject.finish(forward, upstream))
        compare(results[0], results[1])
