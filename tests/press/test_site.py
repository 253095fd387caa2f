"""The real book, as `badgrad build` left it, and opened in a real browser."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from badgrad.catalogue.book import Book
from badgrad.catalogue.repro import script_path
from badgrad.press.notebooks import code_cells
from quick_fixes import blocks
from support import ROOT, need

need("jupyter_book", "playwright")

from playwright.sync_api import expect  # noqa: E402

CHAPTERS = Book(ROOT).chapters()
CASES = [chapter for chapter in CHAPTERS if chapter.kind == "case"]
PAGES = [path.relative_to(ROOT).with_suffix(".html") for path in ROOT.glob("book/**/*.md")]
# Opens what is folded, lets the tables react, and lists what is then too wide.
TOO_WIDE = """async () => {
    for (const fold of document.querySelectorAll(".bd-article details")) fold.open = true;
    for (let frame = 0; frame < 4; frame++) await new Promise(requestAnimationFrame);
    const root = document.documentElement;
    const right = (box) => box.getBoundingClientRect().right;
    const cut = (table) => right(table) > right(table.closest(".bd-article")) + 1
        || [table, table.parentElement].some((box) => box.scrollWidth > box.clientWidth + 1);
    const tables = [...document.querySelectorAll(".bd-article table")].filter(cut);
    const names = tables.map((table) => table.textContent.slice(0, 60));
    return root.scrollWidth > root.clientWidth ? ["the page", ...names] : names;
}"""
# For each visible number with an exponent, the lines that it takes.
LINES_OF_NUMBERS = r"""() => {
    const walker = document.createTreeWalker(document.querySelector(".bd-article"), 4);
    const lines = [], range = new Range();
    for (let text; (text = walker.nextNode()); ) {
        for (const found of text.data.matchAll(/\d+\.\d+e-\d+/g)) {
            range.setStart(text, found.index);
            range.setEnd(text, found.index + found[0].length);
            lines.push(new Set([...range.getClientRects()].map((box) => box.top)).size);
        }
    }
    return lines.filter(Boolean);
}"""


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.slug)
def test_the_remedy_is_on_the_first_screen_and_leads_to_the_quick_fix(phone, case):
    phone.set_viewport_size({"width": 390, "height": 664})  # What a phone's browser leaves.
    phone.goto(f"book/cases/{case.slug}.html")
    remedy = phone.locator(".bd-article h1 + p")
    expect(remedy).to_contain_text("Remedy:")
    expect(remedy).to_be_in_viewport(ratio=0.99)
    remedy.get_by_role("link", name="See the quick fix").tap()
    expect(phone.locator("#quick-fix > p").first).to_be_in_viewport()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.slug)
def test_a_quick_fix_links_to_the_install_lines_if_it_needs_the_package(built, case):
    text = (built / f"html/book/cases/{case.slug}.html").read_text()
    section = text.split('id="quick-fix"')[1].split('id="reproduce"')[0]
    needed = any("badgrad" in block.code for block in blocks(case.slug))
    assert 'href="../intro.html#install"' in section or not needed


@pytest.mark.parametrize("chapter", CHAPTERS, ids=lambda chapter: chapter.slug)
def test_outputs_are_fit_to_publish(built, chapter):
    for cell in code_cells(nbformat.read(built / f"executed/{chapter.slug}.ipynb", 4)):
        for output in cell.outputs:
            assert output.get("name") != "stderr", output.text
            assert str(ROOT) not in str(output)
            assert sys.prefix not in str(output)
            if "image/png" in output.get("data", {}):
                assert cell.metadata.mystnb.image.alt


@pytest.mark.parametrize("address", [*sorted(map(str, PAGES)), "search.html?q=autocast"])
def test_a_page_fits_any_screen_and_logs_no_error(phone, address):
    errors = []
    phone.on("pageerror", lambda error: errors.append(error.message))
    phone.on("console", lambda line: line.type == "error" and errors.append(line.text))
    assert phone.goto(address).ok
    for width in 390, 1280:
        phone.set_viewport_size({"width": width, "height": 844})
        assert phone.evaluate(TOO_WIDE) == [], f"at {width} pixels"
    assert errors == []


def test_a_stacked_row_names_its_columns_and_a_wide_screen_unstacks_it(phone):
    phone.goto("book/symptoms.html")
    table = phone.locator("#status table")
    expect(table.locator("thead")).to_be_hidden()
    label = "cell => getComputedStyle(cell, '::before').content"
    assert table.locator("td").nth(2).evaluate(label) == '"Affected"'
    phone.set_viewport_size({"width": 1280, "height": 900})
    expect(table.locator("thead")).to_be_visible()


def test_a_figure_is_not_dimmed_and_a_tap_opens_it_at_full_size(phone):
    phone.goto("book/cases/fp8-pipeline-nan.html")
    expect(phone.locator("html")).to_have_attribute("data-theme", "dark")
    figure, full = phone.locator(".cell_output img:visible").first, phone.locator("dialog img")
    expect(figure).to_have_css("filter", "none")
    figure.tap()
    expect(full).to_have_attribute("alt", figure.get_attribute("alt"))
    assert figure.bounding_box()["width"] < 390 < 740 <= full.bounding_box()["width"]
    phone.get_by_role("button", name="Close", exact=True).tap()
    expect(full).to_be_hidden()


def test_back_closes_an_enlarged_figure_and_close_leaves_no_step_behind(phone):
    phone.goto("book/intro.html")
    phone.goto("book/cases/fp16-loss-scaling.html")
    figure, full = phone.locator(".cell_output img:visible").first, phone.locator("dialog img")
    figure.tap()
    expect(full).to_be_visible()
    phone.go_back()
    expect(full).to_be_hidden()
    expect(figure).to_be_in_viewport()
    figure.tap()
    phone.get_by_role("button", name="Close", exact=True).tap()
    phone.wait_for_function("history.state === null")
    phone.go_back()
    expect(phone).to_have_url(re.compile("intro.html"))


def test_the_copy_button_shows_without_a_pointer(phone):
    phone.goto("book/cases/fp16-loss-scaling.html")
    expect(phone.locator("#quick-fix button.copybtn").first).to_have_css("opacity", "1")


def test_a_number_stays_on_one_line(phone):
    phone.goto("book/mechanisms/autocast.html")
    phone.add_style_tag(content=".bd-article :is(td p, pre) { width: 1ch !important; }")
    lines = phone.evaluate(LINES_OF_NUMBERS)
    assert lines and max(lines) == 1


@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_the_checklist_prints_in_black_on_one_page(phone, paper):
    phone.goto("book/checklist.html")
    expect(phone.locator("html")).to_have_attribute("data-theme", "dark")
    margins = dict.fromkeys(["top", "right", "bottom", "left"], "0.5in")
    assert len(re.findall(rb"/Type\s*/Page\b", phone.pdf(format=paper, margin=margins))) == 1
    phone.emulate_media(media="print")
    for part in "h1", "ul.checklist li li", "ul.checklist a", "ul.checklist code":
        printed = phone.locator(f".bd-article {part}:visible").last
        expect(printed).to_have_css("color", "rgb(0, 0, 0)")


def test_the_sidebar_shows_the_page_that_a_link_led_to(page):
    page.goto("book/intro.html")
    page.locator(".bd-article a[href='cases/strided-kernel-input.html']").first.click()
    page.wait_for_url("**/strided-kernel-input.html")
    expect(page.locator(".bd-sidebar-primary a.current")).to_be_in_viewport(ratio=0.99)


def test_the_sidebar_shows_every_group_of_cases_at_a_glance(page):
    page.goto("book/intro.html")
    sidebar, parts = page.locator(".bd-sidebar-primary"), Book(ROOT).cases_by_part()
    for caption in parts:
        expect(sidebar.get_by_text(caption, exact=True)).to_be_in_viewport(ratio=0.99)
    caption, cases = parts.popitem()
    sidebar.get_by_text(caption, exact=True).click()
    expect(sidebar.locator(f"a[href$='/{cases[0].slug}.html']")).to_be_visible()


def test_a_phones_drawer_shows_the_current_page(phone):
    phone.goto("book/cases/strided-kernel-input.html")
    phone.locator(".primary-toggle:visible").tap()
    expect(phone.locator(".bd-sidebar-primary a.current")).to_be_in_viewport(ratio=0.99)


def test_an_answer_unfolds_as_prose_and_its_proof(phone):
    phone.goto("book/cases/fp16-loss-scaling.html")
    answer = phone.locator("details.answer").first
    parts = answer.locator("> p").first, answer.locator(".cell_output").first
    for part in parts:
        expect(part).to_be_hidden()
    answer.get_by_text("Show the answer").tap()
    for part in parts:
        expect(part).to_be_visible()


def download(page, link, folder):
    with page.expect_download() as started:
        link.click()
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path


@pytest.mark.parametrize(
    ("case", "text", "name"),
    [pytest.param(case, "repro.py", "repro.py", id=case.slug) for case in CASES]
    + [(*Book(ROOT).select(["compile-fsdp-attention"]), "the full program", "pinned.py")],
)
def test_a_linked_script_downloads(page, tmp_path, case, text, name):
    page.goto(f"book/cases/{case.slug}.html")
    saved = download(page, page.locator("a.download", has_text=text).first, tmp_path)
    assert saved.name == name
    assert saved.read_text() == script_path(case).with_name(name).read_text()


def install(line, target):
    """Run a line from the front page, but fetch only badgrad: the rest is already here."""
    alone = ["--no-deps", "--no-index", "--no-compile", "--target", target]
    command = [sys.executable, "-m", *shlex.split(line), *alone]
    done = subprocess.run(command, cwd=target.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_install_lines_work_from_a_folder_with_no_server(page, built, tmp_path):
    (copy := tmp_path / "my $ite").symlink_to(built / "html")
    page.goto((copy / "book/intro.html").as_uri())
    expect(page.locator("#install")).not_to_contain_text("SITE")
    lines = page.locator("#install pre").all_inner_texts()
    assert ["[book]" in line for line in lines] == [False, False, True]
    for index, line in enumerate(lines):
        assert "$" not in line
        install(line, tmp_path / str(index))
        assert (tmp_path / str(index) / "badgrad/fixes/swiglu.py").exists()


def test_a_downloaded_notebook_starts_after_the_install_line(page, site, tmp_path):
    page.goto("book/cases/swiglu-checkpoint-amp.html")
    page.locator("#quick-fix").get_by_role("link", name="install it").click()
    expect(page.locator("#install")).to_be_in_viewport()
    line = page.locator("#install pre").last.inner_text()
    assert line.count(f"{site}install/") == 2
    install(line, tmp_path / "packages")

    page.goto("book/cases/recompute-side-effects.html")
    page.locator(".dropdown-download-buttons > button").click()
    saved = download(page, page.locator("a.btn-download-source-button"), tmp_path)
    notebook = nbformat.read(saved, 4)
    # The build has run the rest, and the script.
    last = next(i for i, c in enumerate(notebook.cells) if "= set_up(" in c.source)
    notebook.cells = [c for c in notebook.cells[: last + 1] if "run_script(" not in c.source]
    notebook.cells.append(nbformat.v4.new_code_cell("import badgrad; print(badgrad.__file__)"))
    nbformat.write(notebook, saved)
    # Jupyter's own kernel is whichever `python` is first on the path.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
    done = subprocess.run(
        [sys.executable, "-m", "papermill", saved, "out.ipynb", "-p", "device", "cpu"],
        cwd=tmp_path,
        env={"PATH": path, "HOME": str(tmp_path), "PYTHONPATH": str(tmp_path / "packages")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    last = nbformat.read(tmp_path / "out.ipynb", 4).cells[-1]
    assert last.outputs[0].text.startswith(str(tmp_path / "packages"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.slug)
def test_a_cases_script_printed_its_device_and_both_results(built, case):
    executed = nbformat.read(built / "executed" / f"{case.slug}.ipynb", 4)
    (cell,) = [cell for cell in code_cells(executed) if "run_script(" in cell.source]
    device, *results = cell.outputs[0].data["text/plain"].splitlines()
    assert device in ("device: cpu", "device: meta", "device: cuda") and len(results) >= 2
