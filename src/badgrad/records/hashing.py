"""Hashes of what code does, not of how it is written, that are the same on every Python.

Stored records hold these hashes, so changing how they are computed makes them all stale.
"""

import ast
import hashlib
import json


def canonical(node: object) -> object:
    """A syntax tree as plain data, less docstrings. `ast.dump` differs between Pythons."""
    if isinstance(node, list):
        return [canonical(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        # Python 3.12 splits the literal text of an f-string differently from its neighbours.
        return "f" + "".join(
            str(part.value) if isinstance(part, ast.Constant) else json.dumps(canonical(part))
            for part in node.values
        )
    if isinstance(node, ast.AST):
        # Fields that a newer Python adds are empty in code that an older one can parse.
        fields = {name: canonical(value) for name, value in sorted(ast.iter_fields(node))}
        return [type(node).__name__, {k: v for k, v in fields.items() if v not in (None, [])}]
    return node


def _is_docstring(node: object) -> bool:
    value = node.value if isinstance(node, ast.Expr) else None
    return isinstance(value, ast.Constant) and isinstance(value.value, str)


def digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()
