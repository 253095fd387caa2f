# Memory, on the card and on the host

subject: Memory, and runs that were stopped

signs:
  # The rows of the table in the quick fix of oom-at-the-peak. Older releases give the total that
  # PyTorch reserves, and newer ones the part of it that is unused.
  huge-request:
    says: one request for over half of the card
    numbers: &card
      - 'tried to allocate (?P<request>[\d.]+[a-z])'
      - 'total capaci?ty of (?P<capacity>[\d.]+[a-z])'
      - ';(?P<capacity>[\d.]+[a-z])[a-z]{1,4} total capacity'
      - 'of which (?P<free>[\d.]+[a-z])[a-z]{1,4} is free'
      - ';(?P<free>[\d.]+[a-z])[a-z]{1,4} free'
      - 'allocated memory (?P<allocated>[\d.]+[a-z])[a-z]{1,4} is allocated by pytorch'
      - ';(?P<allocated>[\d.]+[a-z])[a-z]{1,4} already allocated'
      - 'and (?P<unused>[\d.]+[a-z])[a-z]{1,4} is reserved by pytorch but'
      - 'this process has (?P<own>[\d.]+[a-z])[a-z]{1,4} memory in use'
      - ';(?P<unused>[\d.]+[a-z])[a-z]{1,4} cached'
      - ';(?P<reserved>[\d.]+[a-z])[a-z]{1,4} reserved in total'
    when: ['2 * request > capacity']
  large-request:
    says: one request for over a tenth of the card
    numbers: *card
    when: ['10 * request > capacity and 2 * request <= capacity']
  small-request:
    says: a request for under a hundredth of the card
    numbers: *card
    when: ['100 * request < capacity']
  held-elsewhere:
    says: over 3 GiB of the card neither free nor held by this process's PyTorch
    numbers: *card
    when:
      - capacity - free - allocated - unused > 3 * 1073741824
      - capacity - free - reserved > 3 * 1073741824
  mostly-elsewhere:
    says: most of the card held outside this process's PyTorch
    numbers: *card
    when: ['2 * (free + allocated + unused) < capacity', '2 * (free + reserved) < capacity']
  all-this-process:
    says: under 1 GiB of the card held by other processes
    numbers: *card
    when: ['capacity - free - own < 1073741824']
  in-pieces:
    says: over a tenth of the card reserved but unused, which would be enough for the request
    numbers: *card
    when:
      - 10 * unused > capacity and unused + free > request and 2 * request <= capacity
      - 10 * (reserved - allocated) > capacity and reserved - allocated + free > request
        and 2 * request <= capacity
  card-full:
    says: tensors that fill over four fifths of the card
    numbers: *card
    when: ['5 * allocated > 4 * capacity']
  huge-host-request:
    says: one request for over 16 GiB
    numbers: ['tried to allocate (?P<request>\d+) bytes']
    when: ['request > 16 * 1073741824']
  late-failure:
    says: a failure after many steps
    near: ['\|([1-9]\d{2,8})/(?!\1\[)\d+\[', '(step|iter|iteration)(?<!max_iter)[:=]?[1-9]\d{2}',
      'epoch(?<!_epoch)[:=]?([2-9]|[1-9]\d)(?![\d.])']
  restoring:
    says: a failure while a checkpoint was loaded
    near: [',in _?load_(checkpoint|state|optimizer|from_checkpoint|fsdp_optimizer)((?!,in forward).){0,2500}out of memory']
  setting-up:
    says: a failure while the model was set up
    near: [',in (__init__|setup|init_model)((?!,in(forward|backward|train|fit|step)|traceback).){0,1500}out of memory']
  worker-killed-outright:
    says: a worker that was killed, as when main memory runs out
    near: ['killed by signal:<?killed']
  ray-killed:
    says: a task that Ray killed, and not a loader's worker
    near: ['killed due to (the node running low on memory|memory pressure)']
  rollout:
    says: an inference engine
    log: ['vllm(?![_a-z]{0,20}[:=](false|none))', sglang]
  logits-or-loss:
    says: a failure at the logits or the loss
    near: ['(lm_head|cross_entropy|logits\.float|log_?softmax|logprobs?|entropy_from).{0,500}out of memory',
      'convert_to_fp32.{0,300}out of memory']
  attention-scores:
    says: a failure in attention's scores
    near: ['(attn_weights|attention_scores|eager_attention|scaled_dot_product).{0,300}out of memory']
  bus-error:
    says: a bus error, or a mention of shared memory
    near: [bus error, shared memory, /dev/shm, </torch_]
  worker-crashed:
    says: a worker that crashed, and was not killed
    near: ['killed by signal:(segmentation|aborted|floating|illegal)']
  deepspeed-stopped-ranks:
    says: DeepSpeed's launcher
    near: [killing subprocess, exits with return code]
  host-loading:
    says: a model or checkpoint that was being loaded
    near: ['load(ing)?[a-z]{0,20}(checkpoint|weights|model)(?!.{0,6000}(loss[:=]?\d|epoch))']
  host-offload:
    says: offloading to the host
    log: ['offload[_a-z]{0,20}[.]*[:=]?(true|cpu|\{device:cpu)', 'cpu_?adam(?!\.{3})', 'offload(optimizer|param)config\(device=cpu']

