"""The files in notebooks/, which carry outputs so that they can be read without a run.

The outputs are those of the chapter's GPU record while it is fresh, and otherwise of a run on
a CPU. That run is kept in the file itself, until the chapter's code changes.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from badgrad.catalogue.book import Book, Chapter
from badgrad.press.evidence import Record, machine_of, read_record, state
from badgrad.press.fingerprint import chapter_key
from badgrad.press.handout import PACKAGE_CHECK, repository_notebook, text_of
from badgrad.press.notebooks import code_cells, generate
from badgrad.press.outputs import CellOutputs, Shown, occasion, of_record
from badgrad.records.files import write_whole
from badgrad.records.hashing import digest

RUN = "badgrad_cpu_run"  # The key in a notebook's metadata.


@dataclass(frozen=True)
class CpuRun:
    outputs: CellOutputs
    occasion: str

    @classmethod
    def of(cls, executed: NotebookNode) -> "CpuRun":
        versions = machine_of(executed).get("versions", {})
        outputs = [cell.outputs for cell in code_cells(executed)]
        date = executed.metadata.papermill.end_time.partition("T")[0]
        return cls(outputs, occasion("a CPU", date, versions))


def committed_path(book: Book, chapter: Chapter) -> Path:
    return book.root / "notebooks" / f"{chapter.slug}.ipynb"


def committed_text(book: Book, chapter: Chapter, run: CpuRun | None = None) -> str | None:
    """What the file should hold. None if that takes a new run, and `run` does not bring one."""
    generated, record = generate(chapter), read_record(book.evidence, chapter)
    if record and state(record, generated) == "fresh":
        return text_of(repository_notebook(chapter, of_record(record)))
    key = chapter_key(chapter, generated)
    if (run := run or _kept_run(committed_path(book, chapter), key)) is None:
        return None
    notebook = repository_notebook(chapter, Shown(run.outputs, _status(chapter, run, record)))
    notebook.metadata[RUN] = {"occasion": run.occasion, "seal": _seal(notebook, key)}
    return text_of(notebook)


def write_committed(book: Book) -> list[Chapter]:
    """Bring the files up to date, as far as that takes no run. Returns the chapters left."""
    left = []
    for chapter in book.chapters():
        if (text := committed_text(book, chapter)) is None:
            left.append(chapter)
        else:
            write_whole(committed_path(book, chapter), text)
    return left


def _status(chapter: Chapter, run: CpuRun, record: Record | None) -> str:
    status = f"Outputs are from a run on {run.occasion}."
    if chapter.cpu_only:
        return f"{status} It always runs on the CPU, because {chapter.cpu_only}."
    if record:
        return f"{status} The book's site shows a GPU run of earlier code."
    return f"{status} Not yet run on a GPU."


def _kept_run(path: Path, key: str) -> CpuRun | None:
    try:
        notebook = nbformat.read(path, as_version=4)
    except (OSError, ValueError):
        return None
    kept: dict[str, Any] = notebook.metadata.get(RUN, {})
    if kept.get("seal") != _seal(notebook, key):
        return None
    return CpuRun(_outputs(notebook), kept["occasion"])


def _seal(notebook: NotebookNode, key: str) -> str:
    """It covers the outputs too, so a reader's saved experiment never passes for the book's."""
    return digest([key, _outputs(notebook)])


def _outputs(notebook: NotebookNode) -> CellOutputs:
    return [cell.outputs for cell in code_cells(notebook) if cell.get("id") != PACKAGE_CHECK]
