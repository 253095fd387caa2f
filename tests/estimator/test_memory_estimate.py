"""estimate_memory, against the allocator's own count of real runs."""

import copy
import gc
import json
import sys
import traceback
from collections import UserDict
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

import badgrad
from badgrad import checkpoint_blocks
from badgrad.chapters.selective_checkpoint_oom.training import train
from badgrad.estimator.memory_estimate import choose_device, model_output
from badgrad.estimator.simulation import fake_ranks
from badgrad.measure.memory import gpu_memory_cap, peak_allocated
from badgrad.reader.llama3 import Llama, Shape, next_token_loss
from process_groups import one_rank
from support import DEVICE, run_python

# Larger on a GPU, whose allocator may round a tensor up by 1 MiB.
SCALE = 8 if DEVICE == "cuda" else 1
SMALL = Shape(2, 128 * SCALE, 4 * SCALE, 2 * SCALE, 448 * SCALE, 512 * SCALE)
LENGTH = 128 * SCALE
# The real runs are on this machine's device, so the estimates must be for it too.
estimate_memory = partial(badgrad.estimate_memory, device=DEVICE)


def llama():
    return Llama(SMALL, LENGTH)


def tokens(rows=4):
    return torch.randint(SMALL.vocabulary, (rows, LENGTH), device=DEVICE)


def mlp():
    return nn.Sequential(*(nn.Linear(256, 256, bias=False) for _ in range(2)))


def mean_output(model, x):
    return model(x).mean()


def model_loss(model, batch):
    return model(**batch).loss


def estimate_mlp(**options):
    defaults = {"model": mlp, "batch": torch.zeros(1, 256), "loss_fn": mean_output}
    return estimate_memory(**defaults | options)


def assert_matches_a_real_run(build, batch, loss_fn, optimizer=torch.optim.AdamW, dtype=None):
    estimate = estimate_memory(
        build, batch, loss_fn=loss_fn, optimizer=optimizer, mixed_precision=dtype
    )

    def run():
        train(build().to(DEVICE), copy.deepcopy(batch), loss_fn, optimizer, dtype)

    assert estimate.peak == pytest.approx(peak_allocated(run, DEVICE), rel=0.05)


@pytest.mark.parametrize(
    ("mode", "dtype"),
    [("none", None), ("selective", None), ("full", None), ("selective", torch.bfloat16)],
)
def test_llama(mode, dtype):
    assert_matches_a_real_run(
        lambda: checkpoint_blocks(llama(), mode), tokens(), next_token_loss, dtype=dtype
    )


@pytest.mark.parametrize(
    "optimizer",
    [
        torch.optim.AdamW,
        partial(torch.optim.AdamW, foreach=True),
        partial(torch.optim.AdamW, fused=True),
        partial(torch.optim.SGD, momentum=0.9),
    ],
)
def test_a_peak_set_by_the_optimizer(optimizer):
    assert_matches_a_real_run(llama, tokens(1)[:, :4], next_token_loss, optimizer)


def test_frozen_tied_and_unused_parameters():
    def build():
        model = llama()
        model.head.weight = model.embedding.weight
        model.blocks[0].requires_grad_(False)
        model.unused = nn.Linear(512, 512)
        return model

    assert_matches_a_real_run(build, tokens(1), next_token_loss)


def test_a_convolutional_network():
    def build():
        stages = [
            nn.Sequential(nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), nn.GELU()) for _ in range(12)
        ]
        return nn.Sequential(*stages)

    # On the CPU, because the size of cuDNN's workspace depends on the card.
    images = partial(torch.randn, 8, 8, 32, 32)
    estimate = estimate_memory(build, images(), loss_fn=mean_output, device="cpu")
    real = peak_allocated(lambda: train(build(), images(), mean_output), "cpu")
    assert estimate.peak == pytest.approx(real, rel=0.05)


def peak_in_a_group(run, group):
    """To destroy a group while a DDP or FSDP wrapper lives can hang, so none outlives `run`."""
    with group as mesh:
        try:
            return peak_allocated(partial(run, mesh), DEVICE)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)
            raise
        finally:
            gc.collect()


