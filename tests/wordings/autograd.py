"""The messages and signs of book/errors/autograd.yml."""

import copy

import torch
import torch.nn.functional as F
from torch import ones


def leaf(*shape):
    return ones(shape or (2, 2), requires_grad=True)


def from_inference():
    with torch.inference_mode():
        return ones(2)


def view_without_grad():
    base = leaf() * 2
    with torch.no_grad():
        row = base[0]
    row.add_(leaf(2))


def penalty(function):
    x = leaf(1, 1, 2, 2)
    (grad,) = torch.autograd.grad(function(x).square().sum(), x, create_graph=True)
    grad.sum().backward()


def attention(x):
    return F.scaled_dot_product_attention(x, x, x)


class Once(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad):
        return grad


def without_formula():
    @torch.library.custom_op("wordings::forward_only", mutates_args=())
    def forward_only(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    forward_only(leaf()).sum().backward()


RAISED = {
    "cannot resize variables": lambda: torch.ones(2, requires_grad=True).resize_(1),
    "A view was created in no_grad": view_without_grad,
    "Inplace update to inference": lambda: from_inference().add_(1),
    "Setting requires_grad=True on": lambda: from_inference().requires_grad_(),
    "Inference tensors do not": lambda: from_inference()._version,
    "Mismatch in shape: grad_output": lambda: leaf().exp().backward(ones(3)),
    "One of the differentiated": lambda: torch.autograd.grad(leaf().sum(), ones(2)),
    "cannot register a hook": lambda: ones(2).register_hook(print),
    "appears to not have been used": lambda: torch.autograd.grad(leaf().sum(), leaf()),
    "derivative for aten::floor": lambda: (leaf() // 2).sum().backward(),
    "but no autograd formula": without_formula,
    "derivative for aten::_scaled": lambda: penalty(attention),
    "trying to differentiate twice": lambda: penalty(Once.apply),
    "Trying to use forward AD": lambda: torch.func.jvp(
        attention, (ones(1, 1, 2, 2),), (ones(1, 1, 2, 2),)
    ),
    "attempting to assign a gradient with": lambda: setattr(leaf(), "grad", ones(2, 2).half()),
    "attempting to assign a gradient of": lambda: setattr(leaf(), "grad", ones(3)),
    "only Tensors of floating point": lambda: ones(2).long().requires_grad_(),
    "Only Tensors created explicitly": lambda: copy.deepcopy(leaf() * 2),
    "you can only change requires_grad": lambda: (leaf() * 2).requires_grad_(False),
    "Can't call numpy() on Tensor": lambda: leaf().numpy(),
    "functions with out=": lambda: torch.add(leaf(), 1, out=ones(2, 2)),
}
ELSEWHERE = {"only cuDNN raises it": ["Double backwards is not", "cudnn RNN backward"]}

WRITTEN = (
    "RuntimeError: one of the variables needed for gradient computation has been modified by "
    "an inplace operation: [torch.cuda.FloatTensor {} is at version {}; expected version 1"
)
LEAF = "RuntimeError: a view of a leaf Variable that requires grad is being used in an "
LEAF += "in-place operation."
VIEW = "RuntimeError: Output 0 of Op is a view and is being modified inplace. This view "
NO_GRAPH = (
    "RuntimeError: element 0 of tensors does not require grad and does not have a grad_fn"
)
LOGS = {
    '  File "/env/deepspeed/runtime/pipe/engine.py", line 9, in _exec_backward_pass\n'
    "RuntimeError: Mismatch in shape: grad_output[0] has a shape of": "A pipeline keeps",
    WRITTEN.format("[256, 256, 3, 3]]", 2): "An optimizer stepped",
    WRITTEN.format("[64, 1]], which is output 0 of AsStridedBackward0,", 2): "An optimizer",
    WRITTEN.format("[768]]", 2): "Under DDP",
    WRITTEN.format("[8, 64]], which is output 0 of CopySlices,", 20): "A loop writes",
    f"    inputs_embeds[mask] = image_embeds\n{LEAF}": "The model writes into its embeddings",
    f"    weight[0] = 1\n{LEAF}": "An in-place op writes to a parameter",
    VIEW + "was created inside a custom Function": "An in-place op writes to the output",
    VIEW + "is the output of a function that returns": "An in-place op writes to one piece",
    "RuntimeError: Output 0 of Split is a view and its base or another view of its base has "
    "been modified inplace.": "An in-place op writes to one piece",
    "RuntimeError: A view was created in inference mode and its base or another": "An in-place",
    "RuntimeError: leaf variable has been moved into the graph interior": "An in-place op",
    'File "_contextlib.py", line 115, in decorate_context\n'
    f'File "adamw.py", line 439, in step\n  loss = closure()\n{NO_GRAPH}': "The optimizer",
    f"Non-trainable params: 0\n{NO_GRAPH}": "frozen-input-checkpoint",
    f"trainable params: 0 || all params: 124\n{NO_GRAPH}": "Every weight",
    f" 48%|####  | 48/100 [01:14]\nTraceback\n{NO_GRAPH}": "On a batch with no targets",
    "RuntimeError: element 0 of variables does not require grad": "frozen-input-checkpoint",
    "UserWarning: Was asked to gather along dimension 0, but all input tensors were scalars\n"
    "RuntimeError: grad can be implicitly created only for scalar outputs": "`nn.DataParallel`",
    'File "util.py", line 139, in backward\n  grads = torch.autograd.grad(\n'
    "RuntimeError: One of the differentiated Tensors does not require grad": "A handwritten",
    "RuntimeError: element 1 of the input tensors does not require grad": "A frozen weight",
    "RuntimeError: can't retain_grad on Tensor that has requires_grad=False": "A frozen weight",
    "RuntimeError: derivative for aten::_int_mm is not implemented": "Training went through",
    "derivative for aten::grid_sampler_2d_backward is not implemented": "A gradient",
    "Only Tensors of floating point and complex dtype can require gradients": "Code",
    "RuntimeError: attempting to assign a gradient with device type 'cuda'": "A weight was",
    "RuntimeError: assigned grad has data of a different type": "A weight was",
    "RuntimeError: Can't call numpy() on Variable that requires grad.": "A metric",
    'File "cross_entropy.py", line 196, in backward\nRuntimeError: Output 0 of Linear is a '
    "view and its base or another view of its base has been modified inplace.": "A fused loss",
    WRITTEN.format("[64, 32, 3]]", 2): "An optimizer stepped",
}
