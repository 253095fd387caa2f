"""Each private API of torch still does what we use it for, and is used in `measure` alone."""

import ast
import re
import weakref
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.algorithms.join import Join
from torch.distributed.tensor import Shard, distribute_tensor
from torch.utils.data import DataLoader

from badgrad.measure import fakes, internals
from badgrad.measure.ops import op_names
from process_groups import one_rank
from support import DEVICE, ROOT

# A page shows this code whole, or times this op, so the private API is part of its subject.
SHOWN_ON_A_PAGE = {
    "bench/limits.py": {"_scaled_mm"},
    "fixes/checkpointing.py": {"_pytree", "_pt2_selective_checkpoint_context_fn_gen"},
    "fixes/fp8_cache.py": {"_version"},
    "fixes/fp8_linear.py": {"_scaled_mm"},
    "fixes/ownership.py": {"_C", "_storage_Use_Count", "_cdata"},
}


def private_names(source):
    """Of torch's modules, and of its tensors and layers."""
    of_objects = {*dir(torch.Tensor), *dir(nn.Linear(1, 1)), "_cdata", "_orig_mod", "_schema"}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom | ast.Attribute):
            text = ast.unparse(node)
            if re.match(r"(from |import )?(torch|api)\b(?!\.ops)", text):
                yield from re.findall(r"\b_[A-Za-z]\w*", text.partition("(")[0])
            elif getattr(node, "attr", "") in of_objects:
                yield from re.findall(r"^_[a-z]\w*", node.attr)


def test_private_apis_stay_in_measure():
    package = ROOT / "src/badgrad"
    found = {
        name: names
        for path in package.rglob("*.py")
        if not (name := path.relative_to(package).as_posix()).startswith(
            ("measure", "chapters")
        )
        if (names := set(private_names(path.read_text())))
    }
    assert found == SHOWN_ON_A_PAGE


@pytest.mark.parametrize("module", [internals, fakes])
def test_every_name_has_a_test_here(module):
    source = Path(module.__file__).read_text()
    names = {*module.__all__, *re.findall(r"(?m)^(?:def )?([a-z]\w+)(?:\(| =)", source)}
    tested = re.findall(rf"{Path(module.__file__).stem}\.(\w+)", Path(__file__).read_text())
    assert not names - set(tested)


def leaf():
    return torch.ones(3, requires_grad=True)


def answers_in_context():
    return {
        "backward": internals.inside_backward(),
        "function": internals.inside_function(),
        "func": internals.inside_torch_func(),
        "trace": internals.inside_jit_trace(),
    }


@pytest.mark.filterwarnings("ignore")
def test_where_code_runs():
    seen = []

    def look(x):
        seen.append([name for name, holds in answers_in_context().items() if holds])
        return x + 1

    class Looks(torch.autograd.Function):
        forward = backward = staticmethod(lambda ctx, x: look(x))

    with torch.no_grad():
        look(leaf())
    Looks.apply(leaf()).sum().backward()
    torch.vmap(look)(leaf())
    torch.jit.trace(look, leaf(), check_trace=False)
    assert seen == [[], ["function"], ["backward"], ["func"], ["trace"]]


def test_whether_an_object_owns_its_tensor():
    weight = leaf()
    weight.grad = torch.full((3,), 2.0)
    grad = weakref.ref(weight.grad)()
    assert grad._use_count() == 1 + internals.objects_own_their_tensors()  # The weight is one.


def test_a_step_inside_another():
    inner, outer, seen = torch.optim.SGD([leaf()]), torch.optim.Adam([leaf()]), []
    inner.register_step_pre_hook(lambda *_: seen.append(internals.inside_another_step()))
    inner.step()
    outer.step(inner.step)
    assert seen == [False, True]


def test_the_dispatchers_guards():
    with op_names() as recorder, internals.hidden_from_modes():
        leaf().sin()
    assert not recorder.notes and isinstance(recorder, internals.TorchDispatchMode)
    with internals.below_autograd():
        assert internals.excluded_keys() == ["AutogradFunctionality", "ADInplaceOrView"]
    assert not internals.excluded_keys()
    with pytest.raises(RuntimeError, match="our words"):
        internals.assert_on_device(torch.tensor(False), "our words")


def test_what_autograd_keeps_of_a_tensor():
    x = leaf()
    first = x.sin()
    assert internals.age_of(first.grad_fn) < internals.age_of(x.cos().grad_fn)
    assert internals.base_of(x[1:]) is x and internals.base_of(x) is None
    x.detach().mul_(1)
    assert internals.version(x) == 1
    internals.set_version(x, 0)
    x.register_hook(lambda grad: 1 / 0)
    x.register_post_accumulate_grad_hook(lambda _: 1 / 0)
    for table in internals.gradient_hooks(x):
        table.clear()
    first.sum().backward()
    assert internals.largest_magnitudes([torch.tensor([1.0, -3.0])]) == [3]


def test_shards_and_the_store():
    with one_rank():
        mesh = dist.device_mesh.init_device_mesh("cpu", (1,))
        shard = distribute_tensor(torch.ones(2), mesh, [Shard(0)])
        assert internals.is_sharded(shard) and not internals.is_sharded(leaf())
        assert type(internals.local_values(shard)) is torch.Tensor
        assert internals.default_store().add("count", 2) == 2
    assert internals.local_values(torch.eye(2).to_sparse()).tolist() == [1, 1]


