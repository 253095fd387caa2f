"""Benchmark records: where they are, and whether they still describe the code."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from badgrad.bench.parts import PARTS
from badgrad.bench.results import Case, Result
from badgrad.press.book import Book
from badgrad.press.errors import BookError
from badgrad.press.hashing import code_digest, digest
from badgrad.press.sources import modules_used
from badgrad.press.storage import load_record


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
        self.results = [r if isinstance(r, Result) else _from_json(r) for r in self.results]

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


def _from_json(fields: dict[str, Any]) -> Result:
    case = Case(**fields["case"] | {"sizes": tuple(fields["case"]["sizes"])})
    return replace(Result(**fields), case=case, times_ms=tuple(fields["times_ms"]))


def record_path(evidence: Path, name: str) -> Path:
    return evidence / "bench" / f"{name}.json"


def read_records(evidence: Path | None = None) -> dict[str, Record | None]:
    """Each part's record, from the book's own evidence unless another folder is named."""
    evidence = evidence or Book.find().evidence
    records = {name: load_record(record_path(evidence, name), Record) for name in PARTS}
    for name, record in records.items():
        if record and record.name != name:
            raise BookError(f"{record_path(evidence, name)} is the record of {record.name}.")
    return records


def fingerprint(name: str) -> str:
    """Hash the part, the fix that it times and the method. Targets and figures are left out."""
    modules = PARTS[name].partition(":")[0], "badgrad.bench.measure"
    return code_digest(modules_used(f"import {module}" for module in modules).values())


def state(record: Record | None) -> Literal["fresh", "stale", "never"]:
    if record is None:
        return "never"
    return "fresh" if record.fingerprint == fingerprint(record.name) else "stale"


def records_digest() -> str:
    """Changes when any record changes, or its state."""
    return digest([[asdict(r), state(r)] for r in read_records().values() if r])
