"""A real process group in the test's own process."""

import os
import sys
from contextlib import contextmanager
from unittest.mock import patch

import torch.distributed as dist

# Freeing a gloo group waits for its threads, which may need the GIL to drop their last work. If
# a DDP wrapper is the group's last owner, it frees the group with the GIL held, and hangs. A
# local, a traceback or a cycle can make a test's wrapper that owner, so no group is ever freed.
KEPT_GROUPS = []


@contextmanager
def one_rank():
    excepthook = sys.excepthook
    with patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo"):
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    KEPT_GROUPS.append(dist.group.WORLD)
    try:
        yield
    finally:
        dist.destroy_process_group()
        sys.excepthook = excepthook  # Or every later traceback would start with "[rank0]".
