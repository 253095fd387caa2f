"""A chapter's page: today's prose and code, with this build's outputs or a record's."""

import html
import re
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

import nbformat
from nbformat import NotebookNode

from badgrad.catalogue.book import Chapter
from badgrad.press.addresses import Addresses
from badgrad.press.evidence import Record, state
from badgrad.press.execute import failure_of
from badgrad.press.notebooks import code_cells, generate, tags
from badgrad.press.outputs import occasion, of_build


def compose(
    chapter: Chapter, executed: NotebookNode | None, record: Record | None
) -> NotebookNode:
    page = generate(chapter)
    shown = of_build(chapter, page, executed, record)
    status = shown.status
    if record and state(record, page) == "stale":
        page.cells.append(_stale_box(record))
    if colab := Addresses.of(chapter).colab(chapter):
        status += f' <a class="colab" href="{html.escape(colab)}">Open in Colab</a>'
    page.cells[0].source += f"\n\n{{.run-status}}\n{status}"
    if executed is not None and (failure := failure_of(executed)):
        page.cells[0].source += f"\n\n{_failure_box(failure)}"

    for cell, outputs in zip(code_cells(page), shown.outputs, strict=True):
        cell.outputs = [nbformat.from_dict(output) for output in outputs]
        if subject := _subject(cell):
            prompts = {"code_prompt_show": f"Show {subject}", "code_prompt_hide": "Hide"}
            cell.metadata["mystnb"] = prompts | cell.metadata.get("mystnb", {})
    page.cells = list(_with_answers_folded(page.cells))
    return page


def _with_answers_folded(cells: list[NotebookNode]) -> Iterator[NotebookNode]:
    """One fold holds an answer's paragraph and the cells that prove it."""
    for is_answer, group in groupby(cells, key=lambda cell: "answer" in tags(cell)):
        if is_answer:
            opening = '<details class="answer"><summary>Show the answer</summary>'
            yield nbformat.v4.new_markdown_cell(opening)
        yield from group
        if is_answer:
            yield nbformat.v4.new_markdown_cell("</details>")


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
    if "parameters" in tags(cell):
        return "the parameters"
    if "set_up(" in cell.source:
        return "the set-up"
    return ", ".join(re.findall(r"^(?:def|class) (\w+)", cell.source, re.MULTILINE))


def _stale_box(record: Record) -> NotebookNode:
    """The recorded tables and figures, away from the code that no longer makes them."""
    blocks = [_as_markdown(output) for outputs in record.outputs for output in outputs]
    body = "\n\n".join(filter(None, blocks))
    where = occasion(record.hardware, record.date, record.versions)
    title = f"Recorded from earlier code on {where}"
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
