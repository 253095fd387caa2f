"""How each chapter, benchmark and file of tests last ended on a GPU."""

from dataclasses import dataclass
from pathlib import Path

from badgrad.records.storage import FORMAT, load_record, store_record

NAME = "outcomes"


@dataclass(frozen=True)
class Outcome:
    """One run of one piece. `failed` and `skipped` give each name a line that says why."""

    time: str
    hardware: str
    versions: dict[str, str]
    fingerprint: str
    seconds: int
    passed: int
    failed: dict[str, str]
    skipped: dict[str, str]

    @property
    def date(self) -> str:
        return self.time.partition("T")[0]


@dataclass(frozen=True)
class OutcomesRecord:
    format: int
    name: str
    pieces: dict[str, Outcome]


def read_outcomes(evidence: Path) -> dict[str, Outcome]:
    record = load_record(evidence / f"{NAME}.json", OutcomesRecord)
    return record.pieces if record else {}


def store_outcomes(evidence: Path, outcomes: dict[str, Outcome]) -> None:
    record = OutcomesRecord(FORMAT, NAME, dict(sorted(outcomes.items())))
    store_record(evidence / f"{NAME}.json", record)
