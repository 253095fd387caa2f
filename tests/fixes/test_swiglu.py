"""SwiGLU against float64, and under everything that training wraps around it."""

import copy
import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from badgrad import SwiGLU
from badgrad.fixes import swiglu as fix
from support import DEVICE, run_python

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
# The interpreter truncates casts to bfloat16, which doubles the error of rounding.
LIMITS = {torch.float32: 2e-6, torch.float16: 2e-3, torch.bfloat16: 2.5e-2}


def make(*sizes, **options):
    return SwiGLU(*(sizes or (12, 40, 7)), **options).to(DEVICE)


def randn(*shape, dtype=torch.float32, requires_grad=False):
    """Drawn on the CPU, so that a GPU is tested on the same numbers."""
    return torch.randn(shape).to(DEVICE, dtype).requires_grad_(requires_grad)


def autocast(dtype):
    return torch.autocast(DEVICE, dtype, enabled=dtype != torch.float32)


def eager(block, x):
    gate, up = block.w12(x).chunk(2, -1)
    return block.w3(F.silu(gate) * up)


def results(block, x, upstream, dtype=torch.float32, call=None):
    """The output, then the gradient of the input and of each parameter (None if frozen)."""
    block.zero_grad()
    x = x.detach().requires_grad_(x.requires_grad)
    with autocast(dtype):
        out = block(x) if call is None else call(x)
    out.backward(upstream.to(out.dtype))
    return [out.detach(), x.grad, *(parameter.grad for parameter in block.parameters())]


def assert_exact(found, block, x, upstream, dtype=torch.float32):
    double = copy.deepcopy(block).double()
    exact = results(double, x.double(), upstream, call=partial(eager, double))
    for ours, theirs in zip(found, exact, strict=True):
        assert (ours is None) == (theirs is None)
        if ours is not None:
            assert ours.shape == theirs.shape
            assert (ours - theirs).norm() <= LIMITS[dtype] * theirs.norm()


def assert_same(found, expected):
    assert all(torch.equal(*pair) for pair in zip(found, expected, strict=True))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("hidden", [1, 37, 256, 1031])
def test_matches_float64(dtype, bias, hidden):
    block, x = make(12, hidden, 7, bias=bias), randn(3, 3, 12, requires_grad=True)
    upstream = randn(3, 3, 7)
    found = results(block, x, upstream, dtype)
    assert [tensor.dtype for tensor in found] == [dtype] + [torch.float32] * (len(found) - 1)
    assert_exact(found, block, x, upstream, dtype)


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_half_precision_weights_without_autocast(dtype):
    block, x = make().to(dtype), randn(9, 12, dtype=dtype, requires_grad=True)
    upstream = randn(9, 7, dtype=dtype)
    assert_exact(results(block, x, upstream), block, x, upstream, dtype)


LAYOUTS = {
    "contiguous": randn,
    "reversed axes": lambda *shape: randn(*shape[::-1]).permute(*reversed(range(len(shape)))),
    "every other": lambda *shape: randn(*shape, 2)[..., 1],
    "broadcast": lambda *shape: randn(shape[-1]).expand(shape),
}


@settings(max_examples=40)
@given(
    leading=st.lists(st.integers(0, 5), max_size=3),
    sizes=st.tuples(st.integers(4, 20), st.integers(4, 150), st.integers(4, 20)),
    layouts=st.tuples(*2 * [st.sampled_from(list(LAYOUTS))]),
)
def test_any_leading_shape_and_strides(leading, sizes, layouts):
    torch.manual_seed(0)
    block = make(*sizes)
    x = LAYOUTS[layouts[0]](*leading, sizes[0]).requires_grad_()
    upstream = LAYOUTS[layouts[1]](*leading, sizes[2])
    assert_exact(results(block, x, upstream), block, x, upstream)


def test_transposed_weights():
    block, x, upstream = make(), randn(5, 12, requires_grad=True), randn(5, 7)
    for layer in block.w12, block.w3:
        layer.weight = nn.Parameter(layer.weight.detach().T.contiguous().T)
    assert_exact(results(block, x, upstream), block, x, upstream)


