"""What raises the messages of book/errors/dtypes.yml, and short logs for its signs."""

import torch
import torch.nn.functional as F
from torch import ones

full, half, ids = ones(2, 2), ones(2, 2).half(), ones(2, 2).long()
PRODUCT = "RuntimeError: expected mat1 and mat2 to have the same dtype, but got: {} != {}"
TYPES = "RuntimeError: Input type (torch.{}) and weight type (torch.{}) should be the same"


class Halved(torch.nn.Module):
    def forward(self, weight):
        return weight.half()


RAISED = {
    "Registering a parametrization": lambda: (
        torch.nn.utils.parametrize.register_parametrization(
            torch.nn.Linear(2, 2), "weight", Halved()
        )
    ),
    "mixed dtype (CPU)": lambda: F.layer_norm(full, (2,), half[0], half[0]),
    "expected self and source": lambda: full.masked_scatter(half > 0, half),
    "Expected self.dtype": lambda: full.scatter(0, ids, half),
    "and source (...)": lambda: full.index_add(0, ids[0], half),
    "self and source expected": lambda: full.index_copy(0, ids[0], half),
    "Low precision dtypes": lambda: torch.linalg.inv(half),
    "view_as_complex is only": lambda: torch.view_as_complex(half.bfloat16()),
    "input tensor must be either": lambda: half.quantile(0.5),
    "Promotion for Float8": lambda: half.to(torch.float8_e4m3fn) + half,
    "expected target dtype": lambda: F.cross_entropy(full, ones(2)),
    "Expected tensor for argument #1": lambda: F.embedding(full, full),
    "tensors used as indices": lambda: full[ones(1)],
    "one_hot is only": lambda: F.one_hot(full),
    "result type Float": lambda: F.binary_cross_entropy_with_logits(full, ids),
    "could not infer output": ids.mean,
    "only supports boolean masks": lambda: full.masked_fill(full, 0),
    "where expected condition": lambda: torch.where(full, 1, 0),
    "operator, with a bool": lambda: 1 - full.bool(),
    "is only implemented on integer": lambda: ~full,
    "Expected attn_mask dtype": lambda: F.scaled_dot_product_attention(full, full, full, ids),
    "Got unsupported ScalarType": lambda: half.bfloat16().numpy(),
}
ELSEWHERE = {}
LOGS = {
    "RuntimeError: query and key must have the same dtype": "Some weights are float32",
    "RuntimeError: Expected mat_a to be BFloat16 matrix got Float": "Some weights are float32",
    "AssertionError: does not support float32. Please use bfloat16.": "dtype-at-autocast-edge",
    PRODUCT.format("c10::BFloat16", "float"): "Some weights are float32",
    PRODUCT.format("double", "float"): "The data is float64",
    PRODUCT.format("long int", "float"): "Integers and floats",
    PRODUCT.format("c10::Half", "unsigned char"): "A quantized weight",
    PRODUCT.format("c10::Half", "c10::BFloat16"): "One setting asks",
    PRODUCT.format("c10::BFloat16", "c10::Float8_e4m3fn"): "A weight is stored in FP8",
    TYPES.format("FloatTensor", "cuda.FloatTensor"): "The input and the model",
    TYPES.format("cuda.FloatTensor", "FloatTensor"): "The input and the model",
    TYPES.format("cuda.FloatTensor", "cuda.HalfTensor"): "Some weights are float32",
    "RuntimeError: expected scalar type Int but found Float": "Integers and",
    "RuntimeError: Found dtype Half but expected Float": "The loss got",
    "RuntimeError: Expected object of scalar type Long but got Float": "Integers and",
    "RuntimeError: \"addmm_impl_cpu_\" not implemented for 'Half'": "The model is in half",
    "RuntimeError: \"triu_tril_cuda\" not implemented for 'BFloat16'": "This op has no",
    "RuntimeError: Unsupported dtype BFloat16": "This op has no",
    "cuFFT only supports dimensions whose sizes are powers of two": "This op has no",
    "\"nll_loss_forward_cuda_kernel_2d_index\" not implemented for 'Int'": "The labels or ids",
    "RuntimeError: gather(): Expected dtype int64 for index": "The labels or ids",
    "\"softmax_lastdim_kernel_impl\" not implemented for 'Long'": "Targets, masks or images",
    "RuntimeError: invalid dtype for bias - should match query's dtype": "The mask is",
    "RuntimeError: \"bitwise_and_cuda\" not implemented for 'Float'": "The mask is",
    "ValueError: wanted torch.bfloat16 for x, got torch.float32": "Some weights are float32",
    "RuntimeError: gate and up have different dtypes": "Some weights are float32",
    'Traceback (most recent call last):\n  File "a.py", line 3, in f\n'
    "    assert q.dtype == k.dtype\nAssertionError": "Some weights are float32",
    "momentum.lerp_(grad)\n"
    + PRODUCT.format("float", "c10::BFloat16"): "The optimizer's state",
    "torch/_library/autograd.py\n" + PRODUCT.format("float", "c10::Half"): "Under autocast",
}
