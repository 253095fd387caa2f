"""Each block of the quick fix gives a packed row the results of its documents alone."""

import pytest
import torch
import torch.nn.functional as F
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    DataCollatorWithFlattening,
    Trainer,
    TrainingArguments,
)

from quick_fixes import blocks
from support import DEVICE

with_transformers, text_cache_off, own_mask, own_attention = blocks("packed-sequence-leak")
EXAMPLES = [{"input_ids": [3, 4, 5, 6]}, {"input_ids": [7, 8, 9, 10]}]


def build(kind, **options):
    torch.manual_seed(0)
    options |= {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
    options |= {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.3}
    return AutoModelForCausalLM.from_config(
        AutoConfig.for_model(kind, vocab_size=16, **options)
    )


def unpacked_loss(model):
    rows = torch.tensor([example["input_ids"] for example in EXAMPLES], device=model.device)
    return model(rows, labels=rows).loss.item()


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_the_packed_loss_is_that_of_separate_rows(attention):
    model = build("llama", attn_implementation=attention).to(DEVICE)
    names, exact = with_transformers.paste(model=model, examples=EXAMPLES), unpacked_loss(model)
    assert names["loss"].item() == pytest.approx(exact, abs=1e-4)
    for leaky in {}, {"use_cache": False, "attention_mask": torch.ones(1, 8, device=DEVICE)}:
        assert abs(model(**names["batch"], **leaky).loss.item() - exact) > 0.01


def test_the_batch_has_the_offsets_that_flash_attention_reads():
    batch = with_transformers.paste(model=build("llama"), examples=EXAMPLES)["batch"]
    assert batch["cu_seq_lens_q"].tolist() == batch["cu_seq_lens_k"].tolist() == [0, 4, 8]


def error_under_trainer(model, folder):
    collate = with_transformers.paste(model=build("llama"), examples=EXAMPLES)["collate"]
    exact = unpacked_loss(model)
    args = TrainingArguments(folder, max_steps=1, save_strategy="no", use_cpu=True)
    result = Trainer(model, args, data_collator=collate, train_dataset=EXAMPLES).train()
    return abs(result.training_loss - exact)


def test_trainer_needs_only_the_collator(tmp_path):
    assert error_under_trainer(build("llama"), tmp_path) < 1e-3


def test_a_multimodal_model_also_needs_its_text_cache_off(tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    sizes |= {"num_hidden_layers": 1, "initializer_range": 0.3}
    text = sizes | {"vocab_size": 16}
    config = AutoConfig.for_model("llava", text_config=text, vision_config=sizes)
    model = AutoModelForImageTextToText.from_config(config)
    assert error_under_trainer(model, tmp_path) > 0.01
    text_cache_off.paste(model=model)
    assert error_under_trainer(model, tmp_path) < 1e-3


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_the_own_mask_needs_nothing_that_transformers_4_46_lacks(kind, attention, monkeypatch):
    """There the collator has only these two options, and no model finds the documents itself.

    Today's models do not look for them either while their cache is on.
    """
    init = DataCollatorWithFlattening.__init__

    def old_init(self, *, return_position_ids=True, separator_id=-100):
        init(self, return_position_ids=return_position_ids, separator_id=separator_id)

    def keep_the_cache_on(module, args, kwargs):
        return args, kwargs | {"use_cache": True}

    monkeypatch.setattr(DataCollatorWithFlattening, "__init__", old_init)
    model = build(kind, attn_implementation=attention).to(DEVICE).eval()
    model.register_forward_pre_hook(keep_the_cache_on, with_kwargs=True)
    names, exact = own_mask.paste(model=model, examples=EXAMPLES), unpacked_loss(model)
    assert names["loss"].item() == pytest.approx(exact, abs=1e-4)
    assert abs(model(**names["batch"], use_cache=False).loss.item() - exact) > 0.01


def test_the_own_mask_has_the_dtype_of_the_scores():
    model = build("llama").to(DEVICE, torch.float16)
    names = own_mask.paste(model=model, examples=EXAMPLES)
    assert names["mask"].dtype == torch.float16
    assert names["loss"].item() == pytest.approx(unpacked_loss(model), abs=0.02)


def test_a_convolution_without_its_kernel_raises():
    model = build("lfm2", layer_types=["conv", "full_attention"])
    with pytest.raises(ValueError, match="can't keep packed sequences apart"):
        with_transformers.paste(model=model, examples=EXAMPLES)


def test_the_mask_gives_each_document_its_own_attention():
    torch.manual_seed(0)
    query, key, value = qkv = torch.randn(3, 2, 4, 6, 8, device=DEVICE)
    positions = torch.tensor([[0, 1, 0, 1, 2, 3], [0, 1, 2, 0, 0, 1]], device=DEVICE)
    out = own_attention.paste(query=query, key=key, value=value, positions=positions)["out"]
    leaky = F.scaled_dot_product_attention(query, key, value, is_causal=True)
    for row, lengths in enumerate([[2, 4], [3, 1, 2]]):
        parts = qkv[:, row].split(lengths, -2)
        alone = torch.cat(
            [F.scaled_dot_product_attention(*p, is_causal=True) for p in parts], -2
        )
        torch.testing.assert_close(out[row], alone, rtol=1e-3, atol=1e-4)
        assert (leaky[row] - alone).abs().max() > 0.1