errors:
  out-of-memory:
    called: an allocation on the card that failed
    yields_to: [absurd-allocation]
    wordings: [CUDA out of memory. Tried to allocate]
    patterns: ['(cuda|hip|xpu|npu|mps backend)(error:?)? out of memory',
      'outofmemoryerror:(?!task was killed|out of resource)',
      cublas_status_alloc_failed, 'triton error\[cuda\]:out of memory',
      'cuda runtime error\(2\):out of memory', 'error:cuda_error_out_of_memory']
    causes:
      - chapter: oom-at-the-peak
        section: One huge tensor
        says: One tensor is too large. It is most often the logits, of one batch or of a whole
          evaluation, or attention's scores or mask.
        needs: [huge-request, large-request, logits-or-loss, attention-scores]
        against: [in-pieces]
        unless: [gathering-logits, loading, small-request, restoring]
        test: Work out the size of the tensor that the last frame makes, and compare it with the request.
          Logits take tokens × vocabulary × 2 or 4 bytes, and attention grows with the length squared.
        fix: Compute the loss in chunks or with a fused head, use `scaled_dot_product_attention`, or
          shorten the longest sample. If the size is absurd, look for an unintended broadcast.
      - chapter: oom-at-the-peak
        section: Another process
        says: Something else holds much of the card, such as an old run, another rank or an inference engine.
        needs: [held-elsewhere]
        for: [mostly-elsewhere]
        against: [all-this-process]
        test: Look at `nvidia-smi` while the run starts, and count the processes on each card.
        fix: Stop the other process. If your own ranks all appear on GPU 0, call
          `torch.cuda.set_device(local_rank)` first in each, and pass `map_location="cpu"` to `torch.load`.
      - chapter: oom-at-the-peak
        section: Evaluation
        says: Evaluation keeps its graphs or its outputs. With `compute_metrics`, the transformers
          Trainer keeps the logits of the whole evaluation set.
        needs: [evaluating, gathering-logits]
        test: Evaluate a tenth of the set. With kept logits, the peak falls with it.
        fix: Evaluate in small batches under `torch.no_grad()`, and reduce the logits with
          `preprocess_logits_for_metrics`.
      - says: Resuming holds two copies of the weights or the optimizer's state on the card, the new one
          and the loaded one.
        source: https://github.com/NVIDIA-NeMo/Megatron-Bridge/pull/4936
        needs: [restoring, resumed]
        unless: [late-failure, after-a-step, evaluating]
        test: See whether the same run fits from scratch. Print `torch.cuda.memory_allocated()` before and
          after the load.
        fix: Load with `map_location="cpu"`, and delete the loaded dictionary before the first step. If a
          library does the loading, upgrade it.
      - says: An earlier model, such as a reference, a trial or a temporary copy, is still on the card.
          A reference cycle can keep it even after `del`.
        needs: [setting-up]
        for: [card-full]
        test: Print `torch.cuda.memory_allocated()` before the model is built, and again after
          `gc.collect()`.
        fix: Delete the earlier model and its optimizer, and call `gc.collect()` before you build the next.
      - chapter: oom-at-the-peak
        section: The weights
        says: The weights do not fit, or a second copy of them is made on the card while they are loaded,
          cast or gathered for saving.
        needs: [loading, saving, restoring, setting-up]
        test: Multiply the number of weights by their size in bytes, and compare that with the card.
        fix: Load in bfloat16 and with `map_location="cpu"`, or shard the model over several cards, and
          save and load it in shards.
      - chapter: oom-at-the-peak
        section: The optimizer
        says: The optimizer's state does not fit beside the weights and the gradients.
        needs: [optimizer]
        test: See whether forward and backward pass, and the first `optimizer.step()` fails at any batch
          size. AdamW takes twice the size of the trainable weights.
        fix: Pass `fused=True`, train fewer weights, or shard the state with FSDP. A smaller batch will
          not help.
      - chapter: oom-at-the-peak
        section: Fragmentation
        says: There is enough unused memory, but it lies in pieces that are each too small.
        needs: [in-pieces]
        test: Run with `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`, on Linux and torch 2.1 or
          later. The unused part should shrink.
        fix: Keep that setting, and drop the last step's outputs before the next forward, since a live
          tensor pins the block around it.
      - says: The inference engine and the trainer share the card, and one still holds its memory when the
          other needs it.
        source: https://github.com/TideDra/lmm-r1/issues/43
        needs: [rollout]
        against: [card-full]
        unless: [huge-request]
        test: Print `torch.cuda.mem_get_info()` before and after each switch between sampling and training.
        fix: Lower the engine's `gpu_memory_utilization`, let it sleep while you train, and offload the
          trainer's weights and state before it wakes.
      - chapter: oom-at-the-peak
        section: The batch
        says: The card is full at the step's peak, because the batch is too large or this one is longer
          than the others.
        for: [card-full]
        against: [evaluating, loading, restoring, setting-up, optimizer, huge-request, mostly-elsewhere]
        unless: [gathering-logits]
        test: Log each batch's shape, and `torch.cuda.memory_allocated()` between steps. With this
          cause the memory is level, and a smaller or shorter batch fits.
        fix: Run the batch in smaller parts and add up their gradients, and limit the tokens in each part.
      - chapter: memory-grows-each-step
        section: Quick fix
        says: Memory grows on every step or microbatch, because a total, a list, a cache or a hook keeps
          tensors or graphs.
        for: [late-failure]
        against: [mostly-elsewhere]
        unless: [gathering-logits, loading, first-step, huge-request]
        test: Print `torch.cuda.memory_allocated()` after each step. With this cause it keeps rising.
        fix: Detach every loss or metric that you add up or store, and remove the hooks that you register.
          `badgrad watch --trace` names the line that makes what is kept.
      - chapter: selective-checkpoint-oom
        section: Quick fix
        says: The activations, on top of the weights and the optimizer's state, do not fit, even in a small
          batch. Checkpointing, sharding or offloading may not be taking effect.
        for: [first-step, card-full]
        against: [evaluating, generating, loading, restoring, setting-up, optimizer, huge-request,
          mostly-elsewhere]
        unless: [gathering-logits]
        test: Print `torch.cuda.max_memory_allocated()` after each step, with a batch of one. With this
          cause it stops growing after step 2, and falls with the length.
        fix: Checkpoint whole blocks, and check that it takes effect. If the weights and their state
          alone fill the card, shard them, or train only adapters.
  host-allocation:
    called: an allocation in main memory that failed
    wordings: ["DefaultCPUAllocator: can't allocate memory", 'DefaultCPUAllocator: not enough memory']
    patterns: ['memoryerror(?<!outofmemoryerror)(?<!exceptmemoryerror)(:|$)',
      ',line\d+,in((?!,line\d|error:|except|raise).){1,250}memoryerror(?<!outofmemoryerror)',
      'oserror:(\[errno12\])?cannot allocate memory', 'std::bad_alloc']
    causes:
      - chapter: oom-at-the-peak
        section: Evaluation
        says: Evaluation gathers its outputs in main memory. With `compute_metrics`, the transformers
          Trainer keeps the logits of the whole evaluation set.
        needs: [evaluating, gathering-logits]
        test: Evaluate a tenth of the set. With kept logits, the request falls with it.
        fix: Keep only the predicted ids, with `preprocess_logits_for_metrics`.
      - &copied-to-the-host
        says: Offloaded weights or optimizer state, or the copy that a save makes, filled main
          memory.
        source: https://github.com/deepspeedai/DeepSpeed/issues/4239
        needs: [host-offload, saving]
        test: Watch `free -g` during the first step and during a save. Offloaded AdamW takes 16 bytes for
          each weight, and more with pinned memory.
        fix: Ask for more main memory, offload less, and save in shards.
      - chapter: oom-at-the-peak
        section: One huge tensor
        says: One tensor or array is too large for main memory.
        for: [huge-host-request]
        test: Work out the size of what the last frame makes, and compare it with the request.
        fix: Make it in parts. If the size is absurd, look for an unintended broadcast.
      - &loading-on-the-host
        says: The model or the data does not fit in main memory, where each rank on the machine loads its
          own copy, often in float32.
        for: [host-loading, loading]
        against: [late-failure, after-a-step]
        test: Watch `free -g` while the run starts, and look for the out-of-memory killer in `dmesg` or in
          the scheduler's report.
        fix: Ask for more main memory, load in bfloat16 or with `mmap=True`, or build on the meta device
          and let each rank load only its shard.
      - &growing-on-the-host
        chapter: memory-grows-each-step
        section: Quick fix
        says: Main memory grows on every step, because a total, a list or a cache keeps tensors or graphs.
        for: [late-failure, after-a-step]
        unless: [loading, host-loading, first-step]
        test: Watch the training process in `top`. With this cause its memory rises steadily.
        fix: Detach every loss or metric that you add up or store. `badgrad watch --trace` names the
          line that makes what is kept.
  worker-killed:
    wordings:
      - DataLoader worker (pid ...) is killed by signal
      - DataLoader worker (pid(s) ...) exited unexpectedly
      - Unexpected bus error encountered in worker
    called: a loader's worker that could not get shared memory
    patterns: ['unable to (write to file|allocate shared memory\(shm\)for file)</torch_']
    causes:
      - &workers-memory
        says: The loader's workers filled main memory. Each holds its own batches, and may end up with its
          own copy of the dataset.
        source: https://github.com/pytorch/pytorch/issues/2052
        for: [worker-killed-outright]
        test: Run with `num_workers=0`, and look for the out-of-memory killer in `dmesg`.
        fix: Use fewer workers and a lower `prefetch_factor`, and keep the dataset's index in a NumPy or
          Arrow array.
      - <<: *growing-on-the-host
        says: The main process fills main memory, because a total, a list or a cache keeps tensors or
          graphs. The worker was only the one that got killed.
        needs: [worker-killed-outright]
        for: []
      - says: The loader's workers ran out of shared memory, of which a container has little by default.
        source: https://github.com/pytorch/pytorch/issues/108861
        for: [bus-error]
        test: Look at `df -h /dev/shm` while it runs.
        fix: Start the container with `--shm-size=16g` or `--ipc=host`, or use fewer workers.
      - says: A worker crashed in the dataset's own code, or in a native library that decodes a sample.
        for: [worker-crashed]
        against: [bus-error]
        test: Run with `num_workers=0`, which shows the real error and the sample.
        fix: Mend that sample, or filter it out of the dataset. If it only fails in workers, pass
          `multiprocessing_context="spawn"`.
  process-killed:
    called: a process killed with signal 9, as when main memory runs out
    kind: aftermath
    wordings: ['Signal 9 (SIGKILL) received by PID']
    patterns: ['exitcode:-9(?!\d)', 'return code=-9(?!\d)', 'oom[-_]kill event', 'terminated with signal sigkill',
      'died with<signals\.sigkill', 'exited on signal 9', 'task\d+:(killed|out of memory)',
      'killed due to (the node running low on memory|memory pressure)', '<killed>',
      'reason:oomkilled']
    causes:
      - *loading-on-the-host
      - *growing-on-the-host
      - <<: *workers-memory
        against: [ray-killed]
      - <<: *copied-to-the-host
        needs: []
        for: [host-offload, saving, deepspeed-stopped-ranks]
