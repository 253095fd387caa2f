import torch
import transformers


def called(*args, **kwargs):
    (lambda model, inputs: None)(*args, **kwargs)


def unpacked(values):
    first, second = values
    return first, second


def attention():
    config = transformers.LlamaConfig(hidden_size=4, num_attention_heads=1)
    return transformers.models.llama.modeling_llama.LlamaAttention(config, 0)


def unset():
    for batch in []:
        print(batch)
    return batch


def endless():
    endless()


RAISED = {
    "Fan in and fan out": lambda: torch.nn.init.xavier_uniform_(torch.ones(0)),
    "TypeError: ...() got an": lambda: called(1, 2, count=3),
    "TypeError: ...() got multiple": lambda: called(1, 2, model=3),
    "TypeError: ...() missing": lambda: called(1),
    "TypeError: ...() takes": lambda: called(1, 2, 3),
    "TypeError: ...() received": lambda: torch.nn.Conv1d(1, 1, 1)((torch.ones(1, 1),)),
    "ImportError: ... library": lambda: transformers.utils.requires_backends(
        called, "sentencepiece"
    ),
    "AttributeError: 'DynamicCache'": lambda: transformers.DynamicCache().seen_tokens,
    "AttributeError: 'LlamaAttention'": lambda: attention().rotary_emb,
    "AttributeError: 'TrainingArguments'": lambda: (
        transformers.TrainingArguments().evaluation_strategy
    ),
    "AttributeError: module 'torch'": lambda: torch.float3,
    "ImportError: cannot import name 'AdamW'": lambda: exec("from transformers import AdamW"),
    "NameError: name 'Replicate'": lambda: eval("Replicate()"),
    "ValueError: too many values": lambda: unpacked([1, 2, 3]),
    "ValueError: not enough values": lambda: unpacked([1]),
    "AttributeError: 'tuple'": lambda: (torch.ones(1),).shape,
    "must be Tensor, not tuple": lambda: torch.relu((1,)),
    "TypeError: 'NoneType' object is not sub": lambda: torch.ones(1).grad[0],
    "must be Tensor, not NoneType": lambda: torch.relu(None),
    "UnboundLocalError": unset,
    "RecursionError": endless,
}
ELSEWHERE: dict[str, list[str]] = {}


def crash(message, source="step()", file="train.py", function="run"):
    frame = f'  File "{file}", line 7, in {function}\n    {source}'
    return f"Traceback (most recent call last):\n{frame}\n{message}"


