"""The notebook that a reader takes away, and the addresses that _config.yml may give it."""

import json
import subprocess
import sys

import nbformat
import pytest

from badgrad.press.handout import download_text, notebook_text
from badgrad.press.notebooks import code_cells, generate
from badgrad.press.pages import compose
from toybook import cell

LINKS = "[Install](../intro.md#install), [the other](two.md) and [code](../../src/a.py)."
COLAB = "https://colab.research.google.com/github/some/book/blob/{}/notebooks/one.ipynb"


@pytest.fixture
def one(toy):
    toy.add("two")
    toy.add("one", LINKS, cell("x = 1"))
    return toy.chapter("one")


def configure(toy, **keys):
    toy.write("_config.yml", json.dumps(keys))


def run_first_cell(text, *flags):
    code = code_cells(nbformat.reads(text, 4))[0].source
    return subprocess.run([sys.executable, *flags, "-c", code], capture_output=True, text=True)


@pytest.mark.parametrize("handout", [notebook_text, download_text])
def test_the_first_cell_says_when_the_package_is_missing(one, handout):
    assert run_first_cell(handout(one)).returncode == 0
    missing = run_first_cell(handout(one), "-I", "-S")  # These hide every installed package.
    assert missing.returncode == 1
    assert "line with [book] under Install" in missing.stderr.split("ModuleNotFoundError: ")[1]
    rest = code_cells(nbformat.reads(handout(one), 4))[1:]
    assert [c.source for c in rest] == [c.source for c in code_cells(generate(one))]


def test_the_first_cell_gives_the_configured_addresses(toy, one):
    repository = {"url": "https://github.com/some/book"}
    configure(toy, repository=repository, html={"baseurl": "https://example.org/b/"})
    message = run_first_cell(download_text(one), "-I", "-S").stderr
    assert "\nhttps://example.org/b/book/intro.html#install\n" in message
    assert (
        "\n%pip install 'badgrad[notebooks] @ git+https://github.com/some/book@main' "
        "-c https://raw.githubusercontent.com/some/book/main/requirements.txt\n"
    ) in message


def test_no_link_is_left_dangling(toy, one):
    committed = "[Install](../book/intro.md#install), [the other](two.ipynb) and [code](../src/"
    assert committed in notebook_text(one)
    assert "Install, the other and code." in download_text(one)
    configure(toy, html={"baseurl": "https://example.org/b"})
    assert (
        "[Install](https://example.org/b/book/intro.html#install), "
        "[the other](https://example.org/b/book/mechanisms/two.html) and code."
    ) in download_text(one)


@pytest.mark.parametrize(
    ("repository", "branch"),
    [
        ({"url": "https://github.com/some/book"}, "main"),
        ({"url": "https://github.com/some/book.git/", "branch": "v2"}, "v2"),
        ({"url": "https://gitlab.com/some/book"}, None),
        (None, None),
    ],
)
def test_a_page_offers_colab_only_for_a_repository_on_github(toy, one, repository, branch):
    configure(toy, repository=repository)
    title = compose(one, None, None).cells[0].source
    assert f'href="{COLAB.format(branch)}"' in title if branch else "colab" not in title


def test_the_built_page_has_the_button_and_not_the_check(toy, one):
    config = (toy.root / "_config.yml").read_text()
    toy.write("_config.yml", f'{config}\nrepository: {{url: "https://github.com/some/book"}}\n')
    toy.add("one", cell("x = 1"))
    toy.badgrad("build", "one", "--device", "cpu")
    assert f'href="{COLAB.format("main")}">Open in Colab</a>' in toy.page("one")
    assert "ModuleNotFoundError" not in toy.page("one")
    download = toy.root / "_build/html/_sources/book/mechanisms/one.ipynb"
    assert download.read_text() == download_text(one)
