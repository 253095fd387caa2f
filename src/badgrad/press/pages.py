"""A chapter's page: today's prose and code, with this build's outputs or a record's."""

import html
import re
from collections.abc import Mapping
from typing import Any

import nbformat
from nbformat import NotebookNode

from badgrad.catalogue.book import Chapter
from badgrad.press.addresses import Addresses
from badgrad.press.evidence import Record, machine_of, state
from badgrad.press.execute import failure_of
from badgrad.press.notebooks import code_cells, generate, tags


def compose(
    chapter: Chapter, executed: NotebookNode | None, record: Record | None
) -> NotebookNode:
    page = generate(chapter)
    cells, freshness = code_cells(page), state(record, page)
    outputs: list[Any] = [[] for _ in cells]
    status, found = "This build did not execute this chapter.", {}
    if executed is not None:
        outputs, found = [cell.outputs for cell in code_cells(executed)], machine_of(executed)
        status = f"Outputs are from this build ({found.get('hardware', 'CPU')})."
    on_gpu = found.get("device") == "cuda"
    failure = failure_of(executed) if executed is not None else ""

    # A reader's own run, on their card or one that failed, is what they came to see.
    if record and freshness == "fresh" and not (on_gpu or failure):
        outputs = record.outputs
        status = f"Outputs were recorded on {_occasion(record)}.{_work_on_the_cpu(outputs)}"
    elif on_gpu:
        status += _work_on_the_cpu(outputs)
    if why := found.get("why_cpu"):
        status += f" This build ran the chapter on the CPU, because {why}."
    elif chapter.cpu_only:
        status += f" It always runs on the CPU, because {chapter.cpu_only}."
    if record and freshness == "stale":
        status += " The code has changed since the GPU run shown at the end of the page."
        page.cells.append(_stale_box(record))
    elif record is None and not chapter.cpu_only:
        status += " No GPU run is recorded." if on_gpu else " Not yet run on a GPU."
    if colab := Addresses.of(chapter).colab(chapter):
        status += f' <a class="colab" href="{html.escape(colab)}">Open in Colab</a>'
    page.cells[0].source += f"\n\n{{.run-status}}\n{status}"
    if failure:
        page.cells[0].source += f"\n\n{_failure_box(failure)}"

    for cell, shown in zip(cells, outputs, strict=True):
        cell.outputs = [nbformat.from_dict(output) for output in shown]
        if "answer" in tags(cell):
            cell.metadata["tags"] = [*tags(cell), "hide-cell"]
        if subject := _subject(cell):
            prompts = {"code_prompt_show": f"Show {subject}", "code_prompt_hide": "Hide"}
            cell.metadata["mystnb"] = prompts | cell.metadata.get("mystnb", {})
    return page


def _work_on_the_cpu(outputs: list[list[dict[str, Any]]]) -> str:
    marks = (o.get("metadata", {}).get("badgrad_on_the_cpu") for cell in outputs for o in cell)
    parts = "; ".join(dict.fromkeys(map(str, filter(None, marks))))
    return f" On the CPU, not the GPU: {parts}." if parts else ""


def _failure_box(failure: str) -> str:
    # HTML on one line, so that nothing in an error message can be read as Markdown.
    text = html.escape(failure[:2000]).replace("\n", "&#10;")
    return (
        '<div class="admonition error"><p class="admonition-title">This chapter failed in '
        "this build</p><p>Its outputs stop at the error, and nothing after that was checked."
        f'</p><div class="highlight-text"><pre>{text}</pre></div></div>'
    )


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
