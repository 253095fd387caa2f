"""Compare with an implementation that the caller trusts."""

import math

from badgrad.checker.influence import ROUNDED
from badgrad.checker.lab import Lab, NotCheckedError
from badgrad.checker.subject import GRADIENT, Results, Subject, Tensors, copies
from badgrad.checker.tensors import distance, has_nan

CAUSE = "The code and its reference compute different things."
MARGIN = 2.5  # Less than elsewhere: noise in the code does not excuse it from its reference.


def reference(lab: Lab) -> None:
    if "reference" not in lab.given:
        raise NotCheckedError("no reference was given")
    subject = lab.subject
    twin = Subject(lab.given["reference"], subject.args, subject.kwargs, subject.budget)
    with lab.trying("compared with the reference"):
        try:
            want = run_reference(lab, twin)
        except Exception as error:  # A reference that was asked for must not pass unused.
            if lab.variation:
                raise
            lab.crashed("the reference", error, "It must take the arguments that fn takes.")
            return
        finally:
            twin.restore()
        outputs = [{name for name in r if name.startswith("output")} for r in (lab.plain, want)]
        unmatched = dict.fromkeys(sorted(outputs[0] ^ outputs[1]), math.inf)
        lab.found(unmatched, CAUSE, detail="only one of the two returns it")
        if unpaired := [name for name in lab.plain if GRADIENT in name and name not in want]:
            lab.skip(f"the reference has no counterpart of the {unpaired[0]}")
        got = {**lab.plain, **lab.plain_buffers}
        errors = lab.differences(got, want, {ROUNDED: 0.15}, MARGIN)
        missing = [name for name in errors if got[name] is None]
        lab.found(errors, CAUSE, detail=f"no {missing[0]} arrives" if missing else "")


def run_reference(lab: Lab, twin: Subject) -> Results:
    """Its results, under the names that the code's own have."""
    subject = lab.subject
    subject.state.rewind()
    twin.remember()
    start = copies(twin.weights)
    twin.first_run()
    want = twin.run()  # A later call, as the code's own is: each may build a new model.
    buffers = copies(twin.buffers(True))
    twin.reset()
    pairs = pair(subject.weights, twin.weights, start)
    if lab.variation:
        want, buffers = run_varied(lab, twin, pairs), {}
    renamed = {GRADIENT + theirs: GRADIENT + ours for theirs, ours in pairs.items()}
    return {renamed.get(name, name): tensor for name, tensor in (want | buffers).items()}


def pair(ours: Tensors, theirs: Tensors, start: Tensors) -> dict[str, str]:
    """By identity, then by name, then by value."""
    pairs = {}
    for name, weight in theirs.items():
        found = [n for n, w in ours.items() if w is weight] or [n for n in ours if n == name]
        found = found or [
            n for n, w in ours.items() if not distance(start.get(name, weight), w)
        ]
        if len(found) == 1:
            pairs[name] = found[0]
    return pairs


def run_varied(lab: Lab, twin: Subject, pairs: dict[str, str]) -> Results:
    subject = lab.subject
    before = copies(subject.weights)
    equal = {
        ours: n for n, ours in pairs.items() if not distance(twin.weights[n], before[ours])
    }
    subject.reset()
    moved = copies({n: w for n, w in subject.weights.items() if distance(w, before[n])})
    subject.state.rewind()
    if moved.keys() - equal.keys():
        raise NotCheckedError("the reference's weights cannot be varied alike")

    def vary() -> None:
        for name, values in moved.items():
            twin.weights[equal[name]].data = values.clone()

    twin.values, twin.vary = subject.values, vary
    if any(map(has_nan, (results := twin.run()).values())):
        raise NotCheckedError("the reference does not take this example")
    return results
