"""Print what a rank says when its peer dies, and what a loader's worker says of a bus error."""

import os
import signal
import sys
import time
from contextlib import suppress
from datetime import timedelta

import torch
import torch.distributed as dist


def lose_a_peer(store, with_unread_data):
    peer = os.fork()
    rank = int(not peer)
    group = dist.ProcessGroupGloo(dist.FileStore(store, 2), rank, 2, timedelta(seconds=60))
    group.barrier().wait()
    if not peer:
        time.sleep(120)
        os._exit(0)
    time.sleep(1)  # The peer reads the last of the barrier.
    try:
        if with_unread_data:  # Then its socket is reset, and not closed.
            os.kill(peer, signal.SIGSTOP)
            os.waitpid(peer, os.WUNTRACED)
            waiting = group.recv([torch.ones(1)], 1, 0)
            time.sleep(1)
        os.kill(peer, signal.SIGKILL)
        os.waitpid(peer, 0)
        (waiting if with_unread_data else group.recv([torch.ones(1)], 1, 0)).wait()
    except RuntimeError as error:
        print(error, file=sys.stderr)


lose_a_peer(f"{sys.argv[1]}/closed", with_unread_data=False)
lose_a_peer(f"{sys.argv[1]}/reset", with_unread_data=True)
with suppress(RuntimeError):
    options = {"num_workers": 1, "multiprocessing_context": "fork"}
    fail = {"collate_fn": lambda _: signal.raise_signal(signal.SIGBUS)}
    list(torch.utils.data.DataLoader([0], **fail, **options))
