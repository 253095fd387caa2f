import argparse
import io
import json
import tempfile

import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
import transformers
from torch import nn, ones

from wordings.trainers import llama, with_trainer
from wordings.versions import crash


def reloaded(value, length=None):
    file = io.BytesIO()
    torch.save(value, file)
    torch.load(io.BytesIO(file.getvalue()[:length]))


def resharded(wanted):
    with tempfile.TemporaryDirectory() as folder:
        dcp.save({"weight": ones(2)}, checkpoint_id=folder, no_dist=True)
        try:
            dcp.load(wanted, checkpoint_id=folder, no_dist=True)
        except dcp.CheckpointException as error:
            raise error.failures[0][0] from None


def resumed(trainer):
    trainer._load_from_checkpoint(trainer.args.output_dir)


def greedy_with_temperature():
    transformers.GenerationConfig(do_sample=False, temperature=0.5).validate(strict=True)


def pretrained(weights=True, **options):
    with tempfile.TemporaryDirectory() as folder:
        model = llama()
        (model if weights else model.config).save_pretrained(folder)
        type(model).from_pretrained(folder, **options)


def saved_with_a_tie():
    model = llama()
    model.again = model.embed_tokens
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)


RAISED = {
    "OSError: Error no file": lambda: pretrained(weights=False),
    "You set `ignore_mismatched": lambda: pretrained(vocab_size=8),
    "The weights trying to be": saved_with_a_tie,
    "RuntimeError: Parent directory": lambda: torch.save({}, "no-such-folder/weights.pt"),
    "Error(s) in loading state_dict for ... M": lambda: nn.Linear(1, 1).load_state_dict({}),
    "Error(s) in loading state_dict for ... U": lambda: nn.ReLU().load_state_dict({"a": 1}),
    "size mismatch for": lambda: nn.Linear(1, 1).load_state_dict(nn.Linear(2, 1).state_dict()),
    "Size mismatch between": lambda: resharded({"weight": ones(3)}),
    "Missing key in checkpoint": lambda: resharded({"bias": ones(2)}),
    "UnpicklingError: Weights": lambda: reloaded(argparse.Namespace()),
    "PytorchStreamReader": lambda: reloaded(ones(2), length=200),
    "UnpicklingError: invalid": lambda: torch.load(io.BytesIO(b"version"), weights_only=False),
    "ValueError: Can't find a valid": lambda: with_trainer(resumed),
    "No valid checkpoint": lambda: with_trainer(lambda trainer: trainer.train(True)),
    "Some tensors share": lambda: safetensors.torch.save(dict.fromkeys("ab", ones(2))),
    "You are trying to save a non": lambda: safetensors.torch.save({"a": ones(2, 3).T}),
    "Error while deserializing": lambda: safetensors.safe_open(__file__, "pt"),
    "TypeError: Object of type": lambda: json.dumps(ones(1)),
    "ValueError: GenerationConfig": greedy_with_temperature,
    "Attempting to deserialize": lambda: torch.serialization.default_restore_location(
        ones(1).untyped_storage(), "cuda:99"
    ),
    "RNG state must": lambda: torch.set_rng_state(ones(1)),
}
ELSEWHERE = {
    "it needs DeepSpeed, Megatron or several ranks": [
        "The checkpoint being loaded",
        "ValueError: Cannot merge two",
        "ValueError: Failed to validate",
        "CheckpointingException: Global",
    ],
    "only CUDA raises it": ["default_generators"],
    "vLLM raises it, and is not installed": ["ValueError: There is no module"],
    "it needs a full disk, or ranks that race": [
        "PytorchStreamWriter",
        "OSError: [Errno 28]",
        "OSError: [Errno 122]",
        "Directory not empty",
    ],
    "it needs a torch before 2.6": ["to upgrade torch"],
    "it needs a model on the Hub": ["OSError: ... does not appear"],
}

LOADING = "RuntimeError: Error(s) in loading state_dict for Net:\n"
SIZE = (
    "size mismatch for {}.weight: copying a param with shape torch.Size([{}]) from checkpoint, "
    "the shape in current model is torch.Size([8, 4])."
)
MISSING = "RuntimeError: Missing key in checkpoint state_dict:"
UNSAFE = "_pickle.UnpicklingError: Weights only load failed. Unsupported operand"
LOGS = {
    crash(f"{UNSAFE} 118"): "The file is not a torch",
    crash(LOADING + SIZE.format("embed_tokens", "8, 2")): "The model's config",
    crash(LOADING + SIZE.format("mlp.c_fc", "9, 4")): "The model's config",
    crash(
        "SafetensorError: Error while serializing: I/O error: No such file or directory"
    ): "The output folder",
    crash("OSError: [Errno 39] Directory not empty: 'out/checkpoint-50'"): "Several ranks",
    crash("KeyError: 'layers.0.qkv_proj.base_layer.weight'"): "The two sides name",
    crash(
        "FileNotFoundError: [Errno 2] No such file or directory: 'a/trainer_state.json'"
    ): "The folder holds",
    crash(LOADING + SIZE.format("lm_head", "32")): "The weights were sharded",
    crash(
        f'{LOADING}Unexpected key(s) in state_dict: "module.fc.bias"'
    ): "The weights were saved",
    crash(LOADING + SIZE.format("up", "8, 2")): "The model's config",
    crash(LOADING + SIZE.format("lm_head", "9, 4")): "The number of tokens",
    crash(LOADING + SIZE.format("up", "0")): "The weights were sharded",
    crash("ValueError: Trying to set a tensor of shape torch.Size([2])"): "The model's config",
    crash(f"{MISSING} model.fc.bias."): "The model or the trainer",
    crash(f"{MISSING} optimizer.state.vision.step."): "A weight never got",
    crash("EOFError: Ran out of input", file="torch/serialization.py"): "The file is cut",
    crash("RuntimeError: PytorchStreamReader failed locating file data/0"): "The file is cut",
    crash("RuntimeError: [enforce fail at inline_container.cc:6] . unexpected pos"): "The disk",
    crash("SafetensorError: Error while serializing: Os { code: 1224 }"): "On Windows",
    crash("OSError: [Errno 28] No space left on device: '/dev/shm/a'"): "The folder that is",
    crash("FileExistsError: [Errno 17] File exists: 'out/step_300'"): "Several ranks create",
    crash("FileNotFoundError: No such file or directory: 'tmp-checkpoint-5'"): "Several ranks",
    crash("ValueError: The generation config instance is invalid"): "The model's generation",
    crash("KeyError: 'model.layers.3.mlp.experts'"): "The two sides name",
    crash("ValueError: Unknown parameter name: module.decoder.norm"): "The two sides name",
    crash("KeyError: 0", function="load_optimizer"): "The run is laid out",
    crash("AssertionError", function="save_checkpoint"): "Some state is not split",
    crash("IndexError: list index", file="core/dist_checkpointing/a.py"): "The run is laid out",
    crash("CheckpointingException: Invalid sharding pattern validation."): "The run is laid",
    crash(
        "IndexError: tuple index out of range", "generator = torch.cuda.default_generators[idx]"
    ): "The checkpoint holds a random",
}
