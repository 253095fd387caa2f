"""Which files of tests use the GPU, and a hash of the code that each one runs."""

import ast
import re
from pathlib import Path

from badgrad.records.errors import BookError
from badgrad.records.files import read_text
from badgrad.records.reach import FIGURES, Reach
from badgrad.records.sources import parse

# How a test asks for the card: by the device that tests/support.py chose, or by a mark.
USES_THE_CARD = re.compile(r"^from support import .*\bDEVICE\b|\bpytest\.mark\.gpu\b", re.M)


def cuda_test_files(root: Path) -> list[str]:
    """Paths from `root`. The longest are first, so that they do not finish last."""
    paths = sorted(root.glob("tests/**/test_*.py"), key=lambda p: (-p.stat().st_size, p))
    return [
        path.relative_to(root).as_posix()
        for path in paths
        if any(map(USES_THE_CARD.search, _with_helpers(root, path)))
    ]


def suite_fingerprint(root: Path, name: str) -> str:
    """It covers the file, its helpers, its chapter's quick fixes, and what those can run."""
    path = root / name
    code = _with_helpers(root, path)
    for page in root.glob(f"book/cases/{path.parent.name.replace('_', '-')}.md"):
        code += re.findall(r"(?ms)^```python\n(.*?)^```", read_text(page))
    return Reach(code, without=FIGURES).fingerprint()


def _with_helpers(root: Path, test: Path) -> list[str]:
    """Its source, and that of each module of tests/ that it imports, directly or not."""
    paths, sources = [test], []
    for path in paths:
        sources.append(read_text(path))
        try:
            nodes = list(ast.walk(parse(sources[-1])))
        except SyntaxError as error:
            raise BookError(f"{path} is not Python: {error}") from error
        names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        names += [a.name for node in nodes if isinstance(node, ast.Import) for a in node.names]
        near = [
            folder / f"{name}.py" for name in names for folder in (path.parent, root / "tests")
        ]
        paths += [each for each in dict.fromkeys(near) if each.exists() and each not in paths]
    return sources
