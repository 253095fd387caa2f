"""The files of `--json` and `--save`. Only a file that `badgrad watch` wrote is replaced."""

import json
import os
import shutil
from pathlib import Path
from typing import Any, ClassVar

from badgrad.watcher.saved_runs import HEADER, parse

LONGEST_REPORT = 2**24


class Output:
    flag: ClassVar[str]
    content: ClassVar[str]

    def __init__(self, path: Path) -> None:
        self.given = path
        # Such as /dev/stdout, even if a file lies behind it. A stream is only ever added to.
        is_alias = str(path.absolute()).startswith(("/dev/std", "/dev/fd/", "/proc/"))
        self.is_stream = is_alias or (path.exists() and not path.is_file())
        self.path = path if self.is_stream else path.resolve()
        place = self.path if self.path.exists() else self.path.parent
        if path.is_dir() or not self.path.parent.is_dir() or not os.access(place, os.W_OK):
            raise ValueError(f"Cannot write {path}: name a file in a folder that exists.")
        if self.is_foreign():
            raise ValueError(
                f"{path} is not {self.content}, so it is left alone and nothing was run. "
                f"{self.flag} takes the name of the file to write."
            )

    def is_ours(self) -> bool:
        raise NotImplementedError

    def is_foreign(self) -> bool:
        """An empty file, as mktemp makes, has nothing to lose."""
        has_content = not self.is_stream and self.path.exists() and self.path.stat().st_size > 0
        return has_content and not self.is_ours()

    def append(self, text: str) -> None:
        # Not blocking, or a pipe that nobody reads would hang the run.
        flags = os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK
        with os.fdopen(os.open(self.path, flags), "w") as file:
            os.set_blocking(file.fileno(), True)
            file.write(text)

    def replace(self, text: str) -> None:
        if self.is_foreign():
            raise FileExistsError("the command has written a file of its own there")
        partial = self.path.with_name(f".badgrad-{os.urandom(8).hex()}")
        try:
            partial.write_text(text)
            if self.path.exists():
                shutil.copymode(self.path, partial)
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)


class ReportFile(Output):
    flag, content = "--json", "a report of badgrad watch"

    def is_ours(self) -> bool:
        with self.path.open(encoding="utf-8-sig", errors="replace") as file:
            return {"findings", "not_checked"} <= parse(file.read(LONGEST_REPORT)).keys()

    def remove_earlier(self) -> None:
        """At the start, so that it cannot pass for this run's, however this run ends."""
        if not self.is_stream and self.path.exists() and self.is_ours():
            self.path.unlink(missing_ok=True)

    def write(self, fields: dict[str, Any]) -> None:
        (self.append if self.is_stream else self.replace)(json.dumps(fields, indent=2) + "\n")


class SavedRun(Output):
    flag, content = "--save", "a run that badgrad watch saved"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.steps, self.failure = 0, ""
        self.keeps_pipe_open: int | None = None

    def is_ours(self) -> bool:
        with self.path.open(encoding="utf-8-sig", errors="replace") as file:
            return parse(file.readline(200)).get("badgrad") == "watch"

    def add(self, step: dict[str, Any]) -> None:
        """The earlier run stays until this one's first step is on the disk."""
        if self.failure:
            return
        lines = [step] if self.steps else [HEADER, step]
        text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
        try:
            if self.is_stream and not self.steps:  # Or its reader would leave after one step.
                self.keeps_pipe_open = os.open(self.path, os.O_WRONLY | os.O_NONBLOCK)
            if self.steps and self.is_foreign():
                raise FileExistsError("the command has written a file of its own there")
            (self.append if self.is_stream or self.steps else self.replace)(text)
            self.steps += 1
        except OSError as error:
            self.failure = (
                f"{self.given} could not be written after {self.steps} steps: {error}."
            )
