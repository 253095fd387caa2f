"""The watcher runs none of the user's code, since any of it may draw random numbers."""

import inspect
import sys
from collections import UserDict
from collections.abc import Mapping
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.data import DataLoader, Sampler

import badgrad


class Shuffler(Sampler):
    def __init__(self):
        self.shuffle = True

    def __iter__(self):
        return iter(torch.randperm(8).tolist())

    def __len__(self):
        return 8

    def __getattr__(self, name):
        raise AttributeError(name)


class Lazy(Mapping):
    def __getitem__(self, key):
        return torch.rand(4)

    def __iter__(self):
        return iter("x")

    def __len__(self):
        return 1


class Batch(UserDict):
    def items(self):
        return super().items()


class Outputs(list):
    def __iter__(self):
        return super().__iter__()


class Traced(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        return super().__torch_function__(function, types, args, kwargs)


class Logs(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


class Scaler(torch.amp.GradScaler):
    def get_scale(self):
        return super().get_scale()

    def is_enabled(self):
        return super().is_enabled()


class Odd(nn.Module):
    def __init__(self, poison):
        super().__init__()
        self.modules = [nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 4)]
        self.net, self.poison = nn.Sequential(*self.modules), poison

    def forward(self, batch, lazy, extra):
        y = self.net(batch["x"])
        return Outputs([(y * 0).sqrt() if self.poison else y, extra])

    def __len__(self):
        return 0

    def __hash__(self):
        return id(self)

    def __eq__(self, other):
        return self is other

    def __getattr__(self, name):
        return super().__getattr__(name)

    def named_modules(self, *args, **kwargs):
        return super().named_modules(*args, **kwargs)

    def named_parameters(self, *args, **kwargs):
        return super().named_parameters(*args, **kwargs)

    def named_children(self):
        return super().named_children()


def train(poison):
    model, scaler = Odd(poison), Scaler("cpu", enabled=not poison)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    collate = lambda rows: Batch(x=torch.stack(rows))  # noqa: E731
    loader = DataLoader(torch.randn(8, 4), 2, sampler=Shuffler(), collate_fn=collate)
    for _ in range(2):
        for batch in loader:
            optimizer.zero_grad()
            outputs = model(batch, Lazy(), extra=torch.ones(2).as_subclass(Traced))
            scaler.scale(outputs[0].sum()).backward()
            scaler.step(optimizer)
            scaler.update()


def calls_of_this_file(function):
    calls = []

    def note(frame, event, _):
        if (
            frame.f_code.co_filename == __file__
            and frame.f_code.co_flags & inspect.CO_NEWLOCALS
        ):
            calls.append(frame.f_code.co_name)

    sys.settrace(note)
    try:
        function()
    finally:
        sys.settrace(None)
    return calls


@pytest.mark.parametrize("mode", [nullcontext, Logs])
@pytest.mark.parametrize("poison", [False, True])
def test_the_same_methods_run_in_the_same_order(mode, poison):
    def run(context):
        torch.manual_seed(0)
        with context() as watch, mode():
            train(poison)
        watches.append(watch)

    watches = []
    run(nullcontext)  # Whatever torch does only once.
    plain = calls_of_this_file(lambda: run(nullcontext))
    assert calls_of_this_file(lambda: run(badgrad.watch)) == plain
    report = watches[-1].report
    assert [finding.rule for finding in report.findings] == (["non-finite"] if poison else [])
    assert "same-shuffle" in report.passed and "itself" not in str(report), report
