"""Build the site with Jupyter Book, and put it in place only once it is whole."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat

from badgrad.catalogue.book import Book
from badgrad.press.evidence import read_record
from badgrad.press.execute import Runner, failure_of
from badgrad.press.handout import download_notebook, text_of
from badgrad.press.index import index_sections, write_lists
from badgrad.press.notebooks import generate
from badgrad.press.outputs import of_build
from badgrad.press.pages import compose
from badgrad.press.search_data import pages_script
from badgrad.press.site_data import errors_script
from badgrad.press.wheel import publish_wheel
from badgrad.records import home
from badgrad.records.errors import BookError
from badgrad.records.files import read_text, write_whole

JUPYTER_BOOK = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()"]
FAILED_PAGES = "failed-pages.txt"  # Only in a site that has any.


def has_good_site(out: Path) -> bool:
    return (out / "html" / ".buildinfo").exists() and not (out / "html" / FAILED_PAGES).exists()


def check_destination(out: Path) -> None:
    site = out / "html"
    if site.exists() and any(site.iterdir()) and not (site / ".buildinfo").exists():
        raise BookError(f"{site} holds files that are not a built site. Choose another --out.")


def build_site(book: Book, runner: Runner) -> Path:
    """Returns the front page. A chapter with no valid run appears without outputs."""
    with tempfile.TemporaryDirectory(prefix=".site-", dir=runner.out) as folder:
        stage = Path(folder).resolve()
        failed = _stage(book, runner, stage / "source")
        strict = ["--warningiserror", "--keep-going", "--nitpick", "--quiet"]
        done = subprocess.run(
            [*JUPYTER_BOOK, "build", stage / "source", "--path-output", stage, *strict],
            capture_output=True,
            text=True,
        )
        if done.returncode:
            # Jupyter Book follows the warnings with a traceback of its own, which adds nothing.
            report = done.stderr.split("Traceback (most recent call last):")[0].strip()
            report = (report or done.stderr).replace(f"{stage / 'source'}/", "")
            raise BookError(f"The site did not build; any earlier one is unchanged.\n{report}")
        site = stage / "_build" / "html"
        publish_wheel(book, site)
        for chapter in book.chapters():  # What the theme's download button gives.
            page = chapter.path.relative_to(book.root).with_suffix(".ipynb")
            record = read_record(book.evidence, chapter)
            shown = of_build(chapter, generate(chapter), runner.last_run(chapter), record)
            write_whole(site / "_sources" / page, text_of(download_notebook(chapter, shown)))
        if failed:
            (site / FAILED_PAGES).write_text("\n".join([*failed, ""]))
        _swap_folder(site, runner.out / "html")
    return runner.out / "html" / "index.html"


def _stage(book: Book, runner: Runner, source: Path) -> list[str]:
    """Copy the book, with a page in place of each chapter. Returns the slugs that failed."""
    shutil.copytree(book.root / "book", source / "book")
    for name in "_config.yml", "_toc.yml":
        shutil.copyfile(book.root / name, source / name)
    chapters, failed = book.chapters(), []
    for chapter in chapters:
        executed = runner.last_run(chapter)
        failed += [chapter.slug] if executed and failure_of(executed) else []
        page = compose(chapter, executed, read_record(book.evidence, chapter))
        staged = source / chapter.path.relative_to(book.root)
        staged.unlink()
        nbformat.write(page, staged.with_suffix(".ipynb"))
    # Sphinx offers a file that a page links to, such as its repro.py, as a download.
    only_code = shutil.ignore_patterns("__pycache__")
    for folder in "chapters", "fixes":
        target = source / "src/badgrad" / folder
        shutil.copytree(home.PACKAGE / folder, target, ignore=only_code)
    write_lists(book, source)
    if (index := source / "book" / "symptoms.md").exists():
        index.write_text(read_text(index) + index_sections(book), encoding="utf-8")
    (source / "book/static/errors.js").write_text(errors_script(book), encoding="utf-8")
    (source / "book/static/pages.js").write_text(pages_script(book), encoding="utf-8")
    # Authors link to a chapter's source, which has just changed its suffix.
    slugs = "|".join(re.escape(chapter.slug) for chapter in chapters)
    link = re.compile(rf"(\]\((?:[\w.]+/)*(?:{slugs}))\.md")
    for path in [*source.rglob("*.md"), *source.rglob("*.ipynb")]:
        path.write_text(link.sub(r"\1.ipynb", read_text(path)), encoding="utf-8")
    return failed


def _swap_folder(new: Path, target: Path) -> None:
    """Move `new` to `target`, leaving what was there beside `new` for the caller to delete."""
    old = new.with_name(f"{new.name}.old")
    try:
        if target.exists():
            target.rename(old)
        new.rename(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
