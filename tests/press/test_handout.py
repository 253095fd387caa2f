"""The notebook that a reader takes away, and the addresses that _config.yml may give it."""

import json
import subprocess
import sys

import nbformat
import pytest

from badgrad.press.handout import download_notebook, repository_notebook, text_of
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


def notebook_text(chapter):
    return text_of(repository_notebook(chapter))


def download_text(chapter):
    return text_of(download_notebook(chapter))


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
    toy.add("one", cell("print(6 * 7)"))
    toy.badgrad("build", "one", "--device", "cpu")
    assert f'href="{COLAB.format("main")}">Open in Colab</a>' in toy.page("one")
    assert "ModuleNotFoundError" not in toy.page("one")
    download = toy.root / "_build/html/_sources/book/mechanisms/one.ipynb"
    notebook = nbformat.read(download, 4)
    assert "ModuleNotFoundError" in code_cells(notebook)[0].source
    assert notebook.cells[-1].outputs[0].text == "42\n"
    assert "Outputs are from this build" in notebook.cells[0].source


def test_a_link_names_a_heading_as_jupyter_does(toy):
    toy.add("two", "## Who owns `.grad`?")
    links = "[a `[b]` c](two.md#who-owns-grad), [d](#the-fix), [e](https://example.org/#f)"
    toy.add("one", "## The fix", links)
    assert (
        repository_notebook(toy.chapter("one"))
        .cells[-1]
        .source.endswith(
            "[a `[b]` c](two.ipynb#Who-owns-.grad?), [d](#The-fix), [e](https://example.org/#f)"
        )
    )


def test_one_fold_holds_an_answers_paragraph_and_its_cell(toy):
    answer = '+++ {"tags": ["answer"]}\n\nBecause.\n', cell("x = 1", "answer")
    toy.add("one", "Why?\n", *answer, "Next.")
    page = [c.source for c in compose(toy.chapter("one"), None, None).cells[-6:]]
    assert page[0] == "Why?" and page[1].startswith("<details")
    assert page[2:] == ["Because.", "x = 1", "</details>", "Next."]
    paragraph, code, _ = repository_notebook(toy.chapter("one")).cells[-3:]
    assert paragraph.source.startswith("<details>") and code.metadata.jupyter.source_hidden
