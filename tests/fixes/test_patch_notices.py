"""A patched model fuses what it seems to, or says once why it does not."""

import warnings
from types import MethodType

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import badgrad
from patched_models import make_batch, pair, stock_model

peft = pytest.importorskip("peft")


def said(program):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        program()
        program()
    return [str(each.message) for each in caught if "badgrad" in str(each.message)]


def own_loss(model):
    model(**make_batch()).loss.backward()


def loss_of_logits(model):
    model(make_batch()["input_ids"]).logits.sum().backward()


def bring_a_head(model):
    """As TRL's trainers do."""

    def forward(self, input_ids, **_):
        return self.model(input_ids).last_hidden_state @ self.lm_head.weight.T

    model.forward = MethodType(forward, model)


def hook_every_activation(model):
    for layer in model.model.layers:
        layer.mlp.act_fn.register_forward_hook(lambda *_: None)


@pytest.mark.parametrize(
    ("change", "train", "cause"),
    [
        (lambda m: m.eval(), own_loss, "eval() mode. Call model.train()"),
        (lambda m: m.eval(), loss_of_logits, "eval() mode. Call model.train()"),
        (lambda m: m, loss_of_logits, "called without labels"),
        (lambda m: m.add_model_tags(["trl"]), own_loss, "TRL's trainers"),
        (bring_a_head, lambda m: m(**make_batch()).sum().backward(), "test_patch_notices.py:"),
        (
            lambda m: setattr(m, "loss_function", lambda logits, **_: logits.sum()),
            own_loss,
            "a loss_function of its own",
        ),
        (lambda m: m.lm_head.register_forward_hook(lambda *_: None), own_loss, "made whole"),
        (hook_every_activation, own_loss, "a hook watches its act_fn"),
    ],
)
def test_training_with_less_fused_says_why_once(change, train, cause):
    change(model := pair()[1])
    (message,) = said(lambda: train(model))
    assert cause in message


def test_a_head_brought_to_a_model_inside_peft():
    model = pair()[1]
    adapted = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM"))
    assert not said(lambda: own_loss(adapted))
    bring_a_head(model)
    (message,) = said(lambda: adapted(**make_batch()).sum().backward())
    assert "without the patched forward" in message


def test_a_compiled_model_in_evaluation_mode_says_so():
    compiled = torch.compile(pair()[1].eval(), fullgraph=True, backend="eager")
    (message,) = said(lambda: own_loss(compiled))
    assert "model.train()" in message


def test_sound_training_and_evaluation_say_nothing():
    model, batch = badgrad.checkpoint_blocks(pair()[1], "full"), make_batch()

    def program():
        own_loss(badgrad.patch(model).train())
        with torch.no_grad():
            model(batch["input_ids"])
        model.eval()(**batch)  # With gradients on, as careless evaluations have them.
        model.generate(batch["input_ids"], max_new_tokens=2, use_cache=True)

    assert not said(program)


def test_an_mlp_that_cannot_be_patched_is_counted():
    model = stock_model()
    model.model.layers[0].mlp.forward = lambda x: x
    with pytest.warns(UserWarning, match="1 of 2 MLPs are not fused"):
        badgrad.patch(model)


@pytest.mark.filterwarnings("ignore:badgrad.patch")
def test_per_sample_gradients_are_the_stock_models():
    def gradients(model):
        def loss(weights):
            return torch.func.functional_call(model, weights, (), make_batch()).loss

        return torch.func.grad(loss)(dict(model.named_parameters()))

    assert_close(*map(gradients, pair()))


def test_export_in_evaluation_mode():
    (stock, patched), ids = pair(), make_batch()["input_ids"]
    assert not said(lambda: torch.export.export(patched.eval(), (ids,)))
    exported = torch.export.export(patched, (ids,)).module()
    assert_close(exported(ids).logits, stock(ids).logits)


class Tripled(nn.Parameter):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*args, **kwargs or {})
            return 3 * result if function is F.linear else result


@pytest.mark.filterwarnings("ignore:badgrad.patch")
@pytest.mark.parametrize("name", ["lm_head", "model.layers.0.mlp.down_proj"])
def test_a_weight_with_a_product_of_its_own_keeps_it(name):
    models = pair()
    for model in models:
        layer = model.get_submodule(name)
        layer.weight = Tripled(layer.weight.detach())
    assert_close(*(model(**make_batch()).loss for model in models))
