"""From the words after `badgrad watch` to the program that is started."""

import shutil
import sys
from pathlib import Path


def command_for(words: list[str], is_module: bool) -> list[str]:
    words = words[1:] if words[:1] == ["--"] else words
    if not words:
        raise ValueError(
            "Name a script, a module after -m, or a command: badgrad watch train.py"
        )
    first, *arguments = words
    if is_module:
        return [*this_python(), "-m", *words]
    if (path := Path(first)).is_file():
        if path.suffix != ".py" and is_a_program(path):
            return [first if "/" in first else f"./{first}", *arguments]
        if path.suffix == ".sh":
            raise ValueError(f"{first} cannot run by itself. Try: badgrad watch bash {first}")
        return [*this_python(), *words]
    if shutil.which(first):
        return words
    # The environment may not be activated, as in .venv/bin/badgrad watch torchrun.
    if beside := shutil.which(first, path=Path(sys.executable).parent):
        return [beside, *arguments]
    raise ValueError(f"There is no file and no command named {first}.")


def is_a_program(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(64)
    return bool(shutil.which(path.absolute())) and (start.startswith(b"#!") or b"\0" in start)


def this_python() -> list[str]:
    """With its options, such as the -u in `python -u -m badgrad watch train.py`."""
    match sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]:
        case [*options, "-m", "badgrad"]:
            return [sys.executable, *options]
    return [sys.executable]
