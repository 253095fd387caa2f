"""Each case's standalone script, and `badgrad repro`. A script is run, never imported."""

import ast
import os
import subprocess
import sys

import pytest
import torch

import quick_fixes
from badgrad.press.book import Book
from badgrad.press.notebooks import generate
from badgrad.press.repro import script_path
from support import ROOT, environment

CASES = [chapter for chapter in Book(ROOT).chapters() if chapter.kind == "case"]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.slug)
# These say where this machine keeps its packages and its driver, and which GPUs are ours.
INSTALLATION = "PYTHONPATH", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES"


def has_ranks(case):
    return "init_process_group" in script_path(case).read_text()


def expected_devices(case):
    if torch.cuda.is_available() and torch.cuda.device_count() >= (2 if has_ranks(case) else 1):
        return {"device: cuda"}
    return {"device: cpu", "device: meta"}


def repro(slug):
    command = [sys.executable, "-m", "badgrad", "repro", slug]
    return subprocess.run(command, env=environment(), capture_output=True, text=True)


@each_case
def test_a_script_is_short_stands_alone_and_asserts(case):
    text = script_path(case).read_text()
    assert len(text.splitlines()) <= 80
    nodes = list(ast.walk(ast.parse(text)))
    modules = [a.name for node in nodes if isinstance(node, ast.Import) for a in node.names]
    modules += [
        "." * n.level + (n.module or "") for n in nodes if isinstance(n, ast.ImportFrom)
    ]
    assert not [name for name in modules if name.startswith(("badgrad", "."))]
    assert sum(isinstance(node, ast.Assert) for node in nodes) >= 2, "the bug, and the remedy"


@each_case
def test_a_reconstruction_says_so_in_its_first_line(case):
    says_so = "Reconstruction" in script_path(case).read_text().splitlines()[0]
    # A case with both labels may give either kind of script.
    assert ("reconstruction" if says_so else "live") in case.reproduction


@each_case
def test_the_script_is_the_first_code_under_reproduce(case):
    page = "\n".join(cell.source for cell in generate(case).cells)
    first = page.split("## Reproduce\n")[1].split("```python\n")[1].split("```")[0]
    assert first == script_path(case).read_text()


@each_case
def test_the_printed_script_runs_in_an_empty_folder_with_no_variables(case, tmp_path):
    printed = repro(case.slug).stdout
    assert printed == script_path(case).read_text()
    (tmp_path / "repro.py").write_text(printed)
    installation = {name: os.environ[name] for name in INSTALLATION if name in os.environ}
    done = subprocess.run(
        [sys.executable, "repro.py"],
        cwd=tmp_path,
        env={"PATH": os.defpath} | installation,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    device, *results = done.stdout.splitlines()
    assert device in expected_devices(case)
    assert len(results) >= 2, "both results are printed"


@each_case
def test_a_case_has_tests_of_its_quick_fixes(case):
    name = case.slug.replace("-", "_")
    tests = (ROOT / f"tests/chapters/{name}/test_{name}_quick_fix.py").read_text()
    assert f'blocks("{case.slug}")' in tests
    assert quick_fixes.blocks(case.slug)


@pytest.mark.parametrize(
    ("slug", "hint"),
    [
        ("rope-in-fb16", "Did you mean: rope-in-bf16"),
        ("RECOMPUTE", "Did you mean: recompute-dropout-mask, recompute-side-effects"),
        ("zzz", "The chapters are: watch-your-run, inplace-on-saved-tensor, "),
        ("dispatcher", "is a mechanism with no script. Try: inplace-on-saved-tensor, "),
    ],
)
def test_a_slug_with_no_script_gets_the_nearest_names(slug, hint):
    done = repro(slug)
    assert (done.returncode, done.stdout) == (1, "")
    assert hint in done.stderr
