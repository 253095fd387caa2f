"""A script that says "device: cuda" really allocates there."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from badgrad.catalogue.book import Book
from badgrad.catalogue.repro import script_path
from support import ROOT, run_python

CASES = [c for c in Book(ROOT).chapters() if c.kind == "case" and not c.cpu_only]


@pytest.fixture(scope="module")
def runs():
    """A few at a time, since each spends most of its time importing torch."""
    code = (
        "import runpy, torch\n"
        "runpy.run_path({!r}, run_name='__main__')\n"
        "print(torch.cuda.max_memory_allocated())"
    )
    with ThreadPoolExecutor(4) as pool:
        yield {c.slug: pool.submit(run_python, code.format(str(script_path(c)))) for c in CASES}


@pytest.mark.gpu
@pytest.mark.parametrize("slug", [case.slug for case in CASES])
def test_a_script_really_uses_the_card(runs, slug):
    device, *_, peak_bytes = runs[slug].result().splitlines()
    assert device == "device: cuda"
    assert int(peak_bytes) > 0
