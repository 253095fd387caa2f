"""Open the files that hold a run's output: plain, compressed, or a notebook."""

import gzip
import io
import json
import sys
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, cast

from badgrad.records.errors import BookError

GZIP_START = b"\x1f\x8b"
DAMAGED = (gzip.BadGzipFile, EOFError, zlib.error)


class _Unpacked(gzip.GzipFile):
    def read(self, size: int | None = -1) -> bytes:
        try:
            return super().read(size)
        except DAMAGED as error:
            raise BookError(f"{self.name} is damaged: {error}. Try it through zcat.") from error


def open_logs(names: Sequence[str]) -> Iterator[tuple[str, BinaryIO]]:
    """Each file in turn, with its name if there are several. `-` is the standard input."""
    for name in names:
        label = ascii(name)[1:-1] if not name.isprintable() else name
        label = label if len(names) > 1 else ""
        if name == "-":
            if sys.stdin.isatty():
                print("Paste the log, then press Ctrl-D.", file=sys.stderr)
            yield label, _unpacked(cast(io.BufferedReader, sys.stdin.buffer))
        elif name.endswith(".ipynb"):
            yield label, io.BytesIO(_outputs(Path(name)).encode(errors="replace"))
        else:
            with Path(name).open("rb") as file:
                yield label, _unpacked(file)


def _unpacked(file: io.BufferedReader) -> BinaryIO:
    packed = file.peek(len(GZIP_START)).startswith(GZIP_START)
    return cast(BinaryIO, _Unpacked(fileobj=file)) if packed else file


def _outputs(notebook: Path) -> str:
    """What the cells printed. Their source may quote a message that was never raised."""
    try:
        cells = json.loads(notebook.read_bytes())["cells"]
        return "\n".join(_text(output) for cell in cells for output in cell.get("outputs", ()))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise BookError(f"{notebook} is not a notebook: {error!r}") from error


def _text(output: dict[str, Any]) -> str:
    if output["output_type"] == "error":
        return "\n".join(output["traceback"] or [f"{output['ename']}: {output['evalue']}"])
    return "".join(output.get("text") or output.get("data", {}).get("text/plain", ""))
