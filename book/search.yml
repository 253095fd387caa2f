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
  warmup: warm up
  stats: statistics
  big: large
  bigger: large
  larger: large
  largest: large
  iteration: step
  iterations: step

# Words of any question, which say nothing of its subject. Sphinx's stop words are added.
ignored: about actually after again all already also although always am an another any anybody
  anyone anything basically because become becomes been before being best can cannot come comes
  completely could d did didn do does doesn doing don during else even ever everyone everything
  exactly few from get gets getting give gives go goes going good got guys had happen happening
  happens has have he help her here hey hi him his how i idea isn issue its just know last like ll
  look looking looks m make makes many me might more most much must my need now ok okay one other
  our own please possible problem re really roughly s said say says see seem seems several she
  should since so some somebody someone something sometimes still suddenly t tell than thanks them
  thing things think those though three today tomorrow too tried try trying two under until up us
  use used uses using ve versus very vs want wasn way we were what when where whether which while
  who whose why without work working works would yesterday you your

# Everyday words for a page, by its file name, or for a rule of `watch`.
pages:
  accumulation-mean-of-means: gradient accumulation, batch size changes the loss, ignore_index
  allocator: fragmentation, reserved but unallocated, expandable_segments, PYTORCH_CUDA_ALLOC_CONF,
    nvidia-smi, memory snapshot
  async-buffer-race: race condition, flaky, random NaN, overlap_comm, async_op, wait_stream,
    record_stream, non_blocking, pinned memory, offloading
  autocast: mixed precision, half precision, MXFP8, block or blockwise scaling
  autocast-custom-function: dtype mismatch, type error in mixed precision, custom_fwd
  backward-twice: retain_graph, RNN or LSTM hidden state
  bf16-lost-updates: pure bfloat16, loss plateau, slow convergence, loss not decreasing
  check-your-kernel: test a Triton kernel, gradcheck, verify that a kernel is correct
  checklist: checklist, review before shipping or releasing or launching a run
  checkpointing: gradient or activation checkpointing, recomputation
  compile-fsdp-attention: graph break, dynamo, torch.compile is slow or gives no speedup
  ddp-bypassed: gradients not synced or synchronized, replicas diverge, multi GPU worse than single
  ddp-unused-parameters: DDP hangs or is stuck, multi GPU, find_unused_parameters
  dtensor-placements: tensor parallel, sequence parallel, to_local, from_local, local_map, implicit
    replication
  dtype-at-autocast-edge: flash attention dtype, QK norm, RMSNorm or LayerNorm returns float32,
    BCELoss, BCEWithLogitsLoss
  find-the-line: which line, where the first NaN comes from, debug, detect_anomaly
  fp16-loss-scaling: GradScaler, gradient clipping, underflow, skipped steps
  fp16-overflow: NaN loss, inf, loss explodes, blows up or diverges, half or mixed precision
  fp8-stale-scale: amax history, delayed scaling, _extra_state, Transformer Engine, torchao
  frozen-input-checkpoint: LoRA, QLoRA or PEFT not learning, gradient is None or zero, requires_grad
  fsdp-weight-outside-forward: DTensor, shard, DeepSpeed ZeRO-3
  fused-head: fused linear cross entropy, FLCE, lm_head not learning, chunked loss
  gradient-not-cleared: forgot or missing zero_grad
  grouped-mm-unwritten-rows: MoE NaN, expert parallel, grouped GEMM, uninitialized memory, dropped
    tokens
  inexact-resume: loss spike after restart or loading a checkpoint, not reproducible
  inplace-on-saved-tensor: in-place operation, version counter
  int32-offset-overflow: illegal memory access, IMA, cudaErrorIllegalAddress, integer overflow, int64
    indexing, out of bounds
  intro: install, pip, getting started
  memory: largest batch size that fits, how much GPU memory is needed
  memory-grows-each-step: memory leak, RAM or VRAM keeps increasing, OOM after some epochs, killed,
    gc.collect, loss.item, running loss
  meta-init-buffers: meta device, meta tensor, deferred init, to_empty, init_empty_weights,
    non-persistent buffer, inv_freq, gibberish after loading, position_ids
  mismatched-collectives: hang, stuck, freeze, deadlock, NCCL timeout, watchdog, multi GPU, flight
    recorder, dummy image, VLM, multimodal, uneven inputs
  nan-through-masks: NaN gradient, exploding gradients, attention mask, sqrt, log of zero
  oom-at-the-peak: out of memory, GPU memory, memory spike, long sequence, max tokens per batch,
    empty_cache
  packed-sequence-leak: cross contamination, sample packing, padding free, varlen, cu_seqlens,
    concatenated examples attend to each other
  parallel-gradient-factor: tensor or expert parallel, world size, gradient doubled or halved,
    all_gather, CLIP, SimCLR, InfoNCE
  recompute-dropout-mask: random seed, RNG, nondeterministic
  recompute-side-effects: KV cache, use_cache, MoE auxiliary loss
  rollout-logprob-mismatch: RL, RLHF, PPO, GRPO, reinforcement learning, logprobs, importance ratio,
    training-inference mismatch, off-policy, reward not increasing, vLLM, SGLang, verl, trl
  rope-in-bf16: long context, positional encoding
  router-recompute-flip: MoE routing, top-k tie, nondeterministic router, router replay, Mixtral,
    DeepEP
  same-randomness: identical augmentations in DataLoader workers, NumPy seed
  schedule-not-applied: learning rate scheduler has no effect
  selective-checkpoint-oom: activation memory, model does not fit
  stale-optimizer-parameters: loss not decreasing, loss not going down, flat, constant or stuck, model
    not learning, training or converging, weights not updating or changing
  stale-weight-cache: loss not decreasing or going down, plateau, KL is zero
  strided-kernel-input: non-contiguous, stride, layout, Triton kernel gives wrong results
  tune-a-kernel: optimize or speed up a Triton kernel, online softmax
  validation-never-changes: validation accuracy or loss is constant
