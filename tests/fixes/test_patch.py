"""badgrad.patch, against the stock model."""

import copy
import inspect
import pickle
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import badgrad
from badgrad.fixes.fused_forwards import project_apart
from badgrad.fixes.patching import FAMILIES
from badgrad.reader.expect import relative_error
from badgrad.reader.ranks import run_ranks
from patched_models import make_batch, node_names, pair, stock_model, train_on_ranks
from support import DEVICE, lacking

transformers, peft = pytest.importorskip("transformers"), pytest.importorskip("peft")

pytestmark = pytest.mark.filterwarnings("ignore:badgrad.patch")  # See test_patch_notices.py.

FUSED = {"HeadLoss", "SaveGate"}
WRAPPED = {"RowLosses", "Gate"}


def step(model, batch, autocast=None):
    model.zero_grad()
    torch.manual_seed(2)
    with torch.autocast(DEVICE, autocast, enabled=autocast is not None):
        loss = model(**batch).loss
    (3 * loss).backward()
    return loss, [p.grad for p in model.parameters() if p.requires_grad]


def assert_same_step(stock, patched, nodes=FUSED, tolerance=2e-5, autocast=None, **batch):
    batch = make_batch() | batch
    (expected, wanted), (loss, grads) = (step(m, batch, autocast) for m in (stock, patched))
    assert nodes <= node_names(loss)
    assert loss.dtype == expected.dtype
    assert loss.item() == pytest.approx(expected.item(), rel=tolerance / 10)
    assert max(relative_error(*two) for two in zip(grads, wanted, strict=True)) < tolerance


@pytest.mark.parametrize(("family", "tied"), [*((f, True) for f in FAMILIES), ("llama", False)])
def test_the_loss_and_every_gradient(family, tied):
    assert_same_step(*pair(family, tie_word_embeddings=tied))


@pytest.mark.parametrize(
    "options",
    [
        {"num_items_in_batch": 77},
        {"num_items_in_batch": torch.tensor(77)},
        {"shift_labels": make_batch(seed=5)["labels"]},
        {"ignore_index": 7, "labels": make_batch()["input_ids"] % 9},
        {"attention_mask": torch.ones(2, 16, device=DEVICE).triu().flip(1)},
        {"logits_to_keep": 16},
    ],
    ids=lambda options: next(iter(options)),
)
def test_the_keywords_of_the_stock_forward(options):
    assert_same_step(*pair(mlp_bias=True), **options)


@pytest.mark.parametrize("count", [5, 0, torch.tensor(0), None], ids=repr)
def test_a_batch_with_no_label_adds_nothing(count):
    batch = make_batch() | {"num_items_in_batch": count}
    batch["labels"].fill_(-100)
    (expected, _), (loss, grads) = (step(model, batch) for model in pair())
    assert_close(loss, expected, equal_nan=True)
    assert not any(grad.any() for grad in grads)


@pytest.mark.skipif(DEVICE == "cuda", reason="it would end the CUDA context")
@pytest.mark.parametrize("length", [4, 16])
def test_a_label_outside_the_vocabulary_raises(length):
    batch = make_batch(length=length)
    batch["labels"][1, 2] = 100
    for model in pair():
        with pytest.raises(IndexError, match="Target 100 is out of bounds"):
            model(**batch)


@pytest.mark.parametrize("length", [4, 16])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision_keeps_a_float32_loss(dtype, autocast, length):
    models = [model if autocast else model.to(dtype) for model in pair()]
    tolerance = 0.08 if dtype == torch.bfloat16 else 0.01
    batch, autocast = make_batch(length=length), dtype if autocast else None
    assert_same_step(*models, {"SaveGate"}, tolerance, autocast, **batch)
    loss, _ = step(models[1], batch, autocast)
    assert loss != loss.to(dtype)


@pytest.mark.parametrize("how", ["reentrant", "non-reentrant", "selective", "full"])
def test_checkpointing(how):
    stock, patched = pair()
    if "reentrant" in how:
        patched.gradient_checkpointing_enable({"use_reentrant": how == "reentrant"})
    else:
        badgrad.checkpoint_blocks(patched, how)
    assert_same_step(stock, patched, {"HeadLoss"}, 0.01, torch.float16)


def test_compile_makes_one_graph():
    stock, patched = pair(tie_word_embeddings=True)
    compiled = torch.compile(patched, fullgraph=True, backend="aot_eager")
    assert badgrad.patch(compiled) is compiled
    assert_same_step(stock, compiled, set(), num_items_in_batch=torch.tensor(50))
    assert compiled(**make_batch(), num_items_in_batch=torch.tensor(50)).logits is None


