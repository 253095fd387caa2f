"""Where the book and its records are."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

Kind = TypeVar("Kind", bound="Home")
PACKAGE = Path(__file__).resolve().parents[1]
# scripts/gpu sets this, to work on a copy of the records and leave the checkout alone.
EVIDENCE_VARIABLE = "BADGRAD_EVIDENCE"


@dataclass(frozen=True)
class Home:
    """A folder with _toc.yml, _config.yml and book/: a checkout, or the copy in a wheel."""

    root: Path

    @classmethod
    def find(cls: type[Kind]) -> Kind:
        checkout = PACKAGE.parents[1]
        in_checkout = PACKAGE.parent.name == "src" and (checkout / "_toc.yml").exists()
        return cls(checkout if in_checkout else PACKAGE / "_book")

    @property
    def installed(self) -> bool:
        return self.root.is_relative_to(PACKAGE)

    @property
    def evidence(self) -> Path:
        return Path(os.environ.get(EVIDENCE_VARIABLE) or self.root / "book" / "evidence")

    def destination(self, out: Path | None) -> Path:
        """Where new records go. An installed package is not written to."""
        return out or (Path("_build/evidence") if self.installed else self.evidence)
