"""What every training script does to a module: optimise, validate, copy, save and load it."""

import copy
import math
from functools import partial

import torch
from torch import Tensor, nn

from badgrad.checker.baseline import Baseline, NotApplicableError
from badgrad.checker.modes import Draws
from badgrad.checker.probes.history import step
from badgrad.checker.subject import Results, Subject, Tensors, copies, outputs_of
from badgrad.checker.tensors import distance, is_dense
from badgrad.measure.ambient import is_stock, parameters_of
from badgrad.measure.graph import graph_nodes, leaves_of
from badgrad.measure.nested import children, subscript

NO_MODULE = "fn is not a module"


def module_of(base: Baseline) -> nn.Module:
    if not isinstance(base.subject.fn, nn.Module):
        raise NotApplicableError(NO_MODULE)
    return base.subject.fn


def registered(subject: Subject) -> Tensors:
    """The trainable weights that `parameters()` and `state_dict()` should know."""
    known = {id(weight) for root in subject.roots() for weight in parameters_of(root)}
    return {n: w for n, w in subject.weights.items() if id(w) in known and is_dense(w)}


def registration(base: Baseline) -> None:
    model, subject = module_of(base), base.subject
    subject.reset()
    known = {id(weight) for weight in parameters_of(model)}
    stray: dict[int, str] = {}
    for prefix, module in model.named_modules():
        for name, value in vars(module).items():
            if name not in ("_parameters", "_modules"):
                stray |= trainable_in(value, f"{prefix}.{name}".lstrip("."))
    with base.trying("an optimizer is built from parameters()"):
        forward = subject.forward()
        base.count(forward.outputs)
        for leaf in leaves_of(graph_nodes(forward.outputs)):
            if id(leaf) in stray.keys() - known:
                cause = (
                    "It is held in a list, a dict or a plain attribute. Use nn.ModuleList or "
                    "nn.Parameter, and apply nothing to a Parameter before it is assigned."
                )
                name = stray[id(leaf)]
                base.found({name: math.inf}, cause, detail="it is neither trained nor saved")
                return
            if isinstance(leaf, nn.Parameter) and id(leaf) not in subject.state.tensors:
                cause = "Forward makes a layer or a parameter, which the optimizer never sees."
                name = f"a parameter of shape {tuple(leaf.shape)}"
                base.found({name: math.inf}, cause, detail="it does not exist yet")
                return


def trainable_in(value: object, name: str) -> dict[int, str]:
    if isinstance(value, nn.Module):
        return {id(weight): f"{name}.{label}" for label, weight in value.named_parameters()}
    if isinstance(value, Tensor):
        nodes = graph_nodes(value)  # A long one is an activation that was handed over.
        sources = leaves_of(nodes) if len(nodes) < 4 else []
        return {id(t): name for t in sources if isinstance(t, nn.Parameter)} | {id(value): name}
    found: dict[int, str] = {}
    for key, child in children(value):
        found |= trainable_in(child, name + subscript(value, key))
    return found


def deep_copy(base: Baseline) -> None:
    model, subject = module_of(base), base.subject
    with base.varying("a deepcopy is called after the original has trained on, as for an EMA"):
        subject.reset()
        with subject.user_code():
            twin = copy.deepcopy(model)
        own = {id(weight) for weight in parameters_of(model)}
        step({n: w for n, w in registered(subject).items() if id(w) in own}, ())
        got = subject.forward(call=partial(subject.call, fn=twin)).outputs
        cause = "A lambda, a hook or a view still refers to the original module's weights."
        base.compare(copies(got), outputs_of(base.plain), cause=cause)


