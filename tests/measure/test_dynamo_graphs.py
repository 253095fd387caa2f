"""Reading Dynamo's private report."""

import logging

import torch

from badgrad.measure.dynamo_graphs import RecordingBackend, explain

hidden_sine = torch.compiler.disable(lambda x: x.sin())


def broken(x):
    return hidden_sine(x.cos().exp()).cos() + x.shape[0]


def test_graphs_are_laid_over_the_eager_calls():
    fragments = explain(broken, torch.ones(3))
    assert fragments.calls == ["cos", "exp", "sin", "cos", "add"]
    assert fragments.graphs == [range(2), range(3, 5)]
    assert len(fragments.breaks) == 1 and "disable" in fragments.breaks[0]
    assert logging.root.manager.disable == logging.NOTSET


def test_the_recording_backend_sees_each_graph_and_runs_it():
    torch.compiler.reset()
    backend, x = RecordingBackend("eager"), torch.ones(3)
    assert torch.equal(torch.compile(broken, backend=backend)(x), broken(x))
    assert backend.graphs == [["cos", "exp"], ["cos", "add"]]
