"""A chapter's notebook as a reader gets it: in notebooks/, or as the site's download.

Both begin with a cell that looks for the package. It is added here, after `generate`, so that
no page shows it and no fingerprint counts it.
"""

import json

import nbformat
from nbformat import NotebookNode

from badgrad.catalogue.book import Chapter
from badgrad.press import links
from badgrad.press.addresses import Addresses
from badgrad.press.notebooks import code_cells, generate, tags
from badgrad.press.outputs import Shown

PACKAGE_CHECK = "package-check"  # The id of that cell.
_CHECK = """\
from importlib import import_module

try:
    import_module("badgrad.reader")
except ModuleNotFoundError:
    raise ModuleNotFoundError(
{message}
    ) from None"""


def repository_notebook(chapter: Chapter, shown: Shown | None = None) -> NotebookNode:
    """With links that start from a folder notebooks/, beside book/."""
    return _notebook(chapter, shown, links.in_repository(chapter))


def download_notebook(chapter: Chapter, shown: Shown | None = None) -> NotebookNode:
    """The file that a page offers."""
    return _notebook(chapter, shown, links.on_the_site(chapter))


def text_of(notebook: NotebookNode) -> str:
    return str(nbformat.writes(notebook)) + "\n"


def _notebook(chapter: Chapter, shown: Shown | None, address: links.Address) -> NotebookNode:
    notebook = generate(chapter)
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = links.relink(chapter, cell.source, address)
        if "answer" in tags(cell):
            _fold(cell)
    if shown:
        for cell, outputs in zip(code_cells(notebook), shown.outputs, strict=True):
            cell.outputs = [nbformat.from_dict(output) for output in outputs]
    status = shown.status if shown else "This copy has no outputs until you run it."
    notebook.cells[0].source += f"\n\n*{status}*"
    first = notebook.cells.index(code_cells(notebook)[0])
    notebook.cells.insert(first, _package_check(Addresses.of(chapter)))
    return notebook


def _fold(cell: NotebookNode) -> None:
    if cell.cell_type == "markdown":
        cell.source = f"<details><summary>The answer</summary>\n\n{cell.source}\n\n</details>"
    else:
        cell.metadata["jupyter"] = {"source_hidden": True, "outputs_hidden": True}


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
    cell.id = PACKAGE_CHECK
    return cell