def test_what_the_outputs_hold():
    from accelerate.utils import convert_to_fp32

    (stock, patched), batch = pair(), make_batch()
    ids, expected = batch["input_ids"], stock(**batch)
    assert patched(**batch).logits is None
    assert_close(patched(ids, None, None, None, None, batch["labels"]).loss, expected.loss)
    assert_close(patched(**batch, return_dict=False), (expected.loss, None))
    with_states = patched(**batch, output_hidden_states=True)
    for output in with_states, convert_to_fp32(with_states), copy.copy(with_states):
        assert output[1] is None and len(output[2]) == len(output.hidden_states) == 3
    assert_close(patched(ids).logits, expected.logits)
    assert torch.equal(patched.eval()(**batch).logits, expected.logits)
    generated = [m.generate(ids, max_new_tokens=4, use_cache=True) for m in (stock, patched)]
    assert torch.equal(*generated)


def test_only_the_one_model_changes_and_it_keeps_its_parameters():
    model = stock_model()
    classes = {type(module) for module in model.modules()}
    before = [dict(vars(kind)) for kind in classes]
    parameters, signature = list(model.named_parameters()), inspect.signature(model.forward)
    assert badgrad.patch(badgrad.patch(model)) is model
    assert [(n, id(p)) for n, p in model.named_parameters()] == [
        (n, id(p)) for n, p in parameters
    ]
    assert inspect.signature(model.forward) == signature
    assert {type(module) for module in model.modules()} == classes
    assert [dict(vars(kind)) for kind in classes] == before
    assert not FUSED & node_names(stock_model()(**make_batch()).loss)
    assert_same_step(stock_model(), model)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_uses_its_own_weights(clone):
    stock, patched = pair()
    twin = clone(patched)
    for parameter in patched.parameters():
        parameter.detach().zero_()
    assert_same_step(stock, twin)


def test_stock_transformers_loads_the_checkpoint(tmp_path):
    stock, patched = pair(tie_word_embeddings=True)
    patched.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(DEVICE)
    assert loaded.config.architectures == ["LlamaForCausalLM"]
    assert_close(loaded.state_dict(), stock.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("bf16", [False, True])
def test_the_trainer(tmp_path, bf16):
    rows = [{k: v[0].cpu() for k, v in make_batch(seed=seed).items()} for seed in range(8)]
    for index, row in enumerate(rows):
        row["labels"][: 5 + index] = -100

    def train(model):
        arguments = transformers.TrainingArguments(
            tmp_path, per_device_train_batch_size=2, gradient_accumulation_steps=2, max_steps=2,
            optim="sgd", learning_rate=0.5, logging_steps=1, save_strategy="no", report_to=[],
            use_cpu=DEVICE == "cpu", disable_tqdm=True, bf16=bf16,
        )  # fmt: skip
        trainer = transformers.Trainer(
            model, arguments, train_dataset=rows, eval_dataset=rows[:2],
            compute_metrics=lambda result: {"spread": result.predictions.std()},
        )  # fmt: skip
        trainer.train()
        metrics = trainer.evaluate()
        logged = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
        return [*logged, metrics["eval_loss"], metrics["eval_spread"]]

    stock, patched = pair()
    tolerance = 1e-2 if bf16 else 1e-5
    assert train(patched) == pytest.approx(train(stock), rel=tolerance)
    assert_close(patched.state_dict(), stock.state_dict(), atol=tolerance, rtol=0)
    assert badgrad.patch(patched).train()(**make_batch()).logits is None


@pytest.mark.parametrize("patch_first", [False, True])
@pytest.mark.parametrize(
    ("options", "nodes"),
    [
        ({"target_modules": "all-linear"}, {"HeadLoss", "Gate"}),
        ({"target_modules": ["up_proj", "lm_head"]}, {"RowLosses", "SaveGate"}),
        ({"target_modules": ["down_proj"], "modules_to_save": ["lm_head"]}, WRAPPED),
    ],
)
def test_lora_trains_and_merges(patch_first, options, nodes):
    def adapt(model):
        torch.manual_seed(3)
        config = peft.LoraConfig(
            task_type="CAUSAL_LM", r=2, lora_dropout=0.1, init_lora_weights=False, **options
        )
        return peft.get_peft_model(model, config)

    stock = adapt(stock_model())
    patched = adapt(pair()[1]) if patch_first else badgrad.patch(adapt(stock_model()))
    assert_same_step(stock, patched, nodes)
    for model in stock, patched:
        torch.optim.SGD(model.parameters(), lr=0.1).step()
    stock, patched = (m.merge_and_unload().requires_grad_() for m in (stock, patched))
    assert_close(patched.state_dict(), stock.state_dict())
    assert_same_step(stock, patched, tolerance=1e-4)


@pytest.mark.parametrize(
    "layer", ["lm_head", "mlp", "gate_proj", "up_proj", "down_proj", "act_fn"]
)
def test_a_hook_that_changes_a_layers_output(layer):
    models = pair(mlp_bias=True)
    for model in models:
        for name, module in model.named_modules():
            if name.endswith(layer):
                module.register_forward_hook(lambda _, __, out: out.mul_(2))
    assert_same_step(*models, {"RowLosses" if layer == "lm_head" else "HeadLoss"})


def test_the_users_own_loss_and_a_later_activation_are_used():
    models = pair()
    for model in models:
        model.loss_function = lambda logits, **_: logits.square().mean()
        model.model.layers[0].mlp.act_fn = nn.GELU()
    assert_same_step(*models, {"SaveGate"})


def test_the_hooks_of_a_device_map_still_run():
    from accelerate.hooks import ModelHook, add_hook_to_module

    class Counting(ModelHook):
        def post_forward(self, module, output):
            calls.append(module)
            return output

    model, calls = stock_model(), []
    for module in model, *(layer.mlp for layer in model.model.layers):
        add_hook_to_module(module, Counting())
    assert_same_step(stock_model(), badgrad.patch(badgrad.patch(model)))
    assert len(calls) == 3


class Capped(transformers.LlamaForCausalLM):
    pass


def with_another_forward():
    model = stock_model()
    model.forward = lambda **_: None
    return model


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: stock_model("gemma2"), TypeError, "does not know .*Gemma2ForCausalLM"),
        (lambda: stock_model().model, TypeError, "does not know .*LlamaModel"),
        (lambda: Capped(stock_model().config), TypeError, "does not know .*Capped"),
        (lambda: nn.Linear(1, 1), TypeError, "does not know .*Linear"),
        (lambda: stock_model(hidden_act="gelu"), ValueError, "LlamaForCausalLM.*GELU"),
        (with_another_forward, ValueError, "LlamaForCausalLM.*already been replaced"),
    ],
)
def test_an_unknown_model_is_refused_and_left_untouched(build, error, message):
    model = build()
    before = [set(vars(module)) for module in model.modules()]
    with pytest.raises(error, match=message):
        badgrad.patch(model)
    assert [set(vars(module)) for module in model.modules()] == before


