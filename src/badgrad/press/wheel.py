"""The wheel and the constraints that the site offers, so that a reader needs no clone."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from badgrad.catalogue.book import Book
from badgrad.records import home
from badgrad.records.errors import BookError

# A wheel carries these beside the book, so an installed package can build itself again.
_FILES = "pyproject.toml", "README.md", "LICENSE", "requirements.txt", "_config.yml", "_toc.yml"


def publish_wheel(book: Book, site: Path) -> None:
    """Fill the site's folder `install`. A book with no pyproject.toml has no wheel to offer."""
    if not (book.root / "pyproject.toml").exists():
        return
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        left_out = shutil.ignore_patterns("_book", "__pycache__", ".*")
        shutil.copytree(home.PACKAGE, project / "src/badgrad", ignore=left_out)
        shutil.copytree(book.root / "book", project / "book", ignore=left_out)
        # It lies beside the package, in a checkout as in an installation.
        shutil.copy(home.PACKAGE.with_name("badgrad_watch.pth"), project / "src")
        for name in _FILES:
            shutil.copyfile(book.root / name, project / name)
        build = ["-m", "hatchling", "build", "--target", "wheel", "--directory", "dist"]
        done = subprocess.run(
            [sys.executable, *build], cwd=project, capture_output=True, text=True
        )
        if done.returncode:
            reason = done.stderr.strip().rpartition("\n")[2]
            raise BookError(
                f"The wheel did not build; any earlier site is unchanged.\n{reason}"
            )
        shutil.copytree(project / "dist", site / "install")
    shutil.copyfile(book.root / "requirements.txt", site / "install/constraints.txt")
