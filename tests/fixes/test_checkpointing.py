"""checkpoint_blocks: what it runs again, and everything that it must leave alone."""

import copy
import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch.nn.attention import SDPBackend, sdpa_kernel

from badgrad import checkpoint_blocks
from badgrad.fixes.checkpointing import ATTENTION_OPS, CheckpointedForward, selective_contexts
from badgrad.measure.ops import op_names
from badgrad.reader.llama3 import TINY, Llama, next_token_loss
from support import DEVICE, run_python

CHECKPOINTED = ["selective", "full"]


class Layer(nn.Module):
    """Biases, dropout, and a keyword that torch's checkpoint also has."""

    def __init__(self, dropout=0.0):
        super().__init__()
        self.qkv, self.up, self.down = nn.Linear(64, 192), nn.Linear(64, 96), nn.Linear(96, 64)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x, debug=1.0):
        heads = self.qkv(x).unflatten(-1, (3, 1, 64)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(*heads).squeeze(1)
        return x + debug * self.down(self.dropout(self.up(x).tanh()))


def step(model, tokens):
    with op_names() as counter:
        grads = torch.autograd.grad(next_token_loss(model, tokens), list(model.parameters()))
    return grads, Counter(counter.notes)


def layers(count=2, **options):
    return nn.Sequential(*(Layer(**options) for _ in range(count))).to(DEVICE)


def inputs():
    return torch.randn(2, 16, 64, device=DEVICE)


def gradients(model, x, autocast=False):
    torch.manual_seed(1)
    with torch.autocast(DEVICE, torch.bfloat16, enabled=autocast):
        loss = model(x).square().mean()
    return torch.autograd.grad(loss, list(model.parameters()))


def checkpointed(model):
    modules = model.named_modules()
    return [name for name, m in modules if isinstance(m.forward, CheckpointedForward)]


@pytest.mark.parametrize(
    ("mode", "every", "matmuls", "attentions"),
    [("none", 1, 0, 0), ("selective", 1, 12, 0), ("full", 1, 24, 4), ("full", 2, 12, 2)],
)
def test_each_policy_reruns_what_it_should(mode, every, matmuls, attentions):
    model, tokens = Llama(TINY).to(DEVICE), torch.randint(256, (2, 32), device=DEVICE)
    exact, plain = step(model, tokens)
    grads, ops = step(checkpoint_blocks(model, mode, every=every), tokens)
    again = ops - plain
    assert again["aten::mm"] == matmuls
    assert sum(again[name] for name in ATTENTION_OPS) == attentions
    assert all(map(torch.equal, grads, exact))


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("mode", CHECKPOINTED)
def test_dropout_and_autocast_are_replayed(mode, autocast):
    model, x = layers(dropout=0.5), inputs()
    exact = gradients(model, x, autocast)
    assert all(map(torch.equal, gradients(checkpoint_blocks(model, mode), x, autocast), exact))


def test_every_attention_backend_of_this_torch_is_named():
    names = {name for name in torch._C._dispatch_get_all_op_names() if "." not in name}
    fused = {n for n in names if n.startswith("aten::_scaled_dot_product")}
    assert {n for n in fused if "backward" not in n and "math" not in n} == ATTENTION_OPS


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_cuda_attention_runs_once(name):
    model = checkpoint_blocks(layers().bfloat16())
    with sdpa_kernel(getattr(SDPBackend, name)), op_names() as counter:
        gradients(model, inputs().bfloat16())
    assert sum(Counter(counter.notes)[op] for op in ATTENTION_OPS) == len(model)


@pytest.mark.parametrize("mode", CHECKPOINTED)
def test_keywords_reach_the_block_and_get_gradients(mode):
    model, x = layers(), inputs()
    scale = torch.tensor(3.0, device=DEVICE, requires_grad=True)
    exact = torch.autograd.grad(model[0](x=x, debug=scale).sum(), scale)
    checkpoint_blocks(model, mode)
    assert torch.autograd.grad(model[0](x=x, debug=scale).sum(), scale) == exact


def test_names_classes_and_inference_are_unchanged():
    model, x = layers(), inputs()
    plain = copy.deepcopy(model)
    assert checkpoint_blocks(model) is model
    assert list(model.state_dict()) == list(plain.state_dict())
    assert dict(model.named_parameters()).keys() == dict(plain.named_parameters()).keys()
    assert repr(model) == repr(plain)
    with torch.inference_mode():
        assert torch.equal(model(x), plain(x))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_uses_its_own_weights(clone):
    model = checkpoint_blocks(layers())
    twin = clone(model)
    twin(inputs()).sum().backward()
    assert checkpointed(twin) == ["0", "1"]
    assert all(p.grad is None for p in model.parameters())
    assert all(p.grad is not None for p in twin.parameters())


def test_a_later_call_replaces_an_earlier_one():
    model = layers(4)
    model[1].forward = custom = lambda x: x
    checkpoint_blocks(model)
    assert checkpointed(checkpoint_blocks(model, "full", every=2)) == ["1", "3"]
    assert checkpointed(checkpoint_blocks(model, "none")) == []
    assert model[1].forward is custom
    assert "forward" not in vars(model[0])


def test_finding_blocks():
    model = nn.ModuleDict({"embed": nn.Embedding(4, 4), "h": nn.ModuleList(layers())})
    assert checkpointed(checkpoint_blocks(model)) == ["h.0", "h.1"]
    by_name = nn.ModuleDict({"a": Layer(), "b": Layer()})
    assert checkpointed(checkpoint_blocks(by_name)) == ["a", "b"]
    nested = nn.ModuleList([nn.ModuleList([Layer(), nn.Tanh()])])
    assert checkpointed(checkpoint_blocks(nested)) == ["0.0", "0.1"]
    mixed = nn.Sequential(nn.Embedding(4, 64), Layer(), Layer())
    with pytest.raises(ValueError, match=r"set block_type .* Layer"):
        checkpoint_blocks(mixed)
    assert checkpointed(checkpoint_blocks(mixed, block_type=Layer)) == ["1", "2"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"mode": "op"}, ValueError, "one of 'none', 'selective', 'full', got 'op'"),
        ({"every": 0}, ValueError, "every must be a positive integer, got 0"),
        ({"every": "2"}, ValueError, "every must be a positive integer, got '2'"),
        ({"every": 3}, ValueError, "every must be at most 2"),
        ({"block_type": "Layer"}, TypeError, "block_type must be a class"),
        ({"block_type": nn.Conv1d}, ValueError, "found no blocks"),
        ({"model": [nn.Tanh()]}, TypeError, "model must be an nn.Module, got list"),
    ],
)
def test_bad_arguments_change_nothing(options, error, message):
    model = checkpoint_blocks(layers())
    with pytest.raises(error, match=message):
        checkpoint_blocks(**{"model": model} | options)
    assert checkpointed(model) == ["0", "1"]