@pytest.mark.parametrize(("mode", "rows"), [("none", 4), ("full", 1)])
def test_sharded_against_real_tensors_and_a_real_sharded_optimizer(mode, rows):
    batch, options = tokens(rows), {"ranks": 4, "mixed_precision": torch.bfloat16}
    estimate = estimate_memory(
        llama, batch, loss_fn=next_token_loss, checkpointing=mode, **options
    )

    def run(mesh):
        model = checkpoint_blocks(llama(), mode)
        policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32)
        for module in (*model.blocks, model):
            reshard = module is model.blocks[0]
            fully_shard(module, mesh=mesh, mp_policy=policy, reshard_after_forward=reshard)
        train(model, batch, next_token_loss)

    real = peak_in_a_group(run, fake_ranks(4, choose_device(DEVICE)))
    assert estimate.peak == pytest.approx(real, rel=0.05)
    end = estimate.timeline[-1].allocated
    weights = sum(parameter.nbytes for parameter in llama().parameters())
    assert end["gradients"] == pytest.approx(weights / 4, rel=0.01)
    assert estimate.timeline[0].allocated["parameters"] >= weights / 4
    second = next(moment for moment in estimate.timeline if moment.step == 2).allocated
    assert second["optimizer"] == pytest.approx(weights / 2, rel=0.01)
    assert end["gathered"] == 0 < estimate.breakdown["gathered"]


@pytest.fixture
def hugging_face_llama():
    transformers = pytest.importorskip("transformers")
    sizes = {
        "vocab_size": SMALL.vocabulary,
        "hidden_size": SMALL.width,
        "intermediate_size": SMALL.hidden,
        "num_hidden_layers": 3,
        "num_attention_heads": SMALL.heads,
        "num_key_value_heads": SMALL.kv_heads,
    }
    return lambda **more: transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**sizes | more)
    )


@pytest.mark.parametrize(("mode", "padded"), [("none", 0), ("selective", 0), ("none", 1)])
def test_hugging_face(hugging_face_llama, mode, padded):
    ids = tokens(2).repeat(1, 2)
    batch = UserDict(input_ids=ids, labels=ids)
    if padded:
        batch["attention_mask"] = torch.ones_like(ids).triu()
    # For a card, grouped keys in float32 are estimated as in a batch with no padding.
    heads = {"num_key_value_heads": SMALL.heads} if padded else {}
    build = partial(hugging_face_llama, use_cache=False, **heads)
    assert_matches_a_real_run(lambda: checkpoint_blocks(build(), mode), batch, model_loss)


@pytest.mark.parametrize("mode", ["none", "full"])
def test_by_default_the_loop_keeps_the_models_output(hugging_face_llama, mode):
    def build():
        model = hugging_face_llama(use_cache=False, vocab_size=4 * SMALL.vocabulary)
        return checkpoint_blocks(model, mode)

    def run():
        model = build().to(DEVICE)
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(2):
            output = model(**batch)
            output.loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    batch = dict.fromkeys(["input_ids", "labels"], tokens(8))
    peak = estimate_memory(build, batch).peak
    assert peak == pytest.approx(peak_allocated(run, DEVICE), rel=0.03)
    assert peak > 1.05 * estimate_memory(build, batch, loss_fn=model_loss).peak


@pytest.mark.parametrize("pack", [tuple, lambda pair: {"loss": pair[0], "logits": pair[1]}])
def test_what_loss_fn_returns_beside_the_loss_is_kept(pack):
    def with_logits(model, batch):
        logits = model(batch[0])
        return pack((F.cross_entropy(logits, batch[1]), logits))

    def loss_alone(model, batch):
        return F.cross_entropy(model(batch[0]), batch[1])

    batch = torch.zeros(1024, 4), torch.zeros(1024).long()
    kept, dropped = (
        estimate_memory(nn.Linear(4, 4096), batch, loss_fn=loss_fn).peak
        for loss_fn in (with_logits, loss_alone)
    )
    assert kept - dropped == 1024 * 4096 * 4


