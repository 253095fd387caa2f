"""A gradient penalty differentiates backward itself."""

import math

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from badgrad.checker.baseline import Baseline, NotApplicableError, UndecidedError
from badgrad.checker.constants import FixedConstants
from badgrad.checker.differences import STEPS, Differences, forward_with
from badgrad.checker.influence import STEPPED
from badgrad.checker.probes.recomputation import recomputes
from badgrad.checker.subject import GRADIENT, Results, Tensors, copies
from badgrad.checker.tensors import as_float64, distance, is_dense, norm
from badgrad.measure.graph import graph_nodes

CAUSE = (
    "Backward uses a value that has no graph, or recomputes from detached copies, so a "
    "gradient of the gradient silently lacks terms. Recompute from the saved inputs as they "
    "are, or mark backward @once_differentiable, which makes this an error."
)
FUSED = (
    "Backward launches a kernel or reuses a statistic of each row, as fused kernels do. That "
    "is right for training, but a gradient penalty through this code is silently wrong. Mark "
    "its backward @once_differentiable, which makes that an error."
)
NO_GRAPH = (
    "its gradients have no graph, so a penalty on them raises by itself, but is silently lost "
    "beside a loss; mark backward @once_differentiable"
)


def double_backward(base: Baseline) -> None:
    if not base.has_own_backward:
        raise NotApplicableError("the code has no backward of its own")
    if base.dtype not in (torch.float32, torch.float64):
        raise NotApplicableError("second differences need float32 or float64")
    if any(map(base.ledger.has_found, ("derivative", "uninitialised"))):
        raise UndecidedError("the first gradient is wrong already")
    differences, kernels = Differences(base, base.differentiable), base.subject.kernels
    names = [name for name, point in differences.points.items() if is_dense(point)]
    direction = {name: differences.direction(name, aligned=False) for name in names}
    with base.varying("backward runs with create_graph=True, and is differentiated"):
        launches = kernels.launches
        claimed, direction = second_gradients(base, differences, direction)
        errors = disagreements(base, differences, direction, claimed, 1.0)
        if errors and (kernels.launches > launches or saves_statistics(base, differences)):
            base.verdict.note(FUSED)
            raise NotApplicableError("like most fused kernels, it has no second derivative")
        has_no_graph = all(gradient is None for gradient in claimed.values())
        if errors and has_no_graph and not recomputes(base):
            base.give_up(NO_GRAPH)
        elif errors:
            again = disagreements(base, differences, direction, claimed, 0.3)
            steady = {n: e for n, e in errors.items() if abs(again.get(n, 0) - e) < e / 3}
            base.found(steady, CAUSE, "saved-tensors")
            if not steady:
                base.give_up("the values are too rough for second differences")
        base.count({GRADIENT + name: differences.gradient(name) for name in direction})


def saves_statistics(base: Baseline, differences: Differences) -> bool:
    """Whether all that forward computed and saved with no graph is reduced, as a mean is."""

    def graphless(constants: FixedConstants, point: Tensors) -> list[Tensor]:
        nodes = graph_nodes(forward_with(base, constants, point).outputs)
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


def second_gradients(
    base: Baseline, differences: Differences, direction: Tensors
) -> tuple[Results, Tensors]:
    """The gradient of the gradients' component along `direction`, and the part of it used."""
    subject = base.subject
    forward = forward_with(base, FixedConstants(), {})
    leaves = [(forward.leaves | subject.weights)[name] for name in direction]
    outputs = [forward.outputs[name] for name in differences.upstream]
    # `once_differentiable` objects only if these ask for a gradient, and only in `backward`.
    upstream = [g.clone().requires_grad_() for g in differences.upstream.values()]
    with subject.user_code():
        first = torch.autograd.grad(
            outputs, leaves, upstream, create_graph=True, allow_unused=True
        )
        # A gradient that went into a `main_grad` is out of a penalty's reach.
        bypassed = subject.take_gradients(forward)
        returned = {
            name: gradient
            for name, gradient in zip(direction, first, strict=True)
            if gradient is not None and bypassed[GRADIENT + name] is None
        }
        terms = [(g * direction[name].to(g.dtype)).sum() for name, g in returned.items()]
        # A term with no graph adds nothing to a loss, and raises nothing there.
        torch.autograd.backward([term for term in terms if term.requires_grad])
    if not returned:
        raise NotApplicableError("backward returns no gradient to differentiate")
    return subject.take_gradients(forward), {name: direction[name] for name in returned}


def disagreements(
    base: Baseline,
    differences: Differences,
    direction: Tensors,
    claimed: Results,
    stretch: float,
) -> dict[str, float]:
    step = STEPS[differences.dtype] * stretch
    (_, moved, high), (_, _, low) = differences.around(
        {name: step * way for name, way in direction.items()},
        lambda constants, point: base.subject.finish(
            forward_with(base, constants, point), copies(differences.upstream)
        ),
    )
    stepped = differences.centre.reads_data and base.reaches(STEPPED)
    if stepped or differences.estimators(moved) or any("ctc_loss" in op for op in base.ops):
        raise NotApplicableError("its gradient is an estimate, and no derivative")
    errors = {}
    for name in direction:
        key, centre = GRADIENT + name, differences.gradient(name)
        if high[key] is None or low[key] is None:
            continue
        up, down = as_float64(high[key]) - centre, as_float64(low[key]) - centre
        gradient = claimed[key]
        said = 0 * centre if gradient is None else 2 * step * as_float64(gradient)
        size, gap = max(norm(up - down), norm(said)), norm(up - down - said)
        noise = 6 * base.noise[key] + base.rounding_error(key, base.plain) + 1e-6 * norm(centre)
        if math.isfinite(gap) and gap > 0.03 * size + 3 * norm(up + down) + noise:
            errors[f"second {key}"] = gap / size
    return errors
