"""Run chapters with papermill, one kernel each, and reuse runs that are still valid."""

import logging
import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbformat import NotebookNode
from traitlets import default

from badgrad.press.book import Chapter
from badgrad.press.errors import BookError
from badgrad.press.files import write_whole
from badgrad.press.fingerprint import run_key
from badgrad.press.notebooks import code_cells, generate


class OwnKernelManager(AsyncKernelManager):
    """Starts this Python's kernel, whatever else the user has registered as python3."""

    @default("kernel_spec_manager")
    def _only_the_native_kernel(self) -> KernelSpecManager:
        return KernelSpecManager(kernel_dirs=[])

    async def cleanup_resources(self, restart: bool = False) -> None:  # type: ignore[override]
        # A kernel that crashed is not shut down, so the processes it started would live on.
        if group := getattr(self.provisioner, "pgid", None):
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
        await super().cleanup_resources(restart)


@dataclass(frozen=True)
class Runner:
    out: Path
    device: str
    hardware: str
    timeout: int

    def output_path(self, chapter: Chapter) -> Path:
        return self.out / "executed" / f"{chapter.slug}.ipynb"

    def finished(self, chapter: Chapter) -> NotebookNode | None:
        """The last run, if it passed and neither the code nor the environment has changed."""
        try:
            executed: NotebookNode = nbformat.read(self.output_path(chapter), as_version=4)
        except (OSError, ValueError):
            return None
        key = run_key(generate(chapter), self.hardware)
        return executed if executed.metadata.get("badgrad_run_key") == key else None

    def execute(self, chapter: Chapter) -> NotebookNode:
        """Run one chapter. If it fails, its output so far stays in `output_path`."""
        notebook, path = generate(chapter), self.output_path(chapter)
        key = run_key(notebook, self.hardware)
        write_whole(path, nbformat.writes(notebook))
        # papermill reads a path as a template.
        template = str(path).replace("{", "{{").replace("}", "}}")
        logging.getLogger("papermill").setLevel(logging.CRITICAL)  # We report failures below.
        try:
            executed: NotebookNode = papermill.execute_notebook(
                notebook,
                template,
                parameters={"device": self.device},
                progress_bar={"desc": chapter.slug, "leave": False, "disable": None},
                execution_timeout=self.timeout,
                kernel_manager_class=OwnKernelManager,
                shutdown_kernel="immediate",  # Kills the kernel's whole process group.
                extra_arguments=["--IPKernelApp.log_level=ERROR"],
            )
        except papermill.PapermillExecutionError as error:
            raise _failure(path, f"{error.ename}: {error.evalue}") from error
        except CellTimeoutError as error:
            raise _failure(
                path, f"Timed out after {self.timeout} s (see --timeout)."
            ) from error
        except DeadKernelError as error:
            raise _failure(path, "The kernel died: a crash, or out of memory.") from error
        # papermill takes sys.exit(0) for a success, though the cells after it never ran.
        if any(cell.metadata.papermill.exception for cell in code_cells(executed)):
            raise _failure(path, "The cell exited before the notebook's end.")
        executed.metadata["badgrad_run_key"] = key
        write_whole(path, nbformat.writes(executed))
        return executed


def _failure(path: Path, reason: str) -> BookError:
    cells = code_cells(nbformat.read(path, as_version=4))
    started = [cell for cell in cells if cell.metadata.papermill.start_time] or cells[:1]
    excerpt = "\n".join(f"    {line}" for line in started[-1].source.splitlines()[:6])
    return BookError(
        f"code cell {len(started)} of {len(cells)}\n{excerpt}\n{reason}\nOutput so far: {path}"
    )


def for_each(chapters: Sequence[Chapter], step: Callable[[Chapter], object]) -> None:
    """Apply `step` to every chapter, even after one fails, and report the failures last."""
    failures = []
    for number, chapter in enumerate(chapters, start=1):
        print(f"[{number}/{len(chapters)}] {chapter.slug}", flush=True)
        start = time.monotonic()
        try:
            step(chapter)
            outcome = "passed"
        except BookError as error:
            failures.append(f"FAILED {chapter.slug}: {error}")
            outcome = "FAILED"
        print(f"      {outcome} in {time.monotonic() - start:.0f} s", flush=True)
    if failures:
        summary = f"{len(failures)} of {len(chapters)} chapters failed."
        raise BookError("\n\n".join([summary, *failures]))
