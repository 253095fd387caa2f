"""Messages of process groups, their stores and NCCL."""

import signal
import socket
from datetime import timedelta

import pytest
import torch.distributed as dist
from torch.distributed.elastic.multiprocessing.api import _terminate_process_handler

from wordings.ddp import first_of_two_ranks


def serve_on_a_taken_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        dist.TCPStore("127.0.0.1", taken.getsockname()[1], is_master=True)


def without_launcher():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RANK", raising=False)
        dist.init_process_group("gloo")


def wait_for_a_key():
    dist.TCPStore("127.0.0.1", 0, is_master=True).wait(["key"], timedelta(seconds=0.01))


RAISED = {
    "Could not resolve the process": lambda: dist.distributed_c10d._resolve_process_group(
        "none"
    ),
    "DistStoreError: wait timeout": wait_for_a_key,
    "SignalException": lambda: _terminate_process_handler(signal.SIGHUP, None),
    "DistNetworkError: The server": serve_on_a_taken_port,
    "Default process group has": dist.get_rank,
    "using env:// rendezvous": without_launcher,
    "trying to initialize the default": first_of_two_ranks()(
        lambda: dist.init_process_group("gloo")
    ),
}
ELSEWHERE = {
    "only CUDA raises it": [
        "ProcessGroupNCCL",
        "Received a dump signal",
        "DeepEP error",
        "is setting up NCCL",
        "No backend type",
        "Duplicate GPU",
        "Multiple Ranks are",
        "Error while creating shared memory segment",
        "Failed to CUDA calloc",
        "ncclUnhandledCudaError",
        "ncclSystemError",
        "ncclInternalError",
        "output tensor size must",
        "input tensor must be the same size",
        "output tensor must have",
        "Tried to allocate more than",
        "ValueError: Tensors must be contiguous",
    ],
    "only a build without NCCL raises it": ["Distributed package doesn't"],
    "it needs several real ranks, or a wait for a network's time-out": [
        "appears not to match",
        "Forward order differs across",
        "Cannot apply desired operation",
        "The client socket has timed",
        "Timed out after",
        "Timed out initializing",
        "Gloo connectFullMesh",
    ],
}


def watchdog(sequence=912, op="ALLREDUCE", size=1):
    return (
        f"[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum={sequence}, "
        f"OpType={op}, NumelIn={size}, NumelOut={size}, Timeout(ms)=600000)\n"
    )


def waiting(rank, line):
    return (
        f"[rank{rank}]: Traceback (most recent call last):\n"
        f'[rank{rank}]:   File "/home/kim/train.py", line {line}, in main\n'
        f"[rank{rank}]:     dist.barrier()\n"
        f"[rank{rank}]: RuntimeError: Timed out waiting 9ms for recv operation to complete\n"
    )


DIFFERENT, BUSY = "The ranks called different", "One rank was still busy"
NCCL = "RuntimeError: NCCL error in: ProcessGroupNCCL.cpp:957, "
MODELS = (
    "RuntimeError: DDP expects same model across all ranks, but Rank 1 has 8 params, while "
)
LOGS = {
    "Tokenizing train dataset: 50%\n" + waiting(0, 20) + waiting(1, 31): DIFFERENT,
    "Received 1 death signal, shutting down workers": "The terminal",
    "Received Signals.SIGTERM death signal, shutting down workers": "Something outside",
    watchdog() + watchdog(): BUSY,
    watchdog() + watchdog(op="BROADCAST"): DIFFERENT,
    watchdog() + watchdog(size=64): DIFFERENT,
    watchdog() + watchdog(sequence=914): DIFFERENT,
    watchdog(sequence=1, op="BROADCAST", size=64): "The GPUs cannot reach",
    watchdog(op="_ALLGATHER_BASE", size=64)
    + "FullyShardedDataParallel": "Under FSDP or ZeRO-3",
    "in batch_isend_irecv\n" + watchdog(size=64): "Two pipeline stages",
    "RuntimeError: DeepEP error: CPU recv timeout": "DeepEP's own",
    "DeepEP timeout check failed: rank = 0": "DeepEP's own",
    "Timeout at NCCL work: 2070, last enqueued NCCL work: 2082": DIFFERENT,
    "what(): op.preamble.length <= op.nbytes. 32 vs 16": DIFFERENT,
    MODELS + "rank 0 has inconsistent 0 params.": "DDP's first exchange",
    MODELS + "rank 0 has inconsistent 10 params.": "The ranks built different",
    "RuntimeError: Socket Timeout": "Rank 0 was still",
    "[1] is setting up NCCL communicator and retreiving ncclUniqueId": "Rank 0 was still",
    "torch.distributed.elastic.rendezvous.api.RendezvousTimeoutError": "The nodes cannot",
    "RuntimeError: The client socket has failed to connect to any network address": "The nodes",
    "RuntimeError: Address already in use": "Another job",
    "raise KeyError(key) from None\nKeyError: 'LOCAL_RANK'": "The script was written",
    'File "torch/nn/modules/batchnorm.py", line 9, in forward\n'
    "AssertionError: Default process group is not initialized": "The model has",
    "RuntimeError: Tensors must be CUDA and dense": "A metric",
    "in clip_grad_norm_\nNo backend type associated with device type cpu": "With CPU",
    NCCL + "invalid usage, NCCL version 21.0.3": "More processes",
    NCCL + "unhandled cuda error, NCCL version 21.0.3": "The GPU had no memory",
    NCCL + "unhandled system error, NCCL version 21.0.3": "NCCL chose",
    "NCCL WARN Call to ibv_reg_mr failed\n" + NCCL + "unhandled system error": "InfiniBand",
    "NCCL WARN Call to posix_fallocate failed : No space left on device": "`/dev/shm`",
    "NCCL WARN Cuda failure 'out of memory'": "NCCL needs GPU memory",
    'File "a.py", line 9, in update_weights\n'
    "    send()\n"
    "RuntimeError: NCCL error: unhandled cuda error": (
        "The trainer and an inference engine share"
    ),
    "Terminating the process, due to ProcessGroupNCCL watchdog hang.": (
        "The ranks called different"
    ),
}
