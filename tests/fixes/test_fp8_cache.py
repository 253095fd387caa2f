"""Any write to a weight is seen. Inside `reuse_weight_casts`, each value is cast once."""

import copy
import gc
import io
import weakref
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from badgrad import Fp8Linear
from badgrad.fixes import fp8_cache
from support import DEVICE


@pytest.fixture
def layer():
    return Fp8Linear(32, 16, bias=False, device=DEVICE)


@pytest.fixture
def x():
    return torch.randn(5, 32, device=DEVICE, requires_grad=True)


@pytest.fixture
def casts(monkeypatch):
    """A weak reference to each cast of a weight."""
    made, real = [], fp8_cache.fp8_cast

    def cast(*args):
        result = real(*args)
        made.append(weakref.ref(result[0]))
        return result

    monkeypatch.setattr(fp8_cache, "fp8_cast", cast)
    return made


@pytest.fixture
def reusing():
    with Fp8Linear.reuse_weight_casts():
        yield


def is_fresh(layer, x):
    new = Fp8Linear(32, 16, bias=False, device=DEVICE)
    new.weight = nn.Parameter(layer.weight.detach().clone())
    x = x.to(layer.weight.dtype)
    return torch.equal(layer(x), new(x))


def stepping(optimizer, **options):
    return lambda layer: optimizer(layer.parameters(), lr=0.1, **options).step()


def loading(assign):
    def load(layer):
        layer.load_state_dict({"weight": torch.randn_like(layer.weight)}, assign=assign)

    return load


def step_master_weights(layer):
    master = nn.Parameter(layer.weight.detach().clone())
    master.grad = layer.weight.grad
    torch.optim.SGD([master], lr=0.1).step()
    layer.weight.data.copy_(master)


CHANGES = {
    "SGD": stepping(torch.optim.SGD),
    "foreach AdamW": stepping(torch.optim.AdamW, foreach=True),
    "fused AdamW": stepping(torch.optim.AdamW, fused=True),
    "fused SGD": stepping(torch.optim.SGD, fused=True),
    "master weights": step_master_weights,
    "load": loading(assign=False),
    "load, assigning": loading(assign=True),
    "to": lambda layer: layer.to(torch.bfloat16),
    "to and back": lambda layer: layer.to(torch.bfloat16).float(),
    "init": lambda layer: layer.reset_parameters(),
    "in place": lambda layer: layer.weight.detach()[0].add_(1),
    "new data": lambda layer: setattr(layer.weight, "data", layer.weight.data + 1),
}


# No counter or hook tells of these.
UNSEEN = {
    "through data": lambda layer: layer.weight.data.add_(1),
    "through the storage": lambda layer: layer.weight.untyped_storage().fill_(60),
}


@pytest.mark.parametrize("change", CHANGES | UNSEEN)
def test_never_stale(layer, x, change):
    with Fp8Linear.reuse_weight_casts():  # One that has ended leaves nothing behind.
        layer(x)
    before = layer(x)
    before.sum().backward()
    (CHANGES | UNSEEN)[change](layer)
    assert not torch.equal(layer(x.to(layer.weight.dtype)).float(), before)
    assert is_fresh(layer, x)


def test_a_merged_lora_is_seen(x):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(target_modules=["0"], init_lora_weights=False)
    model = peft.get_peft_model(nn.Sequential(Fp8Linear(32, 16, False, DEVICE)), config)
    model(x)
    assert is_fresh(model.merge_and_unload()[0], x)


@pytest.mark.parametrize("change", CHANGES)
def test_ordinary_changes_are_seen_even_while_reusing(layer, x, change, reusing):
    before = layer(x)
    before.sum().backward()
    CHANGES[change](layer)
    assert not torch.equal(layer(x.to(layer.weight.dtype)).float(), before)
    assert is_fresh(layer, x)


def test_never_stale_after_a_closure(layer, x, reusing):
    optimizer = torch.optim.AdamW(layer.parameters(), lr=0.1, fused=True)
    optimizer.step(lambda: layer(x).sum().backward())
    assert is_fresh(layer, x)


def test_never_stale_after_a_compiled_step(layer, x, reusing):
    optimizer = torch.optim.AdamW(layer.parameters(), lr=0.1, fused=True)
    step = torch.compile(optimizer.step, backend="eager")
    for _ in range(3):
        layer(x).sum().backward()
        step()
        assert is_fresh(layer, x)


def test_the_block_drops_its_casts_and_its_hook_even_after_an_error(layer, x, casts):
    from torch.optim.optimizer import _global_optimizer_post_hooks as hooks

    before = dict(hooks)
    with pytest.raises(KeyError), Fp8Linear.reuse_weight_casts():
        layer(x), layer(x)
        assert len(casts) == 1 and casts[0]() is not None
        raise KeyError
    assert casts[0]() is None and hooks == before


@pytest.mark.parametrize("kept", [[], [torch.ops.badgrad.fp8_cached_cast.default]])
def test_a_selective_checkpoint_may_be_recomputed_after_the_block(layer, x, kept):
    expected = torch.autograd.grad(layer(x).sum(), [x, layer.weight])
    contexts = partial(create_selective_checkpoint_contexts, kept)
    with Fp8Linear.reuse_weight_casts():
        y = checkpoint(layer, x, use_reentrant=False, context_fn=contexts)
    assert all(map(torch.equal, torch.autograd.grad(y.sum(), [x, layer.weight]), expected))


@pytest.mark.parametrize("reentrant", [True, False])
def test_one_cast_for_each_step(layer, x, casts, reentrant, reusing):
    optimizer = torch.optim.AdamW(layer.parameters(), fused=True)
    for step in range(1, 4):
        for y in [checkpoint(layer, x, use_reentrant=reentrant) for _ in range(4)]:
            y.sum().backward()
        optimizer.step()
        assert len(casts) == step


def test_weights_in_one_flat_buffer_are_told_apart(x, casts, reusing):
    layers = [Fp8Linear(32, 16, bias=False) for _ in range(2)]
    for layer, part in zip(layers, torch.randn(2, 16, 32, device=DEVICE), strict=True):
        layer.weight = nn.Parameter(part)
    outputs = [layer(x) for layer in 2 * layers]
    assert len(casts) == 2 and not torch.equal(*outputs[:2])
    assert all(is_fresh(layer, x) for layer in layers)


def test_a_parametrized_weight(layer, x, reusing):
    nn.utils.parametrizations.weight_norm(layer)
    layer(x)
    layer.parametrizations.weight.original0.detach().mul_(2)
    assert is_fresh(layer, x)


def test_inference_mode_then_training(layer, x, reusing):
    with torch.inference_mode():
        expected = layer(x)
        assert torch.equal(copy.deepcopy(layer)(x), expected)
    y = layer(x)
    y.sum().backward()
    assert torch.equal(y, expected) and x.grad.any()


def test_a_cast_is_freed_with_the_memory_of_its_weight(layer, x, casts, reusing):
    layer(x)
    assert casts[0]() is not None
    layer.half()
    gc.collect()
    assert casts[0]() is None


def test_a_pickled_layer_follows_its_own_weight(layer, x):
    layer(x)
    torch.save(layer, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    loaded.weight.data.add_(1)
    assert is_fresh(loaded, x) and is_fresh(layer, x)