def accumulate(model, batch, loss_fn, microbatches, dtype=None, sync_each_batch=True):
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad])
    for _ in range(2):
        for index in range(microbatches):
            if not sync_each_batch:
                model.set_requires_gradient_sync(index == microbatches - 1)
            with torch.autocast(DEVICE, dtype, enabled=dtype is not None):
                loss = loss_fn(model, batch) / microbatches
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.parametrize(
    ("options", "dtype"),
    [
        ({"accumulation": 3}, None),
        ({"ranks": 2, "shard": False}, None),
        ({"ranks": 2, "shard": False, "accumulation": 3}, torch.bfloat16),
        ({"ranks": 2, "accumulation": 3, "sync_each_batch": True}, None),
    ],
)
def test_accumulation_and_ddp(options, dtype):
    batch = tokens(1)
    estimate = partial(estimate_memory, llama, batch, loss_fn=next_token_loss)
    peak = estimate(mixed_precision=dtype, **options).peak

    def run(mesh):
        model = llama().to(DEVICE)
        if "shard" in options:
            model = nn.parallel.DistributedDataParallel(model)
        elif "ranks" in options:
            for module in (*model.blocks, model):
                fully_shard(module, mesh=mesh, reshard_after_forward=module is model.blocks[0])
        accumulate(model, batch, next_token_loss, options.get("accumulation", 1), dtype)

    # DDP's reducer needs a real group, and allocates the same for any number of ranks.
    group = one_rank() if "shard" in options else fake_ranks(2, choose_device(DEVICE))
    assert peak == pytest.approx(peak_in_a_group(run, group), rel=0.02)
    without = {"ranks": 2} if "ranks" in options and "shard" not in options else {}
    assert peak > 1.05 * estimate(mixed_precision=dtype, **without).peak


@pytest.mark.parametrize(("microbatches", "dtype"), [(2, None), (4, torch.bfloat16)])
def test_by_default_fsdp_holds_whole_gradients_until_the_last_microbatch(microbatches, dtype):
    batch = tokens(1)
    options = {"ranks": 8, "accumulation": microbatches, "mixed_precision": dtype}
    estimate = partial(estimate_memory, llama, batch, loss_fn=next_token_loss, **options)

    def run(mesh):
        model, policy = llama(), MixedPrecisionPolicy(dtype, torch.float32)
        for module in (*model.blocks, model):
            reshard = module is model.blocks[0]
            fully_shard(module, mesh=mesh, mp_policy=policy, reshard_after_forward=reshard)
        accumulate(model, batch, next_token_loss, microbatches, sync_each_batch=False)

    held = estimate()
    real = peak_in_a_group(run, fake_ranks(8, choose_device(DEVICE)))
    assert held.peak == pytest.approx(real, rel=0.03)
    assert held.peak > 1.1 * estimate(sync_each_batch=True).peak
    weights = sum(parameter.nbytes for parameter in llama().parameters())
    assert max(moment.allocated["gradients"] for moment in held.timeline) >= weights


