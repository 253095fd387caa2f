"""Tests run on CUDA where there is one, and under Triton's interpreter otherwise."""

import os
from contextlib import suppress

import pytest
import torch
from hypothesis import settings

from support import DEVICE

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


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)
