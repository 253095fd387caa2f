"""The page's own kernel, as far as the interpreter cannot check it."""

import runpy
from functools import partial

import pytest
import torch

from badgrad.catalogue.book import Book
from badgrad.press.notebooks import code_cells, generate
from badgrad.reader.cell_kernels import compile_calls
from support import ROOT


@pytest.mark.slow
def test_both_halves_of_the_small_kernel_compile_for_an_h100(tmp_path):
    cells = code_cells(generate(*Book(ROOT).select(["inplace-cross-entropy"])))
    (source,) = [cell.source for cell in cells if "@triton.jit" in cell.source]
    (path := tmp_path / "cell.py").write_text(f"import torch\n{source}\n")
    page = runpy.run_path(str(path))
    logits, target = torch.zeros(2, 1001, dtype=torch.bfloat16), torch.zeros(2).long()
    launch = partial(page["launch"], logits, target)
    calls = {
        "forward": partial(launch, losses=torch.empty(2)),
        "backward": partial(launch, grad=torch.empty_like(logits), scale=torch.ones(())),
    }
    table = compile_calls([page["kernel"]], calls)
    assert [row["spilled bytes"] for row in table.values()] == [0, 0], table
