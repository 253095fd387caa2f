"""Compare gradients with central differences of the function's own values."""

import math

from badgrad.checker.baseline import Baseline, UndecidedError
from badgrad.checker.differences import Differences, Slope
from badgrad.checker.influence import STEPPED
from badgrad.checker.subject import GRADIENT, outputs_of
from badgrad.checker.tensors import as_float64, is_real, norm, rms
from badgrad.report import first_few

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
    base = differences.base
    slopes = [differences.slope(group, aligned) for aligned in (True, False)]
    wrong = next((slope for slope in slopes if slope.disagrees), None)
    if wrong is None and not is_blurred(differences, slopes):
        base.count({GRADIENT + name: differences.gradient(name) for name in group})
        return
    if not differences.cut and (estimators := slopes[0].estimators):
        judge(differences.without(estimators), group)  # A fault beside one must still be found.
        raise UndecidedError(ESTIMATOR)
    if wrong is None:
        raise UndecidedError(ROUGH)
    stepped = any(base.reaches(STEPPED, name) for name in differences.outputs)
    if wrong.measured == 0 or (stepped and differences.centre.reads_data):
        raise UndecidedError(ESTIMATOR)
    if any("ctc_loss" in op for op in base.ops):
        raise UndecidedError("PyTorch's CTC loss has a true gradient only through log_softmax")
    for stretch in 0.3, 3.0:
        other = differences.slope(group, wrong.aligned, stretch)
        if not abs(other.measured - wrong.measured) < wrong.gap / 3:
            raise UndecidedError(ROUGH)
    while len(group) > 1:
        half = group[: len(group) // 2]
        group = half if differences.slope(half, wrong.aligned).disagrees else group[len(half) :]
    name = GRADIENT + group[0]
    if base.plain[name] is None:
        base.found({name: wrong.gap / wrong.size}, MISSING, "frozen-input-checkpoint")
    else:
        base.found({name: wrong.gap / wrong.size}, CAUSE)


def in_groups(names: list[str], count: int) -> list[list[str]]:
    groups = (
        names[i * len(names) // count : (i + 1) * len(names) // count] for i in range(count)
    )
    return [group for group in groups if group]


def derivative(base: Baseline) -> None:
    subject = base.subject
    trained = subject.needing_gradients()
    if not trained:
        raise UndecidedError("no argument or parameter requires a gradient")
    names = [name for name, t in trained.items() if is_real(t) and not t.is_sparse]
    if len(names) < len(trained):
        base.give_up("complex, sparse and FP8 tensors are not differenced")
    if not base.variation:
        non_finite_gradients(base)
    cut = [name for name in names if base.plain[GRADIENT + name] is None]
    rest = [name for name in names if name not in cut]
    # A large gradient would drown a small one, but only a backward of their own can be wrong.
    alone = [name for name in rest if name in subject.values][:8]
    weights = [name for name in rest if name not in alone]
    groups = [[name] for name in alone] + in_groups(weights, 16 if base.has_own_backward else 3)
    first, others = base.differentiable[:3], base.differentiable[3:]
    jobs = [(outputs, groups) for outputs in [*([name] for name in first), others] if outputs]
    # An output without a gradient is a metric, unless it is all that a tensor feeds.
    floats = [name for name, output in outputs_of(base.plain).items() if is_real(output)]
    for outputs, chosen in ([(floats, [cut])] if cut and floats else []) + jobs:
        differences = Differences(base, outputs)
        for group in chosen:
            with base.trying(f"finite differences in {first_few(group)}"):
                judge(differences, group)
            if base.ledger.is_settled():
                return  # One wrong backward spoils every gradient before it.


def non_finite_gradients(base: Baseline) -> None:
    results = {name: as_float64(t) for name, t in base.plain.items() if t is not None}
    if all(results[name].isfinite().all() for name in base.differentiable):
        broken = [n for n, t in results.items() if GRADIENT in n and not t.isfinite().all()]
        cause = "0 * inf or 0 / 0 in backward, as in the unused branch of torch.where."
        with base.trying("a plain backward, from finite outputs"):
            base.found(dict.fromkeys(broken, math.inf), cause, "nan-through-masks")