def test_saturated_gates():
    block, x, upstream = make(), randn(5, 12).mul(1e3).requires_grad_(), randn(5, 7)
    assert_exact(results(block, x, upstream), block, x, upstream)


@pytest.mark.parametrize("needs", list(itertools.product([False, True], repeat=5))[1:], ids=str)
def test_anything_can_be_frozen(needs):
    block, x, upstream = make(), randn(5, 12), randn(5, 7)
    for tensor, needed in zip([x, *block.parameters()], needs, strict=True):
        tensor.requires_grad_(needed)
    assert_exact(results(block, x, upstream), block, x, upstream)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference(mode):
    block, x = make(), randn(5, 12)
    with mode():
        torch.testing.assert_close(block(x), eager(block, x))


def keeping_products():
    return create_selective_checkpoint_contexts([torch.ops.aten.addmm.default])


CHECKPOINTS = {
    "reentrant": partial(checkpoint, use_reentrant=True),
    "non-reentrant": partial(checkpoint, use_reentrant=False),
    "selective": partial(checkpoint, use_reentrant=False, context_fn=keeping_products),
}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_checkpointing_changes_no_bit(dtype, kind):
    block, x, upstream = make(), randn(2, 5, 12, requires_grad=True), randn(2, 5, 7)
    checkpointed = results(block, x, upstream, dtype, partial(CHECKPOINTS[kind], block))
    assert_same(checkpointed, results(block, x, upstream, dtype))


@pytest.mark.parametrize("checkpointed", [False, True])
def test_second_backward(checkpointed):
    block, x, upstream = make(), randn(5, 12, requires_grad=True), randn(5, 7)
    out = checkpoint(block, x, use_reentrant=False) if checkpointed else block(x)
    inputs = [x, *block.parameters()]
    first = torch.autograd.grad(out, inputs, upstream, retain_graph=True)
    assert_same(torch.autograd.grad(out, inputs, upstream), first)
    assert_exact([out.detach(), *first], block, x, upstream)


def test_nothing_visible_is_overwritten():
    block, x, upstream = make(), randn(5, 12, requires_grad=True), randn(5, 7)
    visible = [x, upstream, *block.parameters()]
    block.w12.register_forward_hook(lambda _, __, packed: visible.append(packed))
    visible.append(block(x))
    before = [tensor.detach().clone() for tensor in visible]
    visible[-1].backward(upstream)
    assert_same(visible, before)


def test_tensors_kept_by_a_saved_tensor_hook_are_not_overwritten():
    kept = []

    def keep(tensor):
        kept.append((tensor.detach(), tensor.detach().clone()))
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        make()(randn(5, 12, requires_grad=True)).sum().backward()
    assert_same(*zip(*kept, strict=True))


@pytest.mark.parametrize("leading", [(5,), (2, 3)])
@pytest.mark.parametrize("retain", [False, True])
def test_the_gradient_reuses_the_pre_activation_unless_it_is_needed_again(retain, leading):
    block, addresses = make(), []

    def note(_, __, packed):
        addresses.append(packed.data_ptr())
        packed.register_hook(lambda grad: addresses.append(grad.data_ptr()))

    block.w12.register_forward_hook(note)
    block(randn(*leading, 12)).sum().backward(retain_graph=retain)
    assert (addresses[0] == addresses[1]) != retain


def test_saves_only_the_input_and_the_pre_activation():
    block, saved = make(), []
    weights = {parameter.data_ptr() for parameter in block.parameters()}
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        block(randn(5, 12, requires_grad=True))
    assert [t.shape for t in saved if t.data_ptr() not in weights] == [(5, 12), (5, 80)]


def test_the_output_can_be_changed_in_place():
    block, x, upstream = make(), randn(5, 12, requires_grad=True), randn(5, 7)
    found = results(block, x, upstream, call=lambda x: block(x).mul_(2).div_(2))
    assert_exact(found, block, x, upstream)


def test_backward_inside_an_autocast_block():
    block, x, upstream = make(), randn(5, 12, requires_grad=True), randn(5, 7)
    out = block(x)
    with autocast(torch.float16):
        grads = torch.autograd.grad(out, [x, *block.parameters()], upstream)
    assert_exact([out.detach(), *grads], block, x, upstream, torch.float16)