def saved_bytes(model, batch):
    storages = {}

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(**batch)
    weights = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}
    return sum(storage.nbytes() for at, storage in storages.items() if at not in weights)


@pytest.mark.parametrize(
    ("vocabulary", "width", "hidden", "length", "share"),
    [(500, 64, 224, 64, 0.75), (500, 64, 128, 8, 0.75), (8000, 16, 56, 40, 0.3)],
)
def test_it_keeps_less(vocabulary, width, hidden, length, share):
    sizes = {"hidden_size": width, "intermediate_size": hidden, "head_dim": width // 2}
    models = pair(vocab_size=vocabulary, **sizes)
    stock, patched = (saved_bytes(model, make_batch(4, length)) for model in models)
    assert patched < share * stock


def test_ddp_and_fsdp2_on_two_ranks():
    layouts = ["ddp", "root", "head apart", "head with norm", "tied"]
    device = "cuda" if torch.cuda.device_count() > 1 else "cpu"
    with pytest.MonkeyPatch.context() as change:
        if device == "cpu":
            change.setenv("TRITON_INTERPRET", "1")
        ranks = run_ranks(train_on_ranks, layouts, device=device)
    for results in ranks:
        for (layout, when), (losses, weights, nodes) in results.items():
            assert_close((losses, weights), tuple(results[layout, "never"][:2]))
            assert (set(nodes) >= FUSED) == (when != "never"), (layout, when)


def unrounded_loss(logits, labels, **_):
    return nn.functional.cross_entropy(logits[0, :-1], labels[0, 1:]).float()


def test_real_weights():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    except OSError as error:
        lacking(f"the network, to download {name} ({type(error).__name__})")
    stock = model.to(DEVICE).train()
    patched = badgrad.patch(copy.deepcopy(stock))
    # The stock loss casts to float32, where its sum over a real vocabulary is less exact than
    # ours, by an amount that depends on the processor. So the reference stays in float64.
    stock.double().loss_function = unrounded_loss
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    ids = tokenizer("The capital of France is", return_tensors="pt").input_ids.to(DEVICE)
    assert_same_step(stock, patched, {"RowLosses", "SaveGate"}, 1e-4, input_ids=ids, labels=ids)
    expected, text = (
        tokenizer.decode(m.eval().generate(ids, max_new_tokens=6, do_sample=False)[0])
        for m in (stock, patched)
    )
    assert text == expected and "Paris" in text


@pytest.mark.parametrize("hooked", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_gate_and_up_apart_against_float64_on_ragged_strided_tensors(hooked, dtype):
    down = nn.Linear(37, 5, device=DEVICE)
    if hooked:
        down.register_forward_hook(lambda *_: None)
    exact = copy.deepcopy(down).double()
    both = (8 * torch.randn(37, 31, 2, device=DEVICE, dtype=dtype)).requires_grad_()
    gate, up = both.permute(2, 1, 0)
    refused = dtype == torch.float64
    with pytest.raises(TypeError, match="float64") if refused else nullcontext():
        outputs = project_apart(gate, up, down), exact(nn.functional.silu(gate.double()) * up)
        results = [
            [out, *torch.autograd.grad(out.sum(), [both, *m.parameters()], retain_graph=True)]
            for out, m in zip(outputs, (down, exact), strict=True)
        ]
        assert max(relative_error(*two) for two in zip(*results, strict=True)) < 1e-5
