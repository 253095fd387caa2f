"""Whose outputs a reader sees, a run's or a GPU record's, and the line that says which."""

from dataclasses import dataclass
from typing import Any

from nbformat import NotebookNode

from badgrad.catalogue.book import Chapter
from badgrad.press.evidence import Record, machine_of, state
from badgrad.press.execute import failure_of
from badgrad.press.notebooks import code_cells

CellOutputs = list[list[dict[str, Any]]]


@dataclass(frozen=True)
class Shown:
    """The outputs of each code cell, and where they come from."""

    outputs: CellOutputs
    status: str


def of_record(record: Record) -> Shown:
    where = occasion(record.hardware, record.date, record.versions)
    status = f"Outputs were recorded on {where}.{_work_on_the_cpu(record.outputs)}"
    return Shown(record.outputs, status)


def of_build(
    chapter: Chapter, page: NotebookNode, executed: NotebookNode | None, record: Record | None
) -> Shown:
    outputs: CellOutputs = [[] for _ in code_cells(page)]
    status, found = "This build did not execute this chapter.", {}
    if executed is not None:
        outputs, found = [cell.outputs for cell in code_cells(executed)], machine_of(executed)
        status = f"Outputs are from this build ({found.get('hardware', 'CPU')})."
    on_gpu, freshness = found.get("device") == "cuda", state(record, page)
    failed = executed is not None and failure_of(executed)

    # A reader's own run, on their card or one that failed, is what they came to see.
    if record and freshness == "fresh" and not (on_gpu or failed):
        outputs, status = record.outputs, of_record(record).status
    elif on_gpu:
        status += _work_on_the_cpu(outputs)
    if why := found.get("why_cpu"):
        status += f" This build ran the chapter on the CPU, because {why}."
    elif chapter.cpu_only:
        status += f" It always runs on the CPU, because {chapter.cpu_only}."
    if freshness == "stale":
        status += " The code has changed since the GPU run shown at the end of the page."
    elif record is None and not chapter.cpu_only:
        status += " No GPU run is recorded." if on_gpu else " Not yet run on a GPU."
    return Shown(outputs, status)


def occasion(hardware: str, date: str, versions: dict[str, str]) -> str:
    listed = ", ".join(f"{name} {version}" for name, version in versions.items())
    return f"{hardware}, {date} ({listed})"


def _work_on_the_cpu(outputs: CellOutputs) -> str:
    marks = (o.get("metadata", {}).get("badgrad_on_the_cpu") for cell in outputs for o in cell)
    parts = "; ".join(dict.fromkeys(map(str, filter(None, marks))))
    return f" On the CPU, not the GPU: {parts}." if parts else ""
