"""The package's own source, read with `ast` and never imported."""

import ast
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

from badgrad.records import home
from badgrad.records.errors import BookError
from badgrad.records.files import read_text

parse = cache(ast.parse)


def module_path(module: str) -> Path | None:
    """The file of a first-party module or package, if there is one."""
    top, *parts = module.split(".")
    base = home.PACKAGE.joinpath(*parts)
    candidates = [base / "__init__.py", base.with_suffix(".py")] if top == "badgrad" else []
    return next((path for path in candidates if path.is_file()), None)


def module_source(module: str) -> str:
    path = module_path(module)
    if path is None:
        raise BookError(f"{module} is not a module of badgrad.")
    return read_text(path)


def absolute(name: str, importer: str) -> str:
    """The full name of a module that `importer` names, perhaps with leading dots."""
    if (path := module_path(importer)) is None:
        return name
    return resolve_name(name, importer.removesuffix(f".{path.stem}"))


def home_of(module: str, name: str) -> str:
    """The module that defines what `module` has under `name`, perhaps by importing it."""
    for node in ast.walk(parse(module_source(module))):
        if isinstance(node, ast.ImportFrom) and name in [a.name for a in node.names]:
            return home_of(absolute("." * node.level + (node.module or ""), module), name)
    return module
