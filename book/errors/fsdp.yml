# FSDP1 and FSDP2

subject: Several GPUs

signs:
  torch-fsdp-frames:
    says: torch's FSDP in a traceback
    log: ['distributed/(_composable/)?fsdp/[a-z_/]{1,50}\.py,line']
  freed-storage:
    says: a tensor whose memory was freed
    near: ['for storage of size 0', its data is not allocated yet]
  integer-weights:
    says: integer weights
    near: [cannot flatten integer dtype, 'uniform.{0,40}?but got.{0,40}?torch\.u?int8']
  partly-frozen-unit:
    says: frozen and trainable weights in one unit
    near: ['error:.{0,40}?uniform requires_grad']
  shared-with-other-unit:
    says: a weight that two units share
    near: [is shared with a parameter already managed]

errors:
  sharded-weight:
    called: a weight that is flat or empty
    wordings:
      - "RuntimeError: 'weight' must be 2-D"
      - size mismatch, got input (...), mat (...), vec (...)
      - are out of bounds for storage of size 0
      - The tensor has a non-zero number of elements, but its data is not allocated yet
      - mat2 must be a matrix, got 1-D tensor
      - weight should have at least three dimensions
    patterns: ['weight must be 2-d', 'size mismatch,got\d+,\d+x\d+,\d+',
      'out of bounds for storage of size 0']
    causes:
      - says: FSDP freed a weight after forward, and did not gather it again for backward. It gathers
          from a hook on the unit's output, and this backward did not pass that hook.
        source: https://github.com/pytorch/pytorch/issues/181832
        needs: [in-backward]
        for: [freed-storage]
        unless: [deepspeed-engine]
        test: Pass `reshard_after_forward=False` (FSDP1 has `SHARD_GRAD_OP`). If it runs, look for an
          in-place op on a unit's output, or a loss that leaves the unit inside a custom object.
        fix: Write `out = out + y` for `out += y`. Return every tensor that the loss uses from the unit's
          `forward`, in a tuple or a dict.
      - chapter: fsdp-weight-outside-forward
        section: Quick fix
        says: The code reads a weight outside the `forward` of the FSDP unit that owns it, as `generate`
          or a fused loss does. There the weight is still sharded.
        for: [fsdp, generating]
        against: [deepspeed-engine]
        test: Print the weight's shape on the failing line. If it is flat or empty, see whether the
          call went through the forward of the FSDP module that owns it.
        fix: Move the read into that `forward`. For `generate`, use `register_fsdp_forward_method` under
          FSDP2, or `summon_full_params` under FSDP1.
      - says: ZeRO-3 has emptied the weight, and nothing gathered it. Either the code reads it outside
          its module's `forward`, or it is in a second model that DeepSpeed split at loading but does
          not run.
        source: https://github.com/huggingface/trl/pull/687
        for: [fsdp, deepspeed-engine]
        unless: [torch-fsdp-frames]
        test: Print the weight's shape and `hasattr(weight, "ds_id")`, or run with ZeRO stage 2.
        fix: Read the weight in its module's `forward`, or, if you need no gradient, inside
          `deepspeed.zero.GatheredParameters`. Give a teacher, reference or encoder its own
          `deepspeed.initialize`, or turn accelerate's `zero3_init_flag` off.
      - says: A weight of the wrong shape was loaded or assigned, such as a shard that was saved without
          being gathered.
        against: [fsdp]
        test: Run on one device with no FSDP or DeepSpeed. If it still fails, check the saved shapes.
        fix: Save again from a full state dict, or merge the sharded checkpoint before you load it.
  nothing-to-wrap:
    wordings:
      - Could not find the transformer layer class to wrap in the model
      - Could not find the transformer layer class ... in the model
    causes:
      - says: The wrap policy names a layer class that this model does not have. The name was copied from
          another model's config, or the class was renamed.
        source: https://github.com/tatsu-lab/stanford_alpaca/issues/224
        test: Print `{type(m).__name__ for m in model.modules()}`, and look for the name in your config.
        fix: Set `transformer_layer_cls_to_wrap` to this model's block, such as `Qwen2DecoderLayer`. Case
          matters.
      - says: The policy comes from the model's `_no_split_modules`, which lists a class that was not
          built, such as the vision layer of a model that you loaded for text only.
        source: https://github.com/huggingface/transformers/issues/37672
        test: Print `model._no_split_modules`, and look for each name among the model's modules.
        fix: Set `transformer_layer_cls_to_wrap` yourself, to only the classes that are there. Recent
          releases of accelerate do this for you.
  fsdp-uneven-weights:
    wordings:
      - Must flatten tensors with uniform dtype
      - Must flatten tensors with uniform `requires_grad`
      - FSDP expects uniform original parameter dtype
      - '`FlatParameter` requires uniform'
      - Cannot flatten integer dtype tensors
    causes:
      - says: The model is quantized, and its weights are stored as integers, which FSDP1 cannot shard.
        source: https://github.com/meta-llama/llama-cookbook/issues/240
        needs: [integer-weights]
        test: List the weights whose dtype is `uint8` or `int8`.
        fix: Load in 4 bits with `bnb_4bit_quant_storage=torch.bfloat16`, and load the rest of the model
          in that dtype too. For 8-bit weights, use DDP.
      - says: One FSDP1 unit holds frozen weights beside trainable ones, as it does with adapters.
        source: https://github.com/declare-lab/flan-alpaca/issues/10
        needs: [partly-frozen-unit]
        test: List each weight's `requires_grad` within one block, before you wrap.
        fix: Pass `use_orig_params=True`, or wrap the adapters apart with peft's `fsdp_auto_wrap_policy`.
      - says: One FSDP unit holds weights of several dtypes. Adapters, norms, routers and new heads are
          often float32 in a 16-bit model.
        source: https://github.com/h2oai/h2o-llmstudio/issues/98
        against: [partly-frozen-unit]
        test: List each weight's dtype just before you wrap.
        fix: Make each float32 module a unit of its own. Or cast the model to one dtype after you add
          adapters, though 16-bit weights lose small updates.
  fsdp-uneven-gradients:
    wordings: [FSDP reduce-scatter expects uniform gradient dtype]
    causes:
      - says: With gradient accumulation, a weight got its first gradient only in the last microbatch.
          That gradient is 16-bit, and the others were already cast to `reduce_dtype`.
        source: https://github.com/pytorch/pytorch/pull/160279
        test: Run with one accumulation step. Look for experts or branches that some microbatches skip.
        fix: Keep gradient sync on in every microbatch, which is slower. Or make `reduce_dtype` equal to
          `param_dtype`, which sums the gradients in 16 bits.
      - says: One unit holds trainable weights of several dtypes, such as a float32 norm in a bfloat16
          block.
        test: List the dtypes of the trainable weights in the failing unit.
        fix: Call `fully_shard` on the float32 module by itself first, or cast them to one dtype.
  fsdp-unit-never-ran:
    wordings: ["AttributeError: 'FSDPParam' object has no attribute '_unsharded_param'"]
    causes:
      - says: A sharded module took no part in forward, as a vision tower does on text-only batches, and
          FSDP2 then looked for its gradient while accumulating.
        source: https://github.com/pytorch/pytorch/pull/194058
        test: Run with one accumulation step, or see which units this batch never calls.
        fix: Run the module on a dummy input and keep its output joined to the loss, or leave it out of
          the model. Or keep gradient sync on in every microbatch.
  fsdp-tied-weights:
    wordings:
      - is shared with a parameter already managed by another FSDP group
      - Parameters missing after FSDP2 wrapping
    causes:
      - says: Two modules share one weight, as a tied embedding and head do, and they were put in
          different FSDP units.
        source: https://github.com/huggingface/accelerate/pull/4171
        for: [shared-with-other-unit]
        test: Check `model.lm_head.weight is model.get_input_embeddings().weight`.
        fix: Shard them together, with `fully_shard([embedding, head])`, or leave both to the root. If
          accelerate does the wrapping, upgrade it.
      - says: The config says that the embedding and the head are tied, but the checkpoint holds both.
        source: https://github.com/huggingface/accelerate/issues/3870
        unless: [shared-with-other-unit]
        test: Compare `config.tie_word_embeddings` with the checkpoint's keys.
        fix: Set `model.config.tie_word_embeddings = False` before you prepare the model. The two then
          train apart.
  fsdp-root-not-first:
    wordings:
      - Non-root FSDP instance's `_is_root` should not have been set yet
      - FSDP state has already been lazily initialized
    causes:
      - says: An inner FSDP unit ran before the outermost one, and took itself for the root. `generate`,
          or any call of the unwrapped model or a submodule, does this before the first step.
        test: Find the first use of the model after wrapping. See whether it calls the outermost wrapper.
        fix: Call the outermost wrapper once first, on every rank. A dummy batch under `torch.no_grad()`
          is enough.
      - says: The model was wrapped twice, or its state dict was taken through an inner module before the
          first forward.
        test: Print the model, and look for a wrapper directly inside another. Look for an early save.
        fix: Wrap or `prepare` the model once, and save and load through the outermost wrapper.
  fsdp-writeback:
    wordings: [Cannot writeback when the parameter shape changes]
    causes:
      - says: FSDP1 runs on one GPU, or with `NO_SHARD`, and its weights were cast after wrapping.
          accelerate casts 16-bit weights to float32 in this way.
        source: https://github.com/pytorch/pytorch/issues/151223
        test: Run on two GPUs, or load the model in float32.
        fix: Upgrade torch, or set the dtype before you wrap. On one GPU, train without FSDP.
      - says: Code replaced a weight or its `.data` after FSDP1 had flattened it.
        test: Look for `.to(...)`, tying, resizing or merging of adapters after the wrap.
        fix: Do all of these before you wrap the model.
  fsdp-wrong-state:
    called: an FSDP1 unit in the wrong phase of a step
    wordings: [expected to be in states ... but current state is]
    patterns: ['error:expects.{0,60}?but got handletrainingstate']
    causes:
      - says: An earlier forward or backward stopped halfway, often on an error that was caught, and left
          FSDP1 in the middle of a step.
        test: Look for an earlier error, a retry after running out of memory, or a batch size finder.
        fix: Mend the first error and start again. A wrapped model cannot go on from half a step.
      - says: The code gathers weights or takes a state dict inside a forward or backward, or runs a unit
          inside `summon_full_params`.
        test: Look for `summon_full_params` or `state_dict` in the traceback, and for what surrounds it.
        fix: Move that call between steps.
      - says: A checkpoint surrounds an FSDP1 unit, so recomputation runs the unit's hooks during
          backward.
        for: [checkpointing]
        test: Turn activation checkpointing off for one step.
        fix: Put the checkpoint inside the unit, as `apply_activation_checkpointing` does, and pass
          `use_reentrant=False`.
  fsdp-weights-elsewhere:
    called: an FSDP weight on the wrong device
    wordings:
      - FSDP parameters should be materialized on CPU when enabling CPU offloading
      - An FSDP-managed module unexpectedly has parameters on
      - An FSDP-managed module with parameter CPU offloading enabled has parameters on
      - Attempted to set the storage of a tensor on device ... to a storage on different device
    patterns: ['error:expects tensor to be on the compute device']
    causes:
      - says: The model was moved after it was sharded, with `.to(device)` or by hand-written offloading.
          With CPU offload, FSDP needs the shards to stay on the CPU, and without it on the GPU.
        test: Print the weights' devices before the failing call, and see whether CPU offload is on.
        fix: With FSDP's CPU offload, load the weights to the CPU and never move the model. Without it,
          move the model back to the GPU before you use it.
  fsdp-still-meta:
    wordings: [FSDP parameters should be materialized from meta device before training]
    causes:
      - says: The model was built on the meta device, and the named weights were never given memory. They
          are often new ones, such as adapters or a head, that the checkpoint lacks.
        test: List the weights with `is_meta` just before the first forward.
        fix: After `fully_shard`, call `model.to_empty(device=...)`, which discards every value. Then
          load the checkpoint, and initialize every weight and buffer that it lacks.
  fsdp-unshardable-weight:
    wordings:
      - doesn't support scalar parameters. Change ... to a 1D tensor
      - FSDP does not support non-contiguous parameters yet
    causes:
      - says: FSDP cuts each weight along a dimension, and this one has none, as a learned temperature
          does, or is not contiguous.
        test: List the weights with `p.ndim == 0 or not p.is_contiguous()`.
        fix: Before you shard, give a scalar the shape `(1,)`, and make the others contiguous.
  fsdp-container:
    wordings: [does not support containers that do not implement forward]
    causes:
      - says: "`fully_shard` was given a `ModuleList` or `ModuleDict`. FSDP gathers weights when a unit
          is called, and a container never is."
        test: Print the type of each module that your wrap policy selects.
        fix: Shard each layer in the container. With accelerate, wrap by layer class instead of by size.
  fsdp-names-changed:
    wordings: [FSDP assumes ... is in the state_dict but the state_dict only has]
    causes:
      - says: The modules' names changed after FSDP1 recorded them. An adapter or another wrapper was
          added or removed later, or a module overrides `state_dict`.
        test: Compare the name in the message with the keys that it lists.
        fix: Add adapters before FSDP, and take the state dict from the outermost wrapper. Filter or
          rename its keys afterwards.
  fsdp-copied:
    wordings: [FSDP does not support deepcopy]
    causes:
      - says: A sharded model was copied, to make an average (EMA), a reference model or a checkpoint.
        test: Look for `copy.deepcopy` after `fully_shard`.
        fix: Copy the model before you shard it, and shard both. To save, call `get_model_state_dict` on
          every rank.
  inside-fsdp:
    broad: true
    called: a failed check inside FSDP
    wordings: ['The `grad_fn` is needed to access the `AccumulateGrad`']
    patterns:
      - 'distributed/(_composable/)?fsdp/(?!_optim_utils|_state_dict)[\w/]{1,50}\.py(,line|:)\d+
        (?:(?!\.py|error).){0,300}(assertion|key|index|attribute(?=error:(nonetype|fsdp|flatparam)))
        error(?!\(|.{0,120}(support|compatible))'
      - 'in_p_assert raise assertionerror\(s\)assertionerror'
    causes:
      - says: FSDP's hooks expect one forward and then one backward of each unit. A unit ran twice, was
          skipped, stopped halfway, or first ran under `torch.inference_mode()`.
        source: https://github.com/pytorch/pytorch/issues/113203
        test: Run plain steps, with no evaluation, generation, accumulation or checkpointing. Then put
          them back one at a time.
        fix: Use `torch.no_grad()` for evaluation, and `use_reentrant=False` for checkpoints. Call every
          unit through the outermost model.
      - says: The weights changed after sharding. They were tied, cast, moved, frozen or replaced, or an
          adapter was added.
        test: Compare each weight's `id`, dtype and `requires_grad` after sharding and at the failure.
        fix: Make all such changes before you shard.
      - says: This torch's FSDP does not handle these weights or options, such as quantized weights, a
          unit with nothing to train, or offloading.
        test: Run with plain bfloat16 weights and FSDP's defaults.
        fix: Upgrade torch and the trainer together, or leave that option off.
