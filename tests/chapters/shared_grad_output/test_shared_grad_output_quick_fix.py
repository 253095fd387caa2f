import sys
from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
import transformers
from liger_kernel.transformers import LigerRMSNorm

from badgrad.chapters.shared_grad_output.liger_models import GLM_PARTS, ONLY_NORMS
from badgrad.measure.interpreter import like_a_gpu
from badgrad.reader.expect import relative_error
from quick_fixes import blocks
from support import DEVICE

loop, callback, constructor = blocks("shared-grad-output")


@pytest.fixture(autouse=True)
def liger_runs():
    with like_a_gpu():
        yield


def residual_error(norm):
    x = torch.randn(4, 16, device=DEVICE, requires_grad=True)
    w, upstream = torch.randn(16, 16, device=DEVICE), torch.randn_like(x)
    (exact,) = torch.autograd.grad(x + F.rms_norm(x @ w, [16], eps=1e-6), x, upstream)
    (grad,) = torch.autograd.grad(x + norm(x @ w), x, upstream)
    return relative_error(grad, exact)


def test_the_loop_mends_a_built_model():
    model = torch.nn.Sequential(LigerRMSNorm(16)).to(DEVICE)
    assert residual_error(model) > 0.1
    loop.paste(model=model)
    assert residual_error(model) < 1e-4


def test_a_new_norm_is_right():
    assert residual_error(constructor.paste(hidden_size=16)["norm"].to(DEVICE)) < 1e-4


class GradientTrainer(transformers.Trainer):
    """Keeps the gradient of the embeddings, which lie below every residual connection."""

    def compute_loss(self, model, inputs, **_):
        self.embeddings = torch.arange(48.0, device=DEVICE).cos().view(1, 3, 16)
        self.embeddings.requires_grad_()
        hidden = self.model(inputs_embeds=self.embeddings, use_cache=False).last_hidden_state
        return (hidden.ravel() * torch.arange(48, device=DEVICE).sin()).sum()


def test_the_callback_mends_glm4v_after_trainer_patches_it(tmp_path):
    def gradient(*, liger, block=None):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model("glm4v", **GLM_PARTS)
        model = transformers.AutoModel.from_config(config)
        arguments = transformers.TrainingArguments(
            str(tmp_path),
            max_steps=1,
            save_strategy="no",
            dataloader_pin_memory=False,
            use_liger_kernel=liger,
            liger_kernel_config=ONLY_NORMS,
        )
        trainer = GradientTrainer(model, arguments, train_dataset=[{"input_ids": [1]}])
        if block:
            block.paste(trainer=trainer)
        # Liger replaces classes in the model's Python module too, so put those back.
        with patch.dict(vars(sys.modules[type(model).__module__])):
            trainer.train()
        return trainer.embeddings.grad

    exact = gradient(liger=False)
    assert relative_error(gradient(liger=True), exact) > 0.1
    assert relative_error(gradient(liger=True, block=callback), exact) < 1e-3
