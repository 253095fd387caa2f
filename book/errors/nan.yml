# NaN in a loss or a gradient, and the checks that a NaN trips

subject: NaN and loss scaling

signs:
  finite-before-nan:
    says: a finite loss before the NaN
    near: ['loss[:=]?(0\.0{0,6}[1-9]|[1-9]\d{0,8}\.\d).{0,800}<(nan|inf)>']
  nan-first-in-backward:
    says: a NaN that was first seen in backward
    near:
      - 'loss[:=]?(0\.0{0,6}[1-9]|[1-9]).{0,80}?(grad_?norm|gnorm)[:=]?(tensor\()?<nan>'
      - 'returned <nan> values'
      - 'gradients? (are|is|contains?) <nan>'
      - '<nan> in local grad'
  loss-backward-named:
    says: a NaN in the loss's own backward, which mostly means that forward made it
    near: ['function (logsoftmax|[a-z0-9]{2,12}loss|binarycrossentropy(withlogits)?)backward\d? returned']
  huge-loss:
    says: a loss of 10,000 or more
    near: ['loss[:=]([1-9]\d{4,30}\.\d|\d\.\d{1,20}e\+(0[4-9]|[1-3]\d))']
  nan-at-once:
    says: a NaN on the first step
    near:
      - '\|1/\d+\[[^|]{0,80}(loss[:=]<nan>|loss:0(\.0)?,grad_norm:<nan>)'
      - 'step[:=]?[01](?![\d.])[^\d]{0,20}loss[:=]?<nan>'
  nan-after-clean-start:
    says: a clean first step, and a NaN a step or two later
    near:
      - '\|1/\d+\[[^|]{0,100}grad_?norm:\d.{0,300}<nan>'
      - 'step[:=]?1(?![\d.])[^\d]{0,20}loss[:=]?\d((?!<nan>).){0,200}step[:=]?[23](?!\d).{0,100}<nan>'
  loss-logged-as-zero:
    says: a loss of exactly 0, which Trainer logs in place of a NaN
    near: ['loss:0(\.0)?,grad_norm:<nan>']
  weights-left-to-initialise:
    says: weights that the checkpoint lacked
    log: [you should probably train this model on a down-stream task]
    near: [newly initialized]
  policy-training:
    says: reinforcement learning
    log: ['grpo', 'ppo_?(trainer|epochs|mini|actor)', '/ppo\.py', 'actor/(pg_|grad_norm|kl)', reward_std,
      'completions?[_/](mean_)?length']
  fused-backward-named:
    says: a NaN from the backward of a fused kernel
    near: ['function (scaleddot|flashattn|flexattention|liger|fused|chunk|mamba)[a-z0-9_]{0,60} returned <nan>']
  grouped-backward-named:
    says: a NaN from the backward of a grouped matrix product
    near: ['function groupedmm[a-z0-9]{0,20} returned <nan>']
  loss-unscaled:
    says: a loss scale of 1, as Megatron logs it without float16
    near: ['loss scale:1\.0\|']
  ctc-loss-used:
    says: a CTC loss
    log: ['ctc_?loss', 'loss_ctc', forctc]
  nan-in-running-state:
    says: a NaN in a moving average
    near: ['(ema(?<!schema)|running_(mean|var))(weights|model)?(contains?|has|have|is)<nan>']
  compiled-run:
    says: a run under torch.compile
    log: ['compile(_model)?[.]*[:=]true', 'torch\.compile\(', 'torch/_(inductor|dynamo)/[\w/]{1,60}\.py:\d']
  image-autoencoder:
    says: an image autoencoder or its latents
    log: [autoencoderkl, 'cach(e_|ing)latents', sdxl]

