"""What every page owes a tired reader: a remedy, plain answers, and failures that explain."""

import ast
import re
from functools import cache
from itertools import groupby

import pytest

from badgrad.catalogue.book import Book
from badgrad.catalogue.repro import script_path
from badgrad.press.notebooks import code_cells, generate, tags
from support import ROOT

CHAPTERS = {chapter.slug: chapter for chapter in Book(ROOT).chapters()}
CASES = [slug for slug, chapter in CHAPTERS.items() if chapter.kind == "case"]


@cache
def notebook(slug):
    return generate(CHAPTERS[slug])


@pytest.mark.parametrize("slug", CASES)
def test_a_case_has_one_line_of_remedy(slug):
    assert 0 < len(CHAPTERS[slug].remedy) <= 110


@pytest.mark.parametrize("slug", CHAPTERS)
def test_every_assertion_has_a_message(slug):
    sources = [cell.source for cell in code_cells(notebook(slug))]
    if script := script_path(CHAPTERS[slug]):
        sources.append(script.read_text())
    nodes = (node for source in sources for node in ast.walk(ast.parse(source)))
    assert not [ast.unparse(n) for n in nodes if isinstance(n, ast.Assert) and not n.msg]


@pytest.mark.parametrize("slug", CHAPTERS)
def test_an_answer_is_prose_and_not_a_comment(slug):
    for is_answer, group in groupby(notebook(slug).cells, lambda cell: "answer" in tags(cell)):
        if is_answer:
            first, *rest = group
            assert first.cell_type == "markdown", f"no paragraph before: {first.source[:80]}"
            assert not re.search(r"(?m)^(#|\*\*\d+\.)", first.source), "the fold runs on"
            assert not [cell.source[:80] for cell in rest if cell.source.startswith("#")]


@pytest.mark.parametrize("slug", [slug for slug in CASES if CHAPTERS[slug].founding])
def test_a_founding_case_is_short_and_writes_its_fix_in_the_open(slug):
    cells = notebook(slug).cells
    text = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    prose = re.sub(r"(?ms)^```.*?^```|\]\([^)]*\)", "", text)
    assert len([word for word in prose.split() if re.search(r"\w", word)]) < 2300

    start, end = (
        next(at for at, cell in enumerate(cells) if re.search(f"(?m)^## {name}$", cell.source))
        for name in ("Fix", "Verify")
    )
    fix = [cell for cell in cells[start:end] if cell.cell_type == "code"]
    assert fix and not {tag for cell in fix for tag in tags(cell)} & {"inline", "hide-input"}
