"""Start Jupyter kernels, and stop them together with the processes that they started."""

import os
import signal
import uuid
from contextlib import suppress
from typing import Any

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from traitlets import default

_running: set["OwnKernelManager"] = set()


class OwnKernelManager(AsyncKernelManager):
    """Starts this Python's kernel, whatever else the user has registered as python3."""

    def __init__(self, **options: Any) -> None:
        # Over TCP, Jupyter picks free ports a second before the kernel binds them, and two
        # kernels may pick the same. An "@" names a Unix socket that has no file to clean up.
        super().__init__(transport="ipc", ip=f"@badgrad-{uuid.uuid4()}", **options)
        _running.add(self)

    @default("kernel_spec_manager")
    def _only_the_native_kernel(self) -> KernelSpecManager:
        return KernelSpecManager(kernel_dirs=[])

    def kill_group(self) -> None:
        if group := getattr(self.provisioner, "pgid", None):
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)

    async def cleanup_resources(self, restart: bool = False) -> None:  # type: ignore[override]
        # A kernel that crashed is not shut down, so the processes it started would live on.
        self.kill_group()
        _running.discard(self)
        await super().cleanup_resources(restart)


def kill_kernels() -> None:
    for manager in _running.copy():
        manager.kill_group()
