"""The wordings and signs of book/errors/attention.yml."""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from transformers import T5Config, T5Model


def other_length():
    blocks = torch.ones(1, 1, 1, dtype=torch.int32)
    mask = BlockMask.from_kv_blocks(blocks, blocks[..., None] - 1)
    query = torch.ones(1, 1, 256, 16)
    flex_attention(query, query, query, block_mask=mask)


def mask_and_causal():
    query = torch.ones(1, 2, 2)
    torch.nn.functional.scaled_dot_product_attention(query, query, query, query, is_causal=True)


def only_a_gpu_backend():
    query = torch.ones(1, 1, 2, 8)
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        torch.nn.functional.scaled_dot_product_attention(query, query, query)


def model_without_flash():
    T5Model._from_config(T5Config(num_layers=1), attn_implementation="flash_attention_2")


RAISED = {
    "No viable backend": only_a_gpu_backend,
    "does not support Flash Attention 2": model_without_flash,
    "block_mask was": other_length,
    "Explicit attn_mask": mask_and_causal,
}
ELSEWHERE = {
    "it takes a GPU, or a kernel library that a CPU install may lack": [
        "No available kernel. Aborting execution",
        "Expected mha_graph.execute(...).is_good() to be true, but",
        "p.attn_bias_ptr is not correctly aligned",
        "attn_bias is not correctly aligned",
        "No operator found for `memory_efficient_attention_forward`",
        "Operator `memory_efficient_attention` does not support",
        "No dot product attention backend is available for the",
        "cu_seqlens_q must have shape (batch_size + 1)",
        "cu_seqlens_q must have dtype int32",
        "RuntimeError: batch size must be positive",
        "FlashAttention2 has been toggled on, but it cannot be used",
        "does not support an attention implementation through",
        "v must have shape (batch_size, seqlen_k, num_heads_k,",
        "Number of heads in key/value must divide number of heads in",
        "The batch size is expected to be 1 rather than 4 when using",
    ],
}
LOGS = {
    "RuntimeError: No viable backend for scaled_dot_product_attention was found": (
        "The code allows only"
    ),
    "RuntimeError: cuDNN Frontend error: No execution plans support the graph": (
        "Attention ran on cuDNN"
    ),
    "RuntimeError: LSE is not correctly aligned (strideH)": "The memory-efficient",
    (
        "NotImplementedError: No operator found for "
        "`memory_efficient_attention_backward`\n"
        "xFormers wasn't build with CUDA support"
    ): "xformers was built",
    (
        "'flash_attn_version': 'not installed'\n"
        "Exception ValueError: No dot product attention "
        "support for the provided inputs"
    ): "FlashAttention is missing",
    "RuntimeError: batch size must be positive": "The batch is empty",
    "RuntimeError: cu_seqlens_k must have dtype int32": "An argument has the wrong type. `cu",
    "RuntimeError: cu_seqlens_k must have shape (batch_size + 1)": (
        "The boundaries were built"
    ),
    "RuntimeError: k must have shape (total_k, num_heads_k)": "The heads were split",
    "RuntimeError: v must have shape (total_k, num_heads_k)": "The value's head size",
}
