"""What each probe found, compared and could not try, and the report that follows from it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from badgrad.checker.report import Finding, Report, some_of


@dataclass
class Ledger:
    expect: Collection[str]  # Each is a probe's name, or "probe: tensor".
    excused: Collection[str] = ()  # The probes whose findings are PyTorch's own.
    probe: str = ""
    call: str = ""
    findings: list[Finding] = field(default_factory=list)
    # For each probe, the triggers that it gave up for each reason.
    skipped: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    not_applicable: dict[str, str] = field(default_factory=dict)
    compared: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    def skip(self, reason: str, trigger: str = "") -> None:
        triggers = self.skipped.setdefault(self.probe, {}).setdefault(reason, [])
        if trigger and trigger not in triggers:
            triggers.append(trigger)

    def count(self, tensors: Iterable[str]) -> None:
        """These went into a comparison that could have failed."""
        self.compared.setdefault(self.probe, []).extend(tensors)

    def note(self, text: str) -> None:
        self.notes.append(f"{self.probe}: {text}")

    def has_found(self, probe: str) -> bool:
        return any(finding.probe == probe for finding in self.findings)

    def is_settled(self) -> bool:
        """Whether this probe has a finding that the caller has not accepted."""
        return any(f.probe == self.probe and not self.accepts(f) for f in self.findings)

    def accepts(self, finding: Finding) -> bool:
        return (
            finding.probe in self.expect or f"{finding.probe}: {finding.tensor}" in self.expect
        )

    def report(self, probes: Sequence[str], asked: Collection[str], strict: bool) -> Report:
        """`asked` names the probes for which the caller gave a reference or a promise."""
        not_checked = {
            probe: "; ".join(
                f"{reason} ({some_of(triggers, 3)})" if triggers else reason
                for reason, triggers in self.skipped[probe].items()
            )
            for probe in probes
            if probe in self.skipped
        }
        ran = [p for p in probes if self.compared.get(p) or self.has_found(p)]
        idle = {
            probe: self.not_applicable.get(probe, "the example offers nothing to try")
            for probe in probes
            if probe not in ran and probe not in not_checked
        }
        doubts = list(self.doubts)
        if not ran:
            doubts.append("No probe compared anything.")
        elif untried := [probe for probe in probes if probe in asked and probe not in ran]:
            doubts.append(
                f"You asked for {', '.join(untried)}, and nothing was compared for it."
            )
        if strict and not_checked:
            doubts.append(f"strict=True, and not all was checked: {', '.join(not_checked)}.")
        found = sorted(self.findings, key=lambda finding: probes.index(finding.probe))
        accepted = list(filter(self.accepts, found))
        met = {name for f in accepted for name in (f.probe, f"{f.probe}: {f.tensor}")}
        unmet = [
            f"{name!r} was expected, and not found." for name in self.expect if name not in met
        ]
        stock = [f for f in found if f.probe in self.excused and f not in accepted]
        return Report(
            findings=[finding for finding in found if finding not in accepted + stock],
            _stock=stock,
            not_checked=not_checked,
            _passed=[p for p in ran if p not in not_checked and not self.has_found(p)],
            _doubts=list(dict.fromkeys(doubts)),
            _accepted=accepted,
            _notes=list(dict.fromkeys(self.notes + unmet)),
            _not_applicable=idle,
            _compared=list(dict.fromkeys(n for p in ran for n in self.compared.get(p, ()))),
        )
