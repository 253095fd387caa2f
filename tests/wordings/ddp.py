"""Messages of DistributedDataParallel and DataParallel."""

from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import nn, ones
from torch.nn.parallel import DistributedDataParallel as DDP

from badgrad.measure.fakes import FakeStore


@contextmanager
def first_of_two_ranks():
    """A process group whose collectives send nothing. It also serves as a decorator."""
    dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    try:
        yield
    finally:
        dist.destroy_process_group()


@first_of_two_ranks()
def accumulate_with_static_graph():
    model = DDP(nn.Linear(2, 2), static_graph=True, init_sync=False)
    with model.no_sync():
        model(ones(2)).sum().backward()


@first_of_two_ranks()
def wrap(model, **options):
    DDP(model, **options)


def source_on_another_device():
    model = nn.DataParallel(nn.Linear(2, 2))
    model.device_ids, model.src_device_obj = [0], torch.device("cuda", 0)
    model(ones(2))


RAISED = {
    "chunk expects": lambda: ones(()).chunk(2),
    "expect_autograd_hooks_": accumulate_with_static_graph,
    "DistributedDataParallel is not": lambda: wrap(nn.Linear(2, 2).requires_grad_(False)),
    "DistributedDataParallel device_ids": lambda: wrap(nn.Linear(2, 2), device_ids=[0]),
    "module must have its": source_on_another_device,
}
ELSEWHERE = {
    "it needs several GPUs": [
        "Caught StopIteration",
        "You can't train a model that has been loaded with",
        "Your model contains `DTensor`",
    ],
    "it needs DeepSpeed": ["DeepSpeed Zero-3 is not"],
}
UNFINISHED = (
    "Expected to have finished reduction in the prior iteration before starting a new one. "
)
LOGS = {
    "RuntimeError: Your training graph has changed in this iteration": "DDP was given",
    UNFINISHED
    + "Since `find_unused_parameters=True` is enabled, this": "ddp-unused-parameters",
    "AttributeError: 'DataParallel' object has no attribute 'config'": "The code asks",
    "ValueError: You can't train a model that has been loaded in 8-bit or 4-bit precision on "
    "a different device than the one you're training on.": "The model was spread",
    "ValueError: DeepSpeed Zero-3 is not compatible with `low_cpu_mem_usage=True`": "The model",
    'File "torch/nn/parallel/comm.py", line 205, in scatter\n'
    "RuntimeError: chunk expects at least a 1-dimensional tensor": "`nn.DataParallel` splits",
}
