"""The package's own source, read with `ast` and never imported."""

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path

from badgrad.press.book import PACKAGE, read_text
from badgrad.press.errors import BookError


def module_path(module: str) -> Path | None:
    """The file of a first-party module or package, if there is one."""
    top, *parts = module.split(".")
    base = PACKAGE.joinpath(*parts)
    candidates = [base / "__init__.py", base.with_suffix(".py")] if top == "badgrad" else []
    return next((path for path in candidates if path.is_file()), None)


def module_source(module: str) -> str:
    path = module_path(module)
    if path is None:
        raise BookError(f"{module} is not a module of badgrad.")
    return read_text(path)


def home_of(module: str, name: str) -> str:
    """The module that holds `module.name`, looking through a package's re-exports."""
    if _is_package(module):
        for node in ast.walk(ast.parse(module_source(module))):
            if isinstance(node, ast.ImportFrom) and name in [a.name for a in node.names]:
                return home_of(node.module or "", name)
        if module_path(f"{module}.{name}"):
            return f"{module}.{name}"
    return module


def modules_used(code: Iterable[str]) -> dict[str, str]:
    """The source of each first-party module that `code` reaches, directly or not.

    A package's __init__ only re-exports. Leaving it out means that adding a helper for one
    chapter does not count as a change to all the others.
    """
    found: dict[str, str] = {}
    pending = [module for source in code for module in _mentioned(ast.parse(source))]
    while pending:
        module = pending.pop()
        if module not in found and module_path(module) and not _is_package(module):
            found[module] = module_source(module)
            pending += _mentioned(ast.parse(found[module]))
    return dict(sorted(found.items()))


def _is_package(module: str) -> bool:
    path = module_path(module)
    return path is not None and path.name == "__init__.py"


def _mentioned(tree: ast.AST) -> Iterator[str]:
    bound = {"badgrad": "badgrad"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
            bound |= {alias.asname: alias.name for alias in node.names if alias.asname}
        elif isinstance(node, ast.ImportFrom):
            homes = {a.asname or a.name: home_of(node.module or "", a.name) for a in node.names}
            yield from homes.values()
            bound |= homes
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            yield home_of(bound.get(node.value.id, ""), node.attr)
