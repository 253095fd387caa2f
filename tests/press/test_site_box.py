"""The built site's fields for a log or a query: the box, the search page and the dialog."""

import re
import shutil
from urllib.parse import urlencode

import pytest

from badgrad.catalogue.book import Book
from sample_logs import IN_PLACE
from support import ROOT, need

need("jupyter_book", "playwright")

from playwright.sync_api import expect  # noqa: E402

CHAPTERS = Book(ROOT).chapters()
PASTED = (
    "[rank3]: RuntimeError: one of the variables needed for gradient computation has been "
    "modified by an inplace operation: [torch.cuda.HalfTensor [4096, 32000]], which is output "
    "0 of TanhBackward0, is at version 1; expected version 0 instead."
)
NAMED = "Parameter at index 9 with name layers.3.norm.weight has been marked as ready twice."
HEALTHY = "".join(f"step {step} | loss {9 / step:.3f} | lr 3e-4\n" for step in range(1, 400))
TRACEBACK = (
    "Traceback (most recent call last):\n"
    f'  File "/home/secret/{"deep" * 40}/train.py", line 7, in main\n'
    "    loss.backward()\n"
)
LOG = f"{HEALTHY}{TRACEBACK}{IN_PLACE}\n"
WITH_A_PATH = f"/home/secret/train.py:7: {IN_PLACE}"
BOXES = ["book/intro.html", "book/symptoms.html", "search.html"]


@pytest.fixture(params=["http", "file"])
def root(request, site, built):
    return site if request.param == "http" else f"{(built / 'html').as_uri()}/"


def answer_of(page):
    """Once it is whole."""
    answer = page.locator(".paste-box .answer[aria-busy=false]")
    answer.wait_for(state="attached")
    return answer


def ask(page, text):
    page.locator(".paste-box textarea").fill(text)
    return answer_of(page)


def words_and_links(answer):
    return answer.inner_text(), answer.locator("a").evaluate_all("all => all.map(a => a.href)")


def open_dialog(page, root=""):
    page.goto(f"{root}book/checklist.html")
    page.locator("button.search-button__button:visible").first.click()
    return page.locator("input[type=search]:visible")


def paste(page, text):
    """Through the clipboard, since Playwright's `fill` is not a paste."""
    source = page.context.new_page()
    source.set_content("<textarea wrap=off></textarea>")
    source.locator("textarea").evaluate("(field, text) => { field.value = text }", text)
    source.locator("textarea").press("ControlOrMeta+a")
    source.keyboard.press("ControlOrMeta+c")
    source.close()
    page.keyboard.press("ControlOrMeta+v")


def record_addresses(page):
    """Every address that the page asks for or shows, from now on."""
    addresses = []
    page.on(
        "request", lambda request: addresses.append(request.url + (request.post_data or ""))
    )
    page.on("framenavigated", lambda frame: addresses.append(frame.url))
    return addresses


@pytest.mark.parametrize(
    ("chapter", "error"),
    [pytest.param(c, error, id=c.slug) for c in CHAPTERS for error in c.errors]
    + [pytest.param(*Book(ROOT).select(["inplace-on-saved-tensor"]), PASTED, id="as pasted")]
    + [pytest.param(*Book(ROOT).select(["ddp-marked-ready-twice"]), NAMED, id="with a name")],
)
def test_search_finds_a_chapter_by_its_error(page, chapter, error):
    page.goto("search.html")
    answer = ask(page, error)
    # The diagnosis comes first. A cause that needs more signs follows, by its words.
    findings = page.evaluate("log => diagnose(log).findings", error)
    causes = [c["cause"]["says"] for finding in findings for c in finding["candidates"]]
    assert causes
    expect(answer.locator(".cause")).to_contain_text([says.replace("`", "") for says in causes])
    expect(answer.locator(f"a[href*='/{chapter.slug}.html']").first).to_be_visible()


@pytest.mark.parametrize(
    "text", [LOG, WITH_A_PATH, HEALTHY, "memory leak"], ids=["log", "line", "healthy", "words"]
)
def test_the_dialog_gives_the_boxs_answer_and_keeps_a_log_out_of_the_address(page, root, text):
    page.goto(f"{root}book/intro.html")
    wanted = words_and_links(ask(page, text))
    addresses = record_addresses(page)
    open_dialog(page, root).focus()
    paste(page, text)
    if "\n" not in text:
        page.keyboard.press("Enter")
    page.wait_for_url("**/search.html*")
    assert words_and_links(answer_of(page)) == wanted
    field = page.locator("textarea")
    field.press("Enter")
    assert field.input_value() == text
    queries = {address.partition("?q=")[2] for address in addresses} - {""}
    assert queries == ({"memory+leak"} if text == "memory leak" else set())
    assert "secret" not in "".join(addresses)
    assert page.evaluate("sessionStorage.getItem(HANDED_OVER)") is None


def test_the_dialogs_form_has_nothing_to_send(page):
    field = open_dialog(page)
    field.fill(WITH_A_PATH)
    field.evaluate("field => field.form.submit()")
    page.wait_for_url("**/search.html*")
    assert "secret" not in page.url


