"""Benchmark records: where they are, and whether they still describe the code."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from badgrad.bench.parts import PARTS
from badgrad.bench.results import Case, Result
from badgrad.records.home import Home
from badgrad.records.reach import Reach
from badgrad.records.storage import load_record


@dataclass
class Record:
    """One part's run. `limits` has the card's rates, and `limit` names the one that binds."""

    format: int
    name: str
    date: str
    hardware: str
    versions: dict[str, str]
    fingerprint: str
    seconds: int
    limit: str
    limits: dict[str, float]
    results: list[Result]

    def __post_init__(self) -> None:
        timed = [result for result in self.results if result.status == "ok"]
        if not self.results or any(len(r.times_ms) < 2 or r.error is None for r in timed):
            raise ValueError("results are missing")
        amounts = [amount for result in timed for amount in (*result.times_ms, result.work)]
        sizes = [result.case.sizes for result in self.results]
        if min([*amounts, *self.limits.values(), 1]) <= 0 or not all(sizes):
            raise ValueError("a time, a rate or a size is missing or not positive")

    @property
    def cases(self) -> list[Case]:
        return list(dict.fromkeys(result.case for result in self.results))

    @property
    def contenders(self) -> list[str]:
        return list(dict.fromkeys(result.contender for result in self.results))

    def passed(self, case: Case, contender: str) -> Result | None:
        """The result, if the contender ran and was right."""
        key = case, contender, "ok"
        return next((r for r in self.results if (r.case, r.contender, r.status) == key), None)

    def share(self, result: Result) -> float | None:
        """The result's rate as a share of the card's limit, if that was measured."""
        return result.rate / self.limits[self.limit] if self.limit in self.limits else None


def record_path(evidence: Path, name: str) -> Path:
    return evidence / "bench" / f"{name}.json"


def read_records(evidence: Path | None = None) -> dict[str, Record | None]:
    """Each part's record, from the book's own evidence unless another folder is named."""
    evidence = evidence or Home.find().evidence
    return {name: load_record(record_path(evidence, name), Record) for name in PARTS}


def fingerprint(name: str) -> str:
    """Hash the part, the fix that it times and the method. Targets and figures are left out."""
    return Reach([repr([PARTS[name], "badgrad.bench.trials"])]).fingerprint()


def state(record: Record | None) -> Literal["fresh", "stale", "never"]:
    if record is None:
        return "never"
    return "fresh" if record.fingerprint == fingerprint(record.name) else "stale"
