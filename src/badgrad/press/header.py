"""Put what a case's header says, and its script, where a reader looks for them."""

import json
import re
import sys

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell

from badgrad.catalogue.book import REPRODUCTIONS, Book, Chapter
from badgrad.catalogue.repro import script_link, script_module, script_path
from badgrad.press.markdown import table
from badgrad.records.errors import BookError
from badgrad.records.files import read_text

INSTALL = " (To use `badgrad`, this book's package, [install it](../intro.md#install).)"


def insert_header(chapter: Chapter, cells: list[NotebookNode]) -> None:
    if chapter.remedy:
        cells[0].source += f"\n\n**Remedy:** {chapter.remedy} [See the quick fix](#quick-fix)."
    cells[0].source += f"\n\n**Affected:** {chapter.affected}. **Fixed:** {chapter.fixed}."
    remedies = chapter.quick_fix + _find(chapter, cells, "Quick fix")[2].split("\n## ")[0]
    sections = {
        "Symptom": [
            "\n".join(f"- {symptom}" for symptom in chapter.symptoms),
            "\n".join(["```text", *chapter.errors, "```"]) if chapter.errors else "",
        ],
        "Quick fix": [chapter.quick_fix + (INSTALL if "badgrad" in remedies else "")],
        "Sources": ["\n".join(f"- {report}" for report in chapter.reports)],
    }
    for heading, blocks in sections.items():
        index, before, after = _find(chapter, cells, heading)
        cells[index].source = "\n\n".join(filter(None, [before, *blocks])) + after
    _insert_reproduction(chapter, cells)


def insert_cases(mechanism: Chapter, cells: list[NotebookNode]) -> None:
    """List, on a mechanism's page, each case whose header names that page."""
    name = mechanism.path.name
    rows = [
        [f"[{case.title}](../cases/{case.slug}.md)", case.breaks.get(name, case.remedy)]
        for case in Book(mechanism.path.parents[2]).chapters()
        if name in (case.background.partition("#")[0], *case.breaks)
    ]
    if rows:
        index, before, after = _find(mechanism, cells, "Where it goes wrong")
        lead = "Each of these cases comes from overlooking something on this page."
        listing = table(["Case", "What was overlooked"], rows)
        cells[index].source = f"{before}\n\n{lead}\n\n{listing}{after}"


def _insert_reproduction(chapter: Chapter, cells: list[NotebookNode]) -> None:
    index, before, after = _find(chapter, cells, "Reproduce")
    labels = "; ".join(f"*{label}* ({REPRODUCTIONS[label]})" for label in chapter.reproduction)
    before += f"\n\n**Reproduction:** {labels}."
    if (path := script_path(chapter)) is None:
        cells[index].source = before + after
        return
    source = read_text(path)
    script = (
        f"This script shows the bug and its remedy. It needs {_libraries(source)}, but "
        "no GPU. Its first line of output names the device that it used. Copy it, download "
        f"[repro.py]({script_link(chapter)}), or print it with `badgrad repro {chapter.slug}`."
        f"\n\n```python\n{source}```"
    )
    stated = {"needs": chapter.needs, "cpu_only": chapter.cpu_only}
    arguments = [f'"{script_module(chapter)}"', "device"]
    arguments += [f"{key}={json.dumps(value)}" for key, value in stated.items() if value]
    run = new_code_cell(
        "from badgrad.reader.standalone import run_script\n\n"
        + "\n".join(["run_script(", *(f"    {argument}," for argument in arguments), ")"]),
        metadata={"tags": ["remove-input"]},
    )
    rest = [new_markdown_cell(after.strip())] if after.strip() else []
    # The script runs on the page's device, so the cell that sets `device` must come before it.
    parameters = next(cell for cell in cells if "parameters" in cell.metadata.get("tags", []))
    listing, lead = f"{before}\n\n{script}", "`python repro.py` prints:"
    cells[index : index + 1] = [new_markdown_cell(listing), new_markdown_cell(lead), run, *rest]
    cells.remove(parameters)
    cells.insert(cells.index(run) - 1, parameters)


def _libraries(script: str) -> str:
    imported = re.findall(r"(?m)^ *(?:import|from) (\w+)", script)
    return " and ".join(sorted(set(imported) - sys.stdlib_module_names))


def _find(chapter: Chapter, cells: list[NotebookNode], heading: str) -> tuple[int, str, str]:
    """The cell that has the heading, its text to the heading's end, and the rest."""
    for index, cell in enumerate(cells):
        found = re.search(rf"^## {heading} *$", cell.source, re.MULTILINE)
        if found and cell.cell_type == "markdown":
            return index, cell.source[: found.end()], cell.source[found.end() :]
    raise BookError(f"{chapter.path.name} needs the heading '## {heading}'.")
