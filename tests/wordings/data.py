import io
import multiprocessing
import pickle
import threading

import numpy
import pytest
import torch
from accelerate.utils import concatenate
from torch.utils.data import DataLoader, IterableDataset, default_collate

from wordings.trainers import tokenizer, with_trainer
from wordings.versions import crash


class Stream(IterableDataset):
    def __iter__(self):
        yield 0


def from_a_daemon():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(multiprocessing.current_process()._config, "daemon", True)
        multiprocessing.Process().start()


def while_importing():
    from multiprocessing import spawn

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(multiprocessing.current_process(), "_inheriting", True, raising=False)
        spawn.get_preparation_data("worker")


def after_fork():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "_initialized", False)
        patch.setattr(torch.cuda, "_is_in_bad_fork", lambda: True)
        torch.cuda.init()


def not_an_image():
    from PIL import Image

    Image.open(__file__)


def half_an_image():
    from PIL import Image

    Image.effect_noise((64, 64), 50).save(file := io.BytesIO(), "PNG")
    Image.open(io.BytesIO(file.getvalue()[:500])).load()


def streamed(trainer):
    type(trainer)(trainer.model, trainer.args, train_dataset=Stream())


RAISED = {
    "all input arrays must": lambda: numpy.stack([numpy.ones(1), numpy.ones(2)]),
    "RuntimeError: generator raised": lambda: sum(next(iter([])) for _ in "a"),
    "OSError: image file": half_an_image,
    "The train_dataset does": lambda: with_trainer(streamed),
    "stack expects each": lambda: default_collate([torch.ones(1), torch.ones(2)]),
    "Trying to resize storage": lambda: torch.from_numpy(numpy.ones(1)).resize_(2),
    "each element in list": lambda: default_collate([[1], [1, 2]]),
    "expected sequence of": lambda: torch.tensor([[1], [1, 2]]),
    "Unable to create tensor": lambda: tokenizer().pad(
        {"input_ids": [[0], [0, 0]]}, padding=False, return_tensors="pt"
    ),
    "setting an array element": lambda: numpy.array([[1], [1, 2]]),
    "batch must contain": lambda: default_collate([None]),
    "Could not infer dtype": lambda: torch.tensor([None]),
    "too many dimensions 'str'": lambda: torch.tensor(["cat"]),
    "Can only concatenate": lambda: concatenate([1, 2]),
    "TypeError: cannot pickle": lambda: pickle.dumps(threading.Lock()),
    "PicklingError: Can't": lambda: pickle.dumps(type("Unlisted", (), {})),
    "Cannot re-initialize": after_fork,
    "An attempt has been": while_importing,
    "daemonic processes": from_a_daemon,
    "num_samples should": lambda: DataLoader([], shuffle=True),
    "object of type 'Iterable": lambda: len(type("IterableDataset", (Stream,), {})()),
    "KeyError: 'input_ids'": lambda: default_collate([{"input_ids": 1}, {}]),
    "DataLoader with Iterable": lambda: DataLoader(Stream(), shuffle=True),
    "sampler option is": lambda: DataLoader([0], sampler=[0], shuffle=True),
    "UnidentifiedImageError": not_an_image,
}
ELSEWHERE = {
    "its words depend on the version of Python": [
        "Can't pickle local",
        "Can't get local",
        "ValueError: max() iterable",
    ],
    "it needs several ranks": ["You can't use batches"],
    "Trainer's earlier check for a length comes first": ["max_steps must be"],
    "it needs a process that has run out of files": [
        "OSError: [Errno 24]",
        "Too many open files.",
        "received 0 items",
    ],
    "only CUDA raises it": ["only dense CPU", "Expected a 'cuda' device type"],
    "pyarrow raises it, and is not installed": ["cannot mix list"],
}

STACK = "RuntimeError: stack expects each tensor to be equal size, but got [3] at entry 0"
LOCK = "TypeError: cannot pickle '_thread.lock' object"
LOGS = {
    crash("RuntimeError: CUDA error: initialization error"): "The dataset, the collator",
    "what(): CUDA error: initialization error\n"
    + crash(
        "RuntimeError: DataLoader worker (pid 4) is killed by signal: Aborted."
    ): "A forked worker",
    crash("KeyError: 'labels'"): "The dataset's columns",
    crash("KeyError: 'chosen'"): "The dataset's columns",
    crash(STACK, file="torch/utils/data/_utils/collate.py"): "The samples differ",
    crash(LOCK): "Workers that are not forked",
    f'  File "copy.py", line 161, in deepcopy\n{LOCK}': "A whole model",
    crash(
        "AttributeError: Can't get attribute 'Net' on <module '__main__'>",
        file="torch/serialization.py",
    ): "A pickled file names",
    crash("ZeroDivisionError: division by zero", "mean = total / len(loader)"): "The path",
    crash("FileNotFoundError: Caught FileNotFoundError in DataLoader worker"): "One of the",
    crash("TypeError: Couldn't cast array of type string to null"): "A dataset's column",
    crash(
        "RuntimeError: stack expects each tensor to be equal size",
        file="opacus/optimizers/optimizer.py",
    ): "A layer's input",
    crash("StopIteration", "batch = next(data_iterator)"): "The loop asks",
    crash(
        "StopIteration", "raise StopIteration", "dataloader.py", "_next_data"
    ): "The loop asks",
    crash("IndexError: list index out of range", "first = batches[0]"): "A list of samples",
    crash("ValueError: max() arg is an empty sequence"): "A list of samples",
}
