"""The Python blocks under a case's Quick fix, to be run as a reader would paste them."""

import re
from dataclasses import dataclass
from types import ModuleType

from support import ROOT


@dataclass(frozen=True)
class Block:
    code: str

    def paste(self, **theirs):
        """Run among the reader's own objects, and return every name that is then bound."""
        assert not any(isinstance(v, ModuleType) for v in theirs.values()), "import it yourself"
        names = {"__name__": "__main__", **theirs}
        exec(compile(self.code, "<quick fix>", "exec"), names)
        return names


def blocks(slug):
    """Unpack the list into names, so that a new block cannot go without a test."""
    page = (ROOT / f"book/cases/{slug}.md").read_text()
    section = page.split("\n## Quick fix\n")[1].split("\n## ")[0]
    return [Block(code) for code in re.findall(r"(?ms)^```python\n(.*?)^```$", section)]
