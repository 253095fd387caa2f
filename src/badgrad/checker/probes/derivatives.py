"""Compare gradients with central differences of the function's own values."""

import math

from badgrad.checker.differences import Differences, Slope
from badgrad.checker.influence import STEPPED
from badgrad.checker.lab import Lab, NotCheckedError
from badgrad.checker.subject import GRADIENT
from badgrad.checker.tensors import is_real, norm, rms, wide

CAUSE = (
    "Backward is not the derivative of forward: a wrong formula, an incoming gradient treated "
    "as one number, a random mask that it does not apply, or a kernel that cuts the graph. If "
    "that is intended, accept it with expect=."
)
MISSING = (
    "The graph is cut: by a kernel with no autograd.Function, by .data or .item(), or by a "
    "reentrant checkpoint whose inputs are all frozen. To cut it on purpose, use detach()."
)
ROUGH = "the values are too rough for finite differences"
ESTIMATOR = (
    "the code rounds, is flat, or changes a gradient and nothing else, as straight-through "
    "estimators and gradient reversals do"
)


def is_blurred(differences: Differences, slopes: list[Slope]) -> bool:
    points = differences.points
    largest = max(norm(differences.gradient(name)) * rms(points[name]) for name in points)
    unclear = (slope.doubt > 0.5 * max(slope.size, 1e-3 * largest) for slope in slopes)
    return all(unclear) or any(math.isnan(slope.measured) for slope in slopes)


def judge(differences: Differences, group: list[str]) -> None:
    """Report a disagreement that holds at three step sizes, and that no estimator explains."""
    lab = differences.lab
    slopes = [differences.slope(group, aligned) for aligned in (True, False)]
    wrong = next((slope for slope in slopes if slope.disagrees), None)
    if wrong is None and not is_blurred(differences, slopes):
        lab.count({GRADIENT + name: differences.gradient(name) for name in group})
        return
    if not differences.cut and (estimators := slopes[0].estimators):
        judge(differences.without(estimators), group)  # A fault beside one must still be found.
        raise NotCheckedError(ESTIMATOR)
    if wrong is None:
        raise NotCheckedError(ROUGH)
    stepped = any(lab.reaches(STEPPED, name) for name in differences.outputs)
    if wrong.measured == 0 or (stepped and differences.centre.reads_data):
        raise NotCheckedError(ESTIMATOR)
    if any("ctc_loss" in op for op in lab.ops):
        raise NotCheckedError("PyTorch's CTC loss has a true gradient only through log_softmax")
    for stretch in 0.3, 3.0:
        other = differences.slope(group, wrong.aligned, stretch)
        if not abs(other.measured - wrong.measured) < wrong.gap / 3:
            raise NotCheckedError(ROUGH)
    while len(group) > 1:
        half = group[: len(group) // 2]
        group = half if differences.slope(half, wrong.aligned).disagrees else group[len(half) :]
    name = GRADIENT + group[0]
    if lab.plain[name] is None:
        lab.found({name: wrong.gap / wrong.size}, MISSING, "frozen-input-checkpoint")
    else:
        lab.found({name: wrong.gap / wrong.size}, CAUSE)


def in_groups(names: list[str], count: int) -> list[list[str]]:
    groups = (
        names[i * len(names) // count : (i + 1) * len(names) // count] for i in range(count)
    )
    return [group for group in groups if group]


def derivative(lab: Lab) -> None:
    subject = lab.subject
    trained = {n: t for n, t in (subject.values | subject.weights).items() if t.requires_grad}
    if not trained:
        raise NotCheckedError("no argument or parameter requires a gradient")
    names = [
        name for name, tensor in trained.items() if is_real(tensor) and not tensor.is_sparse
    ]
    if len(names) < len(trained):
        lab.skip("complex, sparse and FP8 tensors are not differenced")
    if not lab.variation:
        non_finite_gradients(lab)
    cut = [name for name in names if lab.plain[GRADIENT + name] is None]
    rest = [name for name in names if name not in cut]
    # A large gradient would drown a small one, but only a backward of their own can be wrong.
    alone = [name for name in rest if name in subject.values][:8]
    weights = [name for name in rest if name not in alone]
    groups = [[name] for name in alone] + in_groups(weights, 16 if lab.has_own_backward else 3)
    first, others = lab.differentiable[:3], lab.differentiable[3:]
    jobs = [(outputs, groups) for outputs in [*([name] for name in first), others] if outputs]
    # An output without a gradient is a metric, unless it is all that a tensor feeds.
    floats = [
        n for n, t in lab.plain.items() if GRADIENT not in n and t is not None and is_real(t)
    ]
    for outputs, chosen in ([(floats, [cut])] if cut and floats else []) + jobs:
        differences = Differences(lab, outputs)
        for group in chosen:
            with lab.trying(
                f"finite differences in {group[0]}{' and others' * (len(group) > 1)}"
            ):
                judge(differences, group)
            if lab.ledger.is_settled():
                return  # One wrong backward spoils every gradient before it.


def non_finite_gradients(lab: Lab) -> None:
    results = {name: wide(t) for name, t in lab.plain.items() if t is not None}
    if all(results[name].isfinite().all() for name in lab.differentiable):
        broken = [n for n, t in results.items() if GRADIENT in n and not t.isfinite().all()]
        cause = "0 * inf or 0 / 0 in backward, as in the unused branch of torch.where."
        with lab.trying("a plain backward, from finite outputs"):
            lab.found(dict.fromkeys(broken, math.inf), cause, "nan-through-masks")
