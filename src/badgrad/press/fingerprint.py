"""Three hashes of a notebook: what it computes, its own code, and all that its outputs need.

For a notebook that reads benchmark records, each covers those records.
"""

import os
import sys
from importlib import metadata

from nbformat import NotebookNode

from badgrad.catalogue.book import Chapter
from badgrad.press.notebooks import code_cells
from badgrad.records import home
from badgrad.records.files import read_text
from badgrad.records.hashing import digest
from badgrad.records.reach import CELLS, FIGURES, Reach
from badgrad.records.sources import module_source

ENVIRONMENT_PREFIXES = ("TRITON_", "TORCH", "PYTORCH_", "CUDA_", "CUBLAS_", "LIGER_")


def fingerprint(notebook: NotebookNode) -> str:
    """Hash the code cells, and the code of the package that they can run."""
    reach = Reach([cell.source for cell in code_cells(notebook)], without=FIGURES)
    return digest([reach.fingerprint(), _records_read(reach)])


def chapter_key(chapter: Chapter, notebook: NotebookNode) -> str:
    """Hash the exact code of the cells and of the chapter's folder, but no other code."""
    cells = [cell.source for cell in code_cells(notebook)]
    folder = home.PACKAGE / "chapters" / chapter.slug.replace("-", "_")
    files = {path.name: read_text(path) for path in folder.glob("*.py")}
    return digest([cells, files, _records_read(Reach(cells))])


def run_key(notebook: NotebookNode, hardware: str) -> str:
    """Hash the exact code, the installed packages, the hardware and the relevant variables."""
    reach = Reach([cell.source for cell in code_cells(notebook)])
    packages = sorted({f"{found.name}=={found.version}" for found in metadata.distributions()})
    variables = {k: v for k, v in os.environ.items() if k.startswith(ENVIRONMENT_PREFIXES)}
    variables.pop("TRITON_INTERPRET", None)  # A CPU run sets it, and a GPU run refuses it.
    modules = {name: module_source(name) for name in reach.parts.keys() - {CELLS}}
    inputs = [reach.code, modules, _records_read(reach)]
    return digest([*inputs, sys.version, packages, hardware, variables])


def _records_read(reach: Reach) -> list[list[str]]:
    """A page that can load stored records shows those of the benchmarks."""
    paths = sorted((home.Home.find().evidence / "bench").glob("*.json"))
    reads = "badgrad.records.storage" in reach.parts
    return [read_text(path).split() for path in paths if reads]
