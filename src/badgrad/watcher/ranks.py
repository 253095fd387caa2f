"""Share facts between ranks through the job's store. No rank ever waits for another."""

import json
import os
from datetime import timedelta
from functools import cached_property
from typing import Any

import torch.distributed as dist

from badgrad.measure.internals import default_store


class Ranks:
    opened = 0  # Every rank opens its watches in the same order, so this tells them apart.

    def __init__(self) -> None:
        Ranks.opened += 1
        restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self.prefix = f"badgrad/{restart}/{Ranks.opened}/"
        self.rank = int(os.environ.get("RANK", "0"))
        self.size = int(os.environ.get("WORLD_SIZE", "1"))

    @cached_property
    def launcher_store(self) -> Any:
        """torchrun's own, which outlives every rank and every process group."""
        if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True" or self.size == 1:
            return None
        address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        return dist.TCPStore(*address, timeout=timedelta(seconds=10))  # type: ignore[attr-defined]

    def ask(self, action: str, key: str, *args: Any) -> Any:
        """None if there is no store, or no longer one."""
        try:
            store = self.launcher_store
            if dist.is_initialized():
                self.rank, self.size = dist.get_rank(), dist.get_world_size()
                store = store or default_store()
            if store is None or (action == "get" and not store.check([self.prefix + key])):
                return None
            return getattr(store, action)(self.prefix + key, *args)
        except dist.DistError:
            return None

    def count(self, key: str) -> int | None:
        """How many ranks have come here, with this one."""
        count: int | None = self.ask("add", key, 1)
        return count

    def is_first(self, key: str) -> bool:
        count = self.count(key)
        return self.rank == 0 if count is None else count == 1

    def publish(self, key: str, value: Any) -> None:
        self.ask("set", key, json.dumps(value))

    def look_up(self, key: str) -> Any:
        text = self.ask("get", key)
        return None if text is None else json.loads(text)
