"""Helpers that several test files share."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[1]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Taken before any test runs, since torch.compile adds variables of its own.
STARTING_ENVIRONMENT = dict(os.environ)


def lacking(what):
    """A GPU machine may lack it, and skips the test. CI must have it."""
    if os.environ.get("CI"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}", allow_module_level=True)


def need(*modules):
    if missing := [module for module in modules if find_spec(module) is None]:
        lacking(", ".join(missing))


def from_torch(release):
    """For a test whose own code needs a later torch than the tools do."""
    return pytest.mark.skipif(torch.__version__ < release, reason=f"needs torch {release}")


def environment(**changes):
    """For a child process: this checkout on the path, and the interpreter off."""
    paths = [ROOT / "src", ROOT / "tests", *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    inherited = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    return inherited | {"PYTHONPATH": os.pathsep.join(str(p) for p in paths if p)} | changes


def run_python(code, **changes):
    """Run `code` in a new process, and return what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=environment(**changes),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