def state_dict(base: Baseline) -> None:
    subject = base.subject
    if not subject.roots():
        raise NotApplicableError(NO_MODULE)

    def save() -> list[dict[str, Tensor]]:
        with subject.user_code():
            return [copy.deepcopy(root.state_dict()) for root in subject.roots()]

    def load_and_run(saved: list[dict[str, Tensor]]) -> Results:
        with subject.user_code():
            for root, state in zip(subject.roots(), saved, strict=True):
                root.load_state_dict(state)
        return subject.step()

    with base.varying("the state dict is loaded over other weights"):
        subject.reset()
        saved = save()
        step(registered(subject), ())
        cause = "The state dict leaves out a weight, or loading does not undo what saving did."
        base.compare(load_and_run(saved), cause=cause)
    with base.varying("a run resumes from its state dict after three steps"):
        subject.reset()
        for _ in range(3):
            subject.step(base.other_values())
        saved = save()
        want = subject.step()
        subject.reset()
        cause = "A counter, a flag or a statistic is not in the state dict. Make it a buffer."
        base.compare(load_and_run(saved), want, cause=cause, chapter="inexact-resume")


def validate(base: Baseline, values: Tensors | None = None) -> Tensors:
    """The outputs in `eval()`. PyTorch's observers go on observing there, by design."""
    subject = base.subject
    buffers = [(b, b.clone()) for b in subject.buffers(of=is_stock).values() if is_dense(b)]
    subject.train(False)
    with torch.no_grad():
        outputs = copies(subject.forward(values).outputs)
    for buffer, before in buffers:
        if distance(buffer, before):
            buffer.data = before
    return outputs


def train_eval(base: Baseline) -> None:
    subject = base.subject
    if not subject.roots():
        raise NotApplicableError(NO_MODULE)

    def train() -> Results:
        subject.train(True)
        return subject.step()

    def session(validates: bool) -> tuple[Results, Results]:
        """A step after the optional validation, and a validation after an update."""
        subject.reset()
        train()
        if validates:
            validate(base, base.other_values())
        trained = train()
        step(registered(subject), ())
        return trained, dict(validate(base))

    with base.varying("training goes on after a validation"):
        (want, want_later), (got, got_later) = session(False), session(True)
        cause = "eval(), or a forward in it, changes something that train() does not put back."
        base.compare(dict.fromkeys(want) | got, want, cause=cause)
        if not base.ledger.is_settled():
            base.trigger = "a second validation follows more training"
            cause = "The first validation updated a statistic, or left a cache that went stale."
            base.compare(got_later, want_later, cause=cause, chapter="stale-weight-cache")
    for experiment in dropout_in_eval, merged_weights, inference_mode:
        with base.varying("the module is in eval()"):
            subject.reset()
            experiment(base)


def dropout_in_eval(base: Baseline) -> None:
    subject = base.subject
    subject.train(False)
    with Draws() as draws:
        first = copies(subject.forward().outputs)
    second = copies(subject.forward(seed=1).outputs)
    if draws.has_dropout:
        cause = (
            "Dropout stays on. Pass training=self.training, or dropout_p=0 to attention. If it "
            "is meant to, as for sampling, accept this with expect=."
        )
        base.compare(second, first, cause=cause)


def merged_weights(base: Baseline) -> None:
    """If `eval()` rewrites weights, as to merge an adapter, the outputs must stay."""
    subject = base.subject
    subject.train(True)
    weights = [t for t in subject.state.held() if isinstance(t, nn.Parameter) and is_dense(t)]
    before = [weight.detach().clone() for weight in weights]
    state = copies(subject.buffers())
    with Draws() as draws:
        want = copies(subject.forward().outputs)
    stateless = not any(distance(subject.buffers().get(n), t) for n, t in state.items())
    subject.train(False)
    if any(map(distance, weights, before)):
        once, twice = validate(base), validate(base)
        cause = "eval() merges weights wrongly, or merges them again when it is called again."
        base.compare(twice, once, cause=cause)
        if stateless and not draws.drawn:
            base.compare(once, want, cause=cause)


def inference_mode(base: Baseline) -> None:
    subject = base.subject
    subject.train(False)
    with torch.inference_mode():
        subject.forward()
    subject.train(True)
    try:
        subject.step()
    except RuntimeError as error:
        if "nference" not in str(error):
            raise
        base.verdict.note(
            "If the first call runs under inference_mode, the code keeps a tensor from it, and "
            "training then raises. Validate under no_grad instead."
        )
