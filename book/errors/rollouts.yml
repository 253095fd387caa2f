# Reinforcement learning: the engine that generates, and the weights and samples that pass to and from it

subject: Data and trainers

signs:
  engine-share-taken:
    says: less free memory than the engine asks for
    near: [is less than desired gpu memory utilization]
  sync-out-of-order:
    says: a message about the order of the update's steps
    near: ['error:start_weight_update']
  processed-after-loading:
    says: a failure as the engine converts the weights that it loaded
    near: [',in process_weights_after_loading']
  uneven-chunks:
    says: a batch that cannot be cut into equal parts
    near: ['error:only support equal chunk']

errors:
  engine-memory:
    called: a rollout engine with too little memory
    wordings:
      - No available memory for the cache blocks
      - on startup is less than desired GPU memory utilization
    patterns: ['error:.{0,200}?larger than the (available kv cache memory
        |maximum number of tokens that can)']
    causes:
      - says: The engine's share of the GPU does not hold its weights and a cache for the longest
          sequence.
        source: https://github.com/gensyn-ai/rl-swarm/issues/13
        unless: [engine-share-taken]
        test: Multiply `gpu_memory_utilization` by the card's memory, and take away the model's size.
        fix: Raise that share if the trainer leaves room, lower `max_model_len`, or split the engine over
          more GPUs.
      - says: The trainer, a reference model or an earlier run still holds the memory that the engine
          needs.
        test: Run `nvidia-smi` just before the engine starts.
        fix: Offload the trainer first, or give the engine GPUs of its own. Keep `gpu_memory_utilization`
          below the part of the card that is free.
  engine-allocator:
    wordings: [Expandable segments are not compatible with memory pool]
    causes:
      - says: vLLM's sleep mode uses a memory pool, which it refuses under `expandable_segments:True`.
        test: Print `PYTORCH_CUDA_ALLOC_CONF` in the engine's process. A launch script may set it.
        fix: Remove that setting for the engine's process, or turn sleep mode off.
  weight-sync-memory:
    called: a memory fault while weights pass to the rollout engine
    wordings: ['weight_transfer.py ... CUDA error: an illegal memory access']
    patterns:
      - '(vllm|sglang|rollout|verl|slime|miles|/trl/|_rl/|areal|skyrl|rlhf)[\w/.-]{0,120},line\d+
        ,in\w{0,20}(update_weights|send_weights|receive_weights|sync_weights|wake_up)
        (?:(?!,line\d|error:).){0,300}(?:,line\d(?:(?!,line\d|error:).){0,300})?
        error:cuda error:(an illegal memory access|invalid argument)'
    causes:
      - says: The weights were read or written in memory that had been given back. One side was asleep or
          offloaded, or the engine kept a view of a transfer buffer that was then reused.
        source: https://github.com/verl-project/verl/pull/6688
        test: Run with the engine's sleep mode and the trainer's offloading off, and with adapters
          merged.
        fix: Wake both sides before the update, and clone each tensor that the engine keeps.
  weight-sync:
    broad: true
    # A pattern that starts at a frame would otherwise come before these, which read the message.
    yields_to: [weight-name-unknown, unsupported-feature, removed-feature]
    called: a failure while a rollout engine takes in weights
    wordings:
      - "AssertionError: Attempted to load weight ... into parameter"
      - "RuntimeError: start_weight_update must be called before update_weights"
    patterns:
      - '(vllm|sglang|rollout|verl|slime|miles|/trl/|_rl/|areal|skyrl|rlhf)[\w/.-]{0,120},line\d+
        ,in\w{0,20}(update_weights|sync_weights|send_weights|receive_weights|weight_loader
        |weight_update|update_named_param|model_to_vllm|refit|weights_after_loading)
        (?:(?!,line\d|error:).){0,300}(?:,line\d(?:(?!,line\d|error:).){0,300})?
        (assertionerror(?!\()|(key|index|value|runtime)error:(?!nccl|cuda))'
      - '(vllm/model_executor|sglang/srt)/
        (model_loader/[\w/]{1,60}\.py,line\d|[\w/]{1,80}\.py,line\d+,in_?load_)
        (?:(?!,line\d|error:).){0,300}(?:,line\d(?:(?!,line\d|error:).){0,300})?
        (assertionerror(?!\()|(key|index|value|runtime)error:(?!nccl|cuda))'
    causes:
      - says: The trainer sends a weight in another form than the engine expects. It is still a shard, or
          is fused, padded, quantized or named otherwise, as often with experts, adapters and new models.
        source: https://github.com/vllm-project/vime/pull/133
        test: Print the name, shape and dtype of the failing weight on both sides. Try once without
          quantization and adapters, and with a tensor-parallel size of 1.
        fix: Install the engine's release that the trainer pins. Gather each weight, merge its adapter,
          and send it as the model's checkpoint stores it.
      - says: After its first load the engine converted or replaced its weights, as it does for FP8, so
          they cannot be loaded in the same way again.
        source: https://github.com/sgl-project/sglang/pull/40587
        for: [processed-after-loading]
        test: See whether the engine starts from the same weights on disk, and fails only on an update.
        fix: Run the engine without quantization, or upgrade it and the trainer together.
      - says: The steps of the update ran out of order. A rank sent before the engine was ready or awake,
          or an earlier update was left unfinished.
        source: https://github.com/huggingface/trl/pull/6913
        for: [sync-out-of-order]
        test: Restart the engine, and log when each rank begins, sends and ends the update.
        fix: Put a barrier after the call that begins the update, and another before the one that ends
          it.
  rollout-batch:
    called: a batch of rollouts whose parts do not fit
    wordings:
      - "AssertionError: only support equal chunk. Got size of DataProto"
      - "AssertionError: Two tensor dict must have identical batch size"
    patterns: ['verl/protocol\.py,line\d+,in(check_consistency|concat|union|chunk|list_of_dict)
      (?:(?!,line\d|error:).){0,300}assertionerror(?!\()']
    causes:
      - says: The number of samples does not divide among the workers, as with a last or a validation
          batch, or after a filter.
        source: https://github.com/verl-project/verl/issues/473
        needs: [uneven-chunks]
        test: Divide the first number in the message by the second.
        fix: Choose batch sizes that are multiples of the number of workers, or pad the batch and remove
          the padding from the results.
      - says: Each prompt has several responses, and one field or one side was not repeated to match, or
          was repeated twice.
        source: https://github.com/verl-project/verl/issues/148
        unless: [uneven-chunks]
        test: See whether the two sizes differ by the number of responses for each prompt.
        fix: Repeat every field once, in one place. Releases differ in where they do so, so use the one
          that your trainer's code was written for.
      - says: Only some samples have a field, or some were dropped, as when a tool or a reward fails or
          returns extra keys.
        test: Print each field's length, and each worker's keys, before they are joined.
        fix: Return the same keys for every sample, also for one that failed.
  engine-died:
    kind: aftermath
    called: a rollout engine that stopped
    wordings:
      - "EngineDeadError: EngineCore encountered an issue"
      - "RuntimeError: Engine core initialization failed"
    causes:
      - says: The engine's own process failed, most often for lack of memory beside the trainer, or in a
          weight update. Its error is in its own output.
        test: Look for the first traceback on the lines marked `EngineCore`, or in the server's log.
        fix: Mend that error. If there is none, look for the out-of-memory killer in `dmesg`.