@pytest.mark.parametrize(
    ("backend", "dtype", "bias", "checkpointed"),
    [
        ("inductor", torch.float32, False, False),
        ("aot_eager", torch.float16, True, False),
        ("aot_eager", torch.bfloat16, True, True),
    ],
    ids=str,
)
def test_compiles_to_one_graph_for_any_batch(backend, dtype, bias, checkpointed):
    torch.compiler.reset()
    block = make(bias=bias)
    call = (lambda x: checkpoint(block, x, use_reentrant=False)) if checkpointed else block
    compiled = torch.compile(call, fullgraph=True, dynamic=True, backend=backend)
    for rows in 5, 9:
        x, upstream = randn(2, rows, 12, requires_grad=True), randn(2, rows, 7)
        assert_exact(results(block, x, upstream, dtype, compiled), block, x, upstream, dtype)


@pytest.mark.parametrize("frozen", ["w12", "w3"])
def test_compiles_with_a_frozen_layer(frozen):
    torch.compiler.reset()
    block, x, upstream = make(), randn(5, 12), randn(5, 7)
    getattr(block, frozen).requires_grad_(False)
    compiled = torch.compile(block, fullgraph=True, backend="aot_eager")
    assert_exact(results(block, x, upstream, call=compiled), block, x, upstream)


@pytest.mark.parametrize("bias", [True, False])
def test_exchanges_state_dicts_with_xformers(bias):
    theirs = pytest.importorskip("xformers.ops").SwiGLU(12, 40, 7, bias).to(DEVICE)
    block, x = make(bias=bias), randn(5, 12)
    block.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(block(x), theirs(x))
    theirs.load_state_dict(block.state_dict())


def test_state_dict_format():
    shapes = {name: tuple(tensor.shape) for name, tensor in SwiGLU(3, 5).state_dict().items()}
    assert shapes == {
        "w12.weight": (10, 3),
        "w12.bias": (10,),
        "w3.weight": (3, 5),
        "w3.bias": (3,),
    }


def test_meta_tensors():
    with torch.device("meta"):
        x = torch.empty(2, 5, 12, requires_grad=True)
        SwiGLU(12, 40, 7)(x).sum().backward()
    assert x.grad.shape == x.shape


def test_a_parametrized_output_layer():
    block, x, upstream = make(), randn(5, 12, requires_grad=True), randn(5, 7)
    nn.utils.parametrizations.weight_norm(block.w3)
    assert_exact(results(block, x, upstream), block, x, upstream)


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def doubled(tensors):
    return tuple(None if tensor is None else 2 * tensor for tensor in tensors)


def with_lora(block, name):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(target_modules=[name], init_lora_weights=False)
    peft.inject_adapter_in_model(config, block)


LAYER_CHANGES = {
    # This one needs the tokens' own dimension, as a hook that steers one position does.
    "hook": lambda layer: layer.register_forward_hook(lambda m, x, y: y.cumsum(1)),
    "pre-hook": lambda layer: layer.register_forward_pre_hook(lambda m, x: doubled(x)),
    "backward hook": lambda layer: layer.register_full_backward_hook(
        lambda m, grads, _: doubled(grads)
    ),
    "backward pre-hook": lambda layer: layer.register_full_backward_pre_hook(
        lambda m, grads: doubled(grads)
    ),
    "subclass": lambda layer: setattr(layer, "__class__", Doubled),
    "own forward": lambda layer: setattr(
        layer, "forward", lambda x: nn.Linear.forward(layer, 2 * x)
    ),
    "pruned": lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
}


@pytest.mark.parametrize("checkpointed", [False, True])
@pytest.mark.parametrize("name", ["w12", "w3"])
@pytest.mark.parametrize("change", [*LAYER_CHANGES, "LoRA"])
def test_hooks_and_adapters_on_either_layer_run(change, name, checkpointed):
    block, x, upstream = make(), randn(2, 3, 12, requires_grad=True), randn(2, 3, 7)
    plain = results(block, x, upstream)
    with_lora(block, name) if change == "LoRA" else LAYER_CHANGES[change](getattr(block, name))
    call = partial(checkpoint, block, use_reentrant=False) if checkpointed else None
    found = results(block, x, upstream, call=call)
    assert not torch.allclose(found[1], plain[1])
    torch.testing.assert_close(found, results(block, x, upstream, call=partial(eager, block)))


