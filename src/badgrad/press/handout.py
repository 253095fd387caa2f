"""A chapter's notebook as a reader gets it: in notebooks/, or as the site's download.

Both begin with a cell that looks for the package. It is added here, after `generate`, so that
no page shows it and no fingerprint counts it.
"""

import json
import re
from collections.abc import Callable
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from badgrad.catalogue.book import Book, Chapter
from badgrad.press.addresses import Addresses
from badgrad.press.notebooks import code_cells, generate, tags

_LINK = re.compile(r"\[([^\[\]]*)\]\(([\w./-]+\.(?:md|py))(#[^)\s]*)?\)")
_CHECK = """\
from importlib import import_module

try:
    import_module("badgrad.reader")
except ModuleNotFoundError:
    raise ModuleNotFoundError(
{message}
    ) from None"""


def notebook_text(chapter: Chapter) -> str:
    """The file for notebooks/, whose links start from that folder."""
    root = chapter.path.parents[2].resolve()
    executed = {other.path for other in Book(root).chapters()}

    def address(path: Path) -> str:
        return f"{path.stem}.ipynb" if root / path in executed else f"../{path.as_posix()}"

    return _text(chapter, address)


def download_text(chapter: Chapter) -> str:
    """The file that a page offers. It is alone, so a link leads to the site or is left out."""
    site = Addresses.of(chapter).site

    def address(path: Path) -> str:
        is_page = site and path.suffix == ".md"
        return f"{site}/{path.with_suffix('.html').as_posix()}" if is_page else ""

    return _text(chapter, address)


def _text(chapter: Chapter, address: Callable[[Path], str]) -> str:
    notebook, root = generate(chapter), chapter.path.parents[2].resolve()

    def relink(link: re.Match[str]) -> str:
        target = address((chapter.path.parent / link[2]).resolve().relative_to(root))
        return f"[{link[1]}]({target}{link[3] or ''})" if target else link[1]

    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = _LINK.sub(relink, cell.source)
        elif "answer" in tags(cell):
            cell.metadata["jupyter"] = {"source_hidden": True, "outputs_hidden": True}
    first = notebook.cells.index(code_cells(notebook)[0])
    notebook.cells.insert(first, _package_check(Addresses.of(chapter)))
    return str(nbformat.writes(notebook)) + "\n"


def _package_check(addresses: Addresses) -> NotebookNode:
    """It installs nothing itself: that takes gigabytes, and may replace the reader's torch."""
    where = f"{addresses.site}/book/intro.html#install" if addresses.site else ""
    lines = [
        "This notebook needs badgrad, the package of the book Bad Gradients.\n",
        "Run the line with [book] under Install, on the front page of the book's site.\n",
        *([f"{where}\n"] if where else []),
    ]
    if addresses.github:
        lines += [
            "Or, as in Colab, run this in a new cell:\n",
            "%pip install 'badgrad[notebooks] @ ",
            f"git+https://github.com/{addresses.github}@{addresses.branch}' ",
            "-c https://raw.githubusercontent.com/",
            f"{addresses.github}/{addresses.branch}/requirements.txt\n",
        ]
    else:
        lines += ["Or, in a clone: pip install '.[book]' -c requirements.txt\n"]
    lines += ["Then restart the kernel."]
    # A long address cannot be wrapped, and the notebooks are linted.
    quoted = [f"        {json.dumps(line)}" for line in lines]
    message = "\n".join(line + "  # noqa: E501" * (len(line) > 96) for line in quoted)
    cell: NotebookNode = nbformat.v4.new_code_cell(_CHECK.format(message=message))
    cell.id = "package-check"
    return cell
