"""Tests run on CUDA where there is one, and under Triton's interpreter otherwise."""

import os
from contextlib import suppress

import pytest
import torch
from hypothesis import settings

from support import DEVICE
from toybook import ToyBook

if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"
else:
    from badgrad.fixes.attention_kernels import load_xformers

    # Whichever test imports xformers first decides whether its CUDA extension loads.
    with suppress(ImportError):
        load_xformers()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and DEVICE == "cpu":
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True, scope="session")
def kernels_can_loop():
    """For Liger's kernels in Triton 3.6's interpreter. A page's `set_up` does the same."""
    from badgrad.measure.interpreter import loop_bounds  # It imports Triton, so not sooner.

    with loop_bounds():
        yield


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def toy(tmp_path):
    # Paths are text to every tool, whatever characters they hold.
    return ToyBook(tmp_path / "a {toy} book")
