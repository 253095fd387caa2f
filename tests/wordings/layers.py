"""What raises the messages of book/errors/layers.yml, and short logs for its signs."""

import torch
import torch.nn.functional as F
from torch import nn, ones


def other_image_size():
    from transformers import ViTConfig
    from transformers.models.vit.modeling_vit import ViTEmbeddings

    ViTEmbeddings(ViTConfig(hidden_size=12, image_size=16))(ones(1, 3, 32, 32))


CONV = "Given groups=1, weight of size [8, 3, 3, 3], expected input[{}] to have 3 channels, "
SQUEEZED = "A batch of one sample"

RAISED = {
    "Expected more than 1 value": lambda: nn.BatchNorm1d(3)(ones(1, 3)),
    "weight of size ...": lambda: nn.Conv2d(3, 1, 1)(ones(1, 1, 2, 2)),
    "Given normalized_shape": lambda: F.layer_norm(ones(2, 3), (2,)),
    "running_mean should": lambda: nn.BatchNorm1d(3)(ones(2, 2)),
    "Expected weight to be a vector": lambda: F.group_norm(ones(2, 4, 2), 2, ones(2)),
    "input.size(-1)": lambda: nn.LSTM(2, 2)(ones(1, 1, 3)),
    "Kernel size can't": lambda: nn.Conv2d(1, 1, 3)(ones(1, 1, 2, 2)),
    "Calculated output size": lambda: F.max_pool2d(ones(1, 1, 1, 1), 2),
    "Padding size should": lambda: F.pad(ones(1, 1, 2), (3, 3), mode="reflect"),
    "Expected more than 1 spatial": lambda: nn.InstanceNorm2d(3)(ones(1, 3, 1, 1)),
    "Input image size": other_image_size,
    "Dimension out of range": lambda: ones(2).sum(1),
    "too many indices": lambda: ones(2)[0, 0],
    "Tensors must have same number": lambda: torch.cat([ones(2, 2), ones(2)]),
    "Expected 3D (unbatched)": lambda: nn.Conv2d(3, 1, 1)(ones(2, 2)),
    "number of dimensions in the tensor input": lambda: ones(2, 2).permute(0, 1, 2),
    "must be greater or equal to the number": lambda: ones(2, 2).expand(2),
    "Number of dimensions of repeat": lambda: ones(2, 2).repeat(2),
    "the number of subscripts": lambda: torch.einsum("ij,jk", ones(2), ones(2, 3)),
    "Index tensor must": lambda: ones(2, 2).gather(1, ones(3).long()),
    "batch1 must": lambda: torch.bmm(ones(2, 3), ones(1, 2, 3)),
    "invalid index of": lambda: ones(())[0],
    "zero-dimensional tensor": lambda: torch.cat([ones(()), ones(())]),
    "iteration over a": lambda: list(ones(())),
    "len() of a": lambda: len(ones(())),
    "a Tensor with 2": lambda: ones(2).item(),
    "only one element tensors": lambda: float(ones(2)),
    "Boolean value of": lambda: bool(ones(2)),
    "cannot reshape tensor of": lambda: ones(0).view(0, -1),
    "Expected reduction dim to": lambda: ones(0).max(),
    "Expected reduction dim 0": lambda: ones(0).max(0),
    "expected a non-empty list": lambda: torch.cat([]),
    "stack expects a non-empty": lambda: torch.stack([]),
    "Length of all samples": lambda: nn.utils.rnn.pack_padded_sequence(ones(2, 2), [2, 0]),
    "Expected hidden size": lambda: nn.GRU(2, 2)(ones(1, 1, 2), ones(1, 2, 2)),
    "embed_dim must": lambda: nn.MultiheadAttention(5, 2),
}
ELSEWHERE = {}
LOGS = {
    "ValueError: num_channels (3) must be divisible by num_groups (2)": "A layer's width",
    CONV.format("2, 1, 64, 64") + "but got 1 channels instead": "The images have",
    CONV.format("2, 64, 64, 3") + "but got 64 channels instead": "The dimensions are",
    "AssertionError: was expecting embedding dimension of 4, but got 2": "The layer was built",
    "AssertionError: Input height (384) doesn't match model (224).": "The images are resized",
    "ValueError: expected 4D input (got 2D input)": SQUEEZED,
    "Expected 4-dimensional input for 4-dimensional weight [8, 3, 3, 3]": SQUEEZED,
    "Wrong shape: expected 3 dims. Received 2-dim tensor.": SQUEEZED,
    "RuntimeError: number of dims don't match in permute": SQUEEZED,
    "RuntimeError: t() expects a tensor with <= 2 dimensions, but self is 3D": SQUEEZED,
    "IndexError: Dimension specified as 0 but tensor has no dimensions": "The value is already",
    "a Tensor with 4 elements cannot be converted to Scalar": "A loss or a metric",
    "cannot perform reduction function max on tensor with no elements": "A mask or a filter",
    "RuntimeError: Expected hidden[0] size (2, 7, 64), got [2, 32, 64]": "The initial state",
    "ids = position_ids[:, 0, 0]\nIndexError: too many indices for tensor of dimension 2": (
        "The position ids"
    ),
    "n = weight.size(1)\nIndexError: Dimension out of range (expected to be in range of": (
        "ZeRO-3 or FSDP"
    ),
    "RuntimeError: shape '[1]' is invalid for input of size 2": "A loss or a metric",
    "ValueError: No ground-truth boxes available for one of the images": "A mask or a filter",
}
