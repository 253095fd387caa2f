# Autograd: in-place writes, cut or reused graphs, and grad modes

subject: Autograd and checkpointing

signs:
  pipeline-frames:
    says: a failure in a pipeline's schedule
    near: ['/pipe/engine\.py', '/pipeline_parallel/schedules\.py', /distributed/pipelining/]
  weight-written:
    says: an overwritten tensor that looks like a layer's weight
    near: ['which is output 0 of (asstrided|t)(backward0?)?,',
      'tensor\[\d+,\d+(,[1-7]){1,3}\]\] is at version']
  vector-written:
    says: an overwritten tensor with a single row, like a norm's weight or a buffer
    near: ['tensor\[\d+\]\] is at version', 'longtensor\[1,\d+\]\] is at version']
  written-often:
    says: three or more writes after the tensor was saved
    numbers: ['is at version (?P<now>\d+); expected version (?P<saved>\d+)']
    when: ['now >= saved + 3']
  leaf-written:
    says: a write to a leaf tensor
    near: ['leaf variable that requires grad']
  embeddings-written:
    says: embeddings on the failing line
    near: ['emb(ed|eds|eddings?)?(\[|\.[a-z_]{1,20}_\(|\+=).{0,150}runtimeerror:a (view of a)? leaf']
  function-output-written:
    says: a view that a custom function or a hook returned
    near: ['this view was created inside a custom function']
  loss-wrote-its-input:
    says: a failure in the backward of a cross entropy
    near: ['cross_entropy\.py,line\d+,in backward']
  closure-in-decorated-step:
    says: a closure called from a decorated `step` that is not torch's own
    near: ['decorate_context((?!torch/optim/).){0,200},in step.{0,12}closure\(\)']
  nothing-trainable:
    says: no trainable parameters
    log: ['trainable(?<!non-trainable)(?<!nontrainable)(?<!untrainable) param(eter)?s[:=]0(?![\d.])']
  steps-before-backward-failed:
    says: steps that passed before this one
    near: ['\|([1-9]\d{1,8})/(?!\1\[)\d+\[[^|]{0,100}traceback', 'loss[:=]\d+\.\d{3}.{0,300}traceback']
  inside-data-parallel:
    says: DataParallel
    log: ['was asked to gather along dimension 0', 'nn\.dataparallel']
  grad-inside-backward:
    says: a call of `autograd.grad` inside a custom backward
    near: [',in backward.{0,60}autograd\.grad\(']

