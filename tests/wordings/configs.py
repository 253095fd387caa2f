import pytest
import torch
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
    "ValueError: ... is not a valid": lambda: transformers.SchedulerType("gone"),
    "but Transformers does not": unknown_model,
    "Unrecognized configuration": lambda: transformers.AutoModelForCausalLM.from_config(
        transformers.ViTConfig()
    ),
    "Some specified arguments": lambda: parser().parse_args_into_dataclasses(["--gone"]),
    "Some keys are not": lambda: parser().parse_dict({"gone": 1}),
    "ImportError: ... is required": lambda: require_version("torch<1"),
    "RuntimeError: This function was": lambda: torch.solve(1, 1),
    "RuntimeError: `fused` and": lambda: torch.optim.Adam(
        [torch.ones(1)], fused=True, foreach=True
    ),
    "is missing the required": lambda: torch.nn.ModuleList()(1),
}
ELSEWHERE = {
    "Lightning 1 raises it, and is not installed": ["MisconfigurationException: Precision"],
    "DeepSpeed raises it, and is not installed": ["AssertionError: zero stage"],
    "Lightning raises it, and is not installed": ["Support for `"],
    "only older model code raises it": ["`rope_scaling` must", "ValueError: Unknown RoPE"],
    "OmegaConf raises it, and is not installed": [
        "ConfigAttributeError: Key",
        "ConfigAttributeError: Missing",
    ],
    "it needs an environment without accelerate": ["ImportError: Using the `Trainer`"],
}
LOGS = {
    crash("RuntimeError: The `on_epoch_end` hook was removed in v1.8."): "The script or its",
    crash("AttributeError: `np.float_` was removed in the NumPy 2.0"): "The script or its",
    crash("MisconfigurationException: `gpus` is no longer supported"): "The script or its",
    crash("ValueError: `x` was renamed", file="transformers_modules/m.py"): "Another package",
    crash("AssertionError: Offloading is not supported with pipelines"): "Two options",
    crash("CheckpointingException: flattened_range is not supported."): "Two options",
    crash("NotImplementedError", "raise NotImplementedError"): "A setting has a value",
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
    crash("ConfigCompositionException: Could not override 'a.b'."): "The config file was",
    crash(
        "ValueError: The configuration 'groups' must contain the 'policy' key"
    ): "The config file",
    crash("KeyError: 'rnd'", 'if cfg["rnd"]:', "site-packages/a/b.py"): "The config file was",
    crash("ValueError: Unknown optimizer: muon"): "The option or its value",
    "train.py: error: argument --optim: invalid choice: 'muon'": "The option or its value",
    "train.py: error: unrecognized arguments: --local-rank=0": "The option or its value",
    crash("ValidationError: 1 validation error for TrainerConfig"): "The option or its value",
    crash("AssertionError: Sequence parallelism requires tensor parallelism"): "An option that",
    crash("AssertionError", "assert args.overlap_grad_reduce"): "An option that is on",
    "loss: 1.5\n"
    + crash("AssertionError: a custom no_sync_func is not supported"): "The check passed",
}
