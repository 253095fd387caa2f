"""The default estimate is for a card, on a machine with one or without."""

import json
import warnings
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from badgrad import checkpoint_blocks, estimate_memory
from badgrad.chapters.selective_checkpoint_oom.training import train
from badgrad.estimator import card_rules
from badgrad.measure.fakes import autocast_only_on
from badgrad.measure.memory import peak_allocated
from badgrad.reader.llama3 import Llama, Shape, next_token_loss
from support import run_python

HALF, FLOAT = torch.bfloat16, torch.float32


def total(model, x):
    return model(x).sum()


def after_forward(estimate):
    """The activations that the first backward starts with."""
    return next(m for m in estimate.timeline if m.phase == "backward").allocated["activations"]


@pytest.mark.parametrize("device", [None, "cuda", torch.device("cuda", 0)])
@pytest.mark.parametrize("optimizer", [torch.optim.AdamW, torch.optim.RMSprop])
def test_an_optimizer_updates_all_tensors_at_once(optimizer, device):
    def peak(device, **options):
        model = nn.Sequential(*(nn.Linear(256, 256) for _ in range(8)))
        options = {"optimizer": partial(optimizer, **options), "device": device}
        return estimate_memory(model, torch.zeros(1, 256), loss_fn=total, **options).peak

    assert peak(device) == peak(device, foreach=True) > 1.1 * peak(device, foreach=False)
    assert peak("cpu") == peak("cpu", foreach=False)


def test_an_optimizer_that_cannot_update_all_at_once_is_not_made_to():
    def optimizer(parameters):
        return torch.optim.AdamW(parameters, lr=torch.tensor(0.1))

    estimate_memory(nn.Linear(4, 4), torch.zeros(1, 4), loss_fn=total, optimizer=optimizer)


def without_autocast(y):
    with torch.autocast("cuda", enabled=False):
        return y.float() @ y.float().T


@pytest.mark.parametrize(
    ("op", "on_a_card", "on_the_cpu"),
    [
        (lambda y: y.softmax(1), FLOAT, HALF),
        (lambda y: y.softmax(1, dtype=HALF), HALF, HALF),
        (lambda y: F.layer_norm(y, [8]), FLOAT, HALF),
        (lambda y: y**2, FLOAT, HALF),
        (lambda y: 2**y, FLOAT, HALF),
        (torch.exp, FLOAT, HALF),
        (torch.sum, FLOAT, HALF),
        (lambda y: y.cumsum(0), FLOAT, HALF),
        (lambda y: F.interpolate(y[None], scale_factor=2), FLOAT, HALF),
        (lambda y: y.double().exp(), torch.float64, torch.float64),
        (lambda y: torch.einsum("ab,ab->ab", y.float(), y), HALF, FLOAT),
        (lambda y: torch.addcmul(y, y, y), HALF, HALF),
        (lambda y: torch.dot(y[0], y[0].float()), FLOAT, None),
        (lambda y: F.pad(y[None], (1, 1), "reflect"), HALF, FLOAT),
        (without_autocast, FLOAT, HALF),
    ],
)
def test_autocast_follows_the_lists_of_the_device(op, on_a_card, on_the_cpu):
    def dtype_on(device):
        def loss_fn(model, x):
            results.append(op(model(x)))
            return results[-1].sum()

        results, options = [], {"mixed_precision": HALF, "device": device}
        estimate_memory(nn.Linear(8, 8), torch.zeros(8, 8), loss_fn=loss_fn, **options)
        return results[0].dtype

    assert dtype_on(None) == on_a_card
    assert on_the_cpu is None or dtype_on("cpu") == on_the_cpu


def test_a_loss_fn_may_turn_on_cudas_autocast_itself():
    def loss_fn(model, x):
        with torch.autocast("cuda", HALF):
            assert model(x).dtype == HALF and torch.is_autocast_enabled()
            return total(model, x)

    estimate_memory(nn.Linear(8, 8), torch.zeros(8, 8), loss_fn=loss_fn)


def test_a_recomputation_follows_the_same_rules():
    """Checkpointing raises if it does not."""
    layer = partial(nn.TransformerEncoderLayer, 32, 2, 64, batch_first=True, norm_first=True)
    model = checkpoint_blocks(nn.Sequential(layer(), layer()), "selective")
    estimate_memory(model, torch.zeros(2, 16, 32), loss_fn=total, mixed_precision=HALF)


def keeps_the_scores(dtype, width=16, key_heads=4, masked=False, dropout=0.0):
    """Whether attention keeps as much as a matrix of scores for each head."""
    length = 1024

    def loss_fn(model, x):
        query = model(x)
        key = query[:, :key_heads]
        mask = x.new_ones(length, length, dtype=torch.bool) if masked else None
        options = {"dropout_p": dropout, "enable_gqa": key_heads < 4}
        return F.scaled_dot_product_attention(query, key, key, mask, **options).sum()

    model, x = nn.Linear(1, width, dtype=dtype), torch.zeros(1, 4, length, 1, dtype=dtype)
    return after_forward(estimate_memory(model, x, loss_fn=loss_fn)) > 4 * length**2 * 4


