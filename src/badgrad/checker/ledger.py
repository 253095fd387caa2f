"""The verdicts of one check, and which probe is at work."""

from collections.abc import Collection
from dataclasses import dataclass, field

from badgrad.report import Verdict, is_expected


@dataclass
class Ledger:
    verdicts: dict[str, Verdict]
    expect: Collection[str]
    of_pytorch: Collection[str] = ()  # The probes whose findings would be PyTorch's own.
    probe: str = ""
    call: str = ""  # What the user would write to run only that probe.
    shortfalls: list[str] = field(default_factory=list)

    def has_found(self, probe: str) -> bool:
        return probe in self.verdicts and self.verdicts[probe].outcome == "found"

    def is_settled(self) -> bool:
        """Whether this probe has a finding that the caller has not accepted."""
        return not all(is_expected(f, self.expect) for f in self.verdicts[self.probe].findings)
