"""Pinned environments: declared in book/environments, made by uv on demand, and cached."""

import hashlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic.dataclasses import dataclass

from badgrad.catalogue.book import NO_OTHER_KEYS, load_yaml, validated
from badgrad.records.errors import BookError
from badgrad.records.files import read_text
from badgrad.records.home import PACKAGE

UV = [sys.executable, "-m", "uv"]


@dataclass(frozen=True, config=NO_OTHER_KEYS)
class Environment:
    name: str
    python: str
    packages: list[str]
    size: str

    @property
    def folder(self) -> Path:
        """Named after its contents, so that a changed declaration gets a new folder."""
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        digest = hashlib.sha256(json.dumps([self.python, self.packages]).encode()).hexdigest()
        return cache.resolve() / "badgrad" / f"{self.name}-{digest[:12]}"

    @property
    def interpreter(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def ready(self) -> bool:
        return (self.folder / "complete").exists() and self.interpreter.exists()

    def create(self) -> None:
        if self.ready:
            return
        print(f"      Installing {self.name}, about {self.size}, in {self.folder}", flush=True)
        steps = [["venv", "--clear", "--no-project", "--python", self.python, str(self.folder)]]
        if self.packages:
            steps.append(["pip", "install", "--python", str(self.interpreter), *self.packages])
        for step in steps:
            if subprocess.run([*UV, "--no-config", *step]).returncode:
                raise BookError(f"uv could not create {self.name}; its message is above.")
        (self.folder / "complete").touch()

    def versions(self) -> dict[str, str]:
        """What is really installed: Python, and each declared package."""
        names = [re.split(r"[^\w.-]", package)[0] for package in self.packages]
        code = (
            "import importlib.metadata as m, json, platform, sys; "
            "found = {name: m.version(name) for name in sys.argv[1:]}; "
            "print(json.dumps({'Python': platform.python_version(), **found}))"
        )
        return self.run(["-c", code, *names], timeout=60)

    def run(self, arguments: list[str], timeout: int) -> dict[str, Any]:
        """Run this environment's Python, and return the JSON object on its last line."""
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
            # Only the package goes on the path: its neighbours may include today's torch.
            (Path(folder) / "badgrad").symlink_to(PACKAGE)
            variables = os.environ | {"PYTHONPATH": folder, "PYTHONDONTWRITEBYTECODE": "1"}
            with subprocess.Popen(
                [self.interpreter, *arguments],
                cwd=folder,
                env=variables,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                start_new_session=True,
            ) as process:
                try:
                    printed = process.communicate(timeout=timeout)[0]
                except subprocess.TimeoutExpired as error:
                    message = f"{self.name}: timed out after {timeout} s (see --timeout)."
                    raise BookError(message) from error
                finally:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
            if process.returncode:
                errors.seek(0)
                raise BookError(
                    f"{self.name}: exit {process.returncode}\n{errors.read()[-4000:]}"
                )
        # A record is published, and should not carry this machine's folders.
        local = rf"{re.escape(str(self.folder))}/lib/[^/]+/site-packages/|{re.escape(folder)}/"
        last_line = re.sub(local, "", printed.rstrip().rpartition("\n")[2])
        with suppress(ValueError):
            if isinstance(result := json.loads(last_line), dict):
                return result
        raise BookError(f"{self.name}: the last line is not a JSON object: {last_line!r}")


def read_environment(folder: Path, name: str) -> Environment:
    path = folder / f"{name}.yml"
    return validated(
        Environment, load_yaml(read_text(path), path.name) | {"name": name}, path.name
    )
