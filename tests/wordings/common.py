"""The commonest messages of PyTorch, from several files of the catalogue."""

import traceback
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn, ones
from torch.distributed.elastic.multiprocessing.errors import ProcessFailure
from torch.utils import checkpoint as ckpt

from badgrad.reader.op_dtypes import fake_autocast


def leaf(*shape):
    return ones(shape or (2, 2), requires_grad=True)


def overwritten():
    leaf().exp().add_(1).sum().backward()


def twice(loss):
    loss.backward(retain_graph=False)
    loss.backward()


def selective_twice():
    def contexts():
        return ckpt.create_selective_checkpoint_contexts([torch.ops.aten.mm.default])

    run = ckpt.checkpoint(
        lambda x: (x @ x).sin(), leaf(), use_reentrant=False, context_fn=contexts
    )
    run.sum().backward(retain_graph=True)
    run.sum().backward()


def from_inference():
    with torch.inference_mode():
        cached = ones(2, 2)
    return cached * leaf()


def anomaly():
    with torch.autograd.detect_anomaly():
        (leaf() * 0).sqrt().mul(0).sum().backward()


def clipped():
    weight = leaf()
    weight.grad = ones(2, 2) * torch.nan
    nn.utils.clip_grad_norm_(weight, 1, error_if_nonfinite=True)


def sgd(*groups):
    return torch.optim.SGD([{"params": [leaf() for _ in range(n)]} for n in groups], lr=1)


def scaled(*calls, dtype=torch.float32, stale=False):
    weight, scaler = leaf().to(dtype).detach().requires_grad_(), torch.amp.GradScaler("cpu")
    optimizer = sgd(1) if stale else torch.optim.SGD([weight], lr=1)
    scaler.scale(weight.sum()).backward()
    for call in calls:
        getattr(scaler, call)(*([] if call == "update" else [optimizer]))


def mixed_states():
    weight = leaf()
    optimizer, weight.grad = torch.optim.Adam([weight], foreach=True), ones(2, 2)
    optimizer.step()
    optimizer.state[weight]["exp_avg"] = ones(2, 2, device="meta")
    optimizer.step()


def recomputed(first, second, reentrant=False):
    paths = [second, first]
    with ckpt.set_checkpoint_early_stop(False):
        output = ckpt.checkpoint(lambda x: paths.pop()(x), leaf(), use_reentrant=reentrant)
    output.sum().backward()


def compiled(function, *args):
    torch.compiler.reset()
    torch.compile(function, fullgraph=True, backend="eager")(*args or [leaf()])


def side_effect():
    seen = []
    compiled(
        lambda x: ckpt.checkpoint(lambda y: seen.append(y) or y * 2, x, use_reentrant=False)
    )


