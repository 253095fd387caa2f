"""The census finds tensors through the garbage collector, and some belong to C++ alone."""

import torch

from badgrad.watcher.kept import live_tensors, old_nodes_of


def test_a_tensor_that_its_owner_lets_go_during_a_census_can_still_be_read():
    weight = torch.ones(7, 11, 13, requires_grad=True)
    weight.grad = torch.full((7, 11, 13), 2.0)
    address = id(weight.grad)
    (grad,) = (tensor for tensor in live_tensors() if id(tensor) == address)
    weight.grad = None  # As a collective's thread drops its operands.
    assert old_nodes_of([grad], old_below=0) == [0]
    assert grad.sum() == 2 * 7 * 11 * 13
