"""Open the files that hold a run's output: plain, compressed, or a notebook."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO, cast

from badgrad.records.errors import BookError

GZIP_START = b"\x1f\x8b"
OTHER_ARCHIVE = re.compile(rb"PK\x03\x04|\xfd7zXZ|BZh\d1AY|\x28\xb5\x2f\xfd|7z\xbc\xaf")
NOTEBOOK = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"(?:cells|nbformat)"')
DAMAGED = (gzip.BadGzipFile, EOFError, zlib.error)


class _Unpacked(gzip.GzipFile):
    def read(self, size: int | None = -1) -> bytes:
        try:
            return super().read(size)
        except DAMAGED as error:
            raise BookError(f"{self.name} is damaged: {error}. Try it with zcat.") from error


def open_logs(names: Sequence[str]) -> Iterator[tuple[str, BinaryIO]]:
    """Each file in turn, with its name if there are several. `-` is the standard input."""
    for name in names:
        shown = name if name.isprintable() else ascii(name)
        if name == "-" and sys.stdin.isatty():
            print("Paste the log, then press Ctrl-D.", file=sys.stderr)
        with nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb") as file:
            yield (
                shown if len(names) > 1 else "",
                _contents(cast(io.BufferedReader, file), shown),
            )


def _contents(file: io.BufferedReader, name: str) -> BinaryIO:
    start = file.peek(100)
    if OTHER_ARCHIVE.match(start):
        raise BookError(f"{name} is an archive. Unpack it first; only gzip is read as it is.")
    log = cast(BinaryIO, _Unpacked(fileobj=file) if start.startswith(GZIP_START) else file)
    if NOTEBOOK.match(start) or name.lower().removesuffix(".gz").endswith(".ipynb"):
        return io.BytesIO(_outputs(log.read(), name).encode(errors="replace"))
    return log


def _outputs(notebook: bytes, name: str) -> str:
    """What the cells printed. Their source may quote a message that was never raised."""
    try:
        cells = json.loads(notebook)["cells"]
        return "\n".join(_text(output) for cell in cells for output in cell.get("outputs", ()))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise BookError(f"{name} is not a notebook: {type(error).__name__}: {error}") from error


def _text(output: dict[str, Any]) -> str:
    if output["output_type"] == "error":
        return "\n".join(output["traceback"] or [f"{output['ename']}: {output['evalue']}"])
    return "".join(output.get("text") or output.get("data", {}).get("text/plain", ""))
