"""Open the notebooks in JupyterLab."""

import os
import shutil
import sys
from pathlib import Path
from typing import NoReturn

from badgrad.catalogue.book import Book, Chapter
from badgrad.press.handout import repository_notebook, text_of
from badgrad.records.files import write_whole


def workspace(book: Book) -> Path:
    """The checkout, or a writable copy in the current folder. No file is ever overwritten."""
    root = Path.cwd() / "badgrad-book" if book.installed else book.root
    if not (root / "book").exists():
        shutil.copytree(book.root / "book", root / "book")  # The notebooks link to the manual.
    for chapter in book.chapters():
        path = root / "notebooks" / f"{chapter.slug}.ipynb"
        text = text_of(repository_notebook(chapter))
        if not path.exists():
            write_whole(path, text)
        elif book.installed and path.read_bytes() != text.encode():  # A clone has git for this.
            print(f"Keeping your copy of {path}; delete it to get the book's.", flush=True)
    return root


def open_lab(book: Book, chapter: Chapter | None, extra_options: list[str]) -> NoReturn:
    root = workspace(book)
    page = "notebooks" if chapter is None else f"notebooks/{chapter.slug}.ipynb"
    options = [f"--ServerApp.root_dir={root}", f"--LabApp.default_url=/lab/tree/{page}"]
    os.execv(sys.executable, [sys.executable, "-m", "jupyterlab", *options, *extra_options])
