"""What a rule reports."""

import math
import textwrap
from dataclasses import dataclass
from typing import Any

from badgrad.checker.report import Finding


@dataclass(frozen=True, repr=False)
class RunFinding(Finding):
    step: int

    @classmethod
    def of(
        cls, rule: str, where: str, step: int, chapter: str | None, message: str
    ) -> "RunFinding":
        return cls(rule, where, math.inf, chapter, "", message, "", step)

    @property
    def rule(self) -> str:
        return self.probe

    @property
    def where(self) -> str:
        return self.tensor

    @property
    def message(self) -> str:
        return self._cause

    def as_json(self) -> dict[str, Any]:
        return {k: getattr(self, k) for k in ("rule", "where", "step", "chapter", "message")}

    def __repr__(self) -> str:
        indented = {"initial_indent": "  ", "subsequent_indent": "  "}
        lines = [
            f"{self.rule}: {self.where}, at step {self.step}",
            textwrap.fill(self.message, 88, break_on_hyphens=False, **indented),  # type: ignore[arg-type]
        ]
        return "\n".join(lines + [f"  Chapter: {self.chapter}"] * bool(self.chapter))