def test_a_torch_with_neither_api_is_told_what_to_use(monkeypatch):
    monkeypatch.delattr(torch.utils.checkpoint, "create_selective_checkpoint_contexts")
    with pytest.raises(RuntimeError, match="use 'full'"):
        selective_contexts(lambda name, is_recompute: True)


def test_full_allows_a_second_backward():
    model, x = checkpoint_blocks(layers(), "full"), inputs().requires_grad_()
    loss = model(x).sum()
    first, second = (torch.autograd.grad(loss, x, retain_graph=True)[0] for _ in range(2))
    torch.testing.assert_close(first, second)


def test_the_documented_limits_of_selective_are_loud():
    # With equal shapes, torch 2.11 would hand the first product the third one's output.
    square = nn.ModuleList([nn.Sequential(*(nn.Linear(4, 4) for _ in range(3)))])
    loss = checkpoint_blocks(square)[0](torch.ones(2, 4)).sum()
    loss.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="only one backward"):
        loss.backward()
    mutating = nn.ModuleList([nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True))])
    with pytest.raises(RuntimeError, match="has been mutated"):
        checkpoint_blocks(mutating)[0](torch.ones(2, 4)).sum().backward()


def test_the_compiler_follows_each_policy():
    def matmuls_in_backward(mode):
        counts = []

        def count(graph, _):
            products = torch.ops.aten.mm.default, torch.ops.aten.addmm.default
            counts.append(sum(node.target in products for node in graph.graph.nodes))
            return make_boxed_func(graph)

        backend = aot_autograd(
            fw_compiler=count, partition_fn=min_cut_rematerialization_partition
        )
        torch.compiler.reset()
        compiled = torch.compile(
            checkpoint_blocks(model, mode), backend=backend, fullgraph=True
        )
        torch.testing.assert_close(gradients(compiled, x), exact)
        return counts[1]

    model, x = layers(), inputs()
    exact = gradients(model, x)
    none, selective, full = map(matmuls_in_backward, ["none", *CHECKPOINTED])
    assert (selective - none, full - none) == (2, 4)


def test_blocks_compiled_one_by_one_share_a_graph():
    model, x, graphs = layers(3), inputs().requires_grad_(), []
    exact = gradients(model, x)

    def backend(graph, example):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, example)

    torch.compiler.reset()
    for block in checkpoint_blocks(model):
        block.compile(backend=backend, fullgraph=True)
    torch.testing.assert_close(gradients(model, x), exact)
    assert len(graphs) == 1


RANK = """
import torch, torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from badgrad import checkpoint_blocks, estimate_memory
from collections import Counter
from badgrad.measure.ops import op_names
from badgrad.reader.llama3 import TINY, Llama, next_token_loss

def sharded_step(before, after):
    torch.manual_seed(0)
    model = checkpoint_blocks(Llama(TINY), before)
    for module in (*model.blocks, model):
        fully_shard(module, mesh=mesh)
    if after:
        checkpoint_blocks(model, after)
    with op_names() as counter:
        next_token_loss(model, torch.randint(256, (2, 1, 32))[rank]).backward()
    gathers = sum(n for op, n in Counter(counter.notes).items() if "allgather" in op)
    grads = [p.grad.to_local() for p in model.parameters()]
    return grads, gathers, Counter(counter.notes)["aten::mm"], list(model.state_dict())

# An estimate must leave the process fit to start its real group.
tokens = torch.zeros(1, 8).long()
estimate_memory(Llama(TINY), tokens, loss_fn=next_token_loss, ranks=2, device="cpu")
dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
mesh = init_device_mesh("cpu", (2,))
exact, plain_gathers, plain_matmuls, plain_keys = sharded_step("none", None)
cases = ("selective", None, 12), ("full", None, 24), ("none", "selective", 12)
for before, after, rerun in cases:
    grads, gathers, matmuls, keys = sharded_step(before, after)
    assert all(map(torch.equal, grads, exact))
    assert gathers == plain_gathers > 0 and keys == plain_keys
    assert matmuls - plain_matmuls == rerun
dist.barrier()  # A rank that left early would cut off the other's last messages.
dist.destroy_process_group()
print("passed")
"""


def test_fsdp2_on_two_real_ranks(tmp_path):
    scripts = [f"rank, store = {rank}, {str(tmp_path / 'store')!r}\n{RANK}" for rank in (0, 1)]
    with ThreadPoolExecutor() as pool:
        assert all("passed" in printed for printed in pool.map(run_python, scripts))
