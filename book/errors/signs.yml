# Signs that several files use. book/manual/adding-an-error.md explains the keys.

signs:
  # What the run uses. These count anywhere in the log.
  float16:
    says: float16 or a loss scaler
    # Not a setting that is off or always printed, nor DeepSpeed's fp16/loss_scaler.py.
    log: ['fp16(?!/|_opt_level|_backend|[_a-z]{0,32}[.]*[:=]?(false|none|\{enabled:false))',
      'float16(?<!bfloat16)', 'c10::half', halftensor, '16-mixed(?<!bf16-mixed)',
      '16 bit (automatic|native)', 'precision[:=]16', 'grad_?scaler', 'amp(?<!clamp)(?<!stamp)[:=]true',
      'loss_?scale(?<!initial_loss_scale)(?<!min_loss_scale)(r(?!\.)|to|already|[:=](?!1\.0)[1-9])']
  bfloat16:
    says: bfloat16
    log: ['bf16(?![_a-z]{0,32}[.]*[:=]?(false|none|\{enabled:false))',
      'bfloat16(?!(_enabled|_immediate_grad_update)?[.]*[:=]?(false|\{enabled:false))']
  float32-run:
    says: a run without float16
    log: ['precision[:=](32|no|fp32)', 'fp16[.]*[:=]?false', 'amp(?<!clamp)(?<!stamp)[:=]false', 32-true]
  fp8:
    says: FP8
    log: ['fp8(?![_a-z]{0,25}[.]*[:=]?(false|none|true|\d))', 'fp8[:=]true', float8_e, 'e[45]m[23]']
  pipeline:
    says: a pipeline or recomputation
    log: [pipeline, recompute, is_first_microbatch]
  t5:
    says: a model of the T5 family
    log: ['t5(forcond|forseq|fortoken|model|encoder|-(small|base|large|xl))', modeling_t5, flan-t5]
  fsdp:
    says: FSDP or ZeRO-3
    log: ['fsdp(?![_a-z2]{0,32}[:=](false|none|0|\[\]|\{))', 'fully_?shard', 'flat_?param',
      'zero-?3', zero/stage3, parameter_offload, invalidate trace cache]
  ddp:
    says: DDP
    log: [distributeddataparallel, nn/parallel/distributed, find_unused_parameters, 'reducer\.']
  adapters:
    says: adapters
    log: ['lora(?<!exp lora)(?<!colora)(?!/|[_a-z]{0,20}[:=](false|none))',
      'peft(?![_a-z]{0,20}[:=](false|none))', 'trainable%:\d\.']
  checkpointing:
    says: activation checkpointing
    log: ['gradient_? ?checkpointing(?![_a-z]{0,10}[:=](false|none))', 'utils/checkpoint\.py',
      use_reentrant, 'activation_? ?checkpointing(?!_config|[.:=]{1,60}(false|none))']
  fused-loss:
    says: a fused loss
    log: ['liger(?![_a-z]{0,20}[:=](false|none))', 'fused_?(linear_?)?cross_?entropy',
      'cut_cross_entropy', inplace_backward]
  overlap:
    says: communication or copies that overlap the computation
    log: ['overlap_(comm|grad_reduce|param_gather)[.]*[:=]?true', 'use_streams[:=]true']
  experts:
    says: a mixture of experts, or a grouped matrix product
    log: ['moe(for|model|block|layer|[_/.])', mixtral, 'num_(local_)?experts[:=](?!none|[01](?!\d))',
      'experts\.', deepep, 'grouped_?(ge)?mm(?![.]*[:=]?false)']
  xformers:
    says: xformers or SwiGLU
    log: [xformers, swiglu]
  resumed:
    says: a resumed run
    log: ['resum(ing|ed)', restoring states, continuing training from]
  accumulation:
    says: a mention of ignored labels, or of no counted tokens
    log: ['labels? .{0,30}-100', 'all labels', 'response key .{0,200}ignored in loss',
      'num_(valid_)?tokens[:=]0']
  # Where it failed. These count only in the text around the message.
  in-backward:
    says: a failure in backward
    near: [run_backward, '\.backward\(', ',in backward']
  custom-function:
    says: a custom autograd function
    near: ['autograd/function\.py.{0,40}apply', 'user_fn\(self', _forward_cls.backward,
      'decorate_(fwd|bwd)', 'backward\(ctx', 'ctx\.saved_tensors', '_library/(autograd|custom_ops)']
  reentrant:
    says: the inner backward of a reentrant checkpoint
    near: ['utils/checkpoint\.py(,line|:)\d+,?in(checkpointfunction\.)?backward']
  recomputing:
    says: a failure during recomputation
    near: [recompute_fn, unpack_hook, 'checkpoint(ing)?\.py(,line|:)\d+,?in(checkpointfunction\.)?backward']
  kernel:
    says: a custom kernel
    near: [triton, _kernel, /kernels/, flash_attn, '_cuda\.[a-z]', '\.cu:', is_contiguous]
  attention-kernel:
    says: an attention kernel
    near: [flash_attn, flash_attention, varlen_attn, memory_efficient_attention, 'query\.dtype']
  compiled:
    says: torch.compile
    near: [_dynamo, _inductor, _aot_autograd, 'torch\.compile']
  generating:
    says: generation
    near: ['\.generate\(', ',in generate', generation/utils, generation_utils]
  evaluating:
    says: evaluation
    near: [',in (evaluat(?!e_actions)|validat|predict)', '(evaluation|prediction)_loop', nested_concat]
  gathering-logits:
    says: Trainer joining its predictions
    near: [nested_concat, torch_pad_and_concatenate]
  optimizer:
    says: the optimizer's step
    near: ['torch/optim/[a-z_]+\.py.{0,300}error:', '_(single|multi)_tensor_', _foreach_, _fused_adam,
      _init_group, exp_avg, muon_update, 'momentum(_buffer)?\.(lerp|mul|add)_']
  loading:
    says: loading or moving the model
    near: [',in from_pretrained', 'module\.py(,line|:)\d+,?in(convert|_apply)',
      'serialization\.py']
  saving:
    says: saving
    near: [',in _?(save|state_dict|get_state_dict)', 'saving (model|checkpoint|the model)(?!.{0,6000}loss[:=]?\d)']
  preparing-data:
    says: preparing data
    near: [main_process_first, 'tokeniz(ing|er on)(?!.{0,6000}loss[:=]?\d)', 'arrow_dataset\.py']
  first-step:
    says: the first step
    near: ['\|0/(\d+)\[(?!.{0,6000}\|[1-9]\d{0,8}/\1\[)', 'seqnum=[1-9],']
  after-a-step:
    says: a step with a finite loss
    near: ['loss[:=]?(?!0\.0+(?!\d))\d+\.\d']
  # What the message itself says.
  none-recomputed:
    says: no tensor saved in recomputation
    near: ['saved during recomputation:0']
  emptied:
    says: a recomputed tensor of size 0
    near: ['shape:(torch\.size\()?\[0\]']
  other-dtype:
    says: only the dtype changed in recomputation
    near: ['saved metadata:\{shape:(torch\.size\([^)]{0,60}\)).{0,150}?recomputed metadata:\{shape:\1']
  logits-written:
    says: an overwritten tensor as wide as a vocabulary
    near: ['tensor\[[\d,]{1,20},([3-9]\d{4}|[12]\d{5})\]\]']
  gather:
    says: a collective that DDP does not use for gradients
    near: ['optype=_?(allgather|reduce_scatter|alltoall|send|recv|coalesced)']
  bucket:
    says: an all-reduce of many elements
    near: ['optype=allreduce,numelin=\d{4}']
  one-number:
    says: a collective of one number, such as a barrier
    near: ['numelin=1,']
  nan-in-evaluation:
    says: a NaN only in evaluation
    near: ['loss[:=]\d.{0,400}?(eval|val|valid)[_/]loss[:=]<nan>']
  undefined-op:
    says: an op with no finite slope at some input
    near: ['function (sqrt|pow|log(?!softmax)|div|a?cos|asin|atan|norm|linalgvectornorm|std|exp|softmax)']
  bad-index:
    says: a failed bounds check
    near: [srcindex, 'index out of (bounds|range)', n_classes, indexselect, vectorized_gather]
