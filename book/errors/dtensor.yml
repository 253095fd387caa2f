# DTensor, and splitting a model by tensor, expert, context or pipeline parallelism

subject: Several GPUs

signs:
  dtensor-list-op:
    says: an op on many weights or gradients at once
    near: ['aten\.(_foreach_|_fused_|stack)[a-z_.]{0,40}:got mixed', 'clip_grad\.py,line']
  dtensor-copy:
    says: a copy between a plain tensor and a DTensor
    near: ['aten\.copy_\.default:got mixed']
  dtensor-view:
    says: a view or reshape of a sharded dimension
    near: ['propagation failed (for|on op).{0,10}?aten\.(_unsafe_)?(view|reshape)',
      'attempted to (flatten|split)', 'cannot (un)?flatten unevenly', 'reshape sharded dimension']
  no-sharding-rule:
    says: an op without a sharding rule
    near: ['operator[a-z0-9_.]{1,90}does not have a sharding strategy']
  meshes-differ:
    says: operands on different meshes
    near: ['operands in[a-z_.]{1,60}must have the same mesh', 'error:dtensor does not support cross-mesh',
      'inputs with different meshes:got device', 'error:could not run pointwise computation across',
      'error:cross device mesh comm']
  placement-in-place:
    says: an in-place op that needs another placement
    near: [':in-place operations that require placement changes are not']
  context-attention:
    says: context-parallel attention
    near: [_context_parallel/_attention, _sdpa_handler]
  undivided-world:
    says: a message about the number of processes
    near: ['divide.{0,30}?world_?size',
      'error:world[_ ]?size.{0,40}?divisible', 'error:invalid parallel dims',
      'error:mesh should not be bigger']
  undivided-batch:
    says: a message about the batch size
    near: ['error:.{0,40}?batch[_ -]?size.{0,60}?(divisible|multiple of)']
  undivided-layers:
    says: a message about the number of layers
    near: ['error:.{0,30}?layers.{0,160}?divisible by']
  undivided-sequence:
    says: a message about the length of a sequence, or of an input that is being split
    near: ['error:.{0,70}?(seq(uence)?[_ -]?len|q_len).{0,80}?(divisible|multiple of|aligned)',
      'error:first dimension of the tensor should be divisible', 'error:the dimension to split']

