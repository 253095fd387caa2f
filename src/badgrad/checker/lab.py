"""What probes share: the plain result, its measured noise, and the record of what they find."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

from badgrad.checker.modes import Watch
from badgrad.checker.private import interpreted_launches
from badgrad.checker.report import Finding, describe
from badgrad.checker.state import generators
from badgrad.checker.subject import GRADIENT, Results, Subject, Tensors, copies
from badgrad.checker.tensors import another, distance, is_real, jitter, norm, relative, rms

Observed = Mapping[str, Tensor | None]
MARGIN = 6  # A difference counts when it is this many times the measured noise.
FLOORS = {torch.float64: 1e-6, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 2e-2}


class NotCheckedError(Exception):
    """A probe cannot decide. The message is the reason."""


class Lab:
    def __init__(self, subject: Subject, first: Results, reference: object) -> None:
        self.subject, self.first, self.reference = subject, first, reference
        self.findings: list[Finding] = []
        self.skipped: dict[str, dict[str, list[str]]] = {}
        self.probe = self.trigger = self.call = ""
        self.survey()
        self.calibrate()

    def survey(self) -> None:
        """Learn what kind of code this is."""
        subject, self.ops = self.subject, Watch()
        subject.reset()
        with interpreted_launches() as launches:
            with self.ops:
                forward = subject.forward()
            self.random = any(
                not torch.equal(g.get_state(), g.manual_seed(0).get_state())
                for g in generators()
            )
            self.differentiable = [n for n, t in forward.outputs.items() if t.requires_grad]
            results = subject.finish(forward)
        self.interpreted = bool(launches)
        # A leaf is no weight if each call makes it anew, or if it fed an earlier computation.
        for name in [name for name in subject.weights if name.startswith("captured")]:
            if subject.shares_a_graph or results[GRADIENT + name] is None:
                del subject.weights[name]
        tensors = (
            *subject.values.values(),
            *subject.weights.values(),
            *forward.outputs.values(),
        )
        self.device = "cuda" if any(tensor.is_cuda for tensor in tensors) else "cpu"
        dtypes = self.ops.dtypes | {tensor.dtype for tensor in tensors}
        known = [dtype for dtype in FLOORS if dtype in dtypes]
        self.dtype = known[-1] if known else torch.float32
        # A GPU may choose TF32 for one layout or kernel and not for another, in float32 alone.
        tf32 = self.device == "cuda" and self.dtype == torch.float32
        self.floor = 2e-3 if tf32 else FLOORS[self.dtype]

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
            for name, noise in self.noise.items()
            if noise > 0.05 * norm(self.plain.get(name)) + self.dust(name, self.plain)
            and name in self.plain
        ]
        subject.reset()
        try:
            forward = subject.forward(last_bit(subject.values))
            self.note_noise(subject.finish(forward, last_bit(subject.upstream(forward))))
        except Exception:  # The code validates its input to the last bit.
            return

    def note_noise(self, results: Results) -> None:
        got = {**results, **self.subject.buffers()}
        for name, want in {**self.plain, **self.plain_buffers}.items():
            self.noise[name] = max(self.noise.get(name, 0), distance(got.get(name), want))

    def other_values(self) -> Tensors:
        return {name: another(t, name).detach() for name, t in self.subject.values.items()}

    def dust(self, name: str, want: Observed, floor: float = 0.0) -> float:
        """A gradient that is zero in theory holds the rounding error of larger ones."""
        tensor = want.get(name)
        if tensor is None or not name.startswith(GRADIENT):
            return 0.0
        largest = max(rms(t) for key, t in want.items() if key.startswith(GRADIENT))
        share = 1e-2 if max(floor, self.floor) > 2e-3 else self.floor / 10
        return share * largest * math.sqrt(tensor.numel())

    def differences(
        self, got: Observed, want: Observed | None = None, floor: float = 0.0
    ) -> dict[str, float]:
        """The relative error of each tensor that differs by more than noise explains."""
        want, errors = self.plain if want is None else want, {}
        for name in want:
            if name not in got or not (gap := distance(got[name], want[name])):
                continue
            allowed = max(floor, self.floor) * norm(want[name]) + MARGIN * self.noise.get(
                name, 0
            )
            if gap > allowed and gap > allowed + self.dust(name, want, floor):
                errors[name] = relative(got[name], want[name])
        return errors

    def compare(
        self,
        got: Observed,
        want: Observed | None = None,
        *,
        cause: str,
        chapter: str | None = None,
        floor: float = 0.0,
    ) -> None:
        errors = self.differences(got, want, floor)
        missing = [name for name in errors if got[name] is None]
        self.found(errors, cause, chapter, f"no {missing[0]} arrives" if missing else "")

    def found(
        self, errors: dict[str, float], cause: str, chapter: str | None = None, detail: str = ""
    ) -> None:
        """Record the worst of `errors`, unless this probe has already named that tensor."""
        if not errors:
            return
        tensor = max(errors, key=lambda name: (name.startswith("output"), errors[name]))
        if any((f.probe, f.tensor) == (self.probe, tensor) for f in self.findings):
            return
        if not detail and math.isinf(errors[tensor]):
            detail = "it holds NaN or infinity, or changes shape"
        others = f"{len(errors) - 1} more affected" if len(errors) > 1 else ""
        trigger = "; ".join(filter(None, [self.trigger, detail, others]))
        self.findings.append(
            Finding(self.probe, tensor, errors[tensor], chapter, trigger, cause, self.call)
        )

    def crashed(
        self, what: str, error: Exception, cause: str, chapter: str | None = None
    ) -> None:
        self.found({what: math.inf}, cause, chapter, f"it raises {describe(error)}")

    def skip(self, reason: str) -> None:
        triggers = self.skipped.setdefault(self.probe, {}).setdefault(reason, [])
        if self.trigger and self.trigger not in triggers:
            triggers.append(self.trigger)

    @contextmanager
    def trying(self, trigger: str) -> Iterator[None]:
        """One experiment. Code that refuses it is not checked, and is no finding."""
        self.trigger = trigger
        try:
            yield
        except NotCheckedError as reason:
            self.skip(str(reason))
        except Exception as error:
            self.skip(f"it raises {describe(error)}")
        finally:
            self.trigger = ""

    def need_same_draws(self, errors: Mapping[str, float]) -> None:
        """Random numbers depend on layout, dtype and compiler, so outputs may too."""
        if self.random and any(name.startswith("output") for name in errors):
            raise NotCheckedError(
                "the code draws other random numbers there; check it in eval()"
            )

    def half_dtype(self) -> torch.dtype:
        return torch.float16 if self.interpreted else torch.bfloat16


def last_bit(tensors: Tensors) -> Tensors:
    return {
        name: jitter(tensor.detach(), torch.finfo(tensor.dtype).eps / 2, f"last bit {name}")
        if is_real(tensor)
        else tensor
        for name, tensor in tensors.items()
    }
