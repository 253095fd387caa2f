"""What every training script does to a module: optimise, validate, copy, save and load it."""

import copy
import math
from functools import partial

import torch
from torch import Tensor, nn

from badgrad.checker.lab import Lab, NotApplicableError
from badgrad.checker.modes import Draws
from badgrad.checker.nested import children
from badgrad.checker.probes.history import step
from badgrad.checker.state import is_stock
from badgrad.checker.subject import Results, Subject, Tensors, copies, graph_nodes
from badgrad.checker.tensors import distance, is_dense

NO_MODULE = "fn is not a module"


def module_of(lab: Lab) -> nn.Module:
    if not isinstance(lab.subject.fn, nn.Module):
        raise NotApplicableError(NO_MODULE)
    return lab.subject.fn


def outputs_of(results: Results) -> Results:
    return {name: tensor for name, tensor in results.items() if name.startswith("output")}


def registered(subject: Subject) -> Tensors:
    """The trainable weights that `parameters()` and `state_dict()` should know."""
    known = {id(weight) for root in subject.roots() for weight in root.parameters()}
    return {n: w for n, w in subject.weights.items() if id(w) in known and is_dense(w)}


def registration(lab: Lab) -> None:
    model, subject = module_of(lab), lab.subject
    subject.reset()
    known = {id(weight) for weight in model.parameters()}
    stray: dict[int, str] = {}
    for prefix, module in model.named_modules():
        for name, value in vars(module).items():
            if name not in ("_parameters", "_modules"):
                stray |= trainable_in(value, f"{prefix}.{name}".lstrip("."))
    with lab.trying("an optimizer is built from parameters()"):
        forward = subject.forward()
        lab.count(forward.outputs)
        for leaf in (
            n.variable for n in graph_nodes(forward.outputs) if hasattr(n, "variable")
        ):
            if id(leaf) in stray.keys() - known:
                cause = (
                    "It is held in a list, a dict or a plain attribute. Use nn.ModuleList or "
                    "nn.Parameter, and apply nothing to a Parameter before it is assigned."
                )
                lab.found(
                    {stray[id(leaf)]: math.inf}, cause, detail="it is neither trained nor saved"
                )
                return
            if isinstance(leaf, nn.Parameter) and id(leaf) not in subject.state.tensors:
                cause = "Forward makes a layer or a parameter, which the optimizer never sees."
                name = f"a parameter of shape {tuple(leaf.shape)}"
                lab.found({name: math.inf}, cause, detail="it does not exist yet")
                return


def trainable_in(value: object, name: str) -> dict[int, str]:
    if isinstance(value, nn.Module):
        return {id(weight): f"{name}.{label}" for label, weight in value.named_parameters()}
    if isinstance(value, Tensor):
        nodes = graph_nodes({name: value})  # A long one is an activation that was handed over.
        sources = (
            [n.variable for n in nodes if hasattr(n, "variable")] if len(nodes) < 4 else []
        )
        return {
            id(t): name for t in [value, *sources] if t is value or isinstance(t, nn.Parameter)
        }
    found: dict[int, str] = {}
    for _, suffix, child in children(value):
        found |= trainable_in(child, name + suffix)
    return found


def deep_copy(lab: Lab) -> None:
    model, subject = module_of(lab), lab.subject
    lab.ledger.not_applicable[lab.ledger.probe] = "the module refuses to be copied"
    with lab.varying("a deepcopy is called after the original has trained on, as for an EMA"):
        subject.reset()
        with subject.theirs():
            twin = copy.deepcopy(model)
        own = {id(weight) for weight in model.parameters()}
        step({n: w for n, w in registered(subject).items() if id(w) in own}, ())
        got = subject.forward(call=partial(subject.call, fn=twin)).outputs
        cause = "A lambda, a hook or a view still refers to the original module's weights."
        lab.compare(copies(got), outputs_of(lab.plain), cause=cause)


def state_dict(lab: Lab) -> None:
    subject = lab.subject
    if not subject.roots():
        raise NotApplicableError(NO_MODULE)

    def save() -> list[dict[str, Tensor]]:
        with subject.theirs():
            return [copy.deepcopy(root.state_dict()) for root in subject.roots()]

    def load_and_run(saved: list[dict[str, Tensor]]) -> Results:
        with subject.theirs():
            for root, state in zip(subject.roots(), saved, strict=True):
                root.load_state_dict(state)
        return subject.finish(subject.forward())

    with lab.varying("the state dict is loaded over other weights"):
        subject.reset()
        saved = save()
        step(registered(subject), ())
        cause = "The state dict leaves out a weight, or loading does not undo what saving did."
        lab.compare(load_and_run(saved), cause=cause)
    with lab.varying("a run resumes from its state dict after three steps"):
        subject.reset()
        for _ in range(3):
            subject.finish(subject.forward(lab.other_values()))
        saved = save()
        want = subject.finish(subject.forward())
        subject.reset()
        cause = "A counter, a flag or a statistic is not in the state dict. Make it a buffer."
        lab.compare(load_and_run(saved), want, cause=cause, chapter="inexact-resume")


