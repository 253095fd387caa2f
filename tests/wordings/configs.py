import pytest
import transformers
from transformers.utils.versions import require_version

from wordings.versions import crash


def parser():
    return transformers.HfArgumentParser(transformers.TrainingArguments)


def unknown_model():
    with pytest.MonkeyPatch.context() as patch:
        found = {"model_type": "from-the-future"}, {}
        patch.setattr(transformers.PreTrainedConfig, "get_config_dict", lambda *_, **__: found)
        transformers.AutoConfig.from_pretrained(".")


RAISED = {
    "but Transformers does not": unknown_model,
    "Unrecognized configuration": lambda: transformers.AutoModelForCausalLM.from_config(
        transformers.ViTConfig()
    ),
    "Some specified arguments": lambda: parser().parse_args_into_dataclasses(["--gone"]),
    "Some keys are not": lambda: parser().parse_dict({"gone": 1}),
    "ImportError: ... is required": lambda: require_version("torch<1"),
}
ELSEWHERE = {
    "only older model code raises it": ["`rope_scaling` must", "ValueError: Unknown RoPE"],
    "OmegaConf raises it, and is not installed": [
        "ConfigAttributeError: Key",
        "ConfigAttributeError: Missing",
    ],
    "it needs an environment without accelerate": ["ImportError: Using the `Trainer`"],
}
LOGS = {
    crash(
        "KeyError: 'default'", "f = ROPE_INIT_FUNCTIONS[self.rope_type]"
    ): "The config's RoPE",
    crash("KeyError: 'rope_type'"): "The config's RoPE",
    crash(
        "KeyError: 'mistral'", 'config_class = CONFIG_MAPPING[config_dict["model_type"]]'
    ): "The model is newer",
    crash("omegaconf.errors.ConfigKeyError: Missing key lr"): "The config file was",
    crash("ImportError: Using `bitsandbytes` 4-bit quantization requires"): "A package is",
    crash("ImportError: Found an incompatible version of torchao."): "A package is",
}
