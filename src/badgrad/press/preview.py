"""The README's glimpse of the book: the outputs of the cells tagged `readme`."""

import base64
from collections.abc import Iterator

import nbformat
from nbformat import NotebookNode

from badgrad.catalogue.book import Book
from badgrad.press.notebooks import code_cells, tags
from badgrad.records.files import write_whole

FIGURE = "notebooks/readme-figure.png"


def preview(book: Book, kind: str) -> str:
    """Markdown for the tagged cell's "figure", or for the "text" that the other one prints."""
    for cell in _tagged(book):
        if kind == "figure" and _png(cell):
            return f"![{cell.metadata.mystnb.image.alt}]({FIGURE})"
        if kind == "text" and not _png(cell):
            printed = "".join(output.get("text", "") for output in cell.outputs)
            return f"```text\n{printed.strip()}\n```"
    return ""


def figure(book: Book) -> bytes:
    return next(filter(None, map(_png, _tagged(book))), b"")


def write_figure(book: Book) -> None:
    if png := figure(book):
        write_whole(book.root / FIGURE, png)


def _tagged(book: Book) -> Iterator[NotebookNode]:
    for path in sorted((book.root / "notebooks").glob("*.ipynb")):
        if b'"readme"' in path.read_bytes():  # Parsing every notebook takes seconds.
            cells = code_cells(nbformat.read(path, as_version=4))
            yield from (cell for cell in cells if "readme" in tags(cell))


def _png(cell: NotebookNode) -> bytes:
    images = (output.get("data", {}).get("image/png", "") for output in cell.outputs)
    return base64.b64decode(next(filter(None, images), ""))
