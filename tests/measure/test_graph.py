"""The walk over an autograd graph."""

import torch

from badgrad.measure.graph import graph_nodes, leaves_of
from support import DEVICE


def leaf():
    return torch.ones(3, device=DEVICE, requires_grad=True)


def test_a_node_with_two_users_is_listed_once():
    x = leaf()
    assert len(graph_nodes(x + x.sin())) == 3


def test_outputs_may_be_nested_and_need_no_graph():
    x = leaf()
    nodes = graph_nodes({"a": [x.sin(), leaf()], "b": x.cos()})
    assert len(nodes) == 3 and leaves_of(nodes) == [x]


def test_nodes_come_in_forward_order_however_deep_the_graph():
    x = leaf()
    y = x.exp()
    for _ in range(2000):
        y = y.sin()
    names = [node.name().split("::")[-1] for node in graph_nodes(y + x)]
    assert names == ["AccumulateGrad", "ExpBackward0", *2000 * ["SinBackward0"], "AddBackward0"]
