"""Run one part: the card's limits, then every contender on every case."""

import pkgutil
import time
from dataclasses import replace

from badgrad.bench.benchmark import Benchmark
from badgrad.bench.limits import LIMITS
from badgrad.bench.parts import PARTS
from badgrad.bench.records import Record, fingerprint
from badgrad.bench.results import Result
from badgrad.bench.worker import Worker, WorkerLostError
from badgrad.records.hardware import installed_versions
from badgrad.records.storage import FORMAT, today


def run_part(name: str, worker: Worker, hardware: str) -> Record:
    start, measured_code = time.monotonic(), fingerprint(name)
    benchmark: Benchmark = pkgutil.resolve_name(PARTS[name])
    limits = _measure_limits(worker)
    results: list[Result] = []
    lost: dict[str, str] = {}  # Not tried again: each attempt could cost a whole timeout.
    for case in benchmark.toy_cases if worker.rehearse else benchmark.cases:
        row = []
        for contender in benchmark.contenders:
            if contender not in lost:
                try:
                    row.append(worker.check(PARTS[name], case, contender))
                    continue
                except WorkerLostError as error:
                    lost[contender] = f"At {case}, and not tried after it: {error}"
            row.append(Result(case, contender, "failed", lost[contender]))
        row = _with_times(row, PARTS[name], worker)
        outcomes = "; ".join(_outcome(result, worker.rehearse) for result in row)
        print(f"  {case}: {outcomes}", flush=True)
        results += row
    return Record(
        format=FORMAT,
        name=name,
        date=today(),
        hardware=hardware,
        versions=installed_versions(),
        fingerprint=measured_code,
        seconds=round(time.monotonic() - start),
        limit=benchmark.limit,
        limits=limits,
        results=results,
    )


def _with_times(row: list[Result], benchmark: str, worker: Worker) -> list[Result]:
    # A wrong contender is timed too, in case the tolerance is at fault. No target uses it.
    ran = [result.contender for result in row if result.status in ("ok", "wrong")]
    try:
        timed = worker.time(benchmark, row[0].case, ran) if ran else []
    except WorkerLostError as error:
        detail = f"While it and the others were timed: {error}"
        return [
            Result(r.case, r.contender, "failed", detail) if r.contender in ran else r
            for r in row
        ]
    times = dict(zip(ran, timed, strict=True))
    return [replace(result, times_ms=times.get(result.contender, ())) for result in row]


def _measure_limits(worker: Worker) -> dict[str, float]:
    limits = {}
    for name in LIMITS:
        try:
            limits[name] = worker.limit(name)
        except WorkerLostError as error:
            print(f"  No {name} rate. {error}", flush=True)
    return limits


def _outcome(result: Result, rehearse: bool) -> str:
    timed = result.status == "ok" and not rehearse
    return f"{result.contender} {f'{result.ms:.2f} ms' if timed else result.status}"
