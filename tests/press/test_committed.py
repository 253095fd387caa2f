"""The files in notebooks/: their outputs, their links and their size."""

import re
from urllib.parse import unquote

import nbformat
import pytest
from markdown_it import MarkdownIt

from badgrad.catalogue.book import Book
from badgrad.press import preview
from badgrad.press.committed import committed_path, committed_text
from badgrad.press.notebooks import code_cells
from support import ROOT
from toybook import REPORT_MACHINE, cell

BOOK = Book(ROOT)
each_chapter = pytest.mark.parametrize("chapter", BOOK.chapters(), ids=lambda c: c.slug)
MOST_BYTES_A_PAGE = 9_000_000 / 50
# It prints something new on every run.
NOISY = cell(f"{REPORT_MACHINE}\nimport time\nprint(device, time.time_ns())")


def read(path):
    return nbformat.read(path, 4)


def tokens(path):
    is_notebook = path.suffix == ".ipynb"
    cells = [c for c in read(path).cells if c.cell_type == "markdown"] if is_notebook else []
    text = "\n\n".join(c.source for c in cells) if is_notebook else path.read_text()
    return MarkdownIt().enable("table").parse(text)


def anchors(path):
    """As Jupyter names a notebook's headings, and as GitHub names those of a Markdown file."""
    found = tokens(path)
    headings = [found[at + 1] for at, token in enumerate(found) if token.type == "heading_open"]
    names = {"".join(part.content for part in h.children).replace(" ", "-") for h in headings}
    return (
        names if path.suffix == ".ipynb" else {re.sub(r"[^\w-]", "", n.lower()) for n in names}
    )


@each_chapter
def test_a_notebook_is_in_step_with_its_source_and_has_outputs(chapter):
    path = committed_path(BOOK, chapter)
    in_step = path.read_text() == committed_text(BOOK, chapter)
    assert in_step, "run scripts/notebooks"
    notebook = read(path)
    assert re.search(r"\*Outputs (are from a run|were recorded) on ", notebook.cells[0].source)
    outputs = [output for code in code_cells(notebook) for output in code.outputs]
    assert len(outputs) > 1
    for output in outputs:
        assert output.output_type != "error" and output.get("name") != "stderr", output
        assert "site-packages" not in str(output) and str(ROOT) not in str(output)


@each_chapter
def test_every_link_leads_to_a_file_and_a_heading(chapter):
    path = committed_path(BOOK, chapter)
    parts = [part for token in tokens(path) for part in token.children or ()]
    links = {part.attrs["href"] for part in parts if part.type == "link_open"}
    for link in (link for link in links if not link.startswith("http")):
        name, _, heading = link.partition("#")
        target = path.parent / (name or path.name)
        assert target.is_file(), link
        assert not heading or unquote(heading) in anchors(target), link


def test_the_folder_holds_nothing_else_and_stays_small():
    files = [path for path in (ROOT / "notebooks").iterdir() if path.is_file()]
    wanted = [committed_path(BOOK, chapter) for chapter in BOOK.chapters()]
    assert sorted(files) == sorted([*wanted, ROOT / preview.FIGURE])
    assert sum(path.stat().st_size for path in files) / len(wanted) < MOST_BYTES_A_PAGE


def test_the_readme_shows_a_notebooks_figure_and_a_trace():
    assert (ROOT / preview.FIGURE).read_bytes() == preview.figure(BOOK), "run scripts/notebooks"
    readme = (ROOT / "README.md").read_text()
    assert f"]({preview.FIGURE})" in readme and "```text\nbadgrad watch: " in readme


def regenerate(toy, *slugs, status=0):
    process = toy.start(*slugs, module="badgrad.press.regenerate")
    printed = process.communicate(timeout=300)[0]
    assert process.returncode == status, printed
    return read(toy.root / "notebooks/one.ipynb")


def printed(notebook):
    return code_cells(notebook)[-1].outputs[-1].text


@pytest.mark.slow
def test_a_chapter_is_executed_again_only_when_its_code_changes(toy):
    def again(*slugs):
        for run in toy.root.glob("_build/executed/*"):  # As in a new clone.
            run.unlink()
        return regenerate(toy, *slugs)

    toy.add("one", "Before.", NOISY)
    first = again()
    assert "Outputs are from a run on a CPU" in first.cells[0].source
    assert again() == first

    toy.add("one", "After.", NOISY)
    reworded = again()
    assert reworded.cells[-2].source == "After." and printed(reworded) == printed(first)

    seen = [printed(first), printed(again("one"))]
    toy.add("one", cell("x = 1"), NOISY)
    seen.append(printed(again()))
    toy.write("src/badgrad/chapters/one/figures.py", "")
    seen.append(printed(again()))
    assert len(set(seen)) == 4


@pytest.mark.slow
def test_neither_a_saved_experiment_nor_a_failure_becomes_the_books_output(toy):
    toy.add("one", NOISY)
    notebook = regenerate(toy)
    code_cells(notebook)[-1].outputs[-1].text = "mine"
    nbformat.write(notebook, toy.root / "notebooks/one.ipynb")
    restored = regenerate(toy)
    assert printed(restored).startswith("cpu")

    toy.add("one", cell("1 / 0"), NOISY)
    assert regenerate(toy, status=1) == restored


@pytest.mark.slow
def test_a_gpu_record_gives_the_outputs_while_it_is_fresh(toy):
    toy.mock_gpu()
    toy.add("one", NOISY)
    assert printed(regenerate(toy)).startswith("cpu")
    toy.badgrad("record", "one")
    recorded = regenerate(toy)
    assert printed(recorded).startswith("cuda")
    assert "Outputs were recorded on Mock cuda" in recorded.cells[0].source

    toy.add("one", cell("x = 1"), NOISY)
    stale = regenerate(toy)
    assert printed(stale).startswith("cpu")
    assert "a GPU run of earlier code" in stale.cells[0].source
