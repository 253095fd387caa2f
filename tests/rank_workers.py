"""Workers for the launcher's tests. They are apart so that a rank imports little."""

import gc
import os
import signal
import subprocess
import sys
import time
import weakref
from pathlib import Path

import torch
import torch.distributed as dist


def add_up(device, start, label):
    total = torch.tensor(start + dist.get_rank(), device=device)
    dist.all_reduce(total)
    return {"rank": dist.get_rank(), "total": total, label: str(dist.get_backend())}


def misbehave(device, how, folder):
    """Start a child and note both process ids. Then rank 0 waits for a rank 1 that fails."""
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
    for pid in os.getpid(), child.pid:
        Path(folder, str(pid)).touch()
    dist.barrier()
    if dist.get_rank() == dist.get_world_size() - 1:
        print("last words")
        if how == "raise":
            raise KeyError("no such layer")
        if how == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if how == "exit":
            sys.exit(0)
        time.sleep(300)
    dist.barrier()


def leave_a_wrapper_in_a_cycle(device, note):
    """Write to `note` whether the group was still in use when the wrapper was freed."""
    ddp = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    gc.disable()
    ddp.cycle = [ddp]
    weakref.finalize(ddp, lambda: Path(note).write_text(str(dist.is_initialized())))
