"""The messages and signs of book/errors/custom-functions.yml."""

import torch
from torch import ones


def function(backward=None, forward=lambda ctx, x, *options: x * 2):
    methods = {"forward": forward, "backward": backward}
    methods = {name: staticmethod(method) for name, method in methods.items() if method}
    return type("Op", (torch.autograd.Function,), methods)


def train(op, *options):
    op.apply(ones(3, 2, requires_grad=True), *options).sum().backward()


RAISED = {
    "returned an incorrect number": lambda: train(function(lambda ctx, g: g), 1),
    "returned a gradient different": lambda: train(function(lambda ctx, g: (g, g)), 1),
    "returned an invalid gradient at index 0 - got": lambda: train(
        function(lambda ctx, g: g[:1])
    ),
    "returned an invalid gradient at index 0 - expected": lambda: train(
        function(lambda ctx, g: g.to("meta"))
    ),
    "save_for_backward can only": lambda: train(
        function(forward=lambda ctx, x: ctx.save_for_backward(1) or x * 2)
    ),
    "You must implement either": lambda: train(function()),
    "In order to use an autograd.Function": lambda: torch.func.grad(function().apply)(ones(())),
    "Legacy autograd function": lambda: function()()(ones(2)),
}
ELSEWHERE = {}

INVALID = "RuntimeError: Function {} returned an invalid gradient at index 1 - "
SHAPES = INVALID + "got [{}] but expected shape compatible with [{}]"
LOGS = {
    SHAPES.format("OpBackward", "6, 4", "2, 3, 4"): "A custom `backward` returns",
    SHAPES.format("OpBackward", "8, 8", "0"): "A weight was sharded",
    SHAPES.format("OpBackward", "0, 0, 3", "0, 16, 3"): "The op got an empty input",
    SHAPES.format("MmBackward", "1, 512", "1, 2560"): "A linear layer",
    SHAPES.format("EmbeddingBackward0", "61, 8", "64, 8"): "A parameter was resized",
    INVALID.format("MmBackward0") + "expected device meta but got cuda:0": "`device_map",
    INVALID.format("AddBackward0") + "expected type torch.FloatTensor": "A term of the loss",
    "RuntimeError: You must implement the backward function for custom autograd.": "A custom",
}
