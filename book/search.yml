# What people type, where the book says it in other words.

# A word, and the word that the search takes it for, in a query and in the pages alike.
synonyms:
  fp16: float16
  bf16: bfloat16
  fp32: float32
  float8: fp8
  amp: autocast
  oom: out of memory
  vram: memory
  grad: gradient
  grads: gradient
  lr: learning rate
  ckpt: checkpoint
  distributeddataparallel: ddp
  fsdp1: fsdp
  fsdp2: fsdp
  nans: nan
  ce: cross entropy
  crossentropy: cross entropy
  crossentropyloss: cross entropy
  moe: mixture of experts
  kv: key value
  bn: batchnorm
  param: parameter
  params: parameter
  optimiser: optimizer
  gradscaler: gradient scaler
  rotary: rope

# Everyday words for a page, by its file name.
pages:
  accumulation-mean-of-means: gradient accumulation, batch size changes the loss, ignore_index
  autocast: mixed precision, half precision
  autocast-custom-function: dtype mismatch, type error in mixed precision, custom_fwd
  backward-twice: retain_graph, memory leak, memory grows every step, RNN or LSTM hidden state
  bf16-lost-updates: pure bfloat16, loss plateau, slow convergence, loss not decreasing
  checkpointing: gradient or activation checkpointing, recomputation
  checklist: checklist, review before shipping or releasing
  check-your-kernel: test a Triton kernel, gradcheck
  compile-fsdp-attention: graph break, dynamo, torch.compile is slow or gives no speedup
  ddp-bypassed: gradients not synced or synchronized, replicas diverge, multi GPU worse than single
  ddp-unused-parameters: hang, stuck, freeze, deadlock, NCCL timeout, multi GPU, find_unused_parameters
  fp16-loss-scaling: GradScaler, gradient clipping, underflow, skipped steps
  fp16-overflow: NaN loss, inf, loss explodes, blows up or diverges, half or mixed precision
  frozen-input-checkpoint: LoRA, QLoRA or PEFT not learning, gradient is None or zero, requires_grad
  fsdp-weight-outside-forward: DTensor, shard, DeepSpeed ZeRO-3
  fused-head: fused linear cross entropy, FLCE, lm_head not learning, chunked loss
  inexact-resume: loss spike after restart or loading a checkpoint, not reproducible
  inplace-on-saved-tensor: in-place operation, version counter
  intro: install, pip, getting started
  nan-through-masks: NaN gradient, exploding gradients, attention mask, sqrt, log of zero
  packed-sequence-leak: cross contamination, sample packing, padding free, varlen, cu_seqlens
  recompute-dropout-mask: random seed, RNG, nondeterministic
  recompute-side-effects: KV cache, use_cache, MoE auxiliary loss
  rope-in-bf16: long context, positional encoding
  selective-checkpoint-oom: out of memory, GPU memory, model does not fit
  stale-optimizer-parameters: loss not decreasing, loss not going down, flat, constant or stuck,
    model not learning, training or converging, weights not updating or changing
  stale-weight-cache: loss not decreasing or going down, plateau, KL is zero
  strided-kernel-input: non-contiguous, stride, layout, Triton kernel gives wrong results
  tune-a-kernel: optimize or speed up a Triton kernel, online softmax
