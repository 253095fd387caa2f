"""A chapter's page: today's prose and code, with this build's outputs or a record's."""

import re
from collections.abc import Mapping
from typing import Any

import nbformat
from nbformat import NotebookNode

from badgrad.press.book import Chapter
from badgrad.press.evidence import Record, machine_of, state
from badgrad.press.notebooks import code_cells, generate, tags


def compose(
    chapter: Chapter, executed: NotebookNode | None, record: Record | None
) -> NotebookNode:
    page = generate(chapter)
    cells, freshness = code_cells(page), state(record, page)
    outputs: list[Any] = [[] for _ in cells]
    source = "This build did not execute this chapter."
    if executed is not None:
        outputs = [cell.outputs for cell in code_cells(executed)]
        source = f"Outputs are from this build ({machine_of(executed).get('hardware', 'CPU')})."

    if record is None:
        on_gpu = executed is not None and machine_of(executed).get("device") == "cuda"
        status = f"{source} " + (
            "No GPU run is recorded." if on_gpu else "Not yet run on a GPU."
        )
    elif freshness == "fresh":
        outputs, status = record.outputs, f"Outputs were recorded on {_occasion(record)}."
    else:
        status = (
            f"{source} The code has changed since the GPU run shown at the end of the page."
        )
        page.cells.append(_stale_box(record))
    page.cells[0].source += f"\n\n{{.run-status}}\n{status}"

    for cell, shown in zip(cells, outputs, strict=True):
        cell.outputs = [nbformat.from_dict(output) for output in shown]
        if "answer" in tags(cell):
            cell.metadata["tags"] = [*tags(cell), "hide-cell"]
        if subject := _subject(cell):
            prompts = {"code_prompt_show": f"Show {subject}", "code_prompt_hide": "Hide"}
            cell.metadata["mystnb"] = prompts | cell.metadata.get("mystnb", {})
    return page


def _subject(cell: NotebookNode) -> str:
    """What a folded cell holds, for the label that unfolds it."""
    if "answer" in tags(cell):
        return "the answer"
    if "parameters" in tags(cell):
        return "the parameters"
    if "set_up(" in cell.source:
        return "the set-up"
    return ", ".join(re.findall(r"^(?:def|class) (\w+)", cell.source, re.MULTILINE))


def _occasion(record: Record) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in record.versions.items())
    return f"{record.hardware}, {record.date} ({versions})"


def _stale_box(record: Record) -> NotebookNode:
    """The recorded tables and figures, away from the code that no longer makes them."""
    blocks = [_as_markdown(output) for outputs in record.outputs for output in outputs]
    body = "\n\n".join(filter(None, blocks))
    title = f"Recorded from earlier code on {_occasion(record)}"
    box = f"``````{{admonition}} {title}\n:class: warning\n\n{body}\n``````"
    cell: NotebookNode = nbformat.v4.new_markdown_cell(box, id="stale-record")
    return cell


def _as_markdown(output: Mapping[str, Any]) -> str:
    data = output.get("data", {})
    if "badgrad_machine" in output.get("metadata", {}):
        return ""
    if "image/png" in data:
        image = "".join(data["image/png"].split())
        return f'<p><img alt="A recorded figure" src="data:image/png;base64,{image}"></p>'
    if "text/markdown" in data:
        return str(data["text/markdown"])
    text = output.get("text") or data.get("text/plain")
    return f"`````text\n{text.rstrip()}\n`````" if text else ""
