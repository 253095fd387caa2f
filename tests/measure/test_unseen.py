"""A wrapper and its listeners leave no trace in the program that they watch."""

import signal
import traceback
import warnings
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import torch

from badgrad.measure.ops import op_names
from badgrad.measure.unseen import breaking_the_graph, unseen, wrap


def test_a_wrapper_is_in_no_traceback_and_takes_no_warning():
    def warn_and_fail():
        warnings.warn("to the caller", stacklevel=2)
        raise KeyError

    owner, heard = SimpleNamespace(function=warn_and_fail), []
    with ExitStack() as undo, pytest.warns() as given, pytest.raises(KeyError) as caught:
        wrap(undo, owner, "function", failed=lambda: heard.append("failed"))
        owner.function()
    assert [frame.filename for frame in traceback.extract_tb(caught.tb)] == [__file__] * 2
    assert (given[0].filename, heard, owner.function) == (__file__, ["failed"], warn_and_fail)


def test_a_later_patch_stays_and_the_wrapper_under_it_goes_quiet():
    owner, heard = SimpleNamespace(function=abs), []
    with ExitStack() as undo:
        wrap(undo, owner, "function", after=lambda *given: heard.append(given))
        wrapper, owner.function = owner.function, lambda x: 2 * wrapper(x)
        owner.function(-1)
    assert (owner.function(-3), heard) == (6, [(1, -1)])


def test_a_listeners_ops_and_errors_stay_its_own():
    errors = []
    with op_names() as recorder:
        unseen(lambda: torch.ones(2) @ torch.ones(3), errors.append)()
    assert not recorder.notes and [type(error) for error in errors] == [RuntimeError]


def test_the_exception_of_a_signal_handler_is_the_programs():
    def time_out(*_):
        raise TimeoutError

    before = signal.signal(signal.SIGUSR1, time_out)
    try:
        with pytest.raises(TimeoutError):
            unseen(signal.raise_signal, print)(signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_a_listener_is_never_compiled():
    graphs, heard = [], []
    listener = breaking_the_graph(unseen(lambda x: heard.append(x.cos()), print))

    def function(x):
        listener(x)
        return x.sin()

    torch.compile(function, backend=lambda graph, _: graphs.append(graph.code) or graph)(
        torch.ones(1)
    )
    assert len(heard) == 1 and "sin" in "".join(graphs) and "cos" not in "".join(graphs)
