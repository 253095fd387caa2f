"""However a patched or checkpointed model is copied, the copy computes with its own weights."""

import copy
import gc
import inspect
import pickle
import weakref
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import badgrad
from patched_models import make_batch, node_names, stock_model
from support import DEVICE

accelerate = pytest.importorskip("accelerate")

CHANGES = {
    "patch": badgrad.patch,
    "checkpoint": lambda model: badgrad.checkpoint_blocks(model, "full"),
    "both, on one module": lambda model: badgrad.checkpoint_blocks(
        badgrad.patch(model), "selective", block_type=type(model.model.layers[0].mlp)
    ),
}
each_change = pytest.mark.parametrize("change", CHANGES)


@pytest.fixture
def accelerator():
    accelerate.state.AcceleratorState._reset_state(True)
    yield accelerate.Accelerator(mixed_precision="bf16", cpu=DEVICE == "cpu")
    accelerate.state.AcceleratorState._reset_state(True)


def replicate(module):
    """What `nn.DataParallel` does for each card, but with weights that are leaves."""
    replica = module._replicate_for_data_parallel()
    for name, child in module.named_children():
        setattr(replica, name, replicate(child))
    for name, weight in module._parameters.items():
        setattr(replica, name, None if weight is None else weight.detach().clone())
        if weight is not None:
            getattr(replica, name).requires_grad_()
    return replica


def assert_stands_alone(twin, original):
    before = twin(**make_batch()).loss.detach()
    for weight in original.parameters():
        weight.detach().mul_(2)
    loss = twin(**make_batch()).loss
    loss.backward()
    assert_close(loss, before)
    assert all(weight.grad is None for weight in original.parameters())
    return loss


@each_change
@pytest.mark.parametrize("clone", [copy.deepcopy, replicate])
def test_a_copy_made_after_mixed_precision_was_set_up(change, clone, accelerator):
    model = CHANGES[change](stock_model())
    signature = inspect.signature(model.forward)
    for module in model, model.model.layers[0], model.model.layers[1].mlp:
        if "forward" in vars(module):
            accelerator.prepare_model(module)
    assert inspect.signature(model.forward) == signature
    loss = assert_stands_alone(clone(model), model)
    assert ("HeadLoss" in node_names(loss)) == (change != "checkpoint")


@each_change
def test_a_copy_does_not_keep_the_original_alive(change, accelerator):
    model = accelerator.prepare_model(CHANGES[change](stock_model()))
    accelerator.prepare_model(model.model.layers[0])
    twin, weights = copy.deepcopy(model), [weakref.ref(p) for p in model.parameters()]
    accelerator.free_memory()
    del model
    gc.collect()
    assert not any(weight() is not None for weight in weights)
    assert twin(**make_batch()).loss.isfinite()


@pytest.mark.parametrize("unwrap", [False, True])
def test_a_pickle_made_after_mixed_precision_keeps_the_patch(accelerator, unwrap):
    model = accelerator.prepare_model(badgrad.patch(stock_model()))
    model = accelerator.unwrap_model(model, keep_fp32_wrapper=not unwrap)
    twin = pickle.loads(pickle.dumps(model))
    assert "HeadLoss" in node_names(assert_stands_alone(twin, model))


@each_change
@pytest.mark.parametrize(
    "first", [lambda m: m, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_a_replica(change, first):
    model = first(CHANGES[change](stock_model()))
    replica = replicate(model)
    loss = assert_stands_alone(replica, model)
    assert_close(loss, stock_model()(**make_batch()).loss)
    assert replica.model.layers[0].mlp.down_proj.weight.grad is not None


def test_a_replica_of_a_model_that_an_earlier_release_pickled():
    path = Path(__file__).parents[1] / "released/stored/patched.pt"
    model = torch.load(path, weights_only=False).to(DEVICE)
    ids = make_batch()["input_ids"] % 64
    replicate(model)(input_ids=ids, labels=ids).loss.backward()
    assert all(weight.grad is None for weight in model.parameters())


def test_undoing_the_checkpoints_leaves_nothing_behind():
    model = stock_model()
    before = [set(vars(module)) for module in model.modules()]
    badgrad.checkpoint_blocks(badgrad.checkpoint_blocks(model), "none")
    assert [set(vars(module)) for module in model.modules()] == before
