"""Replace a cell's imports of a fix with the fix's own definitions."""

import ast
from dataclasses import dataclass, field

from badgrad.records.errors import BookError
from badgrad.records.sources import home_of, module_source

GAP = "\n\n\n"  # Between definitions. The formatter allows it nowhere else.
CELL_LINES = 25


@dataclass
class Inliner:
    """Expands the cells of one notebook in order, remembering what they have bound."""

    origins: dict[str, str] = field(default_factory=dict)
    imports: set[str] = field(default_factory=set)

    def note(self, code: str) -> None:
        """Remember an ordinary cell's imports, and refuse one that rebinds part of a fix."""
        for node in ast.parse(code).body:
            self.imports |= set(_imports(node).values())
            if clash := _defined(node) & self.origins.keys():
                raise BookError(f"a cell redefines {min(clash)}, which the inlined code uses")

    def expand(self, code: str) -> str:
        """The definitions that `code` imports, preceded by the imports that they need."""
        wanted: dict[str, set[str]] = {}
        for node in ast.parse(code).body:
            if not isinstance(node, ast.ImportFrom) or any(a.asname for a in node.names):
                raise BookError("an inline cell holds only `from badgrad... import name` lines")
            for alias in node.names:
                wanted.setdefault(home_of(node.module or "", alias.name), set()).add(alias.name)
        needed: dict[str, str] = {}
        texts = [text for item in wanted.items() for text in self._definitions(*item, needed)]
        lines = sorted(
            {line for name, line in needed.items() if name not in self.origins} - self.imports,
            key=lambda line: ("badgrad" in line, line.startswith("from"), line),
        )
        self.imports |= set(lines)
        return GAP.join(filter(None, ["\n".join(lines), *texts]))

    def _definitions(self, module: str, names: set[str], needed: dict[str, str]) -> list[str]:
        source = module_source(module)
        body = ast.parse(source).body
        defined = {name for node in body for name in _defined(node)}
        if unknown := names - defined:
            raise BookError(f"{module} does not define {min(unknown)}")
        if clash := {name for name in names if self.origins.setdefault(name, module) != module}:
            raise BookError(f"two inlined modules define {min(clash)}")
        chosen = [node for node in body if _defined(node) & names]
        used = {n.id for node in chosen for n in ast.walk(node) if isinstance(n, ast.Name)}
        # Importing these would make the reader's edits to them do nothing.
        if late := {name for name in used & defined if self.origins.get(name) != module}:
            raise BookError(f"inline {', '.join(sorted(late))} before or with {min(names)}")
        for node in body:
            needed |= {name: line for name, line in _imports(node).items() if name in used}
        return [_text(node, source.splitlines()) for node in chosen]


def in_short_cells(code: str) -> list[str]:
    """Expanded code, cut between definitions wherever a cell would grow too long."""
    cells: list[str] = []
    for part in code.split(GAP):
        if cells and f"{cells[-1]}{GAP}{part}".count("\n") < CELL_LINES:
            cells[-1] += GAP + part
        else:
            cells.append(part)
    return cells


def _defined(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.Assign | ast.AnnAssign):
        # Only the targets: a comprehension's variables, on the right, stay inside it.
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        names = [n for target in targets for n in ast.walk(target) if isinstance(n, ast.Name)]
        return {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return set()


def _imports(node: ast.stmt) -> dict[str, str]:
    """Each name that an import binds, with a statement that binds only it."""
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return {}
    start = "import" if isinstance(node, ast.Import) else f"from {node.module} import"
    return {a.asname or a.name.split(".")[0]: f"{start} {ast.unparse(a)}" for a in node.names}


def _text(node: ast.stmt, lines: list[str]) -> str:
    """A definition as written, with its decorators and the comment above it."""
    first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])]) - 1
    while first > 0 and lines[first - 1].startswith("#"):
        first -= 1
    text = "\n".join(lines[first : node.end_lineno])
    # Directions to the formatter and the type checker say nothing to a reader.
    return "\n".join(
        line.split("  # fmt: skip")[0].split("  # type: ignore")[0] for line in text.split("\n")
    )