KEYWORD = "got an unexpected keyword argument"
NO_ITEM = "TypeError: 'NoneType' object is not subscriptable"
NO_SHAPE = "AttributeError: 'NoneType' object has no attribute 'shape'"
TOO_MANY = "ValueError: too many values to unpack (expected 2)"
INVALID = "received an invalid combination of arguments - got"
LOGS = {
    crash(f"TypeError: conv2d() {INVALID} (tuple, Parameter, NoneType)"): "A tuple, a list",
    crash(f"TypeError: full() {INVALID} (tuple, str, dtype=torch.dtype)"): "The call was",
    crash(f"TypeError: new() {INVALID} (float, int)"): "A size is a float",
    crash(
        "TypeError: full(): argument 'fill_value' (position 2) must be Number, not str"
    ): "The call was written",
    crash(
        "TypeError: empty(): argument 'size' failed to unpack the object at pos 2 with error "
        '"type must be tuple of ints,but got float"'
    ): "A size is a float",
    crash("ModuleNotFoundError: No module named 'einops'", "import einops"): "The package is",
    crash("AttributeError: 'TrainConfig' object has no attribute 'num_workers'"): "A library",
    crash("AttributeError: 'LoraConfig' object has no attribute 'use_dora'"): "A library",
    crash("NameError: name 'selective_scan_cuda' is not defined"): "The library imports",
    crash(f"TypeError: Trainer.__init__() {KEYWORD} 'tokenizer'"): "The caller was written",
    crash(f"TypeError: Mine.compute_loss() {KEYWORD} 'num_items_in_batch'"): "An override",
    crash(f"TypeError: f() {KEYWORD} 'x'", file="lib/monkey_patch.py"): "An override",
    crash(f"TypeError: f() {KEYWORD} 'x'", file="transformers_modules/m.py"): "An override",
    crash(f"TypeError: BertModel.forward() {KEYWORD} 'labels'"): "The batch, or an adapter",
    crash(f"TypeError: __init__() {KEYWORD} 'x'", file="peft/config.py"): "The checkpoint's",
    crash("TypeError: f() takes from 1 to 2 positional arguments but 3 were given"): "The call",
    crash("AttributeError: 'Mine' object has no attribute 'steps'"): "A library renamed",
    crash("AttributeError: type object 'Kind' has no attribute 'both'"): "A library renamed",
    crash("AttributeError: Qwen2Tokenizer has no attribute batch_encode_plus"): "A library",
    crash("AttributeError: 'PeftModel' object has no attribute 'fc'"): "The object is not",
    crash("AttributeError: 'Net' object has no attribute 'module'"): "The object is not",
    crash("AttributeError: 'VlConfig' object has no attribute 'hidden_size'"): "The config is",
    crash("AttributeError: module 'numpy' has no attribute 'float'"): "The installed release",
    crash("AttributeError: partially initialized module 'trl' has no attribute 'x'"): "Python",
    crash("ImportError: cannot import name 'Cache' from 'transformers'"): "The name was",
    crash("ModuleNotFoundError: No module named 'torch._six'"): "The name was",
    crash(
        "RuntimeError: Failed to import transformers.trainer because of the following error"
    ): "The name was",
    crash("NameError: name 'amp' is not defined", file="site-packages/a/b.py"): "The library",
    crash(
        "NameError: name 'x' is not defined", file="a/unsloth_compiled_cache/sft.py"
    ): "A patch rewrote",
    crash(TOO_MANY, "out, weights = self.attention(x)"): "The function returns another",
    crash(TOO_MANY, "batch, length = input_ids.shape"): "A tensor has more",
    crash(TOO_MANY, "for x, y in train_loader:"): "The dataset or the collator",
    crash("TypeError: cannot unpack non-iterable int object"): "The function returns",
    crash("AttributeError: 'str' object has no attribute 'size'"): "A layer or a model",
    crash("AttributeError: 'BaseModelOutput' object has no attribute 'norm'"): "A layer or",
    crash("TypeError: linear(): argument 'input' must be Tensor, not str"): "A layer or",
    crash("TypeError: tuple indices must be integers or slices, not tuple"): "A layer or",
    crash("AttributeError: 'list' object has no attribute 'to'"): "A field of the batch",
    crash("AttributeError: 'int' object has no attribute 'backward'"): "The loss is a Python",
    crash(NO_SHAPE): "An optional input",
    crash("TypeError: 'NoneType' object is not iterable"): "An optional input",
    crash("TypeError: object of type 'NoneType' has no len()"): "An optional input",
    crash("TypeError: unsupported operand type(s) for *: 'int' and 'NoneType'"): "An optional",
    crash(
        "TypeError: expected Tensor as element 0 in argument 0, but got NoneType"
    ): "An optional input",
    crash(NO_ITEM, "shifted = outputs.logits[..., :-1, :]"): "A fused loss never",
    crash(NO_SHAPE, "sizes.append(p.grad.shape)"): "A frozen or unused",
    crash(NO_SHAPE, "seen = past_key_values[0][0].shape[2]"): "The key-value cache",
    crash("TypeError: 'NoneType' object is not callable"): "An optional package",
    crash(NO_SHAPE, file="torch/utils/data/_utils/fetch.py"): "A sample lacks",
    crash(
        "UnboundLocalError: local variable 'i' referenced before assignment"
    ): "The variable is set only",
    '  File "a.py", line 7, in __getattr__\n' * 3
    + "RecursionError: maximum recursion depth exceeded": "A wrapper's",
    crash("AttributeError: 'list' object has no attribute 'keys'"): "A library renamed",
    crash("AttributeError: 'int' object has no attribute 'type'"): "A library renamed",
    '  File "liger_kernel/transformers/rms_norm.py", line 4, in forward\n'
    + crash(
        "AttributeError: 'Norm' object has no attribute 'mode'", function="__getattr__"
    ): "A patch bound",
    crash(
        "TypeError: must be real number, not NoneType", "torch.tensor(rewards)"
    ): "A rollout was",
    crash(
        "ValueError: not enough values to unpack (expected 2, got 1)", "a, b = param.shape"
    ): "ZeRO-3 or",
    crash("IndexError: tuple index out of range", "n = layer.weight.shape[1]"): "ZeRO-3 or",
    crash(
        "IndexError: index 0 is out of bounds for dimension 0 with size 0",
        "m.weight.data[pad].zero_()",
    ): "ZeRO-3 or",
    crash(f"TypeError: zeros() {INVALID} (tuple)", function="collate"): "The batch is empty",
    crash("TypeError: unsupported format string passed to NoneType.__format__"): "An optional",
    crash(
        "TypeError: expected str, bytes or os.PathLike object, not NoneType"
    ): "An optional input",
    crash(
        "TypeError: int() argument must be a string or a real number, not 'NoneType'"
    ): "An optional input",
    crash(
        "TypeError: Invalid function argument. Expected parameter `tensor` of type torch.Tensor"
        "\n    but got <class 'NoneType'> instead.",
        "all_reduce(weight.grad)",
    ): "A frozen or unused",
    crash(
        "TypeError: Net.forward() missing 1 required positional argument: 'targets'"
    ): "The batch lacks",
    '  File "megatron/core/model.py", line 4, in tie\n'
    + crash(
        "AttributeError: 'GPTModel' object has no attribute 'output_layer'",
        function="__getattr__",
    ): "In a pipeline",
}
