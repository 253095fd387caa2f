"""Compare with an implementation that the caller trusts."""

import math
from functools import partial

from badgrad.checker.lab import Lab, NotCheckedError
from badgrad.checker.subject import GRADIENT, Subject
from badgrad.checker.tensors import distance

CAUSE = "The code and its reference compute different things."


def reference(lab: Lab) -> None:
    if not callable(lab.reference):
        raise NotCheckedError("no reference was given")
    subject = lab.subject
    subject.reset()
    twin = Subject(lab.reference, subject.args, subject.kwargs)
    with lab.trying("compared with the reference"):
        try:
            twin.remember()
            start = {name: weight.detach().clone() for name, weight in twin.weights.items()}
            want = twin.first_run()
            buffers = {name: buffer.clone() for name, buffer in twin.buffers(True).items()}
        except Exception as error:  # A reference that was asked for must not pass unused.
            lab.crashed("the reference", error, "It must take the arguments that fn takes.")
            return
        finally:
            twin.restore()
        for name, weight in twin.weights.items():
            same = partial(distance, start.get(name, weight))
            ours = [n for n, w in subject.weights.items() if w is weight]
            if not ours and name not in subject.weights:
                ours = [n for n, w in subject.weights.items() if not same(w)]
            if len(ours) == 1:
                want[GRADIENT + ours[0]] = want.pop(GRADIENT + name)
        outputs = [{name for name in r if name.startswith("output")} for r in (lab.plain, want)]
        unmatched = dict.fromkeys(sorted(outputs[0] ^ outputs[1]), math.inf)
        lab.found(unmatched, CAUSE, detail="only one of the two returns it")
        if unpaired := [name for name in lab.plain if GRADIENT in name and name not in want]:
            lab.skip(f"the reference has no counterpart of the {unpaired[0]}")
        got = {**lab.plain, **lab.plain_buffers}
        floor = 0.15 if lab.ops.quantises else 0.0
        lab.compare(got, {**want, **buffers}, cause=CAUSE, floor=floor)
