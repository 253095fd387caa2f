"""A gradient penalty differentiates backward itself."""

import math

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from badgrad.checker.differences import STEPS, Differences, held_forward
from badgrad.checker.holding import Hold
from badgrad.checker.influence import STEPPED
from badgrad.checker.lab import Lab, NotApplicableError, NotCheckedError
from badgrad.checker.subject import GRADIENT, Results, Tensors, copies, graph_nodes
from badgrad.checker.tensors import distance, is_dense, norm, wide

CAUSE = (
    "Backward uses a value that forward computed with no graph, so a gradient of the gradient "
    "silently lacks terms. Recompute it from the saved inputs, or mark backward "
    "@once_differentiable, which makes this an error."
)
FUSED = (
    "Backward launches a kernel or reuses a statistic of each row, as fused kernels do. That "
    "is right for training, but a gradient penalty through this code is silently wrong. Mark "
    "its backward @once_differentiable, which makes that an error."
)


def double_backward(lab: Lab) -> None:
    if not lab.has_own_backward:
        raise NotApplicableError("the code has no backward of its own")
    if lab.dtype not in (torch.float32, torch.float64):
        raise NotApplicableError("second differences need float32 or float64")
    if any(map(lab.ledger.has_found, ("derivative", "uninitialised"))):
        raise NotCheckedError("the first gradient is wrong already")
    differences, kernels = Differences(lab, lab.differentiable), lab.subject.kernels
    names = [name for name, point in differences.points.items() if is_dense(point)]
    direction = {name: differences.direction(name, aligned=False) for name in names}
    with lab.varying("backward runs with create_graph=True, and is differentiated"):
        lab.ledger.not_applicable[lab.ledger.probe] = "the code refuses a double backward"
        launches = kernels.launches
        claimed = second_gradients(lab, differences, direction)
        errors = disagreements(lab, differences, direction, claimed, 1.0)
        if errors and (kernels.launches > launches or saves_statistics(lab, differences)):
            lab.ledger.note(FUSED)
            raise NotApplicableError("like most fused kernels, it has no second derivative")
        if errors:
            again = disagreements(lab, differences, direction, claimed, 0.3)
            steady = {n: e for n, e in errors.items() if abs(again.get(n, 0) - e) < e / 3}
            lab.found(steady, CAUSE, "saved-tensors")
        lab.count(claimed)


def saves_statistics(lab: Lab, differences: Differences) -> bool:
    """Whether all that forward computed and saved with no graph is reduced, as a mean is."""

    def graphless(hold: Hold, point: Tensors) -> list[Tensor]:
        nodes = graph_nodes(held_forward(lab, hold, point).outputs)
        custom = [node for node in nodes if isinstance(node, BackwardCFunction)]
        saved = [tensor for node in custom for tensor in node.saved_tensors]
        return [t.clone() for t in saved if t is not None and not t.requires_grad]

    def rank(tensor: Tensor) -> int:
        return sum(size > 1 for size in tensor.shape)

    points = {name: point for name, point in differences.points.items() if is_dense(point)}
    moves = {name: 0.01 * differences.direction(name, aligned=False) for name in points}
    (*_, high), (*_, low) = differences.around(moves, graphless)
    computed = [a for a, b in zip(high, low, strict=False) if distance(a, b)]
    return bool(computed) and max(map(rank, computed)) < max(map(rank, points.values()))


def second_gradients(lab: Lab, differences: Differences, direction: Tensors) -> Results:
    """The gradient of the gradients' component along `direction`."""
    subject = lab.subject
    forward = held_forward(lab, Hold(), {})
    leaves = [(forward.leaves | subject.weights)[name] for name in direction]
    outputs = [forward.outputs[name] for name in differences.upstream]
    # `once_differentiable` objects only if these ask for a gradient, and only in `backward`.
    upstream = [g.clone().requires_grad_() for g in differences.upstream.values()]
    with subject.theirs():
        first = torch.autograd.grad(
            outputs, leaves, upstream, create_graph=True, allow_unused=True
        )
        subject.take_gradients(forward)  # What that added to a `main_grad`.
        pairs = zip(first, direction.values(), strict=True)
        terms = [(g * way.to(g.dtype)).sum() for g, way in pairs if g is not None]
        torch.autograd.backward([term for term in terms if term.requires_grad])
    claimed = subject.take_gradients(forward)
    if all(gradient is None for gradient in claimed.values()):
        raise NotApplicableError("its gradients have no graph, so a double backward raises")
    return claimed


def disagreements(
    lab: Lab, differences: Differences, direction: Tensors, claimed: Results, stretch: float
) -> dict[str, float]:
    step = STEPS[differences.dtype] * stretch
    (_, moved, high), (_, _, low) = differences.around(
        {name: step * way for name, way in direction.items()},
        lambda hold, point: lab.subject.finish(
            held_forward(lab, hold, point), copies(differences.upstream)
        ),
    )
    stepped = differences.centre.reads_data and lab.reaches(STEPPED)
    if stepped or differences.estimators(moved) or any("ctc_loss" in op for op in lab.ops):
        raise NotApplicableError("its gradient is an estimate, and no derivative")
    errors = {}
    for name in direction:
        key, centre = GRADIENT + name, differences.gradient(name)
        if high[key] is None or low[key] is None:
            continue
        up, down = wide(high[key]) - centre, wide(low[key]) - centre
        said = 0 * centre if (gradient := claimed[key]) is None else 2 * step * wide(gradient)
        size, gap = max(norm(up - down), norm(said)), norm(up - down - said)
        rounding = 6 * lab.noise[key] + lab.dust(key, lab.plain) + 1e-6 * norm(centre)
        if math.isfinite(gap) and gap > 0.03 * size + 3 * norm(up + down) + rounding:
            errors[f"second {key}"] = gap / size
    return errors
