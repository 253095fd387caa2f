"""Check the contenders against the reference, then time them. A failure is a result too."""

import gc
import math
import traceback
from collections.abc import Sequence

import torch
from torch import Tensor

from badgrad.bench.benchmark import Benchmark, Trial
from badgrad.bench.limits import measure_limit
from badgrad.bench.results import Case, Result, Status
from badgrad.measure.meters import Meter
from badgrad.records.storage import fit_to_publish


class Measurer:
    """Keeps one case's data and reference, so that every contender gets the same."""

    def __init__(self, meter: Meter, toy: bool) -> None:
        self.meter, self.toy = meter, toy
        self.loaded: tuple[Benchmark, Case] | None = None
        self.inputs: Sequence[Tensor] = ()
        self.expected: Sequence[Tensor] = ()
        self.trials: dict[str, Trial] = {}
        self.reported: set[str] = set()

    def limit(self, name: str) -> float:
        return measure_limit(name, self.meter, self.toy)

    def time(
        self, benchmark: Benchmark, case: Case, contenders: Sequence[str]
    ) -> list[tuple[float, ...]]:
        self._load(benchmark, case)
        prepares = [self._trial(benchmark, case, name).prepare for name in contenders]
        return self.meter.times_ms(prepares, 2 if self.toy else benchmark.steps)

    def check(self, benchmark: Benchmark, case: Case, contender: str) -> Result:
        """Everything but the times."""
        status: Status = "failed"
        try:
            self._load(benchmark, case)
            try:
                trial = self._trial(benchmark, case, contender)
            except (ImportError, OSError):  # OSError: a compiled extension that cannot load.
                status = "missing"
                raise
            return self._run(benchmark, case, contender, trial)
        except Exception as error:
            if isinstance(error, torch.OutOfMemoryError):
                status = "out of memory"
            detail = ("" if self.loaded else "In the reference: ") + describe(error)
            if status == "failed" and detail not in self.reported:
                self.reported.add(detail)
                traceback.print_exception(error, limit=-3)
        gc.collect()  # The traceback's frames may hold tensors in a cycle.
        self.meter.wait()  # Raises if the failure has left the device unusable.
        self.meter.release()
        return Result(case, contender, status, detail)

    def _trial(self, benchmark: Benchmark, case: Case, contender: str) -> Trial:
        if contender not in self.trials:
            with torch.device(self.meter.device):
                self.trials[contender] = benchmark.contenders[contender](case, self.inputs)
        return self.trials[contender]

    def _load(self, benchmark: Benchmark, case: Case) -> None:
        if self.loaded == (benchmark, case):
            return
        previous, self.loaded = self.loaded, None
        self.inputs = self.expected = ()
        self.trials.clear()
        if previous is None or (previous[0], previous[1].sizes) != (benchmark, case.sizes):
            torch.compiler.reset()  # Or a sweep of shapes would reach the recompile limit.
            gc.collect()
            self.meter.release()
        torch.manual_seed(0)
        with torch.device(self.meter.device):
            dtype = getattr(torch, case.dtype)
            self.inputs = _cast(benchmark.make_inputs(case), dtype)
            reference = benchmark.reference(case, _cast(self.inputs, torch.float32))
        self.expected = reference.prepare()()
        self.loaded = benchmark, case

    def _run(self, benchmark: Benchmark, case: Case, contender: str, trial: Trial) -> Result:
        error = worst_error(trial.prepare()(), self.expected)
        right = error <= benchmark.tolerance
        return Result(
            case,
            contender,
            status="ok" if right else "wrong",
            detail="" if right else f"error {error:.2g}, tolerance {benchmark.tolerance:g}",
            error=error if math.isfinite(error) else None,
            work=benchmark.work(case),
            peak_bytes=self.meter.peak_bytes(trial.prepare()),
            saved_bytes=trial.count_saved() if trial.count_saved else None,
        )


def worst_error(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The largest relative error of the output, the input's gradient and the weights'."""
    pairs = zip(_as_vectors(actual), _as_vectors(expected), strict=True)
    return float(torch.stack([_relative_error(*pair) for pair in pairs]).max())  # Keeps a NaN.


def _as_vectors(results: Sequence[Tensor]) -> list[Tensor]:
    vectors = [result.detach().flatten() for result in results]
    return [*vectors[:2], torch.cat(vectors[2:])] if vectors[2:] else vectors


def _relative_error(actual: Tensor, expected: Tensor) -> Tensor:
    # In pieces, because a float64 copy of the largest gradient would take 16 GiB.
    pieces = zip(actual.split(2**26), expected.split(2**26), strict=True)
    norms = [torch.stack([(a.double() - e).norm(), e.double().norm()]) for a, e in pieces]
    error, size = torch.stack(norms).norm(dim=0)
    return error / size  # type: ignore[no-any-return]


def _cast(tensors: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    return [tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in tensors]


def describe(error: BaseException) -> str:
    return fit_to_publish(f"{type(error).__name__}: {error}")
