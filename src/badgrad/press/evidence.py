"""Records of GPU runs: writing them, reading them, and whether they still describe the code."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import nbformat
from nbformat import NotebookNode

from badgrad.catalogue.book import Chapter
from badgrad.press.fingerprint import fingerprint
from badgrad.press.notebooks import code_cells, generate
from badgrad.records.errors import BookError
from badgrad.records.storage import FORMAT, damaged, load_record, store_record, today

State = Literal["fresh", "stale", "never"]


@dataclass(frozen=True)
class Record:
    """What one chapter produced on a GPU. `outputs` has nbformat outputs for each code cell."""

    format: int
    slug: str
    date: str
    hardware: str
    versions: dict[str, str]
    fingerprint: str
    outputs: list[list[dict[str, Any]]]

    def __post_init__(self) -> None:
        for output in (output for outputs in self.outputs for output in outputs):
            try:
                nbformat.validate(output, "output", version=4)
            except nbformat.ValidationError as error:
                raise ValueError(f"an output is damaged: {error.message:.80}") from error


def record_path(evidence: Path, chapter: Chapter) -> Path:
    return evidence / "gpu" / f"{chapter.slug}.json"


def machine_of(executed: NotebookNode) -> dict[str, Any]:
    """What the notebook's set-up cell found: device, hardware and versions."""
    outputs = [output for cell in code_cells(executed) for output in cell.outputs]
    reports = [output.get("metadata", {}).get("badgrad_machine") for output in outputs]
    return next(filter(None, reports), {})


def write_record(
    evidence: Path, chapter: Chapter, executed: NotebookNode, device: str = "cuda"
) -> None:
    """Only a rehearsal, which keeps its records out of the book, names another device."""
    # The kernel's own word counts, not the device that it was asked to use.
    machine = machine_of(executed)
    if machine.get("device") != device:
        raise BookError("its set-up cell did not report a GPU, so nothing was recorded")
    record = Record(
        format=FORMAT,
        slug=chapter.slug,
        date=today(),
        hardware=machine["hardware"],
        versions=machine["versions"],
        fingerprint=fingerprint(executed),
        outputs=[cell.outputs for cell in code_cells(executed)],
    )
    store_record(record_path(evidence, chapter), record)


def read_record(evidence: Path, chapter: Chapter) -> Record | None:
    path = record_path(evidence, chapter)
    record = load_record(path, Record)
    if record and state(record, notebook := generate(chapter)) == "fresh":
        cells = len(code_cells(notebook))
        if len(record.outputs) != cells:
            raise damaged(path, f"it has the outputs of {len(record.outputs)} of {cells} cells")
    return record


def state(record: Record | None, notebook: NotebookNode) -> State:
    if record is None:
        return "never"
    return "fresh" if record.fingerprint == fingerprint(notebook) else "stale"