def without_fake():
    @torch.library.custom_op("wordings::opaque", mutates_args=())
    def opaque(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    compiled(lambda x: opaque(x))


def without_meta():
    with torch.library._scoped_library("wordings_raw", "DEF") as library:
        library.define("raw(Tensor x) -> Tensor")
        library.impl("raw", torch.clone, "CPU")
        compiled(lambda x: torch.ops.wordings_raw.raw(x), ones(2))


def fake_pointer():
    torch.export.export(
        type("Raw", (nn.Module,), {"forward": lambda _, x: x.data_ptr()})(), (ones(2),)
    )


def unguardable():
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        body = {"forward": lambda _, x: x if x.item() > 0 else -x}
        torch.export.export(type("Branch", (nn.Module,), body)(), (torch.tensor(1),))


def without_compiler():
    from torch._inductor.cpp_builder import cpp_compiler_search

    cpp_compiler_search(("no-such-compiler",))


def recompiled():
    from torch._dynamo.convert_frame import log

    torch.compiler.reset()
    function = torch.compile(lambda x, name: x + len(name), backend="eager")
    with pytest.MonkeyPatch.context() as patch, torch._dynamo.config.patch(recompile_limit=1):
        patch.setattr(
            log, "warning", lambda text, *args: warnings.warn(text % args, stacklevel=1)
        )
        function(ones(1), "a"), function(ones(1), "bb")


def freed():
    tensor = ones(2, 2)
    tensor.untyped_storage().resize_(0)
    return tensor


def killed():
    raise RuntimeError(ProcessFailure(0, pid=1, exitcode=-9, error_file="absent").message)


def packed():
    from transformers.models.qwen3_next.modeling_qwen3_next import causal_conv1d_fn

    causal_conv1d_fn(ones(1, 2, 4), ones(2, 2), seq_idx=torch.tensor([[0, 0, 1, 1]]))


def unsafe_to_autocast():
    with fake_autocast("cuda", torch.bfloat16):
        F.binary_cross_entropy(ones(4, device="cuda"), ones(4, device="cuda"))


half, wide = ones(2, 2).half(), ones(1, 1, 2, 2)
# The start of a wording, and what raises it.
RAISED = {
    "one of the variables": overwritten,
    "is at version": overwritten,
    "a leaf Variable": lambda: leaf().add_(1),
    "is a view and": lambda: (leaf() * 2).unbind()[0].add_(1),
    "Trying to backward through": lambda: twice(leaf().exp().sum()),
    "Specify retain_graph": lambda: twice(leaf().exp().sum()),
    "Trying to backward an extra": selective_twice,
    "element 0": lambda: ones(()).backward(),
    "none of output": lambda: recomputed(torch.sin, torch.Tensor.detach, reentrant=True),
    "Inference tensors cannot be saved": from_inference,
    "grad can be": lambda: leaf().exp().backward(),
    "expected m1": lambda: half @ ones(2, 2),
    "mat1 and mat2 must": lambda: torch.addmm(ones(2), half, ones(2, 2)),
    "self and mat2": lambda: torch.addmm(half, ones(2, 2), ones(2, 2)),
    "expected scalar type": lambda: torch.bmm(half[None], ones(1, 2, 2)),
    "Found dtype": lambda: F.binary_cross_entropy(ones(2), ones(2).double()),
    "Input type (...) and weight": lambda: F.conv2d(ones(2, 1, 8, 8), ones(1, 1, 3, 3).half()),
    "Input type (...) and bias": lambda: F.conv2d(wide, wide, ones(1).double()),
    "Expected query": lambda: F.scaled_dot_product_attention(wide, wide.half(), wide),
    "Index put": lambda: ones(2, 2).index_put_((torch.tensor([0, 1]),), half),
    "view size": lambda: ones(2, 3).T.view(6),
    "The size of tensor": lambda: ones(2) + ones(3),
    "The expanded size": lambda: ones(2).expand(3),
    "mat1 and mat2 shapes": lambda: ones(2, 3) @ ones(2, 3),
    "is invalid for input": lambda: ones(2).view(3),
    "Tensors of the same index": mixed_states,
    "torch.nn.functional.binary": unsafe_to_autocast,
    "Cannot copy out": lambda: ones(2, device="meta").cpu(),
    "Tensor on device meta": lambda: ones(2) * ones(2, device="meta"),
    "Tensor on device ...": lambda: ones(2).masked_fill(ones(2, device="meta") == 0, 5),
    "index out of range": lambda: F.embedding(torch.tensor([2]), ones(2, 2)),
    "Function '...'": anomaly,
    "for gradients from": clipped,
    "probability tensor": lambda: torch.multinomial(ones(2) * torch.nan, 1),
    "value cannot be converted to type c10::H": lambda: half.masked_fill(half > 0, -1e9),
    "Attempting to unscale": lambda: scaled("step", dtype=torch.float16),
    "unscale_() has": lambda: scaled("unscale_", "unscale_"),
    "unscale_() is": lambda: scaled("step", "unscale_"),
    "step() has": lambda: scaled("step", "step"),
    "No inf checks were recorded for": lambda: scaled("step", stale=True),
    "No inf checks were recorded prior": lambda: scaled("update"),
    "param 'initial_lr'": lambda: torch.optim.lr_scheduler.StepLR(sgd(1), 1, last_epoch=3),
    "loaded state dict contains": lambda: sgd(1).load_state_dict(sgd(2).state_dict()),
    "loaded state dict has": lambda: sgd(1).load_state_dict(sgd(1, 1).state_dict()),
    "The source state dict": lambda: torch.amp.GradScaler("cpu").load_state_dict({}),
    "Detected call": lambda: torch.optim.lr_scheduler.StepLR(sgd(1), 1).step(),
    "can't keep packed": packed,
    "None of the inputs": lambda: ckpt.checkpoint(torch.sin, ones(2), use_reentrant=True),
    "A different number": lambda: recomputed(lambda x: x.sin().sin(), torch.sin),
    "trying to save more": lambda: recomputed(torch.sin, lambda x: x.sin().sin()),
    "Recomputed values": lambda: recomputed(torch.sin, lambda x: x[:1].sin()),
    "HOP: Unsafe": side_effect,
    "torch.utils.checkpoint is incompatible": lambda: torch.autograd.grad(
        ckpt.checkpoint(torch.sum, x := leaf(), use_reentrant=True), x
    ),
    "RuntimeError: 'weight'": lambda: F.embedding(torch.tensor([0]), ones(4)),
    "size mismatch, got": lambda: ones(2, 2) @ ones(3),
    "are out of bounds": lambda: freed().as_strided((2, 2), (1, 2)),
    "The tensor has a non-zero": lambda: F.layer_norm(ones(2, 2), (2, 2), freed()),
    "mat2 must be": lambda: torch.addmm(ones(2), ones(2, 2), ones(2)),
    "weight should have": lambda: F.conv2d(wide, ones(4)),
    "Operator does not support": without_meta,
    "Cannot access data pointer": fake_pointer,
    "There was no fake impl": without_fake,
    "Attempted to call function marked": lambda: compiled(lambda x: traceback.format_stack()),
    "Data-dependent branching": lambda: compiled(lambda x: x if x.sum() > 0 else -x),
    "Could not guard": unguardable,
    "No working C++": without_compiler,
    "torch._dynamo hit config.recompile": recompiled,
    "Signal 9": killed,
    "DefaultCPUAllocator: can't": lambda: torch.empty(2**60, dtype=torch.uint8),
}
ELSEWHERE = {
    "only CUDA raises it": [
        "expected mat1",
        "Expected all tensors",
        "Assertion `srcIndex",
        "device-side",
        "an illegal memory",
        "int32 overflow",
        "FlashAttention only",
        "Query/Key/Value should",
        "value cannot be converted to type at",
        '"_amp_foreach',
        "Watchdog",
        "Some NCCL",
        "remote process",
        "NCCL communicator",
        "CUDA out of",
        "Failed to find C",
    ],
    "only an older torch, or Windows, has it": [
        "Mutating a variable",
        "Checkpointing is not",
        "cannot import name",
        "`FlatParameter`",
        "assert not torch._C",
        "Dynamic control flow",
        "torch._dynamo hit config.cache",
        "DefaultCPUAllocator: not",
    ],
    "a trainer or an extension that is not installed prints it": [
        "Expected input.is_contiguous",
        "input must be a contiguous",
        "must have contiguous",
        "Attention mask should",
        "loss=nan",
        "Loss is nan",
        "found NaN",
        "gradients are Nan",
        "Current loss scale",
        "Minimum loss scale",
        "OVERFLOW!",
        "Gradient overflow",
        "overflow detected",
        "It looks like your Lightning",
    ],
}
LOGS = {}
