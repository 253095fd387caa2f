# float16's limit, and loss scalers

subject: NaN and loss scaling

signs:
  scale-collapsed:
    says: a loss scale that has fallen to 2 or less
    log:
      - 'attempted loss scale:[124](\.0)?,reducing'
      - 'reducing loss scale to (0\.\d|\d(\.\d{1,20})?e-)'
      # fairseq's healthy runs go below 1.
      - 'setting loss scale to:?(0\.00|\d(\.\d{1,20})?e-)'

errors:
  half-overflow:
    wordings:
      - value cannot be converted to type c10::Half without overflow
      - value cannot be converted to type at::Half without overflow
    causes:
      - chapter: fp16-overflow
        section: Other places that overflow
        says: A constant, usually a mask's `-1e9`, is too large for float16, whose limit is 65504.
        test: Look for such a constant on the failing line, or for `finfo` of another dtype.
        fix: Use `torch.finfo(x.dtype).min`, where `x` is the tensor that is being filled.
  bfloat16-constant:
    called: a constant too large for bfloat16
    wordings: ['value cannot be converted to type c10::BFloat16 without overflow']
    patterns: ['value cannot be converted to type at::bfloat16 without overflow']
    causes:
      - says: A mask is filled with float32's lowest number, which is just outside bfloat16's range.
        test: Look on the failing line for `finfo` of another dtype than that of the tensor.
        fix: Use `torch.finfo(x.dtype).min`, where `x` is the tensor that is being filled.
  unscale-float16:
    wordings: [Attempting to unscale FP16 gradients.]
    causes:
      - chapter: fp16-loss-scaling
        section: Unscaling needs float32 gradients
        says: Some trained weights are float16, and the loss scaler needs them in float32.
        proof: []
        test: Print the dtypes of the weights in the optimizer. All must be float32.
        fix: Cast the trained weights to float32 before you build the optimizer, and see that nothing
          casts them back, such as a validation pipeline. Frozen weights can stay in float16.
  scaler-order:
    wordings:
      - unscale_() has already been called on this optimizer since the last update().
      - unscale_() is being called after step().
      - step() has already been called since the last update().
    causes:
      - chapter: fp16-loss-scaling
        section: Unscaling happens once
        says: The gradients are unscaled twice in one step, as when a loop clips on every microbatch, or
          a step was left without `scaler.update()`.
        test: Count the calls to `unscale_`, `step` and `update`, including those that your trainer
          makes to clip. Each must come once for each optimizer step.
        fix: Clip only on the last microbatch (`accelerator.sync_gradients`), and call `scaler.update()`
          even when you skip a step. After an interrupted step in a notebook, make a new trainer.
  scaler-unused:
    wordings: ['but _scale is None. This may indicate your script did not use scaler.scale']
    causes:
      - says: The step goes through a loss scaler, but the backward did not.
        test: Look for a plain `loss.backward()`, or for a step with no backward before it.
        fix: Call `scaler.scale(loss).backward()` on the scaler that steps. With accelerate, call
          `accelerator.backward(loss)`.
  scaler-on-bfloat16:
    wordings: ['"_amp_foreach_non_finite_check_and_unscale_cuda" not implemented for ''BFloat16''']
    causes:
      - says: Float16's loss scaler is on, but the trained weights are bfloat16.
        test: Print the dtypes of the weights in the optimizer.
        fix: Use `bf16=True` in place of `fp16=True`, or drop the `GradScaler`. On a card without
          bfloat16, cast the trained weights to float32.
  scale-at-floor:
    wordings:
      - Current loss scale already at minimum - cannot decrease scale anymore. Exiting run.
      - Minimum loss scale reached
    causes:
      - chapter: fp16-loss-scaling
        section: Fix
        says: &narrow The model's values pass float16's limit at any loss scale, as in many models that
          were pretrained in bfloat16.
        test: &narrow-test Run a step in bfloat16 with no scaler. If its gradients are finite, float16
          is too narrow for this model.
        fix: &narrow-fix Train in bfloat16, or keep the layer that overflows in float32. A lower minimum
          scale does not help.
      - chapter: nan-through-masks
        section: Mechanism
        says: &any-precision The gradients are NaN in any precision, from bad data, a wholly masked row,
          or a square root, logarithm or division at zero.
        test: &any-test Run the batch in float32 under `badgrad watch --trace`, which names the op.
        fix: &any-fix Mend the data, or mask the input of that op and not only its output.
      - says: Training diverged, and the gradients grew until no scale could hold them.
        for: [huge-loss]
        test: See whether the loss or the gradient norm climbed before the scale fell.
        fix: Restart from an earlier save, with a lower learning rate or a longer warm-up.
  step-skipped:
    called: a step skipped for overflow
    kind: warning
    wordings: [OVERFLOW! Rank 0 Skipping step, Gradient overflow. Skipping step,
      'overflow detected, setting loss scale to']
    patterns: ['overflow detected,ignoring gradient', 'overflow on .{0,40}skipping']
    causes:
      - chapter: fp16-loss-scaling
        section: Fix
        says: *narrow
        needs: [scale-collapsed]
        unless: [scale-at-floor]
        test: *narrow-test
        fix: *narrow-fix
      - chapter: nan-through-masks
        section: Mechanism
        says: *any-precision
        needs: [scale-collapsed]
        unless: [scale-at-floor]
        test: *any-test
        fix: *any-fix
