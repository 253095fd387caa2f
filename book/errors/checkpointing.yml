# Activation checkpointing

subject: Autograd and checkpointing

signs:
  recomputed-size-doubled:
    says: a size that exactly doubled in recomputation
    # The two shapes agree but for one size.
    numbers: &sizes
      - 'saved metadata:\{shape:torch\.size\(\[((?:\d{1,9},){0,5})(?P<a>\d{1,9})((?:,\d{1,9}){0,5}\]).{0,120}?
        recomputed metadata:\{shape:torch\.size\(\[\1(?!\2[,\]])(?P<b>\d{1,9})\3'
    when: ['b == 2 * a']
  recomputed-size-drifted:
    says: a size that changed only a little in recomputation
    numbers: *sizes
    when:
      - a < b and 4 * b <= 5 * a
      - b < a and 4 * a <= 5 * b
      - b == a + 1 and a > 1
      - a == b + 1 and b > 1
  recomputed-count-doubled:
    says: twice as many tensors saved in recomputation
    numbers: &counts
      - 'saved during forward:(?P<a>\d{1,9}) number of tensors saved during recomputation:(?P<b>\d{1,9})'
    when: ['b == 2 * a']
  recomputed-count-drifted:
    says: a count of saved tensors that drifted, and did not double
    numbers: *counts
    when:
      - a < b and 7 * b <= 8 * a
      - b < a and 7 * a <= 8 * b
      # A block saves hundreds of tensors when it loops over experts, and then the count moves further.
      - 200 < a and a < b and 2 * b < 3 * a
      - 200 < b and b < a and 2 * a < 3 * b
  attention-state-recomputed:
    says: a saved tensor like the random state that only some attention kernels keep
    near:
      - 'metadata:\{shape:torch\.size\(\[2?\]\),dtype:torch\.uint64'
      - 'size\(\[\]\),dtype:torch\.int64,device:device\(type=cpu'

errors:
  no-input-requires-grad:
    kind: warning
    wordings: [None of the inputs have requires_grad=True. Gradients will be None]
    causes:
      - chapter: frozen-input-checkpoint
        for: [adapters]
        against: [evaluating, generating]
        test: After a training backward, list the trainable weights whose `grad` is `None`. There
          should be none.
      - says: The checkpoint ran in evaluation, or in a part that is wholly frozen. That is harmless.
        for: [evaluating, generating]
        test: Turn the warning into an error with `python -W error::UserWarning` to see who calls it.
        fix: Nothing needs mending. To silence it, pass `use_reentrant=False`.
  saved-count:
    wordings:
      - A different number of tensors was saved during the original forward and recomputation
      - trying to save more tensors during recomputation than during the original forward pass
    causes:
      - &other-path
        says: The recomputation took another path than the forward, because it branches on data or chance,
          a mode or a flag changed before backward, or `torch.compile` compiled the two differently.
        source: checkpointing
        section: When the two runs differ
        for: [compiled]
        test: Turn compilation off. If the error stays, pass `debug=True` to the checkpoint, and
          compare the two lists of ops.
        fix: Compile the checkpoint together with its block, or neither. Until backward has run, do not
          call `eval()`, switch adapters or change `requires_grad`. Decide any branch outside the checkpoint.
      - chapter: recompute-side-effects
        for: [recomputed-count-doubled]
        test: Look for a cache or flag that the checkpointed code sets on its first call.
      - chapter: swiglu-checkpoint-amp
        section: Quick fix
        says: A fused op, such as xformers' SwiGLU, starts the recomputation while autograd is switched
          off, so nothing is saved.
        fix: Pass `use_reentrant=True`, with an input that requires a gradient. In your own op, read the
          saved tensors before you switch autograd off.
        for: [none-recomputed, xformers]
        test: Look for a count of 0 in recomputation, and run once without autocast. This cause gives
          0, and goes without autocast.
      - chapter: router-recompute-flip
        for: [experts, recomputed-count-drifted]
        unless: [none-recomputed, recomputed-count-doubled]
        test: Record the router's `topk` indices in forward and in recomputation, and compare them.
  saved-metadata:
    wordings:
      - Recomputed values for the following tensors have different metadata than during the forward pass
    causes:
      - says: ZeRO-3 emptied a frozen weight that the checkpoint still holds.
        source: https://github.com/deepspeedai/DeepSpeed/pull/8148
        needs: [emptied]
        test: Run one step under ZeRO-2, which leaves weights whole, or without checkpointing.
        fix: Upgrade DeepSpeed. Until then, pass `use_reentrant=True` and call
          `enable_input_require_grads()`, or use ZeRO-2.
      - says: Attention ran on one kernel in forward and on another in recomputation, so it saved other
          tensors.
        source: https://github.com/NVIDIA-NeMo/RL/pull/1676
        needs: [attention-state-recomputed]
        test: See whether an `sdpa_kernel` block covers the forward but not the backward.
        fix: Choose the backend inside the checkpointed function, or for the whole run, as with
          `torch.backends.cuda.enable_cudnn_sdp(False)`.
      - says: The recomputation ran in another dtype, because a cast or an autocast setting was not
          repeated.
        source: https://github.com/pytorch/pytorch/issues/159359
        needs: [other-dtype]
        unless: [attention-state-recomputed]
        test: Run one step in float32, with mixed precision off.
        fix: Cast the inputs inside the checkpointed function. With FSDP, upgrade to torch 2.13, or
          checkpoint each block before you shard it, which keeps FSDP's casts outside.
      - chapter: recompute-side-effects
        for: [recomputed-size-doubled]
        against: [other-dtype, recomputed-size-drifted]
        unless: [emptied]
        test: See whether a length has doubled. Pass `use_cache=False`, and look for any other state
          that the checkpointed code changes.
      - *other-path
      - chapter: router-recompute-flip
        for: [recomputed-size-drifted, experts]
        against: [recomputed-size-doubled]
        unless: [emptied, other-dtype]
        test: In a mixture of experts, see whether the shapes differ by only a few rows. Then record the
          router's `topk` indices in forward and in recomputation, and compare them.
      - chapter: recompute-dropout-mask
        section: Quick fix
        says: The recomputation drew other random numbers than the forward, and a shape depends on them.
        fix: Leave `preserve_rng_state` at `True`, and draw from torch's default generator inside the
          checkpoint.
        unless: [emptied, other-dtype]
        test: If shapes depend on random numbers, as in a noisy router, turn the noise off.
  recomputed-op-unknown:
    called: an op in recomputation that the forward did not run
    wordings: ['encountered during backward but not found in storage']
    causes:
      - chapter: recompute-side-effects
        section: Mechanism
        says: The forward set a counter, a cache or a flag, so the recomputation runs other ops than the
          selective checkpoint recorded.
        test: Find the op that the message names, and look for a branch around it, such as
          `if self.cache is None`.
        fix: Create that state before the first step, or update it outside the checkpoint.
      - chapter: router-recompute-flip
        test: If the block loops over the experts that got tokens, compare the router's `topk` indices
          in forward and in recomputation.
      - says: A hook, an autotuner or the compiler runs ops in only one of the two runs, such as FSDP's
          gathering of weights inside the checkpoint.
        for: [compiled]
        test: Run one step with full checkpointing, which does not match ops one by one.
        fix: Checkpoint each block before you shard or compile it, or keep full checkpointing for it.
  cached-output-written:
    wordings: [Tensor cached during selective activation checkpoint has been mutated]
    causes:
      - says: An in-place op writes to an output that the selective checkpoint keeps, usually that of a
          matrix product.
        source: checkpointing
        section: Selective
        test: Look in the block for `+=`, `relu_`, `masked_fill_` or an in-place all-reduce on the output
          of an op that the policy saves.
        fix: Write that op out of place, or let the policy recompute the op whose output it changes.
  unpacked-twice:
    wordings: [Unpack is being triggered for a tensor that was already unpacked once]
    causes:
      - says: A custom function's backward reads `ctx.saved_tensors` twice. A non-reentrant checkpoint
          hands each tensor out only once.
        source: https://github.com/NVIDIA/TransformerEngine/pull/1334
        test: Count the uses of `ctx.saved_tensors` in the backward that the traceback shows.
        fix: Read it once into a variable. If the function is a library's, upgrade it, or pass
          `use_reentrant=True`.
  recomputation-raised:
    called: an error in recomputation, from code that passed in forward
    wordings: ['in recompute_fn ... IndexError: pop from empty list']
    patterns: ['in recompute_fn((?!error:|traceback).){0,1400}(index|key|attribute)error:']
    causes:
      - says: Something that the checkpointed code reads has changed since forward. It emptied a list or
          a dictionary that it was given, or a context or a cache was cleared before backward.
        source: https://github.com/PriorLabs/TabPFN/pull/1138
        test: Turn checkpointing off for one step. If that passes, print the failing line's operands in
          forward and in recomputation.
        fix: Pass the block what it needs as tensor arguments, and do not let it change them. Clear any
          shared state only after backward.
  shared-keys-missing:
    called: keys and values that an earlier layer should have shared
    wordings: ['shared_kv_states[...] KeyError']
    patterns: ['shared_layers\[((?!,line\d).){1,120}keyerror']
    causes:
      - says: Layers pass their keys and values on through a shared dictionary, and a wrapper around each
          layer, such as FSDP or a checkpoint, gave it a copy.
        source: https://github.com/Red-Hat-AI-Innovation-Team/mini_trainer/issues/94
        test: Print the dictionary's `id` in each layer. Run one step without sharding or checkpointing.
        fix: Upgrade transformers and the trainer, or wrap the layers that share as one unit.
      - says: Patched attention stores them under another key than this version of transformers reads.
        source: https://github.com/axolotl-ai-cloud/axolotl/pull/3701
        test: Print the dictionary's keys, which may be layer numbers or layer types.
        fix: Use the version of transformers that the patch was written for, or turn the patch off.
  side-effect:
    wordings: ['HOP: Unsafe side effect', Mutating a variable not in the current scope (SideEffects)]
    causes:
      - chapter: recompute-side-effects
        test: Remove the write that the message quotes from the checkpointed code, and compile again.
  reentrant-grad:
    wordings:
      - torch.utils.checkpoint is incompatible with .grad() or passing an `inputs` parameter to .backward()
      - Checkpointing is not compatible with .grad()
    causes:
      - says: A reentrant checkpoint does not support `torch.autograd.grad`, or `backward(inputs=...)`.
        source: checkpointing
        section: Reentrant
        proof: []
        test: Look for such a call, as in a gradient penalty or a pipeline's split backward.
        fix: Pass `use_reentrant=False`. If the checkpoint is a library's own and has no such option,
          turn it off for this model.
  reentrant-options:
    called: an option that a reentrant checkpoint does not take
    wordings: ['Passing `context_fn` or `debug` is only supported when use_reentrant=False']
    patterns: ['in checkpoint.{0,150}valueerror:unexpected keyword arguments:']
    causes:
      - says: A reentrant checkpoint was given keyword arguments, which only the other kind takes. It is
          the default when `use_reentrant` is left out.
        test: See what the call of `checkpoint` gets for `use_reentrant`, and which keywords it passes.
        fix: Pass `use_reentrant=False`, or bind the keywords with `functools.partial`. If the keyword
          in the message is `use_reentrant` itself, upgrade torch.
  no-checkpoint-policy:
    wordings:
      - cannot import name 'CheckpointPolicy' from 'torch.utils.checkpoint'
      - cannot import name 'create_selective_checkpoint_contexts'
    causes:
      - chapter: selective-checkpoint-oom
        proof: []
        test: Print `torch.__version__`. The name is in releases from 2.5 on.
