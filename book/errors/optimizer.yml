# The optimizer, its scheduler, and their saved states

subject: Optimizers, saving and resuming

signs:
  groups-differ:
    says: a saved optimizer with other groups of weights
    near: ['loaded state dict(contains|has)a']

errors:
  optimizer-before-sharding:
    wordings: [The optimizer does not seem to reference any FSDP parameters]
    causes:
      - says: The optimizer was built from the model's weights before FSDP replaced them with shards.
        chapter: stale-optimizer-parameters
        section: Quick fix
        test: See whether the optimizer is created before the model is wrapped, or from the inner model.
        fix: Build the optimizer from the wrapped model, which in Lightning is `self.trainer.model`.
  no-inf-checks:
    wordings:
      - No inf checks were recorded for this optimizer.
      - No inf checks were recorded prior to update.
    causes:
      - says: The optimizer holds weights that the model no longer uses, since it was built before they
          were replaced, as by a new head, sharding or `assign=True`.
        chapter: stale-optimizer-parameters
        section: With a gradient scaler
        test: Compare the `id` of each tensor in `optimizer.param_groups` with those in
          `model.parameters()`. They must be the same tensors.
        fix: Build the optimizer, and its scheduler, after every line that changes the model.
      - chapter: frozen-input-checkpoint
        for: [no-input-requires-grad, checkpointing]
        test: After backward, list the trainable weights whose `grad` is `None`. Repeat without
          checkpointing.
      - says: None of this optimizer's weights has a gradient at the step. They are frozen or unused, or
          `zero_grad()` ran after backward.
        chapter: stale-optimizer-parameters
        section: With a gradient scaler
        test: Just before `scaler.step`, count the optimizer's weights whose `grad` is not `None`.
        fix: Unfreeze the weights or the adapters, clear gradients after the step, and step only the
          optimizers whose weights took part in this loss.
  resume-state:
    called: a saved state with a part missing
    wordings:
      - param 'initial_lr' is not specified in param_groups
      - loaded state dict contains a parameter group that doesn't match the size of optimizer's group
      - loaded state dict has a different number of parameter groups
      - The source state dict is empty, possibly because it was saved from a disabled instance of GradScaler
    patterns: ['keyerror:(optimizer|(lr_)?scheduler|(amp_|grad_)?scaler|param_groups|initial_lr)']
    causes:
      - says: The checkpoint lacks the state of the optimizer, the scheduler or the scaler, or the
          scheduler was given `last_epoch` before the optimizer was loaded.
        chapter: inexact-resume
        section: Quick fix
        unless: [groups-differ]
        test: List the keys of the saved file. A released or "best" checkpoint often has only weights.
        fix: Resume from a full checkpoint, building every object before you load any. With only weights,
          load them as the start of a new run.
      - says: The optimizer holds other weights than the one that was saved, since layers were frozen,
          added or grouped differently.
        for: [groups-differ]
        test: Compare the number of weights in each of the optimizer's groups with the saved
          `param_groups`.
        fix: Build the model and the groups as the first run did. If the change is meant, load only the
          model's weights, and start a new optimizer.
  optimizer-state-key:
    broad: true
    called: an optimizer's state with an entry missing
    wordings: ["KeyError: 'exp_avg'"]
    patterns: ['keyerror:(\w{1,20}_exp_avg|momentum_buffer|betas|bias_correction|capturable|state1)']
    causes:
      - says: The loaded state was saved by another kind of optimizer, or by another release of it.
        test: Compare the keys of one weight's saved state, and of its group, with those after one step of
          a new run.
        fix: Resume with the optimizer that saved the state, or load only the model's weights.
      - says: The optimizer creates a weight's state at its first step with a gradient, and this entry is
          read before it exists.
        source: https://github.com/kozistr/pytorch_optimizer/issues/279
        test: Print the state's keys for the failing weight, and see whether it has had a gradient.
        fix: Create the entry when it is missing, or skip weights whose state is empty.
  no-parameters:
    wordings: [optimizer got an empty parameter list]
    causes:
      - says: Every weight is frozen, or the filter on their names matches none, as when adapters were
          not added or were loaded for inference.
        test: Count the weights with `requires_grad` just before the optimizer is built.
        fix: Unfreeze the weights or add the adapters first. Load a saved peft adapter with
          `is_trainable=True`.
      - says: The layers are in a plain list or dict, so the module does not know of them.
        test: Print `list(model.named_parameters())`.
        fix: Use `nn.ModuleList`, `nn.ModuleDict` or `nn.Parameter`.
      - says: "`model.parameters()` is a generator, and it was already used up."
        test: See whether the same variable was counted or passed elsewhere first.
        fix: Keep `list(model.parameters())`.
  optimizer-arguments:
    wordings:
      - can't optimize a non-leaf Tensor
      - optimizer can only optimize Tensors, but one of the params is
      - params argument given to the optimizer should be an iterable of Tensors or dicts
    causes:
      - says: The optimizer was given something other than a list of parameters, such as a module, a
          single tensor, or the result of `.to()` or of arithmetic on a parameter.
        test: Print the type and `is_leaf` of each item.
        fix: Pass `model.parameters()`. Create a lone weight on its device, as
          `nn.Parameter(values.to(device))`, and put it in a list.
  weight-in-two-groups:
    wordings: [some parameters appear in more than one parameter group]
    causes:
      - says: The filters for two groups overlap, or a tied weight is reached under two names.
        test: Intersect the groups' sets of `id(p)`, and print the names of what is in both.
        fix: Build all the groups in one pass over `model.named_parameters()`, which gives each
          weight once.
  fused-optimizer:
    called: a fused optimizer whose tensors do not match
    wordings:
      - params, grads, exp_avgs, and exp_avg_sqs must have same dtype, device, and layout
      - "`fused=True` requires all the params to be floating point Tensors"
      - If capturable=True, params and state_steps must be
    patterns: ['if capturable=false,state_steps should not be cuda']
    causes:
      - says: The optimizer's state has another dtype or device than its weights, since the model was
          cast or moved after the state was created or loaded.
        test: For each weight, compare its dtype and device with those of its gradient and of its entry in
          `optimizer.state`.
        fix: Cast and move the model first, then build the optimizer, and load its state last.
      - says: A weight is still on the CPU, is quantized, or has other strides than its gradient or state,
          as with channels-last. The fused step allows none of these.
        test: Run once with `fused=False`, and print each weight's device, dtype and `stride()`.
        fix: Keep `fused=False`, or make the weights contiguous and give the optimizer only the trainable
          ones.
  optimizer-refuses-weight:
    wordings:
      - does not support sparse gradients
      - Muon only supports 2D parameters
    causes:
      - says: The optimizer handles only some kinds of weight. Muon takes matrices, and most optimizers
          refuse the sparse gradient of an embedding with `sparse=True`.
        test: List the weights whose `ndim` is not 2, or whose `grad.is_sparse` is true.
        fix: Give those weights an optimizer of their own, `AdamW` beside Muon or `SparseAdam` for sparse
          gradients.
  number-as-text:
    broad: true
    called: a number that is compared with a string
    wordings: ["'<=' not supported between instances of 'float' and 'str'"]
    patterns: ['not supported between instances of str and float']
    causes:
      - says: A setting such as the learning rate is a string. PyYAML reads `1e-4` as text, since it has
          no decimal point.
        test: Print the `repr` of the learning rate, the weight decay and `eps`.
        fix: Write `1.0e-4`, or convert the value with `float`.
  scheduler-groups:
    called: a scheduler with more or fewer rates than the optimizer has groups
    wordings: ['optimizer.param_groups ... ValueError: zip() argument 2 is']
    patterns: ['lr_schedule\w{1,2}\.py(?:(?!,line\d).){0,20},line\d+.{0,250}valueerror:zip\(\)argument']
    causes:
      - says: The optimizer's groups changed after the scheduler was built. DeepSpeed drops an empty
          group, such as LoRA's group without weight decay, and torch checks the count from 2.10 on.
        source: https://github.com/OpenRLHF/OpenRLHF/issues/1225
        test: Compare `len(scheduler.base_lrs)` with `len(optimizer.param_groups)` at the first step.
        fix: Leave empty groups out, or build the scheduler after the optimizer is wrapped and has all its
          groups. With `Trainer`, upgrade transformers.
  schedule-ended:
    wordings: ['Tried to step 11 times. The specified number of total steps is 10']
    causes:
      - says: "`OneCycleLR` was stepped more often than it was told, as when it counts optimizer steps but
          is stepped for each microbatch, or a resumed run is made longer."
        test: Count the calls of `scheduler.step()` in one epoch, and multiply by the epochs.
        fix: Pass that number as `total_steps`, and step the scheduler only when the optimizer steps.
  schedule-differs:
    wordings: ['class input value ... and checkpointvalue ... do not match']
    causes:
      - says: Megatron found another learning rate or number of steps in the checkpoint than in this run's
          options.
        test: The message names the setting and both values. A new batch size changes the step counts too.
        fix: Pass `--use-checkpoint-opt_param-scheduler` to keep the saved schedule, or
          `--override-opt_param-scheduler` to use the new one.
  scheduler-first:
    kind: warning
    wordings: ['Detected call of `lr_scheduler.step()` before `optimizer.step()`']
    causes:
      # In float16 the scaler skips the first steps, so a healthy run prints this.
      - says: The scheduler steps before the optimizer, so the schedule's first value is skipped.
        source: https://github.com/pytorch/pytorch/blob/v2.13.0/torch/optim/lr_scheduler.py
        unless: [float16]
        test: Check the order of the two calls in your loop. If a loss scaler skipped the first step, the
          warning is harmless.
        fix: Call `scheduler.step()` after `optimizer.step()`.
  packed-without-kernel:
    wordings: ["can't keep packed sequences apart without"]
    causes:
      - says: The model has convolutions or recurrent layers, which need an optional kernel to keep packed
          documents apart, and that kernel is not available.
        chapter: packed-sequence-leak
        section: Fix
        proof: []
        test: Run one step with each document in its own padded row.
        fix: Install the package that the message names, which needs a CUDA card, or train without
          packing. Do not just drop `seq_idx`, or one document will leak into the next.
  weight-as-key:
    broad: true
    called: a weight that a table of weights does not have
    wordings: ["KeyError: Parameter containing"]
    patterns: ['keyerror:d?tensor\(', '\[id\(\w{1,20}\)\](?:(?!,line\d|error:).){0,120}keyerror:\d{9}']
    causes:
      - says: The weight was replaced or added after the optimizer or the wrapper listed the weights, as
          by sharding, a cast, a load, adapters or resized embeddings.
        test: Find the weight's name by its `id` in `model.named_parameters()`, and look for the same
          `id` in `optimizer.param_groups`.
        fix: Finish changing the model first. Then wrap it, build the optimizer, and load its state.
      - says: The table holds only some of the weights, and the code looks up all of them. A frozen or
          unused weight has no state, and one that is already float32 has no master copy.
        test: Print that weight's dtype, its `requires_grad`, and whether it has had a gradient.
        fix: Give the optimizer only trainable weights. If the lookup is a library's, upgrade it, or turn
          off the option that uses the table, such as offloading.
  complex-rate:
    called: a learning rate that became a complex number
    wordings: ["'<' not supported between instances of 'complex' and"]
    patterns: ['cannot be converted to type (float|double) without overflow:\(-?[\d.e+-]{1,20},']
    causes:
      - says: A polynomial schedule ran past its last step, as after a resume, and raised a negative
          number to a fractional power. That makes the learning rate complex.
        test: Print the learning rate, the step and the schedule's total.
        fix: Give the schedule the run's true number of steps, and clamp the remaining fraction at 0.
  schedule-length:
    broad: true
    called: a schedule whose numbers of steps do not fit
    wordings: ['assert self.lr_warmup_steps < self.lr_decay_steps ... AssertionError']
    patterns:
      - 'assert[\w.(<>=]{0,40}(decay|warmup)_(steps|iters)
        (?:(?!,line\d|error:).){0,120}assertionerror(?!\()'
      - '(schedul\w{1,12}|optimization)\.py,line\d(?:(?!,line\d|error:).){0,300}zerodivisionerror:'
    causes:
      - says: The number of steps came out as 0, or no larger than the warm-up. The dataset is smaller
          than one global batch, or a short trial kept a long run's warm-up.
        source: https://github.com/NVIDIA/Megatron-LM/pull/7099
        test: Print the total, warm-up and decay steps that the scheduler gets.
        fix: Use more data or a smaller batch, or set the total yourself, above the warm-up.
  optimizer-failed:
    broad: true
    # A pattern that starts at a frame would otherwise come before these, which read the message.
    yields_to: [weight-as-key, optimizer-state-key, weight-name-unknown, checkpoint-failed,
      schedule-length, unsupported-feature, setting-required, set-up-twice, call-order]
    called: a failure inside an optimizer
    wordings: ["RuntimeError: Tensor list must have at least one tensor"]
    patterns:
      - '(/optim(izers?)?/[\w/]{1,60}|_optimizer|muon|zero/stage
        (3|_1_and_2))\.py,line\d+,in(?!wrapper|_use_grad)
        (?:(?!,line\d|error:).){0,300}(assertionerror(?!\()|(key|index)error:)'
    causes:
      - says: A group, or one rank's part of it, has no weights or no gradients, and the optimizer
          assumes that it has. They are frozen, or unused in this step, as an idle expert is.
        test: On each rank, count the weights and the gradients in each of the optimizer's groups.
        fix: Build the groups from trainable weights only, and drop empty ones. If it persists, upgrade
          the optimizer's library.
      - says: This optimizer does not handle some of the weights as they are sharded, offloaded or
          quantized, or with their shape or dtype.
        test: Run with plain `torch.optim.AdamW` and no offloading, and print the weight that fails.
        fix: Give those weights to another optimizer, or turn off the option that it cannot handle.
      - says: The weights or the groups changed after the optimizer was built, or its state was loaded
          from a run with other ones.
        test: See whether a new run, with nothing frozen or added on the way, takes the step.
        fix: Build the optimizer after the last change to the model, and resume with the same groups.
