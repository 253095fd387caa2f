# DeepSpeed and its ZeRO stages

subject: Several GPUs

signs:
  deepspeed-engine:
    says: DeepSpeed's engine
    log: ['deepspeed/runtime/[a-z_0-9/]{1,50}\.py(,line|:\d+in)', 'deepspeed info:version',
      invalidate trace cache]
  weight-of-no-elements:
    says: a weight whose whole size is 0
    near: ['status:not_available,numel:0,ds_numel:0,']

errors:
  zero3-prefetch:
    called: a ZeRO-3 weight that is not in the state that DeepSpeed expects
    wordings:
      - still have inflight params
      - Cannot partition a param in flight
      - Cannot free a ZeRO-3 parameter while it is still active in submodules
      - tracing error at step ... parameters in the parameter fetch queue
    patterns: ['error:\{id:\d{1,7},status:(not_available|inflight|available)',
      'partitioned_param_coordinator\.py(?:(?!\.py).){0,300}indexerror:pop from an empty deque']
    causes:
      - says: A weight has no elements. It was built with a size of 0, or was copied from a weight that
          ZeRO-3 had already emptied.
        needs: [weight-of-no-elements]
        test: List the weights whose `ds_numel` is 0, and see how each is made.
        fix: Remove an empty layer. Copy or resize a weight only inside
          `deepspeed.zero.GatheredParameters`, with `modifier_rank=0` if you write to it.
      - says: ZeRO-3 fetches weights ahead, in the order of an earlier step, and this step ran other
          modules. A branch, evaluation or generation changes that order.
        source: https://github.com/deepspeedai/DeepSpeed/issues/5828
        test: Set `stage3_prefetch_bucket_size` to 0. If the error goes, this is the cause.
        fix: Keep that setting, or upgrade DeepSpeed. Mark a block that branches with
          `deepspeed.utils.set_z3_leaf_modules`.
      - says: Your code gathers or frees weights by hand, to generate, merge or save, while DeepSpeed is
          still using them.
        test: Look for `GatheredParameters` in the traceback, or for a model that two engines share.
        fix: Gather only between steps, on every rank. Call `engine.empty_partition_cache()` first.
  zero3-ranks-disagree:
    called: ZeRO-3's ranks ran different modules
    wordings: [Detected a disagreement on list ... between rank0 and rank]
    patterns: ['error:disagreement between rank0 and rank']
    causes:
      - says: Each rank's tokens went to different experts. ZeRO-3 gathers each expert as it is called,
          so all ranks must call the same ones.
        source: https://github.com/deepspeedai/DeepSpeed/pull/5008
        for: [experts]
        test: Give every rank the same batch, or run with ZeRO stage 2.
        fix: Before training, call `deepspeed.utils.set_z3_leaf_modules(model, [YourMoeBlock])`, which
          gathers the whole block at once.
      - chapter: mismatched-collectives
        section: A module that some batches skip
        says: A module ran on some ranks only, or more often there, as a vision tower does when the ranks
          have different numbers of images.
        test: Count each module's calls in one step, on each rank.
        fix: Call every module equally often on every rank, on a dummy input if need be.
  zero-reduced-twice:
    wordings: [has already been reduced. Gradient computed twice for this partition]
    causes:
      - says: A reentrant checkpoint delivers a weight's gradient in several parts, because the module
          runs twice in a step or the weight is shared. ZeRO 1 and 2 expect it once.
        source: https://github.com/OpenSenseNova/piccolo-embedding/issues/8
        for: [reentrant, checkpointing]
        test: Turn activation checkpointing off for one step.
        fix: Pass `use_reentrant=False` to your checkpoints, or join the inputs and run one forward.
      - says: Backward ran twice in one step, or ran without the engine.
        test: Count the backward calls for each step, including those inside your loss.
        fix: Add the losses together, and call `engine.backward(loss)` once.
  zero-backward-bypassed:
    called: ZeRO's gradient buffers were not set up
    wordings: ["AttributeError: 'DeepSpeedZeroOptimizer' object has no attribute 'ipg_index'"]
    patterns: ['bucket\.buffer\[bucket\.index\].{0,120}?indexerror:list index out of range',
      'error:.{0,80}?backward\(\)was called directly without scaling']
    causes:
      - says: The code called `loss.backward()` itself, so DeepSpeed never prepared for that backward.
        source: https://github.com/deepspeedai/DeepSpeed/issues/6995
        test: See whether the traceback passes through DeepSpeed's `engine.py` on its way to backward.
        fix: Call `engine.backward(loss)`, `accelerator.backward(loss)` or `fabric.backward(loss)`.
      - says: Backward did go through the engine, but no trained weight got a gradient, or this release
          of DeepSpeed does not fit your trainer.
        test: Check that the loss depends on a trained weight. Then try the release that your trainer
          pins.
        fix: Keep the loss joined to the model in every batch, and install that release.
  zero-no-sync:
    wordings: [no_sync context manager is incompatible with gradient partitioning logic]
    causes:
      - says: The trainer accumulates gradients under `no_sync()`, which DeepSpeed refuses for ZeRO 2
          and 3 since 0.16. Older transformers and accelerate still call it.
        source: https://github.com/deepspeedai/DeepSpeed/issues/6793
        test: Run with one accumulation step.
        fix: Upgrade transformers and accelerate, or install `deepspeed==0.15.4`. In your own loop,
          remove `no_sync()`, since the engine accumulates by itself.
  deepspeed-batch-sum:
    wordings: [Check batch related parameters. train_batch_size is not equal to]
    causes:
      - says: The config's `train_batch_size` was written for another number of GPUs, microbatch size or
          number of accumulation steps.
        test: Compare the message's last three numbers with what you meant to run.
        fix: Remove `train_batch_size`, so that DeepSpeed works it out. To keep the old batch size,
          change the accumulation steps too. With `Trainer`, set all three batch settings to `"auto"`.
      - says: DeepSpeed saw one process, because it read its config before the process group existed, or
          the script was started without a launcher.
        source: https://github.com/Roblox/FAI-RL/pull/72
        test: See whether the message's last number is 1 although you run on several GPUs.
        fix: Start with `deepspeed` or `torchrun`, and call `deepspeed.init_distributed()` before you
          load the model.
  deepspeed-config-conflict:
    called: a DeepSpeed config that disagrees with the trainer's settings
    wordings:
      - Please correct the following DeepSpeed config values that mismatch
      - When using `deepspeed_config_file`, the following accelerate config variables will be ignored
    patterns: ['error:--mixed_precision arg cannot be set to']
    causes:
      - says: The same setting is given twice, in DeepSpeed's config and in the trainer's or
          accelerate's.
        test: Find each setting that the message names in both places.
        fix: Set it to `"auto"` in DeepSpeed's config. If accelerate says that it will be ignored, remove
          it from accelerate's config.
  deepspeed-unfilled-auto:
    called: a DeepSpeed setting that is not a whole number
    wordings: [validation error for DeepSpeedZeroConfig]
    patterns: ['validation errors for deepspeedzeroconfig',
      'deepspeed/runtime/config\.py.{0,300}?typeerror:.{0,60}?
        (str and int|int and str|non-int of type str)']
    causes:
      - says: A value of `"auto"` reached DeepSpeed. A trainer such as `Trainer` or accelerate fills
          those in, and only in the config that it is given.
        test: Print the config just before `deepspeed.initialize` or `from_pretrained`.
        fix: Write numbers in place of `"auto"`.
      - says: A setting has a form that this DeepSpeed refuses, such as the fraction that an older
          transformers computes for `stage3_prefetch_bucket_size`.
        test: Read the setting's name and value in the message.
        fix: Give it a whole number, or remove it if the message says that it is not permitted.
  deepspeed-no-optimizer:
    wordings:
      - "AttributeError: 'DeepSpeedZeRoOffload' object has no attribute"
      - must provide optimizer during init in order to use
    causes:
      - says: This engine was made without an optimizer, so it can only run forward.
        test: Look for an `optimizer` in the config, or in the call that made the engine.
        fix: Pass the optimizer to `deepspeed.initialize`, or to the same `accelerator.prepare` call as
          the model. With `Trainer`, do not let `evaluate` build the engine before `train` does.
  deepspeed-other-optimizer:
    wordings:
      - You are using ZeRO-Offload with a client provided optimizer
      - You are using an untested ZeRO Optimizer. Please add
    causes:
      - says: ZeRO was given an optimizer that it does not expect. With CPU offload it wants its own
          Adam.
        test: Print the optimizer's class, and see whether `offload_optimizer` is set.
        fix: Use `deepspeed.ops.adam.DeepSpeedCPUAdam` with offload. To keep your optimizer, set
          `zero_force_ds_cpu_optimizer` to false and `zero_allow_untested_optimizer` to true. ZeRO gives
          it flat pieces of the weights, so one that needs whole matrices or a norm for each layer will
          then be silently wrong.
  deepspeed-several-models:
    wordings: [You can't use same `Accelerator()` instance with multiple models when using DeepSpeed]
    causes:
      - says: Several models were passed to `prepare`, and one DeepSpeed engine holds one model.
        test: Count the modules in your `accelerator.prepare` call.
        fix: Put the trained models inside one `nn.Module`, and prepare that. Or give each its own
          plugin, with `deepspeed_plugins`.
  zero3-late-module:
    called: a module or weight that ZeRO-3 has not taken over
    wordings: ["'dict' object has no attribute '_in_forward'"]
    patterns: ['attributeerror:\w{0,30}param\w{0,20}object has no attribute(ds_[a-z]|partition_numel)']
    causes:
      - says: A module or weight was added or replaced after ZeRO-3 had split the model, as a late
          adapter, a new head or resized embeddings are.
        source: https://github.com/deepspeedai/DeepSpeed/pull/8009
        test: List the weights that have no `ds_id`, just before the first step.
        fix: Finish changing the model before `deepspeed.initialize`. Build new modules inside
          `deepspeed.zero.Init()`.
      - says: DeepSpeed is older than your torch, which since 2.5 keeps a module's weights in a plain
          dict.
        source: https://github.com/deepspeedai/DeepSpeed/pull/8009
        test: See whether the message names `_in_forward`, and the run worked with torch 2.4.
        fix: Upgrade DeepSpeed.
  zero-nothing-to-flatten:
    called: ZeRO found no tensors to join
    wordings: ['flatten_dense_tensors ... torch.cat(): expected a non-empty list of Tensors']
    patterns: ['deepspeed/runtime/zero/.{0,400}?torch\.cat\(\):expected a non-empty list']
    causes:
      - says: An optimizer group holds only frozen weights, or a frozen model was given to DeepSpeed
          with a config that has an optimizer.
        test: Count the weights with `requires_grad` in each of the optimizer's groups.
        fix: Freeze first, build the groups from trainable weights only, and drop empty groups. Give a
          frozen model a config with no optimizer.
      - says: Under ZeRO-3, a weight was copied after it had been emptied, so there is nothing to gather.
        test: See whether it fails in forward, and list the weights whose `ds_numel` is 0.
        fix: Copy modules only inside `deepspeed.zero.GatheredParameters`, or upgrade peft if it made
          the copy.
  inside-deepspeed:
    broad: true
    called: an error inside DeepSpeed's own bookkeeping
    wordings: ['deepspeed/runtime/zero/stage3.py ... in __reduce_and_partition_ipg_grads ... KeyError']
    patterns:
      - 'deepspeed/(runtime/(zero/|engine|bf16_|fp16/|utils|pipe/)|compile/|module_inject/)[\w/]{0,50}\.py
        (,line|:)\d+(?![\d,]{0,6}in\w{0,30}(load_|restore|checkpoint|sanity_check))
        (?:(?!\.py|error).){0,300}
        (assertion|key|index|(type|attribute)(?=error:nonetype))error(?!\(|.{0,120}(support|compatible))'
    causes:
      - says: ZeRO expects every weight to be in its optimizer and to get a gradient. One is frozen, unused
          in this batch or added later, or a whole group is empty.
        source: https://github.com/deepspeedai/DeepSpeed/pull/8214
        test: Run with every weight trainable, and list those that this batch never uses.
        fix: Freeze and add weights before `deepspeed.initialize`, and build the groups from trainable
          weights only. Upgrade DeepSpeed.
      - says: An earlier pass left ZeRO's buckets or hooks in another state. Generation, a second backward,
          a reentrant checkpoint or a skipped step can do this.
        source: https://github.com/deepspeedai/DeepSpeed/pull/7780
        test: See whether the first step passes. Run plain steps, with checkpointing off.
        fix: Call `engine.backward` and `engine.step` once for each forward, pass `use_reentrant=False`,
          and upgrade DeepSpeed.
      - says: This release of DeepSpeed has a bug with this mix of stage, offloading, precision and
          optimizer, or does not fit your trainer.
        test: Run with the release that your trainer pins, and then with `overlap_comm` and offloading off.
        fix: Keep the release or the settings that work.
