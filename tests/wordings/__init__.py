"""For each file of book/errors/: how to raise its wordings, and logs for its signs."""

import pkgutil
from importlib import import_module

MODULES = [
    import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
]
