"""What `check` returns."""

import math
import textwrap
from dataclasses import dataclass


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
        size = f" is off by {self.error:.3g}" if math.isfinite(self.error) else " fails"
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

    @property
    def ok(self) -> bool:
        """Whether nothing was found. It says nothing about what was not checked."""
        return not self.findings

    def __bool__(self) -> bool:  # Otherwise `assert check(...)` could never fail.
        return self.ok

    def __repr__(self) -> str:
        count = len(self.findings)
        parts = [f"badgrad.check: {count or 'no'} finding{'' if count == 1 else 's'}"]
        parts += map(repr, self.findings)
        if self.not_checked:
            reasons = [_wrap(f"  {probe}: {why}") for probe, why in self.not_checked.items()]
            parts.append("\n".join(["Not checked:", *reasons]))
        if self._passed:
            parts.append(_wrap(f"Passed: {', '.join(self._passed)}"))
        return "\n\n".join(parts)


def _wrap(line: str) -> str:
    return textwrap.fill(line, 88, subsequent_indent="    ", break_on_hyphens=False)


def describe(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {' '.join(lines[:2])[:240]}".removesuffix(": ")
