"""Which of the package's statements a piece of code can run, and a hash of just those.

A statement that runs when its module is imported counts if the module is imported. A function,
a class or an imported name counts if a statement that counts names it. Where that cannot be
told, as when a module is passed around or named in a string, the whole module counts.
"""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from functools import cache
from pkgutil import iter_modules
from typing import NamedTuple

from badgrad.records.hashing import canonical, digest
from badgrad.records.sources import absolute, module_path, module_source, parse

ROOT, CELLS = "badgrad", "__main__"
# Modules of this name, or under it, only draw. Restyling a figure should spoil no record.
FIGURES = "figures"
# Any other decorator may register its function somewhere, and so run it under no name.
INERT = {"cache", "contextmanager", "dataclass", "triton.jit"}


class Part(NamedTuple):
    """A statement, or one name of an import. With no `name`, importing its module runs it."""

    module: str
    node: ast.AST
    name: str = ""


class Reach:
    """`parts` has every module that `code` imports, and `counted` the parts that it can run."""

    def __init__(self, code: Sequence[str], without: str | None = None) -> None:
        self.code, self.without, source = code, without, "\n".join(code)
        self.parts: dict[str, list[Part]] = {CELLS: [Part(CELLS, parse(source))]}
        self.bound = {CELLS: _bindings(source, CELLS)}
        self.counted: set[Part] = set()
        self.followed: set[tuple[str, bool]] = set()
        self._count(CELLS, self.parts[CELLS])

    def fingerprint(self) -> str:
        counted: dict[str, list[object]] = {
            module: [_digest(part) for part in parts if part in self.counted]
            for module, parts in self.parts.items()
        }
        counted[CELLS] = [canonical(parse(cell)) for cell in self.code]
        return digest({module: found for module, found in counted.items() if found})

    def _count(self, module: str, parts: Iterable[Part]) -> None:
        for part in parts:
            if part not in self.counted:
                self.counted.add(part)
                names, paths = _references(part)
                for name in names:
                    self._use(module, *name.split("."))
                for path, used in paths:
                    self._follow(path, used)

    def _use(self, module: str, name: str, *attributes: str) -> None:
        self._count(module, [part for part in self.parts[module] if part.name == name])
        for target in self.bound[module].get(name, ()):
            self._follow(".".join([target, *attributes]), used=True)

    def _follow(self, path: str, used: bool) -> None:
        """Import each module along a dotted path, and count what it ends at if that is used."""
        module, *rest = names = path.split(".")
        if module != ROOT or self.without in names or (path, used) in self.followed:
            return
        self.followed.add((path, used))
        self._import(module)
        while rest and module_path(f"{module}.{rest[0]}"):
            self._import(module := f"{module}.{rest.pop(0)}")
        if not used:
            for target in self.bound[module].get(rest[0], ()) if rest else ():
                self._follow(target, used=False)
        elif rest and not rest[0].startswith("__"):
            self._use(module, *rest)
        else:
            self._count(module, self.parts[module])
            for name in self.bound[module].keys() - {ROOT}:
                self._use(module, name)

    def _import(self, module: str) -> None:
        if module not in self.parts:
            source = module_source(module)
            # The root only exports, and lazily, so a new export changes nothing else.
            self.parts[module] = parts = [] if module == ROOT else _split(source, module)
            self.bound[module] = _bindings(source, module)
            for part in parts:
                if isinstance(part.node, ast.Import | ast.ImportFrom):
                    self._follow(*_references(part)[1][0])
            self._count(module, [part for part in parts if not part.name])


@cache
def _digest(part: Part) -> str:
    return digest(canonical(part.node))


@cache
def _references(part: Part) -> tuple[set[str], list[tuple[str, bool]]]:
    """The names that it reads, and the paths that it imports, each used whole or not."""
    imported = [target for _, target in _imports(part.node, part.module)]
    paths = [(target.removesuffix(".*"), target.endswith("*")) for target in imported]
    return set(_names(part.node)), paths + [(p, True) for p in _named_in_strings(*part[:2])]


@cache
def _split(source: str, module: str) -> list[Part]:
    tree, parts = parse(source), []
    names = {name.partition(".")[0] for name in _names(tree)}
    for node in tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                (single := copy(node)).names = [alias]
                name = alias.asname or alias.name.partition(".")[0]
                parts.append(Part(module, single, name if name in names else ""))
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            decorators = {ast.unparse(d).partition("(")[0] for d in node.decorator_list}
            inert = decorators <= INERT and node.name != "__getattr__"
            parts.append(Part(module, node, node.name if inert else ""))
        elif canonical([node]):  # Not a docstring.
            parts.append(Part(module, node))
    # The order of imports is a matter of layout.
    imports = [part for part in parts if isinstance(part.node, ast.Import | ast.ImportFrom)]
    others = [part for part in parts if part not in imports]
    return [*sorted(imports, key=lambda part: part.name), *others]


@cache
def _bindings(source: str, module: str) -> dict[str, set[str]]:
    """What each imported name stands for, wherever in the module it is imported."""
    bound: dict[str, set[str]] = {}
    for name, target in _imports(parse(source), module):
        bound.setdefault(name, set()).add(name if target.startswith(f"{name}.") else target)
    return bound


def _imports(tree: ast.AST, module: str) -> Iterator[tuple[str, str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((a.asname or a.name.partition(".")[0], a.name) for a in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = absolute("." * node.level + (node.module or ""), module)
            yield from ((a.asname or a.name, f"{base}.{a.name}") for a in node.names)


def _names(node: ast.AST) -> Iterator[str]:
    """Each name that is read, with the attributes that are read from it."""
    base = node
    while isinstance(base, ast.Attribute):
        base = base.value
    if isinstance(base, ast.Name):
        yield ast.unparse(node)
    else:
        for child in ast.iter_child_nodes(base):
            yield from _names(child)


def _named_in_strings(module: str, tree: ast.AST) -> Iterator[str]:
    """What is loaded by name: with importlib, `python -m`, or code in a string."""
    for node in ast.walk(tree):
        match node:
            case ast.Call(func, [ast.Constant(str(name)), *_]) if "import" in ast.unparse(func):
                yield absolute(name, module)
            case ast.Constant(str(text)) if re.fullmatch(r"badgrad\.[\w.:]*", text):
                yield from _completions(text.replace(":", "."))
            case ast.Constant(str(text)) if re.search(r"^\s*(from|import) badgrad", text, re.M):
                with suppress(SyntaxError):
                    yield from (target for _, target in _imports(parse(text), module))


def _completions(name: str) -> list[str]:
    """A name that stops at a dot is finished when the code runs, with any module there."""
    if not name.endswith(".") or not (path := module_path(name[:-1])):
        return [name]
    inside = iter_modules([str(path.parent)]) if path.stem == "__init__" else ()
    return [name[:-1], *(name + found.name for found in inside)]
