"""Run chapters with papermill, one kernel each, and reuse runs that are still valid."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

import nbformat
import papermill
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbformat import NotebookNode

from badgrad.catalogue.book import Chapter
from badgrad.press.fingerprint import run_key
from badgrad.press.kernels import OwnKernelManager
from badgrad.press.notebooks import code_cells, generate
from badgrad.records.errors import BookError
from badgrad.records.files import write_whole

CELL_SECONDS = 300
MOST_JOBS = 4  # Each takes a gigabyte or two.


@dataclass(frozen=True)
class Runner:
    out: Path
    device: str
    hardware: str
    timeout: int

    @property
    def jobs(self) -> int:
        """How many chapters run at once. On a GPU they measure time and memory, so one."""
        return 1 if self.device == "cuda" else min(len(os.sched_getaffinity(0)), MOST_JOBS)

    def output_path(self, chapter: Chapter) -> Path:
        return self.out / "executed" / f"{chapter.slug}.ipynb"

    def last_run(self, chapter: Chapter) -> NotebookNode | None:
        """If neither the code nor the environment has changed since. It may have failed."""
        try:
            executed: NotebookNode = nbformat.read(self.output_path(chapter), as_version=4)
        except (OSError, ValueError):
            return None
        key = run_key(generate(chapter), self.hardware)
        return executed if executed.metadata.get("badgrad_run_key") == key else None

    def finished(self, chapter: Chapter) -> NotebookNode | None:
        """The last run, if it is still valid and passed."""
        executed = self.last_run(chapter)
        return None if executed is None or failure_of(executed) else executed

    def execute(self, chapter: Chapter) -> NotebookNode:
        """Run one chapter. If it fails, its output so far stays in `output_path`."""
        notebook, path = generate(chapter), self.output_path(chapter)
        key = run_key(notebook, self.hardware)
        write_whole(path, nbformat.writes(notebook))
        reason = self._run_cells(chapter, notebook, path)
        executed: NotebookNode = nbformat.read(path, as_version=4)
        executed.metadata["badgrad_run_key"] = key
        if reason:
            executed.metadata["badgrad_failure"] = f"{_last_cell_started(executed)}\n{reason}"
        write_whole(path, nbformat.writes(executed))
        if reason:
            raise BookError(f"{failure_of(executed)}\nOutput so far: {path}")
        return executed

    def _run_cells(self, chapter: Chapter, notebook: NotebookNode, path: Path) -> str:
        """Write the outputs to `path`, and return why the run failed, if it did."""
        # papermill reads a path as a template.
        template = str(path).replace("{", "{{").replace("}", "}}")
        logging.getLogger("papermill").setLevel(logging.CRITICAL)  # We report failures below.
        bar = {"desc": chapter.slug, "leave": False, "disable": None}
        try:
            executed: NotebookNode = papermill.execute_notebook(
                notebook,
                template,
                parameters={"device": self.device},
                progress_bar=self.jobs == 1 and bar,
                execution_timeout=self.timeout,
                kernel_manager_class=OwnKernelManager,
                shutdown_kernel="immediate",  # Kills the kernel's whole process group.
                extra_arguments=["--IPKernelApp.log_level=ERROR"],
            )
        except papermill.PapermillExecutionError as error:
            return f"{error.ename}: {error.evalue}"
        except CellTimeoutError:
            return f"Timed out after {self.timeout} s (see --timeout)."
        except DeadKernelError:
            return "The kernel died: a crash, or out of memory."
        except RuntimeError as error:  # As for a kernel that does not start.
            return f"Jupyter gave up: {error}"
        # papermill takes sys.exit(0) for a success, though the cells after it never ran.
        if any(cell.metadata.papermill.exception for cell in code_cells(executed)):
            return "The cell exited before the notebook's end."
        return ""


def failure_of(executed: NotebookNode) -> str:
    """The cell at which the run failed, and the error. Empty if it passed."""
    return str(executed.metadata.get("badgrad_failure", ""))


def _last_cell_started(executed: NotebookNode) -> str:
    cells = code_cells(executed)
    started = [cell for cell in cells if cell.metadata.papermill.start_time] or cells[:1]
    excerpt = "\n".join(f"    {line}" for line in started[-1].source.splitlines()[:6])
    return f"code cell {len(started)} of {len(cells)}\n{excerpt}"
