"""What raises the messages of book/errors/shape-signs.yml, and short logs for its signs."""


def sizes(a, b, dimension, frame=""):
    return (
        f"{frame}\nRuntimeError: The size of tensor a ({a}) must match the size of "
        f"tensor b ({b}) at non-singleton dimension {dimension}"
    )


VIEW = "RuntimeError: shape '[{}]' is invalid for input of size 6301440"
CAT = (
    "RuntimeError: Sizes of tensors must match except in dimension 2. Expected size 32 but got"
)
SPLIT = "RuntimeError: split_with_sizes expects split_sizes to sum exactly to 90"
PRODUCT = "RuntimeError: mat1 and mat2 shapes cannot be multiplied ({})"

RAISED = {}
ELSEWHERE = {}
LOGS = {
    sizes(600, 300, 3, "in recompute_fn"): "recompute-side-effects",
    sizes(4096, 1024, 1, 'File "megatron/core/a.py"'): "One tensor is this rank's part",
    sizes(900, 310, 1, "context_parallel_size ....... 2"): "One tensor is this rank's part",
    sizes(900, 310, 1, "sequence_parallel=False packing=False"): "Logits, labels and masks",
    sizes(128, 127, 1): "Logits are shifted",
    sizes(0, 5120, 1, "model.merge_and_unload()"): "ZeRO-3 or FSDP",
    sizes(152064, 151936, 2): "Two models",
    sizes(32, 8, 1, "F.scaled_dot_product_attention(q, k, v)"): "There are fewer key-value",
    sizes(32, 7, 0): "The two tensors hold",
    sizes(900, 310, 1, "Caught RuntimeError in replica 0 on device 0"): "The two tensors hold",
    sizes(150, 152, 3): "The image's height",
    sizes(900, 310, 2, "in apply_rotary_pos_emb"): "The rotary tables",
    sizes(900, 310, 3, "attn_weights = attn_weights + causal_mask"): "The attention mask",
    sizes(700, 512, 1, "embeddings += position_embeddings"): "The input is longer",
    sizes(123, 91, 1, "hits = predictions == shift_labels"): "Logits, labels and masks",
    sizes(900, 310, 0, "inputs_embeds[selected] = vit_embeds"): "The text has another",
    sizes(3, 8, 0, "freqs = inv_freq_expanded @ position_ids_expanded"): "The position ids",
    sizes(900, 310, 1, "use_remove_padding=True"): "The batch is packed",
    # A library's presence alone lifts nothing.
    sizes(900, 310, 1, 'File "verl/workers/actor.py"'): "Logits, labels and masks",
    sizes(3058, 1529, 0, 'File "verl/workers/actor.py"'): "One tensor is this rank's part",
    sizes(900, 310, 1, "in forward_backward_pipelining_with_interleaving"): "The pipeline's",
    sizes(900, 310, 1, 'File "transformers_modules/a.py", line 3, in f'): "Patched or remote",
    sizes(369, 370, 2, 'File "modeling_qwen2.py"'): "Logits, labels and masks",
    sizes(412, 655, 1, "in get_rope_index"): "The text has another",
    "output with shape [] doesn't match the broadcast shape [1]": "A loss or a scale",
    "output with shape [1, 8, 8] doesn't match the broadcast shape [3, 8, 8]": "An image is",
    "shape '[2048, 1, 4096]' is invalid for input of size 0": "One tensor is empty",
    VIEW.format("4096, 1, 5, 179"): "The reshape uses",
    VIEW.format("23986, 1, 4, 4096"): "The batch is packed",
    VIEW.format("-1, 4"): "The batch is reshaped into groups",
    VIEW.format("-1, 10, 3, 224, 224"): "The batch is reshaped into groups",
    VIEW.format("-1, 400"): "A flatten such as",
    VIEW.format("-1, 32000"): "The logits are reshaped",
    PRODUCT.format("37x4096 and 1x58720256"): "A 4-bit weight",
    PRODUCT.format("16x4096 and 8388608x1"): "A 4-bit weight",
    f'File "transformers/cache_utils.py", line 1, in update\n{CAT}': "A cache or a tuned",
    f'File "accelerate/data_loader.py"\nconcatenate(batches)\n{CAT}': "With an iterable",
    f'File "diffusers/models/attention.py"\n{CAT}': "The two tensors hold",
    f'File "torch/nested/_internal/ops.py"\n{SPLIT}': "A nested tensor",
}
