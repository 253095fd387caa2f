"""One rank: join the process group, call a worker, and hand over its result.

torchrun --nproc-per-node 2 -m badgrad.reader.rank_main MODULE:FUNCTION [ARGUMENT...]
"""

import argparse
import ast
import faulthandler
import gc
import os
import pkgutil
import signal
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from pprint import pformat

import cloudpickle
import torch
import torch.distributed as dist


def call(
    worker: Callable[..., object], args: Sequence[object], kind: str, store: Path | None = None
) -> object:
    """Call the worker in a process group that meets at `store`, or where torchrun says."""
    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    on_gpu = kind == "cuda"
    device = torch.device(kind, int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device(kind)
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group(
        "nccl" if on_gpu else "gloo",
        store=dist.FileStore(str(store), world_size) if store else None,  # type: ignore[attr-defined]
        rank=rank,
        world_size=world_size,
        device_id=device if on_gpu else None,
    )
    result = worker(device, *args)
    dist.barrier()  # A rank that left early would cut off the others' last messages.
    # A DDP wrapper that outlived the group would wait for gloo's threads with the GIL held, and
    # they may need the GIL to finish. So first free the wrappers that only a cycle keeps.
    gc.collect()
    dist.destroy_process_group()
    return result


def serve(mailbox: Path, kind: str) -> None:
    """Be a rank of `run_ranks`, which talks to it through the files in `mailbox`."""
    threading.Thread(target=_end_with_the_launcher, daemon=True).start()
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)  # Prints where it is stuck, then ends it.
    rank = os.environ["RANK"]
    try:
        worker, args = torch.load(mailbox / "call", weights_only=False)
        result = call(worker, args, kind, mailbox / "store")
        torch.save(result, mailbox / f"result{rank}", cloudpickle)
    except Exception as error:
        summary = f"{type(error).__name__}: {error}".splitlines()[0]
        (mailbox / f"error{rank}").write_text(f"{summary}\n{traceback.format_exc()}", "utf-8")
        os._exit(1)  # An orderly exit could wait for ever on an unfinished collective.


def _end_with_the_launcher() -> None:
    while os.getppid() == int(os.environ["BADGRAD_LAUNCHER"]):
        time.sleep(0.2)
    os.killpg(os.getpid(), signal.SIGKILL)


def _literal(text: str) -> object:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a worker as one rank of torchrun.")
    parser.add_argument("worker", metavar="MODULE:FUNCTION")
    parser.add_argument("args", nargs="*", type=_literal, help="Python literals, or plain text")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--mailbox", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("RANK is not set. Start this with torchrun.")
    if options.mailbox:
        serve(Path(options.worker), options.device)
        return
    if options.device == "auto":
        enough_gpus = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        options.device = "cuda" if enough_gpus else "cpu"
    result = call(pkgutil.resolve_name(options.worker), options.args, options.device)
    print(f"rank {os.environ['RANK']}: {pformat(result, sort_dicts=False)}\n", end="")


if __name__ == "__main__":
    main()
