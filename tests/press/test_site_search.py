"""What the built site's search finds for words and names."""

import re

import pytest
from search_queries import OFF_TOPIC, REAL

import badgrad
from badgrad.catalogue.book import Book
from badgrad.checker.probes import PROBES
from badgrad.cli import make_parser
from badgrad.watcher.rules import RULES
from support import ROOT, need

need("jupyter_book", "playwright")

CHAPTERS = Book(ROOT).chapters()
# The text of the passage that an address leads to, up to the next heading.
PASSAGE = """async (address) => {
    const html = await (await fetch(address)).text();
    const page = new DOMParser().parseFromString(html, "text/html");
    const anchor = address.split("#")[1];
    const section = page.querySelector(anchor ? `#${anchor}` : ".bd-article section");
    for (const inner of section.querySelectorAll("section")) inner.remove();
    return section.textContent;
}"""


@pytest.fixture(scope="module")
def search_page(browser, site):
    with browser.new_context(base_url=site) as context:
        page = context.new_page()
        page.goto("search.html?q=autocast")
        page.locator("ul.pages").wait_for()
        yield page


@pytest.fixture
def search(search_page):
    """From a query to the addresses of its results."""
    script = "query => searchBook(query).results.map(result => result.address)"
    return lambda query: search_page.evaluate(script, query)


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("fp16", "fp16-overflow"),
        ("loss not decreasing", "stale-optimizer-parameters"),
        ("checklist", "checklist"),
        ("model does not fit", "selective-checkpoint-oom"),
        ("different number of tensors was saved", "swiglu-checkpoint-amp"),
        ("constructor dropout", "recompute-dropout-mask"),
        ("gradient acumulation", "accumulation-mean-of-means"),
        ("Failed to find C compiler", "symptoms"),
        ("dataloader worker killed", "symptoms"),
    ],
)
def test_search_finds_what_people_type(search, query, name):
    assert any(f"/{name}.html" in address for address in search(query)[:3])


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("oom", "oom-at-the-peak"),
        ("out of memory", "oom-at-the-peak"),
        ("memory leak", "memory-grows-each-step"),
        ("hang", "mismatched-collectives"),
        ("nccl timeout", "mismatched-collectives"),
        ("illegal memory access", "int32-offset-overflow"),
        ("moe nan", "grouped-mm-unwritten-rows"),
        ("grpo", "rollout-logprob-mismatch"),
    ],
)
def test_a_common_complaint_finds_its_own_page_first(search, query, name):
    assert search(query)[0].endswith(f"/{name}.html")


@pytest.mark.parametrize(("query", "names"), REAL.items(), ids=lambda text: text[:30])
def test_a_real_question_has_its_answer_among_the_first_three(search, query, names):
    found = {part for address in search(query)[:3] for part in re.split("[/.#]", address)}
    assert found & set(names.split())


def test_no_page_fits_a_query_on_something_else(search):
    assert search("best pizza in town") == []
    assert search("RuntimeError: the flux capacitor overheated") == []
    # The rule is general, so a few get through on words that the book happens to use.
    answered = [query for query in OFF_TOPIC if search(query)]
    assert len(answered) <= len(OFF_TOPIC) / 5, answered


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("gradeint", "gradient"),
        ("rgadient", "gradient"),
        ("gradiant clipping", "gradient clipping"),
        ("hnag", "hang"),
        ("memmory leak", "memory leak"),
        ("optimzer state", "optimizer state"),
        ("fragmenta", "fragmentation"),
    ],
)
def test_a_slip_finds_what_the_word_does(search, typed, meant):
    assert search(typed)[:3] == search(meant)[:3] != []


@pytest.mark.parametrize(
    "query", ["memory", "cuda", "nan loss", "dtype", "nccl", "tensor size"]
)
def test_errors_do_not_crowd_out_the_pages(search, query):
    is_error = ["#error-" in address for address in search(query)]
    assert not any(is_error[:3]) and sum(is_error) <= 3


def test_every_name_and_error_leads_to_an_anchor_that_exists(search_page, built):
    entries = search_page.evaluate("[...SEARCHED.names, ...SEARCHED.pages, ...SEARCHED.errors]")
    for page, _, anchor in {entry["address"].partition("#") for entry in entries}:
        text = (built / "html" / page).read_text()
        assert not anchor or f'id="{anchor}"' in text, f"{page} has no #{anchor}"


@pytest.mark.parametrize("name", badgrad.__all__)
def test_an_export_leads_to_its_signature(search, search_page, name):
    swapped = name[:2] + name[3] + name[2] + name[4:]
    slips = [swapped] if "_" in name else []
    for query in name, f"badgrad.{name}()", name.lower(), *slips:
        first = search(query)[0]
        assert "/api/" in first and f"{name}(" in search_page.evaluate(PASSAGE, first), query


def test_a_name_in_the_apis_tables_leads_to_a_passage_that_has_it(search, search_page):
    text = "".join(page.read_text() for page in ROOT.glob("book/manual/api/*.md"))
    names = set(re.findall(r"(?m)^\| `(\w+[._][\w.]+|--[\w-]+)[ A-Z]*` \|", text))
    assert {"report.not_checked", "label_smoothing", "--from-step"} <= names
    for name in names:
        assert name in search_page.evaluate(PASSAGE, search(name)[0]), name


def test_every_rule_leads_to_its_entry(search):
    for rule in {rule.name for rule in RULES} | {"crash", "stall", "runs-differ"}:
        for query in rule, f"badgrad rule {rule}":
            assert search(query)[0] == f"book/manual/watch-rules.html#{rule}"
    for query in "gradient not cleared", "what is gradient-not-cleared?":
        assert search(query)[0].endswith("#gradient-not-cleared")


def test_every_probe_leads_to_the_table_that_has_it(search, search_page):
    slugs = {chapter.slug for chapter in CHAPTERS}
    for probe in PROBES:
        place = 1 if probe in slugs else 0  # A chapter of the same name comes first.
        address = search(probe)[place]
        assert address.startswith("book/manual/api/check.html#pro"), probe
        assert probe in search_page.evaluate(PASSAGE, address)


def test_every_command_leads_to_a_passage_that_shows_it(search, search_page):
    commands = re.findall(r"(?m)^    (\w+)  ", make_parser().format_help())
    assert "explain" in commands
    for command in commands:
        for query in command, f"badgrad {command}":
            assert f"badgrad {command}" in search_page.evaluate(PASSAGE, search(query)[0]), (
                query
            )


def test_every_slug_leads_to_its_chapter(search):
    for chapter in CHAPTERS:
        assert search(chapter.slug)[0].endswith(f"/{chapter.slug}.html")
