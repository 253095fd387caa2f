import tempfile

import torch
import transformers
from tokenizers import Tokenizer, models
from torch import nn

from wordings.versions import crash


class Headless(nn.Linear):
    def forward(self, input_ids):
        return {"hidden": super().forward(input_ids)}


def with_trainer(action, **options):
    with tempfile.TemporaryDirectory() as folder:
        args = transformers.TrainingArguments(folder, use_cpu=True, **options)
        action(transformers.Trainer(Headless(1, 1), args))


def tokenizer():
    words = Tokenizer(models.WordLevel({"a": 0}, unk_token="a"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words)


def llama(kind="LlamaModel"):
    sizes = {"hidden_size": 4, "intermediate_size": 4, "vocab_size": 4}
    config = transformers.LlamaConfig(num_hidden_layers=1, num_attention_heads=1, **sizes)
    return getattr(transformers, kind)(config)


def adapted(**options):
    import peft

    peft.get_peft_model(
        nn.Sequential(nn.Sequential(nn.Linear(2, 2))), peft.LoraConfig(**options)
    )


def without_checkpointing():
    model = llama()
    model.supports_gradient_checkpointing = model.supports_activation_checkpointing = False
    model.gradient_checkpointing_enable()


def quantized():
    model = llama()
    model.is_quantized, model.quantization_method = True, "bitsandbytes"
    return model


def no_loss(trainer):
    trainer.compute_loss(trainer.model, {"input_ids": torch.ones(1)})


def empty_batch(trainer):
    trainer._set_signature_columns_if_needed()
    trainer._prepare_inputs({})


RAISED = {
    "The model did not return": lambda: with_trainer(no_loss),
    "The batch received": lambda: with_trainer(empty_batch),
    "You should supply": lambda: tokenizer().pad([{"text": "a"}]),
    "You must specify exactly": lambda: llama()(),
    "Target modules ...": lambda: adapted(target_modules=["q_proj"]),
    "Please specify `target": adapted,
    "is not supported. Currently": lambda: adapted(target_modules="0"),
    "You cannot cast a bits": lambda: quantized().to(torch.float16),
    "is not supported for quantized": lambda: quantized().half(),
    "You cannot perform fine": lambda: with_trainer(
        lambda trainer: transformers.Trainer(quantized(), trainer.args)
    ),
    "No modules were": lambda: adapted(target_modules=["0.0"], exclude_modules=["0.0"]),
    "Asking to pad": lambda: tokenizer()(["a"], padding=True),
    "Cannot handle batch": lambda: llama("LlamaForSequenceClassification")(
        torch.ones(2, 1).long()
    ),
    "Cannot use chat": lambda: tokenizer().apply_chat_template([{"role": "user"}]),
    "training argument is set": lambda: with_trainer(
        lambda trainer: trainer._determine_best_metric({}, None), metric_for_best_model="f1"
    ),
    "evaluation requires": lambda: with_trainer(lambda trainer: trainer.evaluate()),
    "but you didn't pass": lambda: with_trainer(None, eval_strategy="epoch"),
    "load_best_model_at_end": lambda: with_trainer(None, load_best_model_at_end=True),
    "OverflowError: number too": lambda: tokenizer().decode([-100]),
    "ValueError: ... does not support act": without_checkpointing,
}
ELSEWHERE = {
    "it needs datasets, trl, vLLM, Lightning or a quantizer, which are not installed": [
        "No columns in",
        "IndexError: Invalid key",
        "The model you are trying",
        "Some modules are dispatched",
        "ValueError: The decoder prompt",
        "must be evenly divisible",
        "RuntimeError: Early stopping",
    ],
    "it needs a multimodal model and its processor": [
        "Image features and",
        "Video features and",
        "token count between",
        "Number of images",
        "The number of images in",
    ],
    "only older releases raise it": [
        "You are attempting to perform",
        "OverflowError: out of",
        "The input provided to the model",
    ],
    "Unsloth or Lightning raises it, and neither is installed": [
        "Unsloth: Logits",
        "Unsloth: Please file",
        "doesn't follow PyTorch's",
        "requires you to call `fabric",
    ],
    "it would reset accelerate for the other tests": [
        "This happens if `Acc",
        "AcceleratorState has",
    ],
}

NO_LOSS = (
    "ValueError: The model did not return a loss from the inputs, only the following keys: "
    "logits. For reference, the inputs it received are input_ids"
)
IMAGES = "ValueError: Image features and image tokens do not match: tokens:"
LOGS = {
    crash(NO_LOSS): "The batch has no",
    crash(f"{NO_LOSS},labels."): "The model has no head",
    crash("ValueError: You have to specify either decoder_input_ids or"): "The batch lacks",
    crash("ValueError: `.to` is not supported for `4-bit` or `8-bit`"): "The script, or",
    crash("jinja2.exceptions.UndefinedError: no attribute 'role'"): "The tokenizer has no chat",
    crash("jinja2.exceptions.TemplateError: System role not supported"): "A conversation",
    crash(f"{IMAGES} 1207, features 1476"): "Truncation",
    crash(f"{IMAGES} 0, features 187"): "Truncation",
    crash(f"{IMAGES} 281, features 280"): "In a rollout",
    crash("ValueError: batch_size (6) must be divisible by num_generations (4)"): "GRPO",
    crash("ValueError: size must be divisible by the number of generations used"): "GRPO",
    crash(
        "ValueError: Prompt length of 4834 is longer than the maximum model length of 4096."
    ): "A prompt",
    crash("KeyError: 'eval_loss'"): "The metric that picks",
    crash("MisconfigurationException: ReduceLROnPlateau conditioned on metric"): "The metric",
    crash("ValueError: Mpt does not support gradient checkpointing."): "This model's class",
    crash(
        "ValueError: The number of images in the text [0] and images [1] should be the same."
    ): "The text and the images",
}
