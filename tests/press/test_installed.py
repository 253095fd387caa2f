"""The wheel, unpacked away from the checkout."""

import json
import re
import subprocess
import sys
import zipfile
from importlib.metadata import PathDistribution

import pytest

from badgrad.catalogue.book import Book
from badgrad.press.handout import repository_notebook, text_of
from support import ROOT, environment, need, run_python


@pytest.fixture(scope="module")
def site_packages(tmp_path_factory):
    need("build", "hatchling")
    folder = tmp_path_factory.mktemp("installed")
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site-packages")
    return folder / "site-packages"


@pytest.fixture
def badgrad(site_packages, tmp_path):
    def run(*args, flags=()):
        return subprocess.run(
            [sys.executable, *flags, "-m", "badgrad", *args],
            cwd=tmp_path,
            env=environment(PYTHONPATH=str(site_packages)),
            capture_output=True,
            text=True,
        )

    return run


def test_the_wheel_has_the_whole_book(badgrad, site_packages):
    def files(root):
        return {p.relative_to(root) for p in (root / "book").rglob("*") if p.is_file()}

    assert files(site_packages / "badgrad/_book") == files(ROOT)
    rows = json.loads(badgrad("list", "--json").stdout)
    chapters = [chapter for chapter in Book(ROOT).chapters() if chapter.kind != "guide"]
    assert [row["slug"] for row in rows] == [chapter.slug for chapter in chapters]
    assert list(rows[0]) == ["slug", "title", "kind", "gpu", "fingerprint"]


def test_no_extra_asks_an_index_for_badgrad_and_colab_keeps_its_kernel(site_packages):
    needs = PathDistribution(next(site_packages.glob("*.dist-info"))).requires
    assert not [need for need in needs if need.startswith("badgrad")]
    book, notebooks = (
        {re.match(r"[\w-]+", need)[0] for need in needs if f"extra == '{extra}'" in need}
        for extra in ("book", "notebooks")
    )
    assert "matplotlib" in notebooks & book
    assert {"ipykernel", "jupyterlab"} <= book - notebooks


def test_only_an_extra_brings_torch_triton_or_numpy(site_packages):
    needs = PathDistribution(next(site_packages.glob("*.dist-info"))).requires
    for extra in "", "kernels", "notebooks", "book":
        given = [
            n for n in needs if (f"extra == '{extra}'" in n if extra else "extra" not in n)
        ]
        heavy = {re.match(r"[\w-]+", need)[0] for need in given} & {"torch", "triton", "numpy"}
        assert len(heavy) == (3 if extra else 0), extra
    assert (site_packages / "badgrad_watch.pth").exists()


@pytest.mark.parametrize("command", ["list", "run", "build", "lab", "record"])
def test_without_its_libraries_a_command_says_what_to_install(badgrad, command):
    done = badgrad(command, flags=["-S"])  # -S hides every installed package.
    assert done.returncode == 1
    remedy = "pip install pyyaml pydantic jupytext" if command == "list" else "badgrad[book]"
    assert remedy in done.stderr
    assert "Traceback" not in done.stderr


def test_lab_opens_a_writable_copy_and_keeps_edits(badgrad, tmp_path):
    (tmp_path / "jupyterlab.py").write_text("import sys; print(sys.argv[1:])")
    chapter = Book(ROOT).chapters()[0]
    copy = tmp_path / f"badgrad-book/notebooks/{chapter.slug}.ipynb"
    assert f"/lab/tree/notebooks/{copy.name}" in badgrad("lab", chapter.slug).stdout
    assert copy.read_text() == text_of(repository_notebook(chapter))
    assert "'--port=8890'" in badgrad("lab", "--port=8890").stdout
    assert "unrecognized" in badgrad("list", "--port=8890").stderr
    copy.write_text("edited")
    assert "Keeping your copy" in badgrad("lab").stdout
    assert copy.read_text() == "edited"


def test_an_installed_package_builds_the_wheel_that_it_came_from(site_packages, tmp_path):
    run_python(
        "from pathlib import Path\n"
        "from badgrad.catalogue.book import Book\n"
        "from badgrad.press.wheel import publish_wheel\n"
        "assert Book.find().installed\n"
        f"publish_wheel(Book.find(), Path({str(tmp_path)!r}))",
        PYTHONPATH=str(site_packages),
    )
    (first,), (again,) = site_packages.parent.glob("*.whl"), tmp_path.glob("install/*.whl")
    with zipfile.ZipFile(first) as expected, zipfile.ZipFile(again) as found:
        assert sorted(found.namelist()) == sorted(expected.namelist())
    constraints = (tmp_path / "install/constraints.txt").read_text()
    assert constraints == (ROOT / "requirements.txt").read_text()
    lines = (ROOT / "book/intro.md").read_text()
    assert lines.count(f"SITE/install/{again.name}") == lines.count(".whl") == 3
