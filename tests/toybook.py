"""A checkout in a temporary folder, with the real package and chapters that need no torch."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from badgrad.catalogue.book import Book
from support import ROOT, environment, need

NEEDS = {"build": ["jupyter_book", "hatchling"], "lab": ["jupyterlab"]}
# Stands in for torch on a GPU machine, as far as the command line looks.
TORCH_WITH_A_GPU = """
import os, warnings
from types import SimpleNamespace
__version__ = "0"

def is_available():
    if warning := os.environ.get("MOCK_WARNING"):
        warnings.warn(warning)
    return "CUDA initialization" not in (warning or "")

cuda = SimpleNamespace(
    is_available=is_available, get_device_name=lambda: "Mock GPU",
    get_device_capability=lambda: (8, 0),
    get_device_properties=lambda index: SimpleNamespace(total_memory=80 * 2**30),
)
"""
REPORT_MACHINE = """
from IPython.display import display
found = {"device": device, "hardware": f"Mock {device}", "versions": {"torch": "0"}}
display({"text/plain": "machine"}, raw=True, metadata={"badgrad_machine": found})
"""


def cell(code, *tags):
    return f"```{{code-cell}} ipython3\n:tags: {json.dumps(tags)}\n\n{code.strip()}\n```\n"


class ToyBook:
    def __init__(self, root):
        self.root, self.slugs = root, []
        self.book = Book(root)
        self.variables = {
            # On a machine with no network, the notebooks' tools are on this path too.
            "PYTHONPATH": f"{root / 'src'}{os.pathsep}{environment()['PYTHONPATH']}",
            "XDG_CACHE_HOME": str(root / "cache"),
        }
        shutil.copytree(ROOT / "src", root / "src")
        shutil.copytree(ROOT / "book" / "static", root / "book" / "static")
        shutil.copy(ROOT / "_config.yml", root)
        self.write("book/intro.md", "# Introduction\n")

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def add(self, slug, *parts, header=""):
        self.slugs = list(dict.fromkeys([*self.slugs, slug]))
        files = [{"file": f"book/mechanisms/{name}"} for name in self.slugs]
        toc = {"format": "jb-book", "root": "book/intro", "chapters": files}
        self.write("_toc.yml", json.dumps(toc))
        body = "\n".join([cell('device = "auto"', "parameters"), *parts])
        text = f"---\ntitle: About {slug}\n{header}\n---\n\n{body}"
        return self.write(f"book/mechanisms/{slug}.md", text)

    def chapter(self, slug):
        return self.book.select([slug])[0]

    def mock_gpu(self):
        self.write("src/torch.py", TORCH_WITH_A_GPU)

    def start(self, *args, module="badgrad", **variables):
        need(*NEEDS.get(args[0], ()) if args else ())
        return subprocess.Popen(
            [sys.executable, "-m", module, *args],
            cwd=self.root,
            env=environment(**self.variables | variables),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            # A background job ignores Ctrl-C, and nohup a hang-up. So would their children.
            preexec_fn=lambda: [
                signal.signal(ignored, signal.SIG_DFL)
                for ignored in (signal.SIGINT, signal.SIGHUP)
            ],
        )

    def badgrad(self, *args, status=0, **variables):
        process = self.start(*args, **variables)
        printed = process.communicate(timeout=300)[0]
        assert process.returncode == status, printed
        return printed

    def gpu_states(self):
        return {row["slug"]: row["gpu"] for row in json.loads(self.badgrad("list", "--json"))}

    def page(self, slug):
        return (self.root / f"_build/html/book/mechanisms/{slug}.html").read_text()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def wait_while_running(process, condition):
    """Fails as soon as the process ends, or when time is up, with what the process printed."""
    with suppress(AssertionError):
        wait_until(lambda: process.poll() is not None or condition())
    if not condition():
        process.terminate()
        raise AssertionError(f"gave up waiting for:\n{process.communicate(timeout=60)[0]}")


def is_gone(pid):
    try:
        return "zombie" in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True