def test_a_hook_on_every_module_reaches_w3():
    block, called = make(), []
    with nn.modules.module.register_module_forward_hook(lambda m, *_: called.append(m)):
        block(randn(5, 12))
    assert called == [block.w12, block.w3, block]


def test_a_hooked_block_compiles_to_one_graph():
    block, x, upstream = make(), randn(5, 12, requires_grad=True), randn(5, 7)
    LAYER_CHANGES["hook"](block.w3)
    torch.compiler.reset()
    compiled = torch.compile(block, fullgraph=True, backend="aot_eager")
    assert_exact(results(block, x, upstream, call=compiled), block, x, upstream)


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (lambda: [1.0] * 12, TypeError, "x must be a tensor, got list"),
        (lambda: randn(), ValueError, r"\(\.\.\., 12\), got \(\)"),
        (lambda: randn(12, 6), ValueError, r"\(\.\.\., 12\), got \(12, 6\)"),
        (lambda: randn(5, 12).double(), TypeError, "got torch.float64"),
        (lambda: randn(5, 12).half(), TypeError, "weights are torch.float32"),
        (lambda: randn(5, 12).to("meta"), ValueError, "x is on meta"),
    ],
)
def test_bad_inputs(x, error, message):
    with pytest.raises(error, match=message):
        make()(x())


@pytest.mark.parametrize(
    ("sizes", "error", "message"),
    [
        ((0, 4), ValueError, "in_features must be at least 1, got 0"),
        ((4, 8 / 3), TypeError, "hidden_features must be an integer, got 2.6"),
        ((4, 4, -1), ValueError, "out_features must be at least 1, got -1"),
        ((4, 4, False), TypeError, "out_features must be an integer, got False"),
    ],
)
def test_bad_sizes(sizes, error, message):
    with pytest.raises(error, match=message):
        SwiGLU(*sizes)


def test_layers_that_do_not_fit_each_other():
    block = make()
    block.w12 = nn.Linear(12, 81, device=DEVICE)
    with pytest.raises(ValueError, match=r"w12 must have 80 outputs.*got 81"):
        block(randn(5, 12))


def test_function_transforms_and_forward_mode_are_refused():
    block, x = make(), randn(5, 12)
    with pytest.raises(RuntimeError, match="functorch"):
        torch.func.grad(lambda x: block(x).sum())(x)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        block(forward_ad.make_dual(x, x))


def test_double_backward_is_refused():
    x = randn(5, 12, requires_grad=True)
    with pytest.raises(RuntimeError, match="no double backward"):
        torch.autograd.grad(make()(x).sum(), x, create_graph=True)


def test_cpu_tensors_without_the_interpreter_name_the_variable():
    printed = run_python("""
import torch, badgrad
try:
    badgrad.SwiGLU(2, 3)(torch.zeros(2))
except RuntimeError as error:
    print(error)
""")
    assert "TRITON_INTERPRET=1" in printed


@pytest.mark.gpu
def test_offsets_beyond_32_bits():
    if torch.cuda.mem_get_info()[0] < 10 * 2**30:
        pytest.skip("needs 10 GiB of GPU memory")
    packed = torch.randn(2**16 + 8, 2**15, dtype=torch.bfloat16, device=DEVICE)
    tail = packed[-8:].float().requires_grad_()
    exact = F.silu(tail[:, : 2**14]) * tail[:, 2**14 :]
    exact.sum().backward()
    close = partial(torch.testing.assert_close, rtol=2e-2, atol=1e-3, check_dtype=False)
    scratch = fix.launch_gate([packed])
    close(scratch[-8:], exact)
    fix.launch_gate_gradient([packed], [packed], scratch.fill_(1), True)
    close(scratch[-8:], exact)
    close(packed[-8:], tail.grad)
