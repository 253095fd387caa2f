"""What `check` returns."""

import math
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Finding:
    """`error` is a relative L2 distance. It is infinite for NaN, and for an exception."""

    probe: str
    tensor: str
    error: float
    chapter: str | None
    _trigger: str
    _cause: str
    _call: str

    def __repr__(self) -> str:
        size = (
            f" is off by {self.error:.3g} (relative error)"
            if math.isfinite(self.error)
            else " fails"
        )
        lines = [f"{self.probe}: {self.tensor}{size}", f"  When: {self._trigger}"]
        lines += [f"  Likely cause: {self._cause}"]
        lines += [f"  Chapter: {self.chapter}"] if self.chapter else []
        return "\n".join([*map(_wrap, lines), f"  Repeat: {self._call}"])


@dataclass(frozen=True, repr=False)
class Report:
    """`not_checked` maps a probe's name to what it could not try, and why."""

    findings: list[Finding]
    not_checked: dict[str, str]
    _passed: list[str]
    _doubts: list[str] = field(default_factory=list)  # Why no finding is no assurance.
    _accepted: list[Finding] = field(default_factory=list)
    _stock: list[Finding] = field(default_factory=list)
    _notes: list[str] = field(default_factory=list)
    _not_applicable: dict[str, str] = field(default_factory=dict)
    _compared: list[str] = field(default_factory=list)
    _heading: str = "badgrad.check: "

    @property
    def ok(self) -> bool:
        """Whether comparisons ran that could have failed, and none did."""
        return not self.findings and not self._doubts

    def __bool__(self) -> bool:  # Otherwise `assert check(...)` could never fail.
        return self.ok

    def __repr__(self) -> str:
        return self._text(map(repr, self.findings))

    def _summary(self) -> str:
        """For findings that were printed in full when they were made."""
        return self._text(_section("Printed above:", (f.probe for f in self.findings)))

    def _text(self, findings: Iterable[str]) -> str:
        count = len(self.findings)
        verdict = f"{count or 'no'} finding{'' if count == 1 else 's'}"
        if self._doubts and not count:
            verdict = "not ok, although nothing was found"
        parts = [f"{self._heading}{verdict}", *findings]
        parts += _section("Why the check falls short:", self._doubts)
        parts += [f"Expected, and accepted: {finding!r}" for finding in self._accepted]
        parts += [f"In PyTorch itself, and not counted: {f!r}" for f in self._stock]
        parts += _section("Noted, and no finding:", self._notes)
        parts += _section("Not checked:", _by_reason(self.not_checked))
        parts += _section("Does not apply:", _by_reason(self._not_applicable))
        last = [f"Passed: {', '.join(self._passed)}"] if self._passed else []
        last += [f"Compared: {some_of(self._compared, 6)}"] if self._compared else []
        return "\n\n".join(filter(None, [*parts, "\n".join(map(_wrap, last))]))


def _by_reason(reasons: dict[str, str]) -> list[str]:
    probes: dict[str, list[str]] = {}
    for probe, reason in reasons.items():
        probes.setdefault(reason, []).append(probe)
    return [f"{', '.join(names)}: {reason}" for reason, names in probes.items()]


def _section(heading: str, lines: Iterable[str]) -> list[str]:
    wrapped = [_wrap(f"  {line}") for line in lines]
    return ["\n".join([heading, *wrapped])] if wrapped else []


def _wrap(line: str) -> str:
    return textwrap.fill(line, 88, subsequent_indent="    ", break_on_hyphens=False)


def some_of(names: list[str], most: int = 1) -> str:
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest} more" if rest > 0 else "")


def describe(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    text = " ".join(lines[:3]).partition(" Explanation:")[0][:300]  # Dynamo goes on for a page.
    return f"{type(error).__name__}: {text}".removesuffix(": ")
