"""The file of `--save`: a line of JSON that gives the format, and then one for each step.

A step's `readings` map a label, such as `output of layers.0`, to `[elements, L2 norm, sum]`.
Its `sketches`, which a file may lack, map the same labels to sums with random signs.
"""

import json
from collections.abc import Generator
from pathlib import Path
from typing import Any

FORMAT = 1
HEADER = {"badgrad": "watch", "format": FORMAT}
LONGEST_LINE = 2**24


def read_steps(path: Path) -> Generator[dict[str, Any], None, None]:
    """A run that was killed may end in half a line, which is left out."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        header = parse(file.readline(200))
        if header.get("badgrad") != "watch" or type(header.get("format")) is not int:
            raise ValueError(f"{path} was not written by badgrad watch --save.")
        if header["format"] > FORMAT:
            raise ValueError(
                f"{path} has format {header['format']}, and needs a later badgrad."
            )
        for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), start=2):
            if {"step", "half", "readings"} <= (step := parse(line)).keys():
                yield step
            elif line.endswith("\n") and line.strip():
                raise ValueError(f"{path} is damaged in line {number}.")


def parse(line: str | bytearray) -> dict[str, Any]:
    try:
        value = json.loads(line)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
