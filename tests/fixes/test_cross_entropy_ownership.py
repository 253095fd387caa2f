"""Backward overwrites the logits when nothing else can see them, and only then."""

import pytest
import torch
import torch.nn.functional as F
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.utils.checkpoint import checkpoint

import badgrad
from badgrad.fixes import cross_entropy as fix
from badgrad.fixes.ownership import is_sole_owner
from support import DEVICE

SCENARIOS = {}


def scenario(*reused):
    """Register a use of the loss, and whether each of its backward launches should reuse."""
    return lambda run: SCENARIOS.setdefault(run.__name__, (run, list(reused)))[0]


@scenario(True)
def temporary(loss, x):
    loss(x @ x.T @ x).backward()


@scenario(True)
def view_of_a_temporary(loss, x):
    loss((x.view(2, 2, 8) * 2).view(-1, 8)).backward()


@scenario(True)
def transposed_and_copied(loss, x):
    logits = x.T.contiguous().T
    loss(logits).backward()
    return logits


@scenario(False)
def padded_rows(loss, x):
    loss(F.pad(x, (0, 8))[:, :8]).backward()


@scenario(False)
def saved_by_softmax(loss, x):
    loss(x.softmax(-1)).backward()


@scenario(False)
def leaf(loss, x):
    loss(x).backward()
    return x


def held_as(hold, read=lambda kept: kept):
    def run(loss, x):
        logits = x * 2
        value, kept = loss(logits), hold(logits)
        del logits
        value.backward()
        return read(kept)

    return run, [False]


SCENARIOS["held"] = held_as(lambda logits: logits)
SCENARIOS["held_as_a_view"] = held_as(lambda logits: logits.detach()[1])
SCENARIOS["held_as_data"] = held_as(lambda logits: logits.data)
SCENARIOS["held_by_dlpack"] = held_as(lambda logits: torch.from_dlpack(logits.detach()))
SCENARIOS["held_as_a_storage"] = held_as(
    torch.Tensor.untyped_storage, lambda kept: torch.empty(0, device=DEVICE).set_(kept)
)


@scenario(False)
def held_through_the_graph(loss, x):
    value = loss(x * 2, reduction="none")
    kept = getattr(value.grad_fn, "saved_tensors", [x * 2])[0]
    value.sum().backward()
    return kept


@scenario(False, True)
def second_backward(loss, x):
    value = 3 * loss(x * 2)
    value.backward(retain_graph=True)
    value.backward()


@scenario(False, True)
def two_losses(loss, x):
    logits = x * 2
    value = loss(logits) + 2 * loss(logits)
    del logits
    value.backward()


@scenario(False)
def auxiliary_loss_on_the_logits(loss, x):
    logits = x * 2
    value = logits.logsumexp(-1).square().mean() + loss(logits)
    del logits
    value.backward()


def under(hooks, produce, reused):
    def run(loss, x):
        with hooks():
            value = loss(produce(x))
        value.backward()

    return run, [reused]


def deduplicating_hooks():
    store = {}

    def pack(tensor):
        key = tensor.data_ptr(), tensor.shape, tensor.dtype
        store.setdefault(key, tensor.detach())
        return key

    return saved_tensors_hooks(pack, store.__getitem__)


def detaching_hooks():
    return saved_tensors_hooks(torch.Tensor.detach, lambda tensor: tensor)


SCENARIOS["deduplicating_hook"] = under(deduplicating_hooks, torch.tanh, False)
SCENARIOS["hook_with_tanh"] = under(detaching_hooks, torch.tanh, False)
SCENARIOS["hook_with_a_temporary"] = under(detaching_hooks, torch.neg, True)
# From a GPU, each unpacking makes a private copy.
SCENARIOS["offloaded"] = under(save_on_cpu, torch.tanh, DEVICE == "cuda")


def checkpointed(before, inside, reentrant, reused):
    def run(loss, x):
        value = checkpoint(lambda y: loss(inside(y)), before(x), use_reentrant=reentrant)
        value.backward(retain_graph=True)
        value.backward()

    return run, [reused, reused]


for mode in True, False:
    SCENARIOS |= {
        f"checkpoint_{mode}_temporary": checkpointed(torch.neg, torch.neg, mode, True),
        f"checkpoint_{mode}_tanh": checkpointed(torch.neg, torch.tanh, mode, False),
        f"checkpoint_{mode}_argument": checkpointed(torch.tanh, lambda y: y, mode, False),
    }


@pytest.fixture
def launches(monkeypatch):
    """For each backward launch, whether it wrote over the logits."""
    reused, launch = [], fix.launch_backward

    def spy(grad, logits, *rest):
        reused.append(grad.data_ptr() == logits.data_ptr())
        launch(grad, logits, *rest)

    monkeypatch.setattr(fix, "launch_backward", spy)
    return reused


def assert_same_as_pytorch(run):
    start = torch.randn(4, 8, device=DEVICE) / 2
    target = torch.tensor([1, 5, 2, 7], device=DEVICE)
    outcomes = []
    for loss_fn in badgrad.cross_entropy, F.cross_entropy:
        x = start.clone().requires_grad_()
        seen = run(lambda logits, fn=loss_fn, **options: fn(logits, target, **options), x)
        outcomes.append((x.grad, x, seen))
    torch.testing.assert_close(*outcomes)


@pytest.mark.parametrize("name", SCENARIOS)
def test_right_and_reuses_when_it_may(name, launches):
    run, expected = SCENARIOS[name]
    assert_same_as_pytorch(run)
    assert launches == expected


@pytest.mark.parametrize(
    "name", ["saved_by_softmax", "held", "deduplicating_hook", "checkpoint_False_tanh"]
)
def test_the_scenarios_fail_without_the_ownership_test(name, monkeypatch):
    monkeypatch.setattr(fix, "is_sole_owner", lambda _: True)
    with pytest.raises((AssertionError, RuntimeError), match=r"not close|inplace operation"):
        assert_same_as_pytorch(SCENARIOS[name][0])


@pytest.mark.parametrize("missing", ["use count", "early release"])
def test_allocates_when_a_private_api_is_missing(missing, launches, monkeypatch):
    if missing == "use count":
        monkeypatch.delattr(torch._C, "_storage_Use_Count")
    else:
        unset = property(lambda ctx: object().missing)
        node = fix.RowLosses._backward_cls
        monkeypatch.setattr(node, "maybe_clear_saved_tensors", unset, raising=False)
    assert_same_as_pytorch(temporary)
    assert launches == [False]


def test_foreign_memory_is_never_owned(tmp_path):
    assert is_sole_owner(torch.zeros(4))
    array = torch.zeros(4).numpy().copy()
    assert not is_sole_owner(torch.from_numpy(array))
    assert not is_sole_owner(torch.zeros(4).share_memory_())
    assert not is_sole_owner(torch.from_file(str(tmp_path / "mapped"), shared=True, size=4))


def test_a_tensor_subclass_is_never_owned():
    class Wrapped(torch.Tensor):
        pass

    assert not is_sole_owner(torch.Tensor._make_subclass(Wrapped, torch.zeros(4)))
