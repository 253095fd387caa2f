"""What raises the messages of book/errors/targets.yml, and short logs for its signs."""

import torch.nn.functional as F
from torch import ones


def cross_entropy(logits, target, **options):
    return lambda: F.cross_entropy(ones(logits), ones(target).long(), **options)


COUNT = "ValueError: Expected input batch_size ({}) to match target batch_size ({})."
SHAPE = "Target size (torch.Size([{}])) must be the same as input size (torch.Size([{}]))"

RAISED = {
    "Expected input batch_size": cross_entropy((2, 3), 3),
    "Target size (": lambda: F.binary_cross_entropy_with_logits(ones(2, 1), ones(2)),
    "Using a target size": lambda: F.binary_cross_entropy(ones(2, 1), ones(2)),
    "This will likely lead": lambda: F.mse_loss(ones(2, 1), ones(2)),
    "0D or 1D target": cross_entropy((2, 3), (2, 2)),
    "only batches of spatial": cross_entropy((2, 3, 4, 4), (2, 1, 4, 4)),
    "Expected floating point type for target": cross_entropy((2, 3), (2, 3)),
    "weight tensor should": cross_entropy((2, 3), 2, weight=ones(2)),
}
ELSEWHERE = {}
LOGS = {
    COUNT.format(8, 32): "The labels are one-hot",
    COUNT.format(4096, 8): "There is one label",
    COUNT.format(508, 1052): "The labels are not as long",
    SHAPE.format("8", "8, 1"): "The output has a dimension",
    SHAPE.format("8, 5", "8, 2"): "The model has another",
    "RuntimeError: Expected target size [2, 4], got [2, 3]": "The targets are one-hot",
    "size mismatch (got input: [2, 3, 4, 4] , target: [2, 3, 3]": "The targets are one-hot",
    "RuntimeError: multi-target not supported": "The targets are one-hot",
    "input and target batch or spatial sizes don't match": "The targets are one-hot",
    SHAPE.format("4", "16"): "The code assumes a batch",
}
