"""Raise each catalogued message that a CPU can, so that a reworded one is noticed."""

import io
import os
import re
import signal
import subprocess
import sys
import time
import traceback
import warnings
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn, ones
from torch.distributed.elastic.multiprocessing.errors import ProcessFailure
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils import checkpoint as ckpt

import wordings
from badgrad.catalogue.book import Book
from badgrad.catalogue.diagnosis import diagnose
from badgrad.catalogue.errors import read_catalogue
from badgrad.catalogue.logs import tighten, wording_pattern
from badgrad.reader.op_dtypes import fake_autocast
from badgrad.reader.ranks import RankFailed, run_ranks
from support import ROOT, environment

CATALOGUE = read_catalogue(Book(ROOT))
WORDINGS = [wording for error in CATALOGUE.errors for wording in error.wordings]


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
ALONE = {
    "one of the variables": overwritten,
    "is at version": overwritten,
    "a leaf Variable": lambda: leaf().add_(1),
    "is a view and": lambda: (leaf() * 2).unbind()[0].add_(1),
    "Trying to backward through": lambda: twice(leaf().exp().sum()),
    "Specify retain_graph": lambda: twice(leaf().exp().sum()),
    "Trying to backward an extra": selective_twice,
    "element 0": lambda: ones(()).backward(),
    "none of output": lambda: recomputed(torch.sin, torch.Tensor.detach, reentrant=True),
    "Inference tensors": from_inference,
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
    "value cannot be converted to type c10": lambda: half.masked_fill(half > 0, -1e9),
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
for module in wordings.MODULES:
    ALONE |= module.RAISED
    for reason, starts in module.ELSEWHERE.items():
        ELSEWHERE.setdefault(reason, []).extend(starts)
ABORTS = "Received data size"
DYING = ["Connection closed", "Connection reset", "Unexpected bus error"]


def said_by(action):
    """The exception or the warnings, without the source lines that could quote a message."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            action()
        except Exception as error:
            return f"{type(error).__name__}: {error}\n{error.__cause__ or error.__context__}"
    return "\n".join(str(warning.message) for warning in caught)


def assert_says(start, text):
    (wording,) = [wording for wording in WORDINGS if wording.startswith(start)]
    assert re.search(wording_pattern(wording), tighten(text.encode())), f"{start}\n{text}"


@pytest.mark.parametrize("start", ALONE)
def test_one_process_raises_it(start):
    assert_says(start, said_by(ALONE[start]))


TOGETHER = [
    "Expected to have finished",
    "Parameter indices",
    "Your training graph",
    "Expected to mark",
    "Parameter at index",
    "'DistributedDataParallel'",
    "got mixed",
    "Must flatten tensors with uniform dtype",
    "Must flatten tensors with uniform `req",
    "FSDP expects",
    "DDP expects",
    "Detected mismatch",
    "failed to pass",
    "Timed out waiting ... for recv",
    "Timed out waiting ... for send",
    "DataLoader worker (pid ...",
    "DataLoader worker (pid(s)",
]


def test_two_ranks_raise_them():
    def worker(device):
        rank, cpu = dist.get_rank(), torch.device("cpu")

        def said(action):
            try:
                action()
            except Exception as error:
                return f"{error}\n{error.__cause__}"
            return ""

        def train(paths, **options):
            layers = nn.ModuleList([nn.Linear(2, 2), nn.Linear(2, 2)])
            layers.forward = lambda x, path: path(layers, x)
            model = DDP(layers, process_group=dist.new_group(), **options)
            for path in paths:
                model(ones(2, requires_grad=True), path).sum().backward()

        def first(layers, x):
            return layers[0](x)

        def both(layers, x):
            return layers[1](layers[0](x))

        def again(layers, x):
            x = layers[1](x)
            for _ in range(2):
                x = ckpt.checkpoint(first, layers, x, use_reentrant=True)
            return x

        def mixed():
            return nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2).half())

        def part_frozen():
            return nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2).requires_grad_(False))

        def mismatch():
            dist.set_debug_level(dist.DebugLevel.DETAIL)
            checked = dist.new_group()
            dist.set_debug_level(dist.DebugLevel.OFF)
            dist.all_reduce(ones(1 + rank), group=checked)

        def left_alone(wait):
            group = dist.new_group()
            text = said(lambda: rank or wait(group))
            dist.barrier()
            return text

        def load(die):
            options = {"num_workers": 1, "multiprocessing_context": "fork"}
            list(torch.utils.data.DataLoader([0], collate_fn=lambda _: die(), **options))

        brief = timedelta(seconds=0.2)
        mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
        actions = [
            lambda: train([first, first]),
            lambda: train([first, first, both, both], static_graph=True),
            lambda: train([again]),
            lambda: DDP(nn.Linear(2, 2)).generate,
            lambda: ones(2, 2) @ fully_shard(nn.Linear(2, 2), mesh=mesh).weight,
            lambda: FullyShardedDataParallel(mixed(), device_id=cpu),
            lambda: FullyShardedDataParallel(part_frozen(), device_id=cpu),
            lambda: fully_shard(mixed(), mesh=mesh)(ones(2)),
            lambda: DDP(nn.Linear(2, 2, bias=rank == 0)),
            mismatch,
            lambda: load(lambda: time.sleep(0.5) or os.kill(os.getpid(), signal.SIGKILL)),
            lambda: load(lambda: os._exit(0)),
        ]
        return [
            *map(said, actions),
            left_alone(lambda group: dist.monitored_barrier(group, timeout=brief)),
            left_alone(lambda group: dist.irecv(ones(1), 1, group).wait(brief)),
            left_alone(lambda group: dist.isend(ones(1), 1, group).wait(brief)),
        ]

    text = "\n".join(run_ranks(worker, timeout=120)[0])
    for start in TOGETHER:
        assert_says(start, text)


def test_ranks_of_different_sizes_abort():
    with pytest.raises(RankFailed) as failure:
        run_ranks(lambda device: dist.all_reduce(ones(4 + 4 * dist.get_rank())), timeout=120)
    assert_says(ABORTS, str(failure.value))


def test_dying_processes_raise_them(tmp_path):
    command = [sys.executable, ROOT / "tests/catalogue/dying_processes.py", tmp_path]
    settings = environment(GLOO_SOCKET_IFNAME="lo")
    done = subprocess.run(command, capture_output=True, text=True, env=settings, timeout=300)
    for start in DYING:
        assert_says(start, done.stderr)


def test_every_wording_is_raised_or_excused():
    starts = (
        *ALONE,
        *TOGETHER,
        *DYING,
        ABORTS,
        *(start for group in ELSEWHERE.values() for start in group),
    )
    assert [wording for wording in WORDINGS if not wording.startswith(starts)] == []
    assert [s for s in starts if not any(wording.startswith(s) for wording in WORDINGS)] == []


@pytest.mark.parametrize("module", wordings.MODULES, ids=lambda module: module.__name__)
def test_each_sign_and_pattern_leads_to_its_cause(module):
    def first_cause(log):
        findings = diagnose(CATALOGUE, [("", io.BytesIO(log.encode()))]).findings
        return next((c.cause for c in findings[0].candidates), None) if findings else None

    wrong = {
        log: cause and cause.says
        for log, wanted in module.LOGS.items()
        if not (cause := first_cause(log))
        or not (cause.chapter == wanted or cause.says.startswith(wanted))
    }
    assert wrong == {}
