# Attention kernels. Their limits on cards and head sizes are in kernels.yml.

subject: CUDA, kernels and binaries

signs:
  xformers-not-built:
    says: an xformers without its CUDA kernels
    near: ['xformerswasntbuil[dt]withcudasupport', 'xformerscantloadc\+\+/cudaextensions']
  flash-not-installed:
    says: a report that FlashAttention is not installed
    near: ['flash_attn_version:notinstalled', 'flash_?attn.{0,20}(seemstobenot|doesntseemtobe)installed']
  flash-empty-batch:
    says: a batch with no sequence
    near: ['batchsizemustbepositive']
  flash-argument-type:
    says: a message about the type of an argument
    near: ['cu_seqlens_[qk]musthavedtype', 'cu_seqlens_[qk]mustbe(oncuda|contiguous)',
      'max_seqlen_[qk]\)tobeoneof', 'forargumentmax_seqlen']
  flash-value-shape:
    says: a complaint about the value alone
    near: ['error:vmusthaveshape']

errors:
  sdpa-no-kernel:
    called: no attention kernel for these inputs
    wordings:
      - No available kernel. Aborting execution
      - No viable backend for scaled_dot_product_attention was found
    causes:
      - says: The code allows only some backends of `scaled_dot_product_attention`, and none of them
          takes this card, dtype, mask or head size. The flash backend takes no mask and no float32.
        test: Read the warnings just above the error, which give each backend's reason. Search the code
          for `sdpa_kernel`, `sdp_kernel` and `enable_math_sdp`.
        fix: Remove that restriction, or add `SDPBackend.EFFICIENT_ATTENTION` and `SDPBackend.MATH`. To
          keep the flash backend, use bfloat16, and `is_causal=True` if the mask hides only later
          tokens. Dropping any other mask changes the result.
  cudnn-attention:
    called: a failure in cuDNN's attention
    wordings: ['Expected mha_graph.execute(...).is_good() to be true, but got false']
    patterns: ['error:cudnnfrontenderror', 'error:expectedmha_graph',
      'fused_attn\w{0,40}\.cu:\d+.{0,80}?cudnnerror']
    causes:
      - says: Attention ran on cuDNN, and this version of cuDNN fails on this shape, mask or card.
        test: Call `torch.backends.cuda.enable_cudnn_sdp(False)` at the start, and run again. With
          Transformer Engine, choose the flash backend instead of the fused one.
        fix: Leave cuDNN's attention off, or upgrade torch and cuDNN.
      - says: The process loaded a cuDNN or NVRTC from the system, not the one that torch came with.
        test: Run with `LD_LIBRARY_PATH` unset.
        fix: Take the system's CUDA folders out of `LD_LIBRARY_PATH`.
  mask-not-aligned:
    called: an attention mask that is not aligned
    wordings: [p.attn_bias_ptr is not correctly aligned, attn_bias is not correctly aligned]
    patterns: ['error:(query|key|value|lse)isnotcorrectlyaligned']
    causes:
      - says: The memory-efficient attention kernel needs rows that start at multiples of 8 elements. The
          mask is a slice, or under `torch.compile` has a length that is not such a multiple.
        source: https://github.com/tdrussell/diffusion-pipe/pull/546
        test: Print the mask's shape, `stride()` and `storage_offset()`.
        fix: Pad sequences to a multiple of 8 (`pad_to_multiple_of=8`). If the mask is a slice, pass
          `mask.clone()`. `torch.backends.cuda.enable_mem_efficient_sdp(False)` avoids the kernel.
  xformers-no-operator:
    called: no xformers kernel for these inputs
    wordings:
      - No operator found for `memory_efficient_attention_forward` with inputs
      - Operator `memory_efficient_attention` does not support inputs
    patterns: ['nooperatorfoundformemory_efficient_attention_backward']
    causes:
      - says: None of xformers' kernels takes this card, dtype, head size or kind of mask.
        source: https://github.com/axolotl-ai-cloud/axolotl/issues/522
        test: Read the reasons that the message lists for each kernel, and find the kernel with the
          fewest.
        fix: Change what that kernel objects to, or turn xformers off and use PyTorch's
          `scaled_dot_product_attention`.
      - says: xformers was built for another torch or CUDA, so its kernels did not load.
        for: [xformers-not-built]
        test: Run `python -m xformers.info`, and see whether the kernels are listed as unavailable.
        fix: Install the xformers release that was built for your exact torch, or turn xformers off.
  te-no-backend:
    called: no attention backend in Transformer Engine
    wordings: [No dot product attention backend is available for the provided inputs]
    patterns: ['error:nodotproductattentionsupportfortheprovidedinputs']
    causes:
      - says: No backend of Transformer Engine takes this mix of head size, packing, mask and context
          parallelism, on this card and cuDNN.
        source: https://github.com/NVIDIA/TransformerEngine/issues/2285
        test: Run with `NVTE_DEBUG=1 NVTE_DEBUG_LEVEL=2`, which prints why each backend was ruled out.
        fix: Let it choose (`--attention-backend auto` in Megatron), upgrade cuDNN and Transformer
          Engine, or turn off packing or context parallelism.
      - says: FlashAttention is missing, or its version is outside the range that Transformer Engine
          accepts, so it counts as not installed.
        for: [flash-not-installed]
        test: Look for `flash_attn_version` in the output of `NVTE_DEBUG=1 NVTE_DEBUG_LEVEL=2`.
        fix: Install a flash-attn that your Transformer Engine supports.
  flash-boundaries:
    called: sequence boundaries that FlashAttention refuses
    wordings:
      - cu_seqlens_q must have shape (batch_size + 1)
      - cu_seqlens_q must have dtype int32
      - 'RuntimeError: batch size must be positive'
    patterns: ['error:cu_seqlens_[qk]must', 'max_seqlen_[qk]\)tobeoneof', 'forargumentmax_seqlen_[qk]']
    causes:
      - says: The boundaries were built from a mask of the wrong form. FlashAttention's wrappers need a
          2-D padding mask, and got a 4-D one, or `cu_seqlens` gained a batch dimension.
        source: https://github.com/Dao-AILab/flash-attention/issues/1857
        test: Print the shapes of `attention_mask` and `cu_seqlens`. The second must have one dimension.
        fix: Pass a 2-D mask, or with packing pass `position_ids` and no mask. For a custom mask, use
          `attn_implementation="sdpa"`. If a patch replaces attention, use the transformers version that
          it was written for.
      - says: The batch is empty, or its `position_ids` hold no 0, so no sequence was found to start.
        needs: [flash-empty-batch]
        test: Print `input_ids.shape`, `attention_mask.sum(-1)` and `(position_ids == 0).sum()` on the
          failing rank.
        fix: Drop empty samples, give every rank at least one, and start each sequence's positions at 0.
      - says: An argument has the wrong type. `cu_seqlens` must be an int32 tensor on the GPU, and
          `max_seqlen` a Python int.
        source: https://github.com/huggingface/transformers/pull/48353
        for: [flash-argument-type]
        test: Print the type, dtype and device of both.
        fix: Pass `cu_seqlens.to(q.device, torch.int32)` and `int(max_seqlen)`. Note that `cumsum`
          returns int64.
  flash-unavailable:
    called: an attention backend that this model or machine lacks
    wordings:
      - FlashAttention2 has been toggled on, but it cannot be used
      - does not support Flash Attention 2 yet
      - does not support an attention implementation through
    causes:
      - says: The config asks for an attention backend that is not installed, finds no GPU, or is not
          implemented for this model or one of its parts.
        test: Read the rest of the message. Try `python -c "import flash_attn"` where the job runs.
        fix: Load the model with `attn_implementation="sdpa"` or `"eager"`, or install a flash-attn
          built for your torch. With packing, check that the new backend keeps the sequences apart.
  flex-block-mask:
    wordings: [block_mask was created for block_mask.shape]
    causes:
      - says: The `BlockMask` was made for other lengths than this query and key. It was kept from an
          earlier batch, or the sequence was padded or split afterwards.
        test: Compare the lengths in the message.
        fix: Call `create_block_mask` for each batch, with the lengths that attention will see.
  flash-shapes:
    called: a query, key and value that FlashAttention cannot pair
    wordings:
      - v must have shape (batch_size, seqlen_k, num_heads_k, head_size
      - Number of heads in key/value must divide number of heads in query
    patterns: ['error:(q|k|v|out|dout)musthaveshape\((batch_size|total_)']
    causes:
      - says: The heads were split wrongly. FlashAttention takes (batch, tokens, heads, size), unlike
          PyTorch, and under tensor parallelism the count must be that of one rank.
        test: Print the three shapes just before the call.
        fix: Put tokens before heads, and take the number of heads from the tensor's own width.
      - says: The value's head size differs from the query's, as in latent attention. FlashAttention 2
          needs one size for all three.
        for: [flash-value-shape]
        test: Compare the last dimensions of the query and the value.
        fix: Pad the value to the query's size and slice the output, or use
          `scaled_dot_product_attention`.
  packed-batch-of-many:
    wordings: [The batch size is expected to be 1 rather than 4 when using `cu_seqlens`]
    causes:
      - says: A kernel for packed sequences takes one row of tokens, but the batch has several rows and
          also comes with `cu_seqlens`.
        test: Print `input_ids.shape`, and run with a microbatch of 1.
        fix: With packing, use one longer row per microbatch. Or flatten the batch to (1, tokens), and
          build `cu_seqlens` over the whole of it.
  mask-and-causal:
    wordings: [Explicit attn_mask should not be set when is_causal=True]
    causes:
      - says: The call passes both a mask and `is_causal=True`, and this backend takes only one. Often
          the mask appears only when a batch has padding.
        test: Print `attn_mask is None` and `is_causal` at the call.
        fix: Put the causal triangle into the mask, and pass `is_causal=attn_mask is None`.