errors:
  modified-in-place:
    wordings:
      - one of the variables needed for gradient computation has been modified by an inplace operation
      - is at version 1; expected version 0 instead
    causes:
      - chapter: inplace-on-saved-tensor
        section: Make a new tensor
        says: An in-place op, such as `+=` or `inplace=True`, overwrote a tensor that an earlier op
          saved for backward.
        fix: On the lines after the op that the message names, write `out = out + x` and
          `inplace=False`. Do not hide the write with `.data`, which makes the gradient wrong.
        test: Run it under `badgrad watch --trace`, which names the line that wrote the tensor.
      - chapter: inplace-on-saved-tensor
        section: A loop that writes into slices
        says: A loop writes into slices of one tensor, as in `states[t] = ...`, and also reads from it.
        needs: [written-often]
        test: See whether the gap between the two versions in the message grows with the loop's length.
        fix: Append each result to a list, and call `torch.stack` after the loop.
      - chapter: inplace-on-saved-tensor
        section: Two forwards under DDP
        says: Under DDP the model ran twice before one backward, and the second run's broadcast
          overwrote a buffer, such as BatchNorm's statistics.
        needs: [vector-written]
        test: Run the same step without DDP. This cause then goes away.
        fix: Upgrade to torch 2.12, or give DDP `broadcast_buffers=False`. With that option, each rank
          keeps its own running statistics.
      - chapter: inplace-on-saved-tensor
        section: The same error from an optimizer
        says: An optimizer stepped between a forward and its backward, as in a GAN or an actor and critic.
        for: [weight-written, vector-written]
        test: Look for an `optimizer.step()` between the failing backward and the forward that made
          its loss.
        fix: Run that forward after the step. Detach what one network's loss takes from the other,
          unless it should train it.
      - chapter: backward-twice
        section: Reproduce
        says: With `retain_graph=True`, backward ran through an earlier step's graph, whose weights the
          optimizer has since changed.
        fix: Remove `retain_graph=True`, and detach any state that you carry from step to step.
        test: If you pass `retain_graph=True`, remove it. An error about a second backward then shows
          that a graph outlives its step.
      - chapter: inplace-cross-entropy
        section: Mechanism
        says: A fused cross entropy overwrote the logits with their gradient, and another op had saved
          them.
        fix: Give the fused loss `logits.clone()`, which takes as much memory as the logits do.
        for: [fused-loss, logits-written]
        test: If you use a fused loss, pass it `logits.clone()`. The error goes if it was the writer.
  view-written:
    called: an in-place write to a leaf or a view
    wordings:
      - a leaf Variable that requires grad is being used in an in-place operation
      - is a view and is being modified inplace
      - A view was created in no_grad mode and is being modified inplace
    patterns:
      - 'is a view and its base or another view of its base has been modified inplace'
      - 'a view was created in (no_grad|inference) mode and (its base|is being modified)'
      - 'leaf variable (has been moved into the graph interior|that requires grad has been used in an in)'
    causes:
      - says: An in-place op writes to a parameter, or to an input that requires a gradient.
        needs: [leaf-written]
        test: Print `is_leaf` and `requires_grad` of the tensor that the failing line writes to.
        fix: To change a weight on purpose, do it under `torch.no_grad()`. Otherwise write to a `clone()`.
      - says: The model writes into its embeddings, for example to insert image features. With adapters
          and checkpointing, `enable_input_require_grads()` has made them a leaf, which forbids that.
        source: https://github.com/huggingface/transformers/pull/43418
        needs: [leaf-written]
        for: [embeddings-written, adapters]
        test: See whether the failing line writes to the embedding's output, and whether the error goes
          with gradient checkpointing off.
        fix: Call `.clone()` on the embeddings before that line, or write `x = x + y` for `x += y`.
      - says: A fused loss overwrites its logits. In float32 its `.float()` makes no copy, so it writes to
          the output of the layer before.
        source: https://github.com/NVIDIA/Megatron-LM/issues/6656
        needs: [loss-wrote-its-input]
        for: [function-output-written]
        test: Run one step in bfloat16, or pass the loss `logits.clone()`.
        fix: Keep that clone, which takes as much memory as the logits do.
      - says: An in-place op writes to the output of a custom function, which is a view. Tensor
          parallelism, fused losses and backward hooks all return such outputs.
        source: https://github.com/huggingface/transformers/pull/40162
        needs: [function-output-written]
        test: The message names the function. Look for `+=`, `*=` or `inplace=True` on the failing line.
        fix: Write that line out of place, such as `loss = loss * scale`, or `clone()` the tensor first.
      - says: An in-place op writes to one piece of a `chunk`, `split` or `unbind`, or to a view that
          was taken under `no_grad`. Older releases of torch let this pass.
        source: https://github.com/kanyun-inc/fairseq-gec/issues/45
        against: [leaf-written, function-output-written]
        test: Look for `*=`, `+=` or `inplace=True` on the failing line, and see where its tensor is from.
        fix: Write the line out of place, such as `q = q * scale`, or `clone()` the piece first.
  resized-in-graph:
    wordings: [cannot resize variables that require grad]
    causes:
      - says: Code resizes a tensor in place, and this one is part of the graph. PyTorch's
          `context_parallel` does so to its buffers, which fails for embeddings.
        source: https://github.com/NVIDIA-NeMo/Automodel/pull/2931
        test: Print `requires_grad` of the tensor that `resize_` is called on.
        fix: Slice or reshape it into a new tensor. `detach()` would silence the error and cut the
          gradient.
  second-backward:
    wordings:
      - Trying to backward through the graph a second time
      - Specify retain_graph=True if you need to backward through the graph a second time
      - Trying to backward an extra time. You are only allowed to backward once
    causes:
      - chapter: backward-twice
        section: Quick fix
        says: A tensor from an earlier step, such as a hidden state, a cache or a running total, still
          holds that step's graph.
        fix: Detach a carried state after each step. If the tensor is computed from a weight, compute it
          in every forward instead. Do not add `retain_graph=True`.
        test: Before the failing forward, print `grad_fn` of each tensor that you keep from earlier,
          such as a hidden state or a cache. Any that is not `None` holds an old graph.
      - says: A reentrant checkpoint reads a tensor that is not among its positional arguments, such as
          an encoder's output. Each checkpoint's inner backward then runs through that tensor's graph.
        for: [reentrant]
        test: Turn gradient checkpointing off for one step. This cause then goes away.
        fix: Pass `use_reentrant=False`, or pass that tensor to `checkpoint` as a positional argument.
      - chapter: backward-twice
        section: The four causes
        says: Two losses share one forward, and each has its own backward.
        test: Count the calls of `backward` in one step, including the one that your trainer makes.
        fix: Add the losses and call backward once. In a GAN, give the discriminator `fake.detach()`.
  no-graph:
    called: a backward from a tensor that has no graph
    wordings:
      - element 0 of tensors does not require grad and does not have a grad_fn
      - none of output has requires_grad=True, this checkpoint() is not necessary
    patterns: ['element \d+ of variables does not require grad']
    causes:
      - says: The optimizer calls the closure with grad mode off, so the forward inside it records
          nothing. Lightning runs every training step as such a closure.
        source: https://github.com/Lightning-AI/pytorch-lightning/issues/18222
        needs: [closure-in-decorated-step]
        test: Print `torch.is_grad_enabled()` in the training step.
        fix: Use an optimizer from `torch.optim`, or call the closure under `torch.enable_grad()`.
      - chapter: frozen-input-checkpoint
        for: [no-input-requires-grad, adapters, checkpointing]
        unless: [nothing-trainable]
        test: Turn gradient checkpointing off for one step. If backward then works, this is the cause.
      - says: The loss was cut from the graph by `detach`, `item`, `argmax`, `torch.tensor(...)` or a
          kernel with no backward, or grad mode is off.
        source: saved-tensors
        section: The graph
        test: Print `torch.is_grad_enabled()`, and `requires_grad` of the model's output and of the loss.
          The cut is before the first `False`.
        fix: Compute the loss with torch ops, outside `no_grad` and `inference_mode`, and undo any
          `set_grad_enabled(False)`. Do not call `loss.requires_grad_()`, which trains nothing.
      - says: Every weight that the loss uses is frozen. A saved adapter loads frozen by default, and
          merging or disabling an adapter leaves nothing to train.
        source: https://github.com/huggingface/trl/issues/6700
        for: [nothing-trainable, adapters]
        test: Just before the failing step, list the parameters whose `requires_grad` is true.
        fix: Pass `is_trainable=True` to `PeftModel.from_pretrained`, or unfreeze the weights to train.
      - says: On a batch with no targets, the loss is a constant.
        for: [steps-before-backward-failed]
        test: Print the loss of the failing batch, and look for a branch that returns a new zero tensor.
        fix: Return `(output * 0).sum()` in that branch, which keeps the graph, or filter such samples
          out.
  inference-tensor:
    wordings:
      - Inference tensors cannot be saved for backward
      - Inplace update to inference tensor outside InferenceMode is not allowed
      - Setting requires_grad=True on inference tensor outside InferenceMode
      - Inference tensors do not track version counter
    causes:
      - says: A cache or buffer, such as a rotary table, was made under `inference_mode` during
          validation or generation, and training now uses it.
        test: Call `is_inference()` on the tensors of the failing line. See whether the error comes only
          after an evaluation.
        fix: Evaluate under `torch.no_grad()` instead. In Lightning, pass `inference_mode=False` to
          `Trainer`.
      - says: The output of a frozen encoder, a teacher or a rollout was computed under `inference_mode`,
          and is then fed to trained layers or changed in place.
        test: Look for `inference_mode`, also as a decorator, where the failing line's inputs are made.
        fix: Use `torch.no_grad()` there, or `clone()` the result once you are outside that mode.
      - says: The model was loaded, moved or gathered under `inference_mode`, so its weights are
          inference tensors.
        test: Print `any(p.is_inference() for p in model.parameters())`.
        fix: Build the model inside `with torch.inference_mode(False):`, and evaluate sharded models
          under `torch.no_grad()`.
  loss-not-scalar:
    wordings:
      - grad can be implicitly created only for scalar outputs
      - 'Mismatch in shape: grad_output[0] has a shape of'
    causes:
      - says: The loss has one value for each sample or token, as with `reduction="none"`.
        test: Print `loss.shape`, and the shape of any gradient that you pass to `backward`.
        fix: Reduce the loss to one number with `mean()` or `sum()`, and call `backward()` on that.
      - says: '`nn.DataParallel` returns one loss for each GPU.'
        for: [inside-data-parallel]
        test: See whether the loss has as many elements as there are GPUs.
        fix: Call `loss.mean().backward()`, or launch one process for each GPU with `torchrun`.
      - says: A pipeline keeps the shapes of its first batch for what the stages exchange, and this batch
          has another length or size.
        source: https://github.com/Coobiw/MPP-LLaVA/issues/25
        needs: [pipeline-frames]
        test: See whether the two shapes differ in the length, and whether the first step passes.
        fix: Pad every batch to one length, or turn on Megatron's `variable_seq_lengths` or DeepSpeed's
          `dynamic_shape`.
  grad-of-frozen-tensor:
    called: a gradient asked for a tensor that requires none
    wordings:
      - One of the differentiated Tensors does not require grad
      - cannot register a hook on a tensor that doesn't require gradient
    patterns: ['element \d+ of the input tensors does not require grad', 'retain_grad on tensor that has req']
    causes:
      - says: A frozen weight is in a list that is passed to `autograd.grad`, or that hooks are put on.
        test: Print `requires_grad` for each tensor in that list.
        fix: Keep only those that require a gradient, as in `[p for p in params if p.requires_grad]`.
      - says: A handwritten checkpoint, as in latent diffusion's code, differentiates every weight of its
          block, and you have frozen some.
        source: https://github.com/cloneofsimo/lora/issues/253
        for: [grad-inside-backward]
        test: Turn the model's own checkpointing off (`use_checkpoint=False`). This cause then goes away.
        fix: Replace it by `torch.utils.checkpoint.checkpoint(..., use_reentrant=False)`.
      - says: The input was not marked before the forward, or the forward ran with grad mode off, as in
          validation.
        test: Print `torch.is_grad_enabled()` and the input's `requires_grad` before the forward.
        fix: Call `x.requires_grad_()` first, and run the forward under `torch.enable_grad()`.
  grad-of-unused-tensor:
    wordings: [appears to not have been used in the graph. Set allow_unused=True]
    causes:
      - says: The tensor passed to `autograd.grad` is not the one that the forward used. It is a slice, a
          copy or a `.to(device)` of it, or the path was detached.
        source: saved-tensors
        section: The graph
        test: Look for any op on that tensor between the forward and the call, such as `x[:, 0]`.
        fix: Differentiate with respect to the very tensor that went in, and slice the gradient.
      - says: Some of the weights play no part in this loss, such as a second head.
        test: Pass `allow_unused=True`, and list the weights whose gradient is `None`.
        fix: Leave those weights out, or pass `materialize_grads=True` to get zeros for them.
  no-derivative:
    called: an op with no derivative
    wordings:
      - derivative for aten::floor_divide is not implemented
      - but no autograd formula was registered
    patterns: ['derivative for (?![a-z0-9_:]{0,80}backward)[a-z0-9_:]{1,80} is not implemented']
    causes:
      - says: Training went through an op that has no backward, such as a kernel meant for inference.
        test: The message names the op. Find the option that selects it, such as an attention backend
          or a quantised layer.
        fix: Select an implementation that supports training. For an op of your own, add a backward with
          `torch.library.register_autograd`.
      - says: An input that needs no gradient, such as a target or an index, still requires one.
        test: Print `requires_grad` for each input of the op that the message names.
        fix: Call `detach()` on that input.
  no-second-derivative:
    called: an op with no second or forward-mode derivative
    wordings:
      - derivative for aten::_scaled_dot_product ... backward is not implemented
      - trying to differentiate twice a function that was marked with @once_differentiable
      - Trying to use forward AD with ... that does not support it
      - Double backwards is not supported for CuDNN RNNs
    patterns: ['derivative for [a-z0-9_:]{0,80}backward[a-z0-9_:]{0,20} is not implemented']
    causes:
      - says: A gradient penalty, meta-learning or a `jvp` needs a derivative that a fused kernel lacks.
          Fused attention and cuDNN's RNNs have only an ordinary backward.
        source: https://github.com/pytorch/pytorch/issues/116350
        test: Look for `create_graph=True` or `jvp`. The error should go without that term of the loss.
        fix: Run that forward in plain ops. For attention, use `sdpa_kernel(SDPBackend.MATH)` from
          `torch.nn.attention`. For an RNN, use `torch.backends.cudnn.flags(enabled=False)`.
  gradient-assigned:
    called: a gradient that does not match its weight
    wordings: [attempting to assign a gradient with dtype, attempting to assign a gradient of size]
    patterns:
      - 'attempting to assign a gradient (with device type|located on device|to a tensor that has data)'
      - 'assigned grad has data (of a different (type|size)|located on a different device)'
    causes:
      - says: A weight was offloaded, cast or sharded after a wrapper such as FSDP or DeepSpeed took it
          over, so the gradient that the wrapper hands back no longer matches it.
        test: Print the weight's dtype, device and shape right after wrapping, and again before backward.
        fix: Cast and move the model before you wrap it. Use the wrapper's own offloading, and not
          `model.to(...)` between steps.
      - says: Code that sets `p.grad` itself, such as gradient surgery or a float32 copy of the weights,
          gives it a tensor of another dtype, device or shape.
        test: Compare the two tensors on the failing line.
        fix: Assign `grad.to(p)`. Add `view_as(p)` only if the gradient was flattened.
  rnn-backward-in-eval:
    wordings: [cudnn RNN backward can only be called in training mode]
    causes:
      - says: The RNN's forward ran in `eval()` mode, often because validation or sampling left it so.
          cuDNN then saves nothing for backward.
        source: https://github.com/wiseodd/controlled-text-generation/issues/24
        test: Print the RNN's `training` just before its forward.
        fix: Call `train()` before that forward, which also turns dropout on. If it must stay in
          `eval()`, run it under `torch.backends.cudnn.flags(enabled=False)`.
  integer-requires-grad:
    called: a gradient required of an integer tensor
    wordings: [only Tensors of floating point dtype can require gradients]
    patterns: ['only tensors of floating point and complex dtype can require gradients']
    causes:
      - says: Code unfreezes or rewraps the weights of a quantised model, which are stored as integers.
        test: Print the dtype of the weight on the failing line.
        fix: Train adapters and leave the quantised weights frozen, or load the model unquantised. Wrap
          an integer weight with `nn.Parameter(w, requires_grad=False)`.
      - says: Token ids or labels were marked as requiring a gradient.
        test: See whether the tensor on the failing line is an input of the model.
        fix: Mark the embedding's output instead. For checkpointing, pass `use_reentrant=False`.
  not-a-leaf:
    wordings:
      - Only Tensors created explicitly by the user (graph leaves) support the deepcopy protocol
      - you can only change requires_grad flags of leaf variables
    causes:
      - says: A module keeps a computed tensor as an attribute, such as a stored output, a cache or the
          weight that the old `weight_norm` makes. It cannot be copied or frozen like a parameter.
        test: Look through `vars(module)` of each module for a tensor whose `grad_fn` is not `None`.
        fix: Store `tensor.detach()`, or copy the model before its first forward. Take `weight_norm` from
          `torch.nn.utils.parametrizations`.
      - says: The line was given the result of an op, and not a parameter or a fresh input.
        test: Print the tensor's `grad_fn`.
        fix: Use `x.detach()` for a tensor with no gradient, or `x.detach().requires_grad_()` for a new
          leaf. Neither passes a gradient back to the earlier layers.
  numpy-needs-detach:
    called: a tensor in a graph passed to NumPy
    wordings: [Can't call numpy() on Tensor that requires grad]
    patterns: ['cant call numpy\(\) on variable that requires grad']
    causes:
      - says: A metric, a plot or a log was given a tensor that is still part of the graph.
        test: See whether the result is used only for reporting.
        fix: Pass `x.detach().cpu()`, and evaluate under `torch.no_grad()`.
      - says: Part of the loss is computed in NumPy, which autograd cannot follow.
        test: See whether the result goes into the loss.
        fix: Write that part with torch ops. `detach()` would silence the error and cut the gradient.
  out-needs-no-grad:
    wordings: ["functions with out=... arguments don't support automatic differentiation"]
    causes:
      - says: Code written for inference, or for a custom function's forward, passes `out=` while
          autograd is recording.
        test: Look for `out=` on the failing line.
        fix: Drop `out=` and use the returned tensor. If no gradient is needed, use `torch.no_grad()`.
