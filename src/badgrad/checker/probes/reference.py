"""Compare with an implementation that the caller trusts."""

import math

from badgrad.checker.baseline import MARGIN, Baseline, UndecidedError
from badgrad.checker.influence import ROUNDED
from badgrad.checker.subject import GRADIENT, Results, Subject, Tensors, copies, outputs_of
from badgrad.checker.tensors import distance, has_nan, norm

CAUSE = "The code and its reference compute different things."
# A tolerance of this share of a tensor would let gross errors pass.
USELESS_TOLERANCE = 0.25


def reference(base: Baseline) -> None:
    if "reference" not in base.given:
        raise UndecidedError("no reference was given")
    subject = base.subject
    twin = Subject(base.given["reference"], subject.args, subject.kwargs, subject.budget)
    with base.trying("compared with the reference"):
        try:
            want, shaken = run_reference(base, twin)
        except Exception as error:  # A reference that was asked for must not pass unused.
            if base.variation:
                raise
            base.crashed("the reference", error, "It must take the arguments that fn takes.")
            return
        finally:
            twin.restore()
        unmatched = sorted(outputs_of(base.plain).keys() ^ outputs_of(want).keys())
        detail = "only one of the two returns it"
        base.found(dict.fromkeys(unmatched, math.inf), CAUSE, detail=detail)
        if unpaired := [name for name in base.plain if GRADIENT in name and name not in want]:
            base.give_up(f"the reference has no counterpart of the {unpaired[0]}")
        got = {**base.plain, **base.plain_buffers}
        # Only the noise that the reference has too is the problem's own, and excuses the code.
        noise = {
            name: min(base.noise.get(name, 0), distance(shaken.get(name), want[name]))
            for name in want
        }
        errors = base.differences(got, want, {ROUNDED: 0.15}, noise)
        for name in want.keys() & got.keys():
            slack = USELESS_TOLERANCE * norm(want[name]) + base.rounding_error(name, want)
            if MARGIN * noise[name] > slack:
                base.give_up("rounding alone moves the results of both too far")
        missing = [name for name in errors if got[name] is None]
        base.found(errors, CAUSE, detail=f"no {missing[0]} arrives" if missing else "")


def run_reference(base: Baseline, twin: Subject) -> list[Results]:
    """Its results, and those for other last bits, under the names that the code's own have."""
    subject = base.subject
    subject.state.rewind()
    twin.remember()
    twin.rehearses = subject.rehearses
    start = copies(twin.weights)
    twin.first_run()
    want = twin.run()  # A later call, as the code's own is: each may build a new model.
    buffers = copies(twin.buffers(True))
    twin.reset()
    pairs = pair(subject.weights, twin.weights, start)
    if base.variation:
        want, buffers = run_varied(base, twin, pairs), {}
    renamed = {GRADIENT + trusted: GRADIENT + ours for trusted, ours in pairs.items()}
    shaken = twin.run_with_other_last_bits() or want
    return [{renamed.get(n, n): t for n, t in (r | buffers).items()} for r in (want, shaken)]


def pair(ours: Tensors, trusted: Tensors, start: Tensors) -> dict[str, str]:
    """By identity, then by name, then by value."""
    pairs = {}
    for name, weight in trusted.items():
        found = [n for n, w in ours.items() if w is weight] or [n for n in ours if n == name]
        found = found or [n for n in ours if not distance(start.get(name, weight), ours[n])]
        if len(found) == 1:
            pairs[name] = found[0]
    return pairs


def run_varied(base: Baseline, twin: Subject, pairs: dict[str, str]) -> Results:
    subject = base.subject
    before = copies(subject.weights)
    equal = {own: n for n, own in pairs.items() if not distance(twin.weights[n], before[own])}
    subject.reset()
    moved = copies({n: w for n, w in subject.weights.items() if distance(w, before[n])})
    subject.state.rewind()
    if moved.keys() - equal.keys():
        raise UndecidedError("the reference's weights cannot be varied alike")

    def vary() -> None:
        for name, values in moved.items():
            twin.weights[equal[name]].data = values.clone()

    twin.values, twin.vary = subject.values, vary
    if any(map(has_nan, (results := twin.run()).values())):
        raise UndecidedError("the reference does not take this example")
    return results