def validate(lab: Lab, values: Tensors | None = None) -> Tensors:
    """The outputs in `eval()`. PyTorch's observers go on observing there, by design."""
    subject = lab.subject
    stock = [m for m in subject.state.modules.values() if is_stock(m)]
    buffers = [(b, b.clone()) for m in stock for b in m.buffers(recurse=False) if is_dense(b)]
    subject.train(False)
    with torch.no_grad():
        outputs = copies(subject.forward(values).outputs)
    for buffer, before in buffers:
        if distance(buffer, before):
            buffer.data = before
    return outputs


def train_eval(lab: Lab) -> None:
    subject = lab.subject
    if not subject.roots():
        raise NotApplicableError(NO_MODULE)

    def train() -> Results:
        subject.train(True)
        return subject.finish(subject.forward())

    def session(validates: bool) -> tuple[Results, Results]:
        """A step after the optional validation, and a validation after an update."""
        subject.reset()
        train()
        if validates:
            validate(lab, lab.other_values())
        trained = train()
        step(registered(subject), ())
        return trained, dict(validate(lab))

    with lab.varying("training goes on after a validation"):
        (want, want_later), (got, got_later) = session(False), session(True)
        cause = "eval(), or a forward in it, changes something that train() does not put back."
        lab.compare(dict.fromkeys(want) | got, want, cause=cause)
        if not lab.ledger.is_settled():
            lab.trigger = "a second validation follows more training"
            cause = (
                "The first validation updated a statistic, or left a cache that is now stale."
            )
            lab.compare(got_later, want_later, cause=cause, chapter="stale-weight-cache")
    for experiment in dropout_in_eval, merged_weights, inference_mode:
        with lab.varying("the module is in eval()"):
            subject.reset()
            experiment(lab)


def dropout_in_eval(lab: Lab) -> None:
    subject = lab.subject
    with subject.theirs():
        module_of(lab).eval()
    with Draws() as draws:
        first = copies(subject.forward().outputs)
    second = copies(subject.forward(seed=1).outputs)
    if draws.dropouts and (all(draws.dropouts) or turns_back_on(lab)):
        lab.ledger.note("Dropout stays on in eval(). The code asks for that, as for sampling.")
    elif draws.dropouts:
        cause = "Dropout stays on. Pass training=self.training, or dropout_p=0 to attention."
        lab.compare(second, first, cause=cause)


def turns_back_on(lab: Lab) -> bool:
    """Whether `eval()` puts a layer into training, and does not merely fail to reach it."""
    for module in module_of(lab).modules():
        module.training = False
    lab.subject.train(False)
    return any(module.training for module in module_of(lab).modules())


def merged_weights(lab: Lab) -> None:
    """If `eval()` rewrites weights, as to merge an adapter, the outputs must stay."""
    subject = lab.subject
    subject.train(True)
    weights = {
        n: w for n, w in subject.state.tensors.items() if isinstance(w.tensor, nn.Parameter)
    }
    before = {
        key: saved.tensor.detach().clone()
        for key, saved in weights.items()
        if is_dense(saved.tensor)
    }
    state = copies(subject.buffers())
    with Draws() as draws:
        want = copies(subject.forward().outputs)
    stateless = not any(distance(subject.buffers().get(n), t) for n, t in state.items())
    subject.train(False)
    if any(distance(weights[key].tensor, values) for key, values in before.items()):
        once, twice = validate(lab), validate(lab)
        cause = "eval() merges weights wrongly, or merges them again when it is called again."
        lab.compare(twice, once, cause=cause)
        if stateless and not draws.drawn:
            lab.compare(once, want, cause=cause)


def inference_mode(lab: Lab) -> None:
    subject = lab.subject
    subject.train(False)
    with torch.inference_mode():
        subject.forward()
    subject.train(True)
    try:
        subject.finish(subject.forward())
    except RuntimeError as error:
        if "nference" not in str(error):
            raise
        lab.ledger.note(
            "If the first call runs under inference_mode, the code keeps a tensor from it, and "
            "training then raises. Validate under no_grad instead."
        )
