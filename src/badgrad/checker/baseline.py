"""What probes share: the plain result, and how far each tensor may differ from it."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from badgrad.checker.blame import came_from_user_code
from badgrad.checker.influence import LIVE, Influence, Marks
from badgrad.checker.ledger import Ledger
from badgrad.checker.modes import ASSERTS_ON_DEVICE
from badgrad.checker.subject import GRADIENT, Results, Subject, Tensors, copies
from badgrad.checker.tensors import another, distance, has_values, norm, relative, rms
from badgrad.measure.ambient import generators, is_stock, modules_of
from badgrad.measure.graph import graph_nodes
from badgrad.report import ProbeFinding, Verdict, describe

Observed = Mapping[str, Tensor | None]
# A least relative tolerance: for all, for the tensors that each mark reaches, or by name.
Floor = float | Mapping[str, float] | Callable[[str], float]
MARGIN = 6  # A difference counts when it is this many times the measured noise.
FLOORS = {torch.float64: 1e-6, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 2e-2}


class UndecidedError(Exception):
    """A probe cannot decide. The message is the reason."""


class NotApplicableError(Exception):
    """The code has nothing of the kind that a probe tests. The message says what it lacks."""


class Baseline:
    """The code on one example. With a `variation` it is our example, which it may refuse."""

    def __init__(self, subject: Subject, ledger: Ledger, variation: str = "") -> None:
        self.subject, self.ledger, self.variation = subject, ledger, variation
        self.trigger = ""
        self.first: Results = {}
        self.given: Mapping[str, Any] = {}  # The reference and the promises.
        self.variants: dict[object, Baseline | None] = {}
        self.survey()
        self.calibrate()

    def survey(self) -> None:
        """Learn what kind of code this is."""
        subject, influence = self.subject, Influence()

        def call(inputs: Tensors) -> Tensors:
            influence.add([*inputs.values(), *subject.state.held()], [LIVE])
            return subject.call(inputs)

        subject.reset()
        with subject.kernels.listening(influence.mix), influence:
            forward = subject.forward(call=call)
            self.random = any(
                not torch.equal(g.get_state(), g.manual_seed(0).get_state())
                for g in generators()
            )
            nodes = graph_nodes(forward.outputs)
            upstream = subject.upstream(forward)
            for gradient in upstream.values():  # We draw it in float32; the code does not.
                influence.take(gradient, torch.float32)
            results = subject.finish(forward, upstream)
        self.ops = influence.ops
        subject.rehearses = bool(self.ops.keys() & ASSERTS_ON_DEVICE)
        self.marks: dict[str, Marks] = {
            name: influence.of(tensor)
            for name, tensor in (results | subject.buffers()).items()
            if tensor is not None
        }
        self.differentiable = [n for n, t in forward.outputs.items() if t.requires_grad]
        self.has_own_backward = any(isinstance(node, BackwardCFunction) for node in nodes)
        # A leaf is no weight if each call makes it anew, or if it fed an earlier computation.
        for name in [name for name in subject.weights if name.startswith("captured tensor ")]:
            if subject.shares_a_graph or results[GRADIENT + name] is None:
                del subject.weights[name]
        tensors = *subject.values.values(), *subject.weights.values(), *forward.outputs.values()
        self.device = "cuda" if any(tensor.is_cuda for tensor in tensors) else "cpu"
        self.dtype = narrowest(frozenset().union(*self.marks.values()), torch.float32)

    def calibrate(self) -> None:
        """Measure how far results move between equal runs, and when the last bit changes."""
        subject = self.subject
        self.plain = subject.run()
        self.plain_buffers = copies(subject.buffers())
        self.noise: dict[str, float] = {}
        for _ in range(2):
            self.note_noise(subject.run())
        self.unrepeatable = [
            name
            for name, tensor in self.plain.items()
            if self.noise[name] > 0.05 * norm(tensor) + self.rounding_error(name, self.plain)
        ]
        if (results := subject.run_with_other_last_bits()) is not None:
            self.note_noise(results, finite_only=True)

    def note_noise(self, results: Results, finite_only: bool = False) -> None:
        got = {**results, **self.subject.buffers()}
        for name, want in {**self.plain, **self.plain_buffers}.items():
            gap = distance(got.get(name), want)
            if math.isfinite(gap) or not finite_only:
                self.noise[name] = max(self.noise.get(name, 0), gap)

    @property
    def verdict(self) -> Verdict:
        return self.ledger.verdicts[self.ledger.probe]

    @property
    def interpreted(self) -> bool:
        return bool(self.subject.kernels.interpreted)

    def is_all_stock(self) -> bool:
        fn = self.subject.fn
        if self.has_own_backward or not isinstance(fn, torch.nn.Module):
            return False
        return all(map(is_stock, modules_of(fn)))

    def half_dtype(self) -> torch.dtype:
        return torch.float16 if self.interpreted else torch.bfloat16

    def other_values(self) -> Tensors:
        return {name: another(t, name).detach() for name, t in self.subject.values.items()}

    def reaches(self, mark: str, name: str | None = None) -> bool:
        """Whether the mark reaches this result, or with no name, any result."""
        names = self.marks if name is None else [name]
        return any(mark in self.marks.get(each, ()) for each in names)

    def precision(self, name: str) -> torch.dtype:
        return narrowest(self.marks.get(name, frozenset()), self.dtype)

    def floor(self, name: str, least: Floor = 0.0) -> float:
        if isinstance(least, Mapping):
            least = max((v for mark, v in least.items() if self.reaches(mark, name)), default=0)
        elif callable(least):
            least = least(name)
        # A GPU may choose TF32 for one layout or kernel and not for another, in float32 alone.
        tf32 = self.device == "cuda" and self.precision(name) == torch.float32
        return max(least, 2e-3 if tf32 else FLOORS[self.precision(name)])

    def rounding_error(self, name: str, want: Observed, floor: Floor = 0.0) -> float:
        """A gradient that is zero in theory holds the rounding error of larger ones."""
        tensor, least = want.get(name), self.floor(name, floor)
        if tensor is None or not name.startswith(GRADIENT):
            return 0.0
        steady = 0 < 100 * self.noise.get(name, 0) < norm(self.plain.get(name))
        if steady and least <= 2e-3:  # It is small in earnest, so a large one excuses nothing.
            return 0.0
        largest = max(rms(t) for key, t in want.items() if key.startswith(GRADIENT))
        return (1e-2 if least > 2e-3 else least / 10) * largest * math.sqrt(tensor.numel())

    def differences(
        self,
        got: Observed,
        want: Observed | None = None,
        floor: Floor = 0.0,
        noise: Mapping[str, float] | None = None,
    ) -> dict[str, float]:
        """The relative error of each tensor that differs by more than noise explains."""
        want, errors = self.plain if want is None else want, {}
        noise = self.noise if noise is None else noise
        shared = [name for name in want if name in got]
        self.count({name: want[name] for name in shared})
        for name in shared:
            if not (gap := distance(got[name], want[name])):
                continue
            allowed = self.floor(name, floor) * norm(want[name]) + MARGIN * noise.get(name, 0)
            if gap > allowed and gap > allowed + self.rounding_error(name, want, floor):
                errors[name] = relative(got[name], want[name])
        return errors

    def count(self, tensors: Observed) -> None:
        """Record a comparison, for the tensors in which it could have failed."""
        if self.variation and self.verdict.obstacles:
            return
        known = self.verdict.compared or ()
        new = (n for n in tensors if n not in known and n not in self.unrepeatable)
        if usable := [name for name in new if has_values(tensors[name])]:
            self.verdict.passes(usable)

    def compare(
        self,
        got: Observed,
        want: Observed | None = None,
        *,
        cause: str,
        chapter: str | None = None,
        floor: Floor = 0.0,
    ) -> None:
        errors = self.differences(got, want, floor)
        missing = [name for name in errors if got[name] is None]
        self.found(errors, cause, chapter, f"no {missing[0]} arrives" if missing else "")

    def found(
        self,
        errors: dict[str, float],
        cause: str,
        chapter: str | None = None,
        detail: str = "",
        in_pytorch: bool = False,
    ) -> None:
        """Record the worst of `errors`, unless this probe has already named that tensor."""
        if not errors:
            return
        ledger, verdict = self.ledger, self.verdict
        in_pytorch = in_pytorch or ledger.probe in ledger.of_pytorch
        findings = verdict.in_library if in_pytorch else verdict.findings
        tensor = max(errors, key=lambda name: (name.startswith("output"), errors[name]))
        if any(finding.tensor == tensor for finding in findings):
            return
        if not detail and math.isinf(errors[tensor]):
            detail = "it holds NaN or infinity, or changes shape"
        others = f"{len(errors) - 1} more of the results too" if len(errors) > 1 else ""
        trigger = "; ".join(filter(None, [self.variation, self.trigger, detail, others]))
        findings.append(
            ProbeFinding(
                ledger.probe, tensor, errors[tensor], chapter, trigger, cause, ledger.call
            )
        )

    def crashed(
        self, what: str, error: Exception, cause: str, chapter: str | None = None
    ) -> None:
        if not came_from_user_code(error):
            raise error
        self.found({what: math.inf}, cause, chapter, f"it raises {describe(error)}")

    def give_up(self, reason: str) -> None:
        if not self.variation:
            self.verdict.give_up(reason, self.trigger)

    @contextmanager
    def trying(self, trigger: str) -> Iterator[None]:
        """One experiment. Code that refuses it is not checked, and is no finding."""
        outer, self.trigger = self.trigger, trigger
        try:
            yield
        except UndecidedError as reason:
            self.give_up(str(reason))
        except NotApplicableError as reason:
            self.verdict.lacks = str(reason)
        except Exception as error:
            if came_from_user_code(error):
                self.give_up(f"it raises {describe(error)}")
            else:
                self.verdict.give_up(
                    f"the checker itself raised {describe(error)}", self.trigger
                )
                self.ledger.shortfalls.append(
                    f"The checker itself failed in {self.ledger.probe}."
                )
        finally:
            self.trigger = outer

    @contextmanager
    def varying(self, trigger: str) -> Iterator[None]:
        """An experiment with an input of our own, which the code is free to refuse."""
        with self.trying(trigger):
            try:
                yield
            except UndecidedError as reason:
                raise NotApplicableError(reason) from None
            except Exception as error:
                if not came_from_user_code(error):
                    raise
                self.verdict.lacks = f"the code refuses what was tried: {describe(error)}"

    def need_same_draws(self, errors: Mapping[str, float]) -> None:
        """Random numbers depend on dtype and compiler. Only equal outputs show equal draws."""
        if not self.random or not errors:
            return
        self.subject.reset()
        # A zero weight, as in a new adapter, keeps a mask out of the outputs.
        telling = self.differences(copies(self.subject.forward(seed=1).outputs))
        if not telling or any(name.startswith("output") for name in errors):
            raise UndecidedError(
                "the code draws other random numbers there; check it in eval()"
            )


def narrowest(marks: Marks, default: torch.dtype) -> torch.dtype:
    return next((dtype for dtype in reversed(FLOORS) if dtype in marks), default)