def test_the_address_follows_a_plain_query_and_drops_anything_else(page, root):
    page.goto(f"{root}search.html?{urlencode({'q': WITH_A_PATH})}")
    expect(answer_of(page)).to_contain_text("Found:")
    expect(page).to_have_url(f"{root}search.html")
    ask(page, "hang")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{root}search.html?q=hang")
    ask(page, LOG)
    expect(page).to_have_url(f"{root}search.html")
    page.reload()
    expect(answer_of(page)).to_contain_text("Found:")


@pytest.mark.parametrize("address", BOXES)
def test_a_log_is_answered_with_no_request_and_stays_text(phone, address):
    phone.goto(address)
    answer_of(phone)
    addresses = record_addresses(phone)
    marked = "OddError: <img src=x> `quoted` " + "long" * 30
    answer = ask(phone, f"{HEALTHY}{TRACEBACK}{marked}\n")
    expect(answer).to_contain_text("OddError: <img src=x> `quoted`")
    expect(answer.locator("img")).to_have_count(0)
    assert phone.evaluate("document.documentElement.scrollWidth") <= 390
    link = ask(phone, LOG).get_by_role("link").first.evaluate("link => link.href")
    assert "/html/book/cases/inplace-on-saved-tensor.html" in link
    # A font or an icon may load late.
    late = re.compile(r"/_static/[\w./-]+\.(woff2?|ttf|svg)$")
    assert {url for url in addresses if not late.search(url)} <= {phone.url}


@pytest.mark.parametrize("log", [HEALTHY, HEALTHY[:70]], ids=["long", "short"])
def test_a_healthy_log_gets_the_note_and_no_pages(page, log):
    page.goto("book/intro.html")
    note = page.evaluate("log => diagnose(log).note", log)
    expect(ask(page, log)).to_have_text(note.replace("`", ""))


def test_a_result_shows_the_remedy_and_a_query_stays_text(page):
    page.goto("search.html?q=<img src=x> rope")
    expect(page.locator("#search-results li").first).to_contain_text("Quick fix: The rotary")
    expect(page.locator(".bd-search-container img")).to_have_count(0)


def test_an_exceptions_name_alone_is_a_query(page):
    page.goto("book/intro.html")
    answer = ask(page, "CheckpointError")
    expect(answer.locator("ul.pages")).to_be_visible()
    expect(answer.locator(".finding")).to_have_count(0)


def test_a_page_with_no_box_loads_neither_the_catalogue_nor_the_search(page):
    addresses = record_addresses(page)
    page.goto("book/checklist.html")
    assert not [url for url in addresses if re.search(r"/(errors|pages)\.js", url)]


def test_the_box_says_which_words_it_changed_or_left_out(page):
    page.goto("book/intro.html")
    answer = ask(page, "ddp gradeint in zebranet")
    expect(answer).to_contain_text("Read “gradeint” as “gradient”. No page has “zebranet”.")


def test_the_box_says_when_no_page_fits_or_the_search_did_not_load(page):
    page.goto("book/intro.html")
    page.route("**/pages.js", lambda route: route.abort())
    expect(ask(page, "rope")).to_contain_text("pages.js did not load")
    page.unroute("**/pages.js")
    expect(ask(page, "best pizza in town")).to_contain_text("No page fits")
    expect(ask(page, "")).to_be_empty()


@pytest.mark.parametrize("address", BOXES)
def test_a_box_refuses_too_long_a_log(page, address):
    page.goto(address)
    ask(page, "x")
    paste(page, "x" * 1_000_000)
    expect(answer_of(page)).to_contain_text("more than 1,000,000 characters")
    assert page.locator("textarea").input_value() == "x"


@pytest.mark.parametrize(("size", "said"), [(1_000_000, "Found:"), (1_000_001, "more than")])
def test_the_dialog_has_the_same_limit(page, size, said):
    open_dialog(page).focus()
    paste(page, (HEALTHY * 100 + LOG)[-size:])
    expect(answer_of(page)).to_contain_text(said)


@pytest.mark.parametrize("text", [LOG, "memory leak"], ids=["log", "words"])
@pytest.mark.parametrize("address", ["book/intro.html", "search.html"])
def test_the_answer_is_there_after_back(page, root, address, text):
    page.goto(root + address)
    wanted = words_and_links(answer := ask(page, text))
    page.evaluate("location.hash = 'main-content'")  # A new entry of the history.
    answer.get_by_role("link").first.click()
    page.wait_for_url(re.compile("/cases/"))
    page.go_back()
    assert words_and_links(answer_of(page)) == wanted
    assert page.locator("textarea").input_value() == text


@pytest.mark.parametrize("address", ["book/intro.html", "search.html"])
def test_the_answer_is_there_after_back_from_the_browsers_cache(browser, site, address):
    cached = browser.browser_type.launch(
        executable_path=shutil.which("chromium") or shutil.which("google-chrome"),
        ignore_default_args=["--disable-back-forward-cache"],
    )
    with cached:
        page = cached.new_page()
        page.goto(site + address)
        wanted = (answer := ask(page, LOG)).inner_text()
        page.evaluate("addEventListener('pageshow', (e) => { window.restored = e.persisted })")
        answer.get_by_role("link").first.click()
        page.wait_for_url(re.compile("/cases/"))
        page.go_back(wait_until="commit")
        # Playwright's locators lose track of a page that comes back from this cache.
        shown = "window.restored && document.querySelector('.answer').innerText"
        assert page.evaluate(shown) == wanted
