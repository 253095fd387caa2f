"""Patching one small model leaves transformers as it was."""

import pytest

from support import DEVICE


def test_both_models_are_patched_and_the_classes_are_restored():
    pytest.importorskip("liger_kernel")
    llama = pytest.importorskip("transformers.models.llama.modeling_llama")
    from liger_kernel.transformers import LigerRMSNorm

    from badgrad.chapters.shared_grad_output.liger_models import patched_models

    original = llama.LlamaRMSNorm
    _, before, after = patched_models("Llama", DEVICE)
    assert llama.LlamaRMSNorm is original
    assert type(before.norm) is LigerRMSNorm
    assert type(after.norm) is original and after.norm.in_place
    assert before.embed_tokens.weight.equal(after.embed_tokens.weight)