@pytest.mark.parametrize(("patched", "lora"), [(True, False), (False, True), (True, True)])
def test_a_patched_model_and_a_lora_one(hugging_face_llama, patched, lora):
    def build():
        model = hugging_face_llama(use_cache=False, **slim)
        if lora:
            peft = pytest.importorskip("peft")
            model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))
        return badgrad.patch(model) if patched else model

    # The interpreter takes its time over each row, and the profiler over each of its copies.
    slim = {"hidden_size": 16 * SCALE**2, "intermediate_size": 56 * SCALE**2}
    ids = tokens(SCALE)[:, : LENGTH // 4]
    batch = {"input_ids": ids, "labels": ids}
    real = peak_allocated(lambda: accumulate(build().to(DEVICE), batch, model_loss, 1), DEVICE)
    estimate = estimate_memory(build, batch, loss_fn=model_loss)
    assert estimate.peak == pytest.approx(real, rel=0.03)


def test_the_estimate_sees_what_the_patch_saves(hugging_face_llama):
    model, ids = hugging_face_llama(use_cache=False), tokens(8)
    estimate = partial(estimate_memory, model, {"input_ids": ids, "labels": ids})
    stock = estimate().peak
    badgrad.patch(model)
    assert estimate().peak < 0.85 * stock


@pytest.mark.parametrize("rows", [0, 1, 4, 5, 7])
def test_the_largest_batch_is_the_last_that_really_fits(rows):
    def make_batch(size):
        return torch.zeros(size, 8192, 256)

    def real(size):
        def run():
            accumulate(mlp().to(DEVICE), make_batch(size).to(DEVICE), mean_output, 2)

        return peak_allocated(run, DEVICE) if size else 0

    card = (real(rows) + real(rows + 1)) / 2 / 2**30
    options = {"loss_fn": mean_output, "accumulation": 2, "headroom": 0.5, "device": DEVICE}
    assert badgrad.largest_batch(mlp, make_batch, 2 * card, **options) == rows


def test_hugging_face_mistakes_are_explained(hugging_face_llama):
    with pytest.raises(ValueError, match="use_cache=False"):
        estimate_memory(hugging_face_llama, {"input_ids": tokens()}, checkpointing="full")
    with pytest.raises(ValueError, match="put labels in the batch"):
        estimate_memory(hugging_face_llama, {"input_ids": tokens()})


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_llama_8b_matches_the_report_in_little_memory():
    printed = run_python("""
import json, pathlib, torch, badgrad
from badgrad.reader.llama3 import LLAMA3_8B, Llama, next_token_loss
estimate = badgrad.estimate_memory(
    lambda: Llama(LLAMA3_8B), torch.zeros(1, 8192).long(), loss_fn=next_token_loss,
    ranks=8, mixed_precision=torch.bfloat16, device="cpu",
)
held = max(m.total for m in estimate.timeline if m.phase == "forward") / 2**30
# Unlike getrusage, this does not inherit the peak of the parent process.
status = pathlib.Path("/proc/self/status").read_text()
ram = int(status.split("VmHWM:")[1].split()[0]) * 1024
print(json.dumps([held, estimate.fits(79.15), ram]))
""")
    held, fits, ram = json.loads(printed)
    assert held == pytest.approx(73.72, abs=0.05)
    assert not fits
    assert ram < 2e9


def test_the_result():
    estimate = estimate_mlp(optimizer=partial(torch.optim.AdamW, foreach=True))
    weights = 2 * 256 * 256 * 4
    expected = {"parameters": 1, "optimizer": 3, "gradients": 1}  # Two moments and a root.
    end = max((m for m in estimate.timeline if m.step == 2), key=lambda m: m.total)
    assert {
        n: round(size / weights) for n, size in end.allocated.items() if size > 4096
    } == expected
    assert sum(estimate.breakdown.values()) == estimate.peak
    rows = [line.split() for line in str(estimate).splitlines()]
    assert rows[0][0] == "MiB"
    assert ["optimizer", "1.50", "1.50"] in rows
    assert ["peak", "2.50", "2.50"] in rows

    exactly = estimate.peak / 2**30
    assert estimate.fits(exactly, headroom=0)
    assert not estimate.fits(exactly)
    with pytest.raises(ValueError, match="in GiB"):
        estimate.fits(80e9)
    with pytest.raises(ValueError, match="headroom"):
        estimate.fits(80, headroom=10)


def test_a_real_model_and_the_process_are_left_as_they_were():
    model = mlp().eval()
    model.table = torch.ones(3)
    before = copy.deepcopy(model.state_dict())
    hooks = sys.excepthook, torch.UntypedStorage.resize_
    random_state = torch.get_rng_state()
    with torch.no_grad():
        estimate_mlp(model=model, ranks=2, checkpointing="selective")
    torch.testing.assert_close(model.state_dict(), before)
    assert not model.training and "forward" not in vars(model[0])
    assert all(p.grad is None for p in model.parameters())
    assert not dist.is_initialized()
    assert hooks == (sys.excepthook, torch.UntypedStorage.resize_)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_compiled_model_is_estimated_in_eager_mode():
    assert estimate_mlp(model=torch.compile(mlp())).peak == estimate_mlp().peak


def test_the_fused_cross_entropy_can_be_estimated():
    def peak(loss):
        batch = torch.zeros(8192, 256), torch.zeros(8192).long()
        return estimate_mlp(batch=batch, loss_fn=lambda m, b: loss(m(b[0]), b[1])).peak

    assert peak(badgrad.cross_entropy) < peak(F.cross_entropy)


@pytest.mark.parametrize(
    ("loss_fn", "message"),
    [
        (lambda m, x: m(x)[m(x).nonzero()].sum(), r"aten\.nonzero.*test_memory_estimate"),
        (lambda m, x: m(x).sum() * x.max().item(), r"aten\._local_scalar_dense.*item\(\)"),
        (lambda m, x: m(x)[x > 0].sum(), r"aten\.(index|nonzero).*x > 0"),
        (lambda m, x: m(x).sum() + x.data_ptr(), "data pointer"),
    ],
)
def test_an_op_that_needs_values_is_named(loss_fn, message):
    with pytest.raises(RuntimeError, match=message):
        estimate_mlp(loss_fn=loss_fn, ranks=2)
    assert not dist.is_initialized()
    assert type(torch.zeros(1)) is torch.Tensor


def test_an_existing_process_group_is_not_disturbed():
    with fake_ranks(3, torch.device("cpu")):
        with pytest.raises(RuntimeError, match="before init_process_group"):
            estimate_mlp(ranks=2)
        assert estimate_mlp().peak > 0
        assert dist.get_world_size() == 3


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"ranks": 0}, ValueError, "ranks must be a positive integer, got 0"),
        ({"mixed_precision": "bf16"}, ValueError, "mixed_precision must be .* got 'bf16'"),
        ({"checkpointing": "op"}, ValueError, "'none', 'selective', 'full', got 'op'"),
        ({"accumulation": 0}, ValueError, "accumulation must be a positive integer, got 0"),
        ({"shard": "no"}, TypeError, "shard must be True .* got 'no'"),
        ({"sync_each_batch": "no"}, TypeError, "sync_each_batch must be .* got 'no'"),
        ({"every": 2}, ValueError, "every=2 needs checkpointing"),
        ({"device": "meta"}, ValueError, "device must be .* got 'meta'"),
        ({"model": "llama"}, TypeError, "model must be an nn.Module .* got str"),
        ({"model": nn.Tanh()}, ValueError, "a parameter that requires a gradient"),
        ({"model": nn.LazyLinear(2)}, TypeError, "plain tensors, got a Uninit"),
        ({"optimizer": torch.optim.SGD(mlp().parameters())}, TypeError, "instance of SGD"),
        ({"loss_fn": model_output}, ValueError, r"one element, got shape \(1, 256\)"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        estimate_mlp(**options)


@pytest.mark.gpu
def test_the_estimate_separates_a_real_out_of_memory_error_from_a_fit():
    def run(mode):
        train(checkpoint_blocks(Llama(deep, LENGTH), mode).cuda(), batch, next_token_loss)

    deep, batch = Shape(8, 1024, 16, 4, 3584, 4096), tokens(8)
    estimate = partial(estimate_memory, Llama(deep, LENGTH), batch, loss_fn=next_token_loss)
    cap = (estimate().peak + estimate(checkpointing="selective").peak) // 2
    with gpu_memory_cap(cap), pytest.raises(torch.OutOfMemoryError):
        run("none")
    with gpu_memory_cap(cap):
        run("selective")


@dataclass
class Batch:
    images: torch.Tensor
    extras: SimpleNamespace


def with_a_teacher(device):
    teacher = nn.Sequential(nn.Embedding(65536, 256), nn.Flatten()).requires_grad_(False)
    student = nn.Sequential(nn.Embedding(4096, 4), nn.Linear(4, 256), nn.Flatten())
    teacher, batch = teacher.to(device), torch.randint(4096, (4, 8), device=device)
    return student.to(device), batch, lambda m, x: F.mse_loss(m(x), teacher(x))


def with_a_loose_table(device):
    table = torch.randn(65536, 256, device=device)
    batch = torch.randn(4, 256, device=device)
    return mlp().to(device), batch, lambda m, x: (m(x) @ table[:8].T).mean()


def with_a_trainable_head(device):
    head, batch = nn.Linear(256, 65536, device=device), torch.randn(4, 256, device=device)
    return mlp().to(device), batch, lambda m, x: head(m(x)).mean()


def with_objects_in_the_batch(device):
    images, noise = torch.randn(2, 4096, 4096, device=device)
    batch = Batch(images, SimpleNamespace(noise=[noise]))
    return nn.Linear(4096, 16).to(device), batch, lambda m, b: m(b.images).mean()


def with_an_unregistered_module(device):
    model, batch = mlp().to(device), torch.randn(4, 256, device=device)
    model.helper = SimpleNamespace(average=nn.Linear(4096, 4096, device=device))
    return model, batch, mean_output


def with_experts(device):
    transformers = pytest.importorskip("transformers")
    config = transformers.MixtralConfig(
        vocab_size=64, hidden_size=64 * SCALE, intermediate_size=256 * SCALE, use_cache=False,
        num_hidden_layers=2, num_attention_heads=2, num_key_value_heads=2, num_local_experts=4,
    )  # fmt: skip
    ids = torch.randint(64, (4, LENGTH), device=device)
    model = transformers.MixtralForCausalLM(config).to(device)
    return model, {"input_ids": ids, "labels": ids}, model_loss


def with_the_fused_loss(device):
    head = nn.Linear(16, 2048 * SCALE, bias=False, device=device)
    batch = torch.randn(32 * SCALE**2, 16, device=device)
    head.requires_grad_(False).stem = nn.Linear(16, 16, device=device)
    target = torch.zeros(len(batch), dtype=torch.long, device=device)
    return head, batch, lambda m, x: badgrad.cross_entropy(m(m.stem(x)), target)


@pytest.mark.parametrize(
    "set_up",
    [
        with_a_teacher, with_a_loose_table, with_a_trainable_head, with_objects_in_the_batch,
        with_an_unregistered_module, with_experts, with_the_fused_loss,
    ],
)  # fmt: skip
def test_everything_that_a_step_uses_is_counted(set_up):
    model, batch, loss_fn = set_up(DEVICE)
    estimate = estimate_memory(model, batch, loss_fn=loss_fn)
    real = peak_allocated(lambda: train(*set_up(DEVICE)), DEVICE)
    assert estimate.peak == pytest.approx(real, rel=0.05)


@pytest.mark.parametrize("fails", [False, True])
def test_what_loss_fn_closes_over_is_left_as_it_was(fails):
    class Remembering(nn.BatchNorm1d):
        def forward(self, x):
            self.last, self.running_mean = x, self.running_mean + 1
            return super().forward(x)

    norm, head, scale = Remembering(256), nn.Linear(256, 4), torch.ones((), requires_grad=True)
    head.weight.grad = gradient = torch.ones(4, 256)
    state, weight = copy.deepcopy(norm.state_dict()), norm.weight

    def loss_fn(model, x):
        loss = F.linear(norm(model(x)), head.weight).mean() * scale
        return loss.backward() if fails else loss

    with pytest.raises(ValueError, match="the loss must") if fails else nullcontext():
        estimate_mlp(batch=torch.zeros(2, 256), loss_fn=loss_fn, device="cpu")
    assert head.weight.grad is gradient and (gradient == 1).all()
    assert norm.weight is weight and weight.grad is scale.grad is None
    assert not hasattr(norm, "last")
    torch.testing.assert_close(norm.state_dict(), state)


def test_a_graph_from_before_the_estimate_is_refused_and_still_works():
    source = torch.ones(256, requires_grad=True)
    computed = source.exp()
    with pytest.raises(ValueError, match="compute it inside loss_fn"):
        estimate_mlp(loss_fn=lambda m, x: (m(x) * computed).mean(), device="cpu")
    computed.sum().backward()
    assert torch.equal(source.grad, computed)


def test_an_lstm_is_refused_since_its_kernel_hides_what_it_keeps():
    with pytest.raises(RuntimeError, match="cannot estimate an LSTM"):
        estimate_memory(nn.LSTM(8, 8), torch.zeros(4, 2, 8), loss_fn=lambda m, x: m(x)[0].sum())
