"""The census finds tensors through the garbage collector, and some belong to C++ alone."""

import weakref
from collections import deque
from types import SimpleNamespace

import pytest
import torch

from badgrad.measure.internals import objects_own_their_tensors
from badgrad.watcher.kept import live_tensors


def is_counted(address):
    return address in map(id, live_tensors())


def test_a_tensor_that_another_thread_could_free_is_left_alone():
    weight = torch.ones(3, requires_grad=True)
    weight.grad = torch.ones(3)  # Only C++ holds it, as it does a collective's operands.
    address = id(weight.grad)
    assert is_counted(address) == objects_own_their_tensors()


def test_a_tensor_in_a_variable_is_counted():
    tensor = torch.ones(3)
    assert is_counted(id(tensor))


def test_a_census_keeps_no_variable_alive():
    tensor = torch.ones(3)
    watched = weakref.ref(tensor)
    for _ in range(2):  # The second finds the frame's snapshot that the first made.
        live_tensors()
    del tensor
    assert watched() is None


@pytest.mark.parametrize(
    "keep",
    [
        lambda tensor: [tensor],
        lambda tensor: (1, tensor),
        lambda tensor: {"logits": tensor},
        lambda tensor: deque([tensor]),
        lambda tensor: SimpleNamespace(logits=tensor),
        lambda tensor: lambda: tensor,
    ],
)
def test_a_tensor_that_an_object_holds_is_counted(keep):
    tensor = torch.ones(3)
    address, _holder = id(tensor), keep(tensor)
    del tensor
    assert is_counted(address)
