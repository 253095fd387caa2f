"""The browser's copy of the diagnosis, and where its links lead."""

import io
import json
from dataclasses import asdict
from functools import cache

import pytest

import wordings
from badgrad.catalogue.book import Book
from badgrad.catalogue.diagnosis import diagnose
from badgrad.catalogue.errors import read_catalogue
from sample_crashes import CRASH, ENDINGS, NO_ENDING, STEPS
from sample_logs import HEALTHY, LOGS
from support import ROOT

CATALOGUE = read_catalogue(Book(ROOT))
WORDINGS = [wording for error in CATALOGUE.errors for wording in error.wordings]
CRASHES = [log for log, *_ in ENDINGS.values()]
SAMPLES = {
    "wordings": WORDINGS,
    "signs": [*LOGS, *(log for module in wordings.MODULES for log in module.LOGS)],
    "healthy": ["", *HEALTHY, *NO_ENDING],
    "crashes": CRASHES,
    "outlived": [log + "\n" + STEPS + end for log in [*CRASHES, *LOGS] for end in ("", CRASH)],
    "together": ["\n".join(WORDINGS), "\n".join(LOGS), "\n".join(CRASHES)],
    "as JSON": [json.dumps(log) for log in [*LOGS, *CRASHES]],
    "decorated": [log.replace("\n", "\r\n│ [rank1]: \x1b[31m") for log in [*LOGS, *CRASHES]],
}


@pytest.fixture
def box(page):
    page.goto("book/intro.html")
    page.evaluate("loadScript('errors').then(() => null)")
    return page


@pytest.mark.parametrize("kind", SAMPLES)
def test_the_browser_and_the_command_give_the_same_answers(box, kind):
    logs = SAMPLES[kind]
    without_addresses = """logs => JSON.stringify(
        logs.map(diagnose), (key, value) => (key === "address" ? undefined : value))"""
    for log, got in zip(logs, json.loads(box.evaluate(without_addresses, logs)), strict=True):
        wanted = asdict(diagnose(CATALOGUE, [("", io.BytesIO(log.encode()))]))
        assert got == json.loads(json.dumps(wanted)), log


def test_every_pattern_is_valid_in_the_browser(box):
    compiled = box.evaluate("""[
        ...CATALOGUE.errors.flatMap((error) => [...error.patterns, ...error.recovery]),
        ...Object.values(CATALOGUE.signs).flatMap((s) => [...s.log, ...s.near, ...s.numbers]),
    ].map((pattern) => new RegExp(pattern).source)""")
    assert len(compiled) > len(WORDINGS)


def test_a_causes_link_leads_to_its_section(box, built):
    causes = box.evaluate("CATALOGUE.errors.flatMap((error) => error.causes)")
    text_of = cache(lambda page: (built / "html" / page).read_text())
    for cause in (cause for cause in causes if cause["section"]):
        page, anchor = cause["address"].split("#")
        assert f'<section id="{anchor}"' in text_of(page), cause["address"]


def test_a_link_to_an_entry_of_the_index_unfolds_it(page):
    page.goto("book/symptoms.html#error-out-of-memory")
    assert page.locator("details.error-entry[open]").inner_text().startswith("CUDA out of")