errors:
  mixed-dtensor:
    wordings: ['got mixed torch.Tensor and DTensor']
    causes:
      - says: A plain tensor was copied into a sharded weight, or the reverse. This happens when weights
          are loaded, averaged or sent to an inference engine after sharding.
        source: distributed
        section: Sharded weights
        needs: [dtensor-copy]
        test: Print the types of the source and the target of the copy.
        fix: Load with `set_model_state_dict` and `full_state_dict=True`, or shard the source with
          `distribute_tensor`. To copy out, call `full_tensor()` on every rank.
      - chapter: fsdp-weight-outside-forward
        section: Quick fix
        says: The code reads a weight outside the `forward` of the FSDP unit that owns it, as `generate`
          or a fused loss does. There the weight is still sharded.
        for: [generating, fused-loss]
        unless: [recomputing, optimizer, dtensor-list-op]
        test: Print the type of each operand. If the DTensor is a weight, see whether the call went
          through the forward of the module that owns it.
        fix: Move the read into that `forward`, or register the method with
          `register_fsdp_forward_method`. A bare `full_tensor()` ends the error, but makes the gradient
          wrong.
      - chapter: dtensor-placements
        section: Quick fix
        says: Under tensor parallelism, a DTensor met a plain tensor, such as a mask, positions or a
          custom kernel's output.
        unless: [recomputing, optimizer, dtensor-list-op]
        test: Print the type of each operand. If the DTensor is an activation, or the model uses tensor
          parallelism, ask what the plain tensor holds on each rank.
        fix: Wrap the plain tensor with `DTensor.from_local`, and the placement that is true of it. A
          wrong placement, or a bare `to_local()`, can end the error and make the gradients wrong.
      - says: FSDP2 resharded a layer before its recomputation read it.
        source: https://github.com/pytorch/pytorch/issues/153354
        needs: [recomputing]
        test: Turn checkpointing off, or run one forward for each backward.
        fix: Upgrade to torch 2.13. Until then, join the batches and run one forward for each backward.
      - says: Some weights are DTensors and others are not, and one op takes both. The sharding plan
          missed a module, or the module was added later, as an adapter or a new head is.
        source: https://github.com/huggingface/transformers/issues/36296
        for: [optimizer, dtensor-list-op]
        test: List the parameters and buffers that are not DTensors after sharding.
        fix: Shard last, and include the root and every new module. If some weights must stay plain,
          give them their own optimizer group, and compute their gradient norm apart. FSDP does not
          average their gradients, so you must.
      - chapter: stale-optimizer-parameters
        section: Quick fix
        says: The optimizer was built before the model was sharded, so it holds the old, plain weights
          or their state.
        needs: [optimizer]
        test: Check that the optimizer was built after `fully_shard`.
        fix: Build the optimizer and its scheduler after sharding.
  sharding-propagation:
    called: an op that DTensor cannot run with these placements
    wordings:
      - Sharding propagation failed
      - does not have a sharding strategy registered
      - in-place operations that require placement changes are not supported
      - Cannot unflatten unevenly sharded tensor
      - All operands in ... must have the same mesh
      - DTensor does not support cross-mesh operation
      - "AssertionError: inputs need to be redistributed"
    patterns:
      - 'error:\(?attempted to (flatten|split).{0,40}?(sharded|multiple) dimension'
      - 'error:cannot (flatten unevenly sharded|shard unevenly distributed) tensor'
      - 'error:cannot run.{1,60}?on inputs with different meshes'
      - 'error:(could not run pointwise computation across different|cross device) mesh'
      - 'error:.{0,80}?dtensor has placements'
      - 'error:redistribut(e|ion) from.{1,80}?(not supported|unsupported)'
    causes:
      - says: DTensor has no rule for this op. A custom kernel, an initializer or an optimizer was given
          a sharded tensor, or your torch is older than the rule.
        needs: [no-sharding-rule]
        test: Read the op's name in the message, and find which of its inputs is a DTensor.
        fix: Upgrade torch. Or redistribute every input to `Replicate()`, run the op on `to_local()`,
          and wrap the result with `DTensor.from_local`. Running it on shards is right only if it treats
          each one alone, and a replicated input then needs `grad_placements=[Partial()]`.
      - says: The op joins tensors from different meshes. Gradient clipping and fused optimizers do this
          when experts or tensor-parallel layers are sharded over other ranks than the rest.
        source: https://github.com/NVIDIA-NeMo/Automodel/issues/3301
        needs: [meshes-differ]
        test: Print the set of `p.device_mesh` over all weights.
        fix: Group the weights by mesh. Give each group its own optimizer group and gradient norm, and
          combine the norms after `full_tensor()`.
      - says: The tensor-parallel plan left some weights out, such as norms or adapters, so they are on
          FSDP's mesh alone. One op then takes them together with the others.
        needs: [meshes-differ]
        test: List the weights whose `device_mesh` has fewer dimensions than the rest.
        fix: Replicate those on the tensor-parallel mesh before `fully_shard`. For the optimizer alone,
          `foreach=False` and `fused=False` avoid the op.
      - says: A view merges or splits a sharded dimension, such as batch with sequence, or heads that the
          ranks do not divide evenly.
        needs: [dtensor-view]
        test: Print the tensor's `shape` and `placements`, and divide the sharded size by the mesh's.
        fix: Redistribute to `Replicate()` before the view, or choose a parallel size that divides that
          dimension.
      - says: An in-place update has another placement than its target, as when an optimizer's matrix
          product of shards is added to a weight.
        source: https://github.com/vllm-project/speculators/pull/821
        needs: [placement-in-place]
        test: Print the `placements` of both operands.
        fix: Redistribute the update to the target's placements first, or use the op that is not in
          place.
      - says: Context-parallel attention was given inputs that are not sharded along the sequence.
        needs: [context-attention]
        test: Print the placements of the query, key and value, and see which dimension is the sequence.
        fix: Shard all three along the sequence dimension, as it is after any transpose.
      - says: An input has another placement or shape than the op needs. The parallel plan does not fit
          this model, or a tensor was wrapped with the wrong placement.
        source: distributed
        section: Placements
        test: Print each input's `shape` and `placements`. See whether plain tensors of those shapes
          work.
        fix: Correct the plan for that module, or `redistribute` the input before the op.
  not-a-dtensor:
    called: a plain tensor where a DTensor was expected
    wordings: ["'Tensor' object has no attribute 'to_local'"]
    patterns: ['attributeerror:\w{0,30}(tensor|parameter)object has no attribute
        (placements|device_mesh|to_local|full_tensor|redistribute|_local_tensor|_spec(?!ial))']
    causes:
      - says: This weight or buffer was never sharded. The plan missed it, it was added later, or this run
          has that parallelism off.
        test: List the parameters and buffers that are not DTensors, just before the failing line.
        fix: Shard after every change to the model. Check `isinstance(x, DTensor)` where both may come.
      - says: The tensor was already made local. Parallel styles return local outputs by default, and FSDP2
          gives a module plain weights during its forward.
        test: Print the tensor's type after the module that made it, and look for a plan applied twice.
        fix: Pass `use_local_output=False` to that style, or wrap the tensor with `DTensor.from_local`
          and its true placement.
  inside-parallel-plan:
    broad: true
    called: an error inside the code that applies tensor or expert parallelism
    wordings: ['tensor/parallel/style.py ... IndexError: tuple index out of range']
    patterns:
      - '(distributed/(_?tensor/[\w/]{1,50}|device_mesh)|/(tensor_parallel|expert_parallel|parallelizer?))
        \.py(,line|:)\d+(?:(?!\.py|error).){0,300}(assertion|key|index|(type|attribute)(?=error:nonetype))
        error(?!\(|.{0,120}(support|compatible|divisible))'
    causes:
      - says: The parallel plan does not fit this model's code. Its hooks expect a tensor as a module's
          first positional argument, and the module is called with keywords, returns a tuple, or was
          renamed or wrapped.
        source: https://github.com/huggingface/transformers/pull/42356
        test: Find the module in the traceback, and compare how it is called with its entry in the plan.
        fix: Pass the input by position, or correct that entry. Use the release of the model's library
          that the plan was written for.
      - says: One parallel size is 1, so its mesh or group was never made, and the code still uses it.
        source: https://github.com/NVIDIA-NeMo/RL/issues/2028
        test: Print the meshes, and run with that size at 2.
        fix: Skip that step when the size is 1, or upgrade the trainer.
      - says: This torch cannot yet shard this case, such as an uneven or empty shard, or one dimension
          that is split twice.
        test: Print the tensor's `shape` and `placements`, and run with one kind of parallelism at a time.
        fix: Choose sizes that divide evenly, or upgrade torch.
  dtensor-storage:
    wordings: [Attempted to access the data pointer on an invalid python storage]
    causes:
      - says: A DTensor reached code that reads raw memory, usually safetensors. The state dict was not
          gathered before saving.
        source: https://github.com/kvcache-ai/ktransformers/issues/2147
        test: Print the types of the state dict's values.
        fix: On every rank, call `get_model_state_dict` with `full_state_dict=True`, and save what it
          returns. Or save the shards with `torch.distributed.checkpoint`.
      - says: The weights are another wrapper with no memory of its own, such as FP8, quantized or XLA
          tensors.
        for: [fp8]
        test: List the values whose type is not `torch.Tensor`, or whose device is `xla`.
        fix: Convert them to plain CPU tensors before you save, or save with `torch.save`.
  undivided-size:
    called: a size that the parallel layout does not divide
    wordings:
      - must be a multiple of tensor_model_parallel_size
      - should be divisible by ... pipeline_model_parallel_size
      - First dimension of the tensor should be divisible by tensor parallel size
      - is not divisible by micro batch size ... times data parallel size
      - Mesh should not be bigger than default world size
      - FSDP does not support uneven sharding on dim
    patterns:
      - 'assertionerror:\d{1,9}is not divisible by\d'
      - 'error:world[_ ]?size.{0,40}?divisible by'
      - 'error:invalid parallel dims'
      - 'error:.{0,80}?(must|should|does not)(evenly)?divide.{0,30}?world_?size'
      - "error:(?!cannot).{0,160}?(divisible by|multiple of|aligned to).{0,50}?\
        (parallel|world_?size|ulysses|n_gpus|[tcesdp]p_?(size|degree)(?<!step_size))"
    causes:
      - says: The number of processes does not fit the product of the parallel sizes.
        needs: [undivided-world]
        test: Multiply the tensor, pipeline, context and data sizes, and compare with `WORLD_SIZE`. Do
          the same for the experts' sizes.
        fix: Change the sizes or the number of GPUs. If `WORLD_SIZE` is too small, check that the
          launcher started every node.
      - says: The batch cannot be split evenly between the data-parallel ranks and their microbatches.
        needs: [undivided-batch]
        test: Divide the global batch by the microbatch size times the number of data-parallel ranks.
        fix: Round the batch size to a multiple of that product, and drop or pad a short last batch.
      - says: The layers cannot be split evenly between the pipeline's stages.
        source: https://github.com/modelscope/ms-swift/issues/5737
        needs: [undivided-layers]
        test: Divide the number of layers by the pipeline size, and then by the virtual pipeline size.
        fix: Choose a size that divides them, or give the first or last stage its own count, as
          Megatron's `num_layers_in_last_pipeline_stage` does.
      - says: A sequence is split between ranks, and was not padded to a length that they divide.
        needs: [undivided-sequence]
        test: Print the failing batch's length. With packing, print the length of each sequence in it.
        fix: Pad each sequence to a multiple of 2 times the context-parallel size times the
          tensor-parallel size. Leave the padding out of the loss.
      - says: The parallel size does not divide one of the model's sizes. This is most often the number
          of key-value heads, and otherwise the vocabulary, the hidden size or the number of experts.
        against: [undivided-world, undivided-batch, undivided-layers, undivided-sequence]
        test: Look for the message's number in the model's config.
        fix: Lower the parallel size to one that divides it. A vocabulary can be padded instead.
  expert-split-sizes:
    wordings: [Split sizes doesn't match total dim 0 size]
    causes:
      - says: The counts given to an all-to-all do not add up to the rows that are sent. With experts,
          the counts assume top-k choices for each token, and replayed routing, padding or dropping
          changed that.
        test: Print `sum(input_split_sizes)` and the input's length. Look for a token that names one
          expert twice.
        fix: Compute the counts and the buffer's size from the routing map that orders the tokens.
      - says: The router's scores are NaN, so some tokens chose too few experts.
        test: Check `isfinite()` on the router's input and scores.
        fix: Find where the NaN starts, for example with `badgrad watch`.
  pipeline-metadata:
    called: a pipeline stage got other tensors than it was set up for
    wordings: ["PipeliningMetadataError: Stage"]
    patterns: ['pipeliningshapeerror:']
    causes:
      - says: A pipeline fixes its buffers' shapes at the first microbatch, and a later one has another
          length or batch size.
        test: Print the shape of every microbatch.
        fix: Pad all batches to one length, drop a short last batch, and make the batch size a multiple
          of the number of microbatches.
      - says: A stage's real inputs or outputs differ from the examples that it was built with, in dtype,
          number or `requires_grad`.
        test: Compare the two that the message prints. Autocast and FSDP's mixed precision change dtypes.
        fix: Build the stage under the same precision as training, and pass only tensors between stages.
  no-such-mesh:
    called: a dimension that the device mesh does not have
    wordings:
      - Invalid mesh_dim_names ... specified
      - Cannot slice a DeviceMesh without mesh_dim_names
      - Mesh dimension ... does not exist
    patterns: ['error:mesh.{1,40}?is not available']
    causes:
      - says: The code asks for a kind of parallelism that this run has turned off. Many trainers leave
          a dimension of size 1 out of the mesh.
        test: Print `mesh.mesh_dim_names`, and the parallel size that belongs to the name in the message.
        fix: Ask for that dimension only when its size is above 1, or turn that parallelism on.
      - says: The mesh was built with other names than the library expects, or with none.
        test: Compare the name in the message with those in your `init_device_mesh` call.
        fix: Pass the expected names as `mesh_dim_names`.
  megatron-no-groups:
    called: Megatron's process groups were not set up
    wordings: [parallel group is not initialized]
    patterns: ['parallel (group with context parallel combined|group-gloo) is not initialized',
      'cuda rng state model-parallel-rng is not added']
    causes:
      - says: Megatron's code ran before its parallel state was set up in this process, or after it was
          destroyed.
        test: Print `parallel_state.model_parallel_is_initialized()` before the failing line.
        fix: Call `parallel_state.initialize_model_parallel` and `model_parallel_cuda_manual_seed` before
          you build the model.
      - says: Two copies of Megatron are installed, and the state was set up in the other one.
        test: Print `parallel_state.__file__` where it is set up, and where it fails.
        fix: Keep one copy on the path, at the release that your trainer pins.
  megatron-bucket:
    wordings: [Communication call has not been issued for this bucket]
    causes:
      - says: A trainable weight got no gradient, so with `overlap_grad_reduce` its bucket was never
          sent.
        source: https://github.com/NVIDIA/Megatron-LM/issues/1150
        test: Turn `overlap_grad_reduce` off. If it runs, look for a weight that this batch does not use.
        fix: Freeze unused weights before you wrap the model, or leave the overlap off.
  megatron-main-grad:
    wordings: ["AttributeError: ... object has no attribute 'main_grad'"]
    causes:
      - says: A fused layer or the optimizer wants the weight's `main_grad`, which only Megatron's own
          DDP wrapper makes. This weight was frozen, added after wrapping, or is in a model with another
          wrapper.
        test: List the weights that lack `main_grad` after wrapping.
        fix: Add and unfreeze weights before you wrap. Without Megatron's wrapper, turn off
          `gradient_accumulation_fusion` (`fuse_wgrad_accumulation` in Transformer Engine).
  megatron-sequence-parallel:
    wordings:
      - performance may degrade if MoE and tensor parallelism are enabled without also enabling sequence
      - Cannot use sequence parallelism without tensor parallelism
    causes:
      - says: Megatron's sequence parallelism needs tensor parallelism, and experts with tensor
          parallelism need sequence parallelism. Only one of the two is on.
        test: Print `sequence_parallel` and `tensor_model_parallel_size` from the model's final config.
        fix: Turn `sequence_parallel` on exactly when the tensor-parallel size is above 1.