@pytest.mark.skipif(torch.cuda.is_available(), reason="a card has rules of its own")
@pytest.mark.parametrize(
    ("dtype", "options", "unfused"),
    [
        (FLOAT, {}, False),
        (FLOAT, {"masked": True, "dropout": 0.1}, False),
        (FLOAT, {"key_heads": 2}, True),
        (FLOAT, {"width": 18}, True),
        (torch.float64, {}, True),
        (HALF, {"key_heads": 2, "dropout": 0.1}, False),
        (HALF, {"key_heads": 2, "masked": True}, True),
        (HALF, {"key_heads": 2, "width": 264}, True),
        (HALF, {"width": 18}, False),
        (HALF, {"width": 20, "masked": True}, True),
    ],
)
def test_attention_is_fused_only_where_a_card_fuses_it(dtype, options, unfused):
    assert keeps_the_scores(dtype, **options) == unfused


def test_attention_obeys_a_choice_of_kernel():
    with sdpa_kernel(SDPBackend.MATH):
        assert keeps_the_scores(HALF)


@pytest.mark.parametrize("extra", ["attention_mask", "position_ids"])
def test_a_batch_that_may_need_a_mask_is_estimated_no_lower_than_one_without(extra):
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(
        vocab_size=64, hidden_size=64, intermediate_size=64, num_hidden_layers=2,
        num_attention_heads=8, num_key_value_heads=2, use_cache=False,
    )  # fmt: skip
    model, ids = transformers.LlamaForCausalLM(config), torch.ones(1, 512).long()
    batch = {"input_ids": ids, "labels": ids}
    assert (
        estimate_memory(model, batch | {extra: ids}).peak >= estimate_memory(model, batch).peak
    )


def test_dropout_keeps_a_byte_for_each_element():
    model = nn.Sequential(nn.Linear(1, 1024), nn.Dropout())
    estimate = estimate_memory(model, torch.zeros(1024, 1), loss_fn=total)
    assert after_forward(estimate) == pytest.approx(2**20, rel=0.02)


def test_softmax_takes_a_further_copy_in_backward():
    model, x = nn.Sequential(nn.Linear(1, 1024), nn.Softmax(1)), torch.zeros(1024, 1)
    card, cpu = (estimate_memory(model, x, loss_fn=total, device=d).peak for d in (None, "cpu"))
    assert card - cpu == pytest.approx(4 * 2**20, rel=0.01)


def test_a_small_tensor_takes_a_whole_block():
    estimate = estimate_memory(nn.Linear(3, 3), torch.zeros(1, 3), loss_fn=total)
    assert estimate.breakdown["parameters"] == 2 * 512


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_recurrent_layer_is_refused_since_cudnn_hides_what_it_keeps(layer):
    with pytest.raises(RuntimeError, match="cannot estimate an LSTM or other RNN"):
        estimate_memory(layer(8, 8), torch.zeros(4, 2, 8), loss_fn=lambda m, x: m(x)[0].sum())


def test_the_cpu_gets_its_own_rules_back_even_after_an_error():
    def behaviour():
        torch.manual_seed(0)
        x = torch.randn(1, 2, 4, 8)
        with torch.autocast("cpu", HALF):
            y = F.scaled_dot_product_attention(x, x, x)
            flags = torch.is_autocast_enabled("cuda"), torch.cuda.is_bf16_supported
            return flags, [y.exp(), F.dropout(y), F.pad(y[0], (1, 1), "reflect")]

    flags, results = behaviour()
    with warnings.catch_warnings(action="error"), pytest.raises(ZeroDivisionError):
        estimate_memory(nn.Linear(4, 4), torch.zeros(4), loss_fn=lambda *_: 1 / 0)
    assert behaviour()[0] == flags
    torch.testing.assert_close(behaviour()[1], results, rtol=0, atol=0)


def test_the_named_ops_are_still_among_cudas_autocast_rules():
    ops = autocast_only_on("AutocastCUDA", "AutocastCPU")
    names = {op.overloadpacket.__name__ for op in ops}
    assert names > card_rules.IN_HALF | card_rules.IN_WIDEST_INPUT


def encoder():
    layer = partial(nn.TransformerEncoderLayer, 1024, 16, 4096, batch_first=True)
    return nn.Sequential(*(layer() for _ in range(4)))


def llama():
    return Llama(Shape(4, 1024, 16, 4, 3584, 8192), 1024)


def features(length):
    return torch.zeros(4, length, 1024)


# A model, its batch, its loss and autocast's dtype.
RUNS = {
    "optimizer": (encoder, partial(features, 8), total, None),
    "dropout": (encoder, partial(features, 1024), total, torch.float16),
    "float64": (lambda: encoder().double(), lambda: features(512).double(), total, None),
    "llama": (llama, lambda: torch.zeros(4, 1024).long(), next_token_loss, torch.float16),
}


def estimate_run(name):
    build, make_batch, loss_fn, dtype = RUNS[name]
    return estimate_memory(build, make_batch(), loss_fn=loss_fn, mixed_precision=dtype).peak


@pytest.mark.gpu
def test_an_estimate_made_with_the_card_hidden_agrees_with_the_cards_allocator():
    def run(build, make_batch, loss_fn, dtype):
        train(build().cuda(), make_batch().cuda(), loss_fn, autocast=dtype)

    code = f"""
import json, runpy, torch
assert not torch.cuda.is_available()
tests = runpy.run_path({__file__!r})
print(json.dumps({{name: tests["estimate_run"](name) for name in tests["RUNS"]}}))
"""
    hidden = json.loads(run_python(code, CUDA_VISIBLE_DEVICES=""))
    real = {name: peak_allocated(partial(run, *RUNS[name]), "cuda") for name in RUNS}
    assert hidden == pytest.approx(real, rel=0.05)
    assert hidden == pytest.approx({name: estimate_run(name) for name in RUNS}, rel=0.02)
