"""Run a case's standalone script as a reader would."""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec

from IPython.display import display

from badgrad.reader.expect import BugNotReproduced


def run_script(module: str) -> None:
    """Show what `python repro.py` prints, in an empty folder and with no GPU."""
    found = find_spec(module)
    if found is None or found.origin is None:
        raise ModuleNotFoundError(f"No module named {module!r}")
    variables = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    with tempfile.TemporaryDirectory() as folder:
        shutil.copyfile(found.origin, f"{folder}/repro.py")
        done = subprocess.run(
            [sys.executable, "repro.py"],
            cwd=folder,
            env=variables | {"CUDA_VISIBLE_DEVICES": ""},
            capture_output=True,
            text=True,
        )
    shown = {"text/plain": done.stdout.rstrip()}
    display(shown, raw=True, metadata={"badgrad_on_the_cpu": "the standalone script"})
    if done.returncode:
        asserted = "AssertionError" in done.stderr
        raise (BugNotReproduced if asserted else RuntimeError)(
            f"repro.py exited with {done.returncode}:\n{done.stderr[-3000:]}"
        )