errors:
  nan-loss:
    called: a NaN or infinite loss, or a loss logged as 0 in its place
    kind: symptom
    wordings: ['loss=nan', 'Loss is nan, stopping training', 'found NaN in local forward loss calculation']
    patterns:
      - 'loss(?<!best loss)(?<!best_loss)(?<!best val loss)(?<!best_val_loss)(?<!min_loss)(es)?(\)|[_/][a-z0-9_]{1,20}[:=]|\([a-z]{1,10}\))?(value)?(is|was|are|became|becomes|went to|contains|has)?[-:=,;|(\[]{0,3}(tensor\(\[?)?<(nan|inf)>(?![:=]?(false|0(?!\d))|detect[a-z]*[:=]|check|filter)'
      - '<nan>(?<!no <nan>)(?<!for <nan>)(or <inf>|/<inf>)?(values?)?(was|is)?(detected|found|encountered)?(in|for)?(the)?(training|train)?loss(?![a-z_]{0,12}[:=]?(false|\d))'
      - 'loss (is|was|became|becomes?) (not finite|non-?finite|infinite)'
      - 'non-?finite (training)?loss(?!_)'
      - 'unexpected result <(nan|inf)>(?!.{0,50}grad)'
      - 'loss:0(\.0)?,(grad_norm:<nan>|learning_rate:0\.0,)'
      # Tables: YOLO's rows, and a notebook's, if its only columns are losses or the NaN follows no loss.
      - '/[\d.]{3,14}g[\d.]{0,30}<nan>(<nan>|[\d.]{3,40}:)'
      - '(step|epoch)\|?train(ing)?_?loss(\|?val(id|idation)?_?loss)?(\|?time)?[|:-]{0,80}\d([\d.:|]|no log){0,600}<nan>
        (?!count|iter|check|[:=])'
      - 'training loss validation loss.{0,600}?(no log|0\.000000)<nan>'
    # Of two causes with as many signs, the earlier is shown first. So those that need a sign come early.
    causes:
      - says: The autoencoder overflows in float16, as SDXL's does, so the latents are NaN.
        source: https://github.com/huggingface/diffusers/issues/7188
        needs: [image-autoencoder]
        for: [float16]
        against: [bfloat16, float32-run, finite-before-nan]
        test: &latents-test Check `isfinite()` on the latents of one image, in float16 and in float32.
        fix: &latents-fix Run the autoencoder in float32 and outside autocast (`--no_half_vae` in
          sd-scripts). Then delete any cached latents.
      - &overflow
        chapter: fp16-overflow
        section: Mechanism
        says: &too-large The run is in float16, and an activation or a sum passed its limit of 65504.
        fix: &wider Use bfloat16 with no loss scaler, as with `bf16=True` in place of `fp16=True`. On a
          card without it, run the layer that overflows in float32.
        for: [float16, t5, nan-at-once]
        against: [float32-run, bfloat16, loss-unscaled]
        test: Run the same batch in float32 or bfloat16. If the loss is finite there, float16 overflowed.
      - &fp8
        chapter: fp8-pipeline-nan
        needs: [fp8]
        for: [pipeline, nan-at-once]
        test: Run with one microbatch, and then without recomputation. This cause needs both.
      - &race
        chapter: async-buffer-race
        section: Mechanism
        says: Communication or a copy overlaps the computation, and a buffer is used before it is ready.
        fix: Leave the overlap off, as with `overlap_comm` in DeepSpeed, until the library is mended. In
          your own code, call `wait()` on the handle before you touch the tensor.
        needs: [overlap]
        test: Run with the overlap off. If the NaN goes, a buffer may be used before it is ready.
      - &unwritten-rows
        chapter: grouped-mm-unwritten-rows
        section: Why step 1 is clean
        says: A kernel leaves some rows unwritten, such as the padding of a grouped product in a mixture
          of experts. New memory reads as zeros, so the NaN comes only once memory is reused.
        needs: [experts, nan-after-clean-start, grouped-backward-named]
        test: Call `torch.use_deterministic_algorithms(True, warn_only=True)`, which fills new memory
          with NaN. This cause then fails on step 1.
        fix: Zero the unwritten rows with `masked_fill`, before and after the kernel. In `grouped_mm`
          they are those past `offs[-1]`.
      - &miscompiled
        says: '`torch.compile` generated a kernel that is wrong for this shape or version, or that
          overflows where the separate ops did not.'
        source: https://github.com/huggingface/lerobot/issues/4178
        needs: [compiled-run]
        against: [finite-before-nan]
        test: Run the same batch with `TORCHDYNAMO_DISABLE=1`. If that is finite, compile with
          `backend="aot_eager"`, which generates no kernels.
        fix: Keep the function at fault out of the graph with `torch.compiler.disable`, or try another
          release of torch.
      - &ratio
        says: In a policy loss or a KL term, `exp` of a difference of log-probabilities overflows, often
          on padding. Masking it afterwards does not remove the NaN.
        source: https://github.com/MakazhanAlpamys/Soup/pull/1084
        needs: [policy-training]
        test: Log the largest difference of log-probabilities, padding included. Above 88, `exp`
          overflows even in float32.
        fix: Zero that difference on padding and clamp it, say to 20, before `exp`.
      - says: A transcript is longer than the model's output, so CTC has no alignment and its loss is
          infinite.
        needs: [ctc-loss-used]
        test: Compare each target's length with its number of output frames, after subsampling.
        fix: Filter those samples out, or pass `zero_infinity=True` to the loss, after which it learns
          nothing from them.
      - &diverged
        says: Training diverged, or a batch holds a NaN.
        source: https://github.com/facebookresearch/detr/issues/285
        for: [finite-before-nan, huge-loss, loss-backward-named]
        test: Assert `isfinite()` on every input and target. If they pass, see whether the loss or the
          gradient norm climbed before the NaN.
        fix: Mend or drop the bad samples. If the loss climbed, restart from a save before that, with a
          lower learning rate, a warm-up and gradient clipping.
      - chapter: fp16-loss-scaling
        section: Unscaling needs float32 gradients
        says: The trained weights are float16, where Adam's `eps` rounds to zero, so its first step
          divides by zero.
        needs: [float16]
        for: [nan-after-clean-start]
        against: [bfloat16, float32-run]
        test: Print the dtype of the trained weights, and check that they are finite after one step.
        fix: Keep the trained weights in float32, and use autocast with a `GradScaler`.
      - chapter: accumulation-mean-of-means
        section: A microbatch with no counted tokens
        says: A batch has no label that counts, often because truncation cut off the answer. The mean
          over none is NaN.
        needs: [accumulation, nan-in-evaluation, loss-logged-as-zero, nan-at-once]
        unless: [nan-first-in-backward]
        test: Count the labels that are not -100 in each microbatch, after truncation.
        fix: Raise the maximum length, or drop such samples. In your own loop, divide the summed loss by
          `count.clamp(min=1)`.
      - &masks
        chapter: nan-through-masks
        section: Mechanism
        says: A logarithm, square root or division met a zero, as in a mean over a batch with no counted
          labels, or a softmax met a wholly masked row. Masking the result does not keep the NaN out of
          the gradients.
        for: [nan-first-in-backward, undefined-op]
        against: [fused-backward-named, loss-backward-named]
        test: Run it in float32 under `badgrad watch --trace`, which names the op.
        fix: Mask or clamp the input of that op, and not only its output. Drop samples with no counted
          labels, or divide by `count.clamp(min=1)`.
      - &unfilled
        chapter: meta-init-buffers
        section: Mechanism
        says: A weight or a buffer was allocated, but never loaded or initialised, so it holds whatever
          was in memory.
        needs: [weights-left-to-initialise, nan-at-once]
        unless: [finite-before-nan]
        test: Before the first step, print `abs().max()` of every parameter and buffer, on every rank.
        fix: Initialise whatever the checkpoint lacks after loading, such as a new head or `inv_freq`.
      - &fused-kernel
        says: A fused kernel, most often the backward of attention or linear attention, overflows inside,
          or returns NaN for some shapes, padding or GPUs.
        source: https://github.com/pytorch/pytorch/issues/196678
        for: [nan-first-in-backward, fused-backward-named]
        against: [loss-backward-named]
        test: Run the failing batch with `attn_implementation="eager"`, and with other fused kernels
          and `torch.compile` off. Turn them on again one at a time.
        fix: Upgrade or replace the kernel that fails. For cuDNN's attention, call
          `torch.backends.cuda.enable_cudnn_sdp(False)`.
      - chapter: inexact-resume
        section: Quick fix
        says: The resumed run lost some of its state, such as the optimizer's, the schedule's or the
          loss scale.
        fix: Save and load the optimizer, the scheduler and the scaler together with the weights.
        needs: [resumed]
        test: Compare the learning rate and the loss scale just before the save and just after the load.
  nan-in-backward:
    called: a NaN or infinite gradient
    kind: symptom
    wordings:
      - Function '...' returned nan values in its 0th output
      - for gradients from `parameters` is non-finite, so it cannot be clipped
      - found NaN in local grad norm
      - gradients are Nan/Inf
    patterns:
      - 'grad(?<!max_grad)(?<!clip_grad)(ient)?[_-]?norm(is)?[:=]?(tensor\()?<(nan|inf)>'
      - 'grad(ient)?[_-]?norm is (not finite|non-?finite)'
      - 'gnorm[:=]?<(nan|inf)>'
      - '<nan>(?<!no <nan>)(?<!for <nan>)(or <inf>|/<inf>)?(values?)?(detected|found)?(in)?(the)?grad(?!_?norm[:=]?\d)'
      - 'found <inf> in local grad'
      - 'non-?finite grad'
    recovery:
      - 'grad(?<!max_grad)(?<!clip_grad)(ient)?[_-]?norm[:=]?(tensor\()?(0\.0{0,12})?[1-9]'
      - 'gnorm[:=]?(0\.0{0,12})?[1-9]'
    causes:
      - *fp8
      - *race
      - *unwritten-rows
      - *miscompiled
      - *ratio
      - *masks
      - chapter: fp16-overflow
        section: Mechanism
        says: *too-large
        fix: *wider
        for: [float16, t5, finite-before-nan, loss-backward-named]
        against: [float32-run, bfloat16, loss-unscaled]
        test: Run the same batch in float32 or bfloat16. If the gradients are finite there, float16
          overflowed.
      - *fused-kernel
      - *diverged
      - chapter: fp16-loss-scaling
        section: A smaller scale cures only one kind of inf
        says: The loss scale is too high, so the scaled gradients overflow and the step is skipped.
        needs: [float16]
        against: [bfloat16, float32-run]
        test: Print `scaler.get_scale()` on each step. A few skipped steps at the start are normal.
          A scale that keeps falling is not.
        fix: Let the scaler settle, and check or clip the gradients only after `scaler.unscale_`. Turn
          anomaly mode off, since it stops at these harmless overflows.
  nan-reported:
    called: a NaN that a logger or a check found
    kind: symptom
    wordings: [NaN or Inf found in input tensor]
    patterns:
      - '<nan>(?<!no <nan>)(values?)?(detected|encountered)(?!(in)?(the)?(latents|grad|loss|train))'
      - 'contain((?<=emacontain)|(?<=weightscontain)|(?<=parameterscontain)|(?<=logitscontain))s?<nan>'
    recovery: ['loss[:=]?(0\.0{0,6}[1-9]|[1-9]\d{0,8}\.\d)']
    causes:
      - &poisoned
        says: A moving average, such as an EMA of the weights or BatchNorm's statistics, took in one NaN
          and keeps it, even though training recovered.
        needs: [nan-in-running-state]
        test: Check `isfinite()` on the live weights, the buffers and the average, each on its own.
        fix: Restart from a save before the NaN, and update the average only from finite values.
      - *overflow
      - *diverged
      - *masks
  zero-loss:
    called: a loss and a gradient of exactly 0
    kind: symptom
    # In a wording, 0.0 would match any number.
    wordings: [loss and grad_norm are always zero]
    patterns: ['loss:0(\.0)?,grad_norm:0(\.0)?[,}]']
    recovery: ['loss:(0\.0{0,6})?[1-9]']
    causes:
      - says: No label counts, because truncation cut off every answer or the response template was not
          found. The loss is NaN or 0, and Trainer logs both as 0.
        source: https://github.com/huggingface/trl/issues/6668
        unless: [policy-training]
        test: Take one batch from the trainer's loader, and count the labels that are not -100.
        fix: Raise the maximum length, and check that the chat template marks the answer's tokens.
  nan-probabilities:
    called: a NaN among the probabilities to sample from
    wordings: ['probability tensor contains either `inf`, `nan` or element < 0']
    patterns: ['invalid multinomial distribution\((encountering|sum of prob)']
    causes:
      - &ruined
        says: An earlier step had a NaN gradient or diverged, and left NaN in the weights. This line only
          noticed it.
        source: https://github.com/facebookresearch/detr/issues/285
        for: [nan-in-backward, nan-loss, huge-loss]
        test: Check `isfinite()` on the weights, and find the first step whose loss or gradient norm is
          not finite.
        fix: Restart from a save before that step, with a lower learning rate and gradient clipping. If
          the NaN returns, `badgrad watch --trace` names the op that makes it.
      - *overflow
      - *masks
      - *unfilled
  nan-in-distribution:
    called: an invalid parameter of a distribution
    wordings: [to satisfy the constraint ... but found invalid values]
    patterns: ['error:the parameter [a-z_\d]{1,30} has invalid values']
    causes:
      - *ruined
      - &bad-input
        says: An input holds a NaN or an inf, such as an observation from a simulator that blew up, or
          a feature that was divided by a deviation of 0.
        test: Assert `isfinite()` on every input, target and reward as it enters the model.
        fix: Mend or drop those samples, and add an epsilon where you normalise. `std()` of a single
          value is NaN.
      - &negative-std
        says: A standard deviation is learned or predicted with no lower bound, and reached 0 or less.
        source: https://github.com/unitreerobotics/unitree_rl_mjlab/pull/8
        test: Print the smallest deviation. This cause gives a number that is 0 or negative, and not NaN.
        fix: Learn its logarithm and take `exp`, or use `softplus` plus a small constant.
      - *overflow
  nan-raised:
    broad: true
    kind: symptom
    called: a check that found a NaN or an infinite value
    yields_to: [nan-in-latents]
    wordings: [cannot convert float NaN to integer]
    patterns:
      - '(runtimeerror|valueerror|assertionerror|pointerror|exception):((?!error:|traceback|loss[:=]|\|).){0,120}?
        (<nan>(?<!/<nan>)(?!iterations|count)|<inf>/<nan>|non-?finite|not finite)'
      - 'assert((?!,line\d|assert).){0,80}is(nan|inf|finite)\(((?!,line\d|assert).){0,160}assertionerror'
    causes:
      - *poisoned
      - <<: *ruined
        says: Training diverged, or an earlier step had a NaN gradient, and this check only noticed it.
      - *overflow
      - <<: *bad-input
        says: An input holds a NaN or an inf, or a division, logarithm or square root met a zero, as in a
          mean over no labels or a deviation of one value.
      - *fused-kernel
  negative-deviation:
    wordings: [normal expects all elements of std >= 0.0]
    causes: [*ruined, *negative-std, *bad-input]
  nan-in-predictions:
    called: a NaN in a model's predictions
    wordings:
      - Predicted boxes or scores contain Inf/NaN. Training has diverged.
      - 'ValueError: matrix contains invalid numeric entries'
    patterns:
      - 'valueerror:cost matrix is infeasible'
      - 'valueerror:input [a-z_]{0,10} contains <nan>'
      - 'assert\(boxes1\[:,2:\]>=boxes1\[:,:2\]\)\.all\(\).{0,20}assertionerror'
    causes: [*ruined, *overflow, *bad-input]
  not-a-probability:
    wordings: [all elements of input should be between 0 and 1]
    causes:
      - says: '`binary_cross_entropy` was given logits in place of probabilities.'
        test: Print the input's minimum and maximum. If they are NaN, see the next causes.
        fix: Pass the logits to `binary_cross_entropy_with_logits`, with no sigmoid before it.
      - *ruined
      - *bad-input
  target-not-a-probability:
    wordings: [all elements of target should be between 0 and 1]
    causes:
      - says: The targets are not between 0 and 1. A mask is stored as 0 and 255, or the labels are class
          indices, or -1 or -100 marks the ones to ignore.
        test: Print the target's distinct values.
        fix: Divide a mask by 255, and leave ignored positions out of the loss. `BCEWithLogitsLoss` takes
          such targets without an error, and trains wrongly on them.
  nan-in-latents:
    wordings: [NaN detected in latents]
    causes:
      - says: The autoencoder overflows in float16, as SDXL's does.
        source: https://github.com/huggingface/diffusers/issues/7188
        test: *latents-test
        fix: *latents-fix
  decomposition-failed:
    called: a matrix decomposition that failed
    wordings:
      - The algorithm failed to converge because the input matrix
      - The factorization could not be completed because the input is not positive-definite
    patterns: ['because the input matrix is singular']
    causes:
      - says: The matrix is singular or nearly so, as is a covariance of too few or identical samples.
        test: Save the matrix. If it is finite, print its singular values in float64.
        fix: Add a small multiple of the identity, and decompose in float64 with autocast off.
      - *ruined
      - *overflow
  perplexity-overflow:
    wordings: ["OverflowError: math range error"]
    causes:
      - says: '`math.exp` got a number over 709, most often a loss on its way to a perplexity. Training has
          diverged, or the loss is a sum and not a mean.'
        test: Print the number. A mean loss should start near the logarithm of the vocabulary's size, and fall.
        fix: If the loss climbed, lower the learning rate and clip the gradients. If it is a sum, divide it by
          the number of tokens. Catching the error would only hide the divergence.
