"""The op recorder that the chapters' traces are built on."""

import weakref

import pytest
import torch

from badgrad.measure.ops import OpRecorder, op_names


def test_views_and_writes_allocate_nothing():
    x, out = torch.ones(4), torch.ones(4)
    with OpRecorder(lambda call: (call.name, [s.nbytes() for s in call.allocated])) as recorder:
        x.view(2, 2).mul_(2).neg()
        torch.neg(x, out=out)
    assert recorder.notes == [("view", []), ("mul_", []), ("neg", [16]), ("neg", [])]


def test_an_op_that_raises_is_noted_without_a_result():
    x = torch.ones(2, 3)
    with OpRecorder(lambda call: [call.result]) as recorder, pytest.raises(RuntimeError):
        x.mm(x)
    assert recorder.notes == [[None]]


def test_no_tensor_is_kept_alive():
    x = torch.ones(4)
    with op_names() as recorder:
        memory = weakref.ref(x.neg().untyped_storage())
    assert recorder.notes == ["aten::neg"] and memory() is None