def test_what_a_module_keeps():
    layer = nn.BatchNorm1d(2)
    layer.register_buffer("cache", torch.ones(1), persistent=False)
    assert isinstance(layer, internals.BatchNorm) and isinstance(
        nn.Dropout2d(), internals.Dropout
    )
    assert internals.own_parameters(layer) == list(layer.parameters())
    assert [internals.is_persistent(layer, name) for name in ("running_mean", "cache")] == [
        True,
        False,
    ]
    layer.register_full_backward_hook(print)
    with nn.modules.module.register_module_forward_hook(repr):
        assert internals.hooks_on(layer) == [repr, print]


def test_a_scalers_fields():
    scaler = torch.amp.GradScaler("cpu", init_scale=8.0)
    assert internals.is_scaling(scaler) and internals.loss_scale(scaler) == 8
    scaler.scale(leaf())
    scaler.update(new_scale=2.0)
    assert internals.loss_scale(scaler) == 2
    assert not internals.is_scaling(torch.amp.GradScaler("cpu", enabled=False))


def test_compiled_modules():
    layer = nn.Linear(1, 1)
    wrapper = torch.compile(layer, backend="eager")
    assert internals.uncompiled(wrapper) is layer and internals.is_compiled(
        nn.Sequential(wrapper)
    )
    assert not internals.is_compiled(layer)
    layer.compile(backend="eager")
    assert internals.is_compiled(layer)
    with internals.fresh_compilation():
        assert torch._inductor.config.fallback_random


def test_switching_the_compiler_off_leaves_it_able_to_compile():
    graphs = []
    function = torch.compile(lambda x: x.tan(), backend=lambda g, _: graphs.append(g) or g)
    with internals.compiler_switched(on=False):
        function(leaf())
        assert not graphs
        with internals.compiler_switched(on=True):
            function(leaf())
    assert len(graphs) == 1


def test_a_loaders_iterator():
    next(batches := iter(loader := DataLoader([1, 2, 3])))
    assert isinstance(batches, internals.LoaderIterator)
    assert internals.loader_facts(batches) == (loader.dataset, loader.batch_sampler, 0, 1)


def test_fake_tensors():
    real = leaf()
    with fakes.fake_mode():
        fake = fakes.fake_of(real)
        assert fakes.is_fake(fake) and isinstance(fake, internals.FakeTensor)
        view = fakes.run_fake(torch.ops.aten.unsqueeze.default, (fake, 0), {})
        assert view.shape == (1, 3) and fakes.storages_of(view) == fakes.storages_of(fake)
        with fakes.outside_the_top_mode():
            assert not fakes.is_fake(torch.ones(1))
        with pytest.raises(fakes.NEEDS_DATA):
            fake.nonzero()
        with fakes.foreach_by_default(), op_names() as recorder:
            weight = nn.Parameter(torch.ones(3))
            weight.grad = torch.ones(3)
            torch.optim.SGD([weight]).step()
    assert any("foreach" in name for name in recorder.notes)
    assert issubclass(fakes.FakeStore, dist.Store) and fakes.tree_map(abs, [-1]) == [1]


def test_swapped_kernels_and_calls():
    assert torch.ops.aten.softmax.int in fakes.autocast_only_on("AutocastCUDA", "AutocastCPU")
    assert fakes.argument_names(torch.ops.aten.softmax.int) == ["self", "dim", "dtype"]
    with torch.autocast("cpu"), fakes.without_autocast():
        assert (torch.eye(2) @ torch.eye(2)).dtype == torch.float32
    with fakes.temporary_library("aten", "IMPL") as library:
        library.impl("dropout", lambda x, p, train: x + 1, "AutogradCPU")
        assert torch.dropout(leaf(), 0.0, False).tolist() == [2] * 3
    called, layer = [], nn.Tanh()
    with fakes.before_each_call(called.append):
        assert not internals.hooks_on(layer) and layer(leaf()).shape == (3,)
    assert called == [layer] and torch.dropout(leaf(), 0.0, False).tolist() == [1] * 3


def test_the_next_age_is_that_of_the_next_node():
    age = internals.next_age()
    assert internals.age_of(leaf().sum().grad_fn) == age < internals.next_age()


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_norms_do_not_overflow(dtype):
    (norm,) = internals.norms([torch.full((4,), 60_000, dtype=dtype)])
    assert norm.item() == 120_000


def test_the_scale_as_a_tensor():
    scaler = torch.amp.GradScaler("cpu", init_scale=8)
    scaler.scale(leaf().sum())
    assert internals.scale_on_device(scaler).item() == 8


def test_how_a_wrapper_exchanges_gradients():
    with one_rank():
        wrapper = nn.parallel.DistributedDataParallel(nn.Linear(2, 2).to(DEVICE))
        assert not internals.has_comm_hook(wrapper) and not internals.takes_uneven_inputs(
            wrapper
        )
        wrapper.register_comm_hook(None, allreduce_hook)
        Join([wrapper])
        assert internals.has_comm_hook(wrapper) and internals.takes_uneven_inputs(wrapper)
