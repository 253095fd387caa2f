"""The pages and folders that must keep up with the chapters."""

import re
import shutil

import pytest

import badgrad
from badgrad.catalogue.book import Book
from badgrad.checker.probes import PROBES
from badgrad.press.index import index_sections, with_list
from badgrad.press.notebooks import generate
from support import ROOT

CHAPTERS = [chapter for chapter in Book(ROOT).chapters() if chapter.kind != "guide"]
API = ROOT / "book/manual/api.md"


def linked(page):
    return set(re.findall(r"([\w-]+)\.(?:md|ipynb)[)#]", page.read_text()))


@pytest.mark.parametrize("page", [ROOT / "README.md", ROOT / "book/intro.md"], ids=str)
def test_the_front_pages_are_current_and_lead_to_every_chapter(page):
    assert page.read_text() == with_list(Book(ROOT), page), "run scripts/notebooks"
    assert {chapter.slug for chapter in CHAPTERS} <= linked(page)


def test_the_page_on_records_is_current():
    page = ROOT / "book/manual/records.md"
    assert page.read_text() == with_list(Book(ROOT), page), "run scripts/notebooks"


def test_a_new_case_needs_only_its_page_and_its_line_in_the_contents(tmp_path):
    shutil.copytree(ROOT / "book", tmp_path / "book")
    shutil.copy(ROOT / "README.md", tmp_path)
    source = (ROOT / "book/cases/rope-in-bf16.md").read_text()
    new = re.sub("title: .*", lambda _: r"title: A new a|b \1 case", source, count=1)
    (tmp_path / "book/cases/new.md").write_text(new)
    line = "      - file: book/cases/"
    contents = (ROOT / "_toc.yml").read_text().replace(line, f"{line}new\n{line}", 1)
    (tmp_path / "_toc.yml").write_text(contents)
    for page in "README.md", "book/intro.md":
        assert r"| [A new a\|b \1 case](" in with_list(Book(tmp_path), tmp_path / page)
    assert "(cases/new.md)" in index_sections(Book(tmp_path))
    background = generate(*Book(tmp_path).select(["autocast"]))
    assert any("(../cases/new.md)" in cell.source for cell in background.cells)


def test_the_index_gives_titles():
    status = index_sections(Book(ROOT)).split("## Status")[1]
    assert all(f"[{c.title}](" in status for c in CHAPTERS if c.kind == "case")


def test_the_index_of_the_api_says_what_each_name_does():
    rows = re.findall(r"(?m)^- \[(.+)\]\(api/.+\):\s+\w", API.read_text())
    assert sorted(re.findall(r"`(\w+)`", " ".join(rows))) == sorted(badgrad.__all__)


def test_a_case_links_to_its_background():
    for case in CHAPTERS:
        assert not case.background or case.background.split(".")[0] in linked(case.path)


def test_every_folder_belongs_to_a_page():
    pages = {chapter.slug.replace("-", "_") for chapter in Book(ROOT).chapters()}
    for parent in "src/badgrad/chapters", "tests/chapters":
        assert {path.parent.name for path in (ROOT / parent).glob("*/*.py")} <= pages


def test_the_checklist_names_every_probe():
    assert set(PROBES) <= set(re.findall(r"`(\w+)`", (ROOT / "book/checklist.md").read_text()))
