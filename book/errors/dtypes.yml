# Dtypes that do not match, or that an op does not take.

subject: Devices, dtypes and layouts

signs:
  float64-operand:
    says: a float64 operand
    near: ['error:.{0,130}(double|float64)']
  integer-operand:
    says: an integer operand
    near: ['error:.{0,110}(type|found|got:?|and|expected|!=|for|\(|\.)(long(?!er)|int(?![a-z]{2})|short(?!er))',
      'scalar type int but']
  byte-operand:
    says: an 8-bit integer operand
    near: ['error:.{0,110}(type|found|got:?|and|!=|for|\(|\.)(byte(?!s|,but)|(un)?signed char|char(?!a))']
  two-halves:
    says: float16 on one side and bfloat16 on the other
    near: ['error:.{0,130}(half.{0,50}bfloat16|bfloat16.{0,50}half)']
  float8-operand:
    says: an FP8 operand
    near: ['error:.{0,130}float8']
  tensor-types-on-two-devices:
    says: one tensor type on the CPU and one on the GPU
    near: ['type\((torch\.|cpu)[a-z\d]{4,16}\)and(weight|bias)type\((torch\.cuda|cuda|mps)',
      'type\((torch\.cuda\.|cuda|mps)[a-z\d]{4,16}\)and(weight|bias)type\((torch\.|cpu)[a-z\d]{1,10}(tensor|type)\)']
  loss-dtype:
    says: a message that losses give for their target
    near: ['found dtype[a-z\d]{3,10}but expected']
  cpu-kernel:
    says: an op that ran on the CPU
    near: ['(_cpu|addmm_impl_cpu_|layernormkernelimpl|_kernel_impl)not implemented']
errors:
  dtype-mismatch:
    called: two dtypes that do not match
    wordings:
      - expected m1 and m2 to have the same dtype, but got
      - expected mat1 and mat2 to have the same dtype, but got
      - mat1 and mat2 must have the same dtype
      - self and mat2 must have the same dtype
      - expected scalar type ... but found
      - Found dtype ... but expected
      - Input type (...) and weight type (...) should be the same
      - Input type (...) and bias type (...) should be the same
      - Expected query, key, and value to have the same dtype
      - "mixed dtype (CPU): expect parameter to have scalar type of"
    patterns: ['both operands must be same (d)?type',
      'first input\(.{2,8}\)and second input\(.{2,8}\)must have the same dtype',
      'expected d?type.{3,60}?but got.{0,30}?(half|float)',
      'expected object of scalar type[a-z\d:]{3,16}but got',
      'query and (key|value) must have the same dtype',
      'expected mat_?[ab2] to be [a-z\d]{4,12} matrix got']
    causes:
      - &two-devices
        says: The input and the model are on different devices. A type with `cuda` in its name is on the
          GPU.
        needs: [tensor-types-on-two-devices]
        test: Print the device of the input and of the layer's weight.
        fix: Write `x = x.to(device)`, and move the model after you add every layer. Keep lists of
          layers in an `nn.ModuleList`, or they will not move.
      - &float64
        says: The data is float64, as NumPy and pandas make it, and the model is not. Autocast never
          casts float64.
        source: autocast
        section: What autocast does
        needs: [float64-operand]
        test: Print the dtype of each input and target in one batch.
        fix: Convert them with `.float()` in the dataset.
      - &integers
        says: Integers and floats are mixed up. Class labels must be `long`; inputs, and the targets of a
          regression, must be floats.
        needs: [integer-operand]
        test: Print the dtype of each input and target in one batch.
        fix: Call `.long()` on class labels, and `.float()` on the others.
      - &bytes
        says: A quantized weight was used as a plain one, an input was cast to that weight's dtype, or an
          image is still in bytes.
        needs: [byte-operand]
        test: See which operand is 8-bit. Look for `.weight` or `.to(weight.dtype)` on a quantized layer.
        fix: Leave that layer unquantized, with `llm_int8_skip_modules`. Convert images with
          `.float() / 255`.
      - &two-halves
        says: One setting asks for float16 and another for bfloat16. The model's dtype, the trainer's
          precision and a quantized layer's compute dtype must agree.
        source: https://github.com/unslothai/unsloth/pull/4005
        needs: [two-halves]
        test: Print `model.dtype`, the trainer's `fp16` and `bf16`, and any `bnb_4bit_compute_dtype`.
        fix: Use one of the two everywhere. Give `torch.autocast` its `dtype`, which is float16 by
          default on CUDA.
      - &fp8
        says: A weight is stored in FP8, and this layer uses it with no cast or scale.
        needs: [float8-operand]
        test: List the parameters whose dtype is FP8, and see whether this layer should be among them.
        fix: Keep this layer in bfloat16, or train from a checkpoint that is not quantized.
      - &optimizer-state
        says: The optimizer's state has another dtype than the gradients. It was loaded from a checkpoint
          or built before the weights were cast.
        needs: [optimizer]
        for: [resumed]
        test: Compare the dtypes of each parameter, its gradient and its entry in `optimizer.state`. See
          whether a run that does not resume passes.
        fix: Cast the model before you build the optimizer, and cast loaded state to the dtype that a
          fresh run gives it.
      - says: The loss got a prediction and a target of different dtypes. Some releases of torch allow
          that in forward, and refuse it in backward.
        source: https://github.com/huggingface/diffusers/issues/851
        needs: [loss-dtype]
        for: [in-backward]
        unless: [float64-operand, integer-operand]
        test: Print both dtypes where the loss is computed.
        fix: Cast both, as in `F.mse_loss(prediction.float(), target.float())`.
      - &mixed-weights
        says: Some weights are float32 and others are half precision, and no autocast covers the op.
          Often adapters, norms or a new head stayed in float32.
        source: https://github.com/wochenlong/lora-scripts-next/issues/75
        unless: &not-precision [tensor-types-on-two-devices, float64-operand, integer-operand, byte-operand]
        test: List the dtype of each parameter, and print `torch.is_autocast_enabled()` at the failing
          line.
        fix: Run this call under `torch.autocast`, in evaluation and generation too. Or cast the input to
          the layer's dtype.
      - &float32-input
        says: The weights were converted to half precision, as DeepSpeed and FSDP do, but an input, a
          buffer or a tensor made in `forward` is still float32. Only autocast casts those.
        source: autocast
        section: What autocast does
        for: [sharding-frames]
        unless: *not-precision
        test: Print the dtype of each operand, and follow the float32 one back to where it was made.
        fix: Cast it to the model's dtype there, or make it with `dtype=x.dtype`.
      - &uncast-kernel
        chapter: dtype-at-autocast-edge
        section: Where the float32 comes from
        says: &float32-norm Under autocast, a norm or a rotary embedding returned float32, and autocast
          does not cast the inputs of the kernel or custom op after it.
        for: [attention-kernel, custom-function]
        against: [in-backward]
        unless: *not-precision
        test: Under autocast, print the dtype before and after the last norm ahead of the failing call.
        fix: Cast the kernel's inputs to autocast's dtype just before the call, and leave the weights in
          float32.
      - &uncast-backward
        chapter: autocast-custom-function
        section: Decorate both methods
        says: A custom function's forward ran under autocast and its backward did not, so a
          half-precision gradient met a float32 tensor.
        fix: Decorate its `forward` with `torch.amp.custom_fwd(device_type="cuda")`, and its `backward`
          with the matching `custom_bwd`.
        needs: [in-backward]
        for: [custom-function]
        against: [loss-dtype]
        unless: *not-precision
        test: Run one step in float32 without autocast. If that passes, and the traceback goes through
          a custom function, print the dtypes of its saved tensors and of its incoming gradient.
  dtypes-disagree:
    broad: true
    called: a check that found two dtypes to differ
    # These causes would mislead after those errors' own.
    yields_to: [fsdp-uneven-weights, fsdp-uneven-gradients, written-dtype, saved-metadata]
    wordings: [Registering a parametrization may not change the dtype of the tensor]
    # Each reads only the start of an exception's message, or the `assert` just above it.
    patterns:
      - 'error:(?:(?<=runtimeerror:)|(?<=valueerror:)|(?<=assertionerror:)|(?<=typeerror:))
        ((?!error:|traceback).){0,200}?(torch\.|c10::|at::|got|dtype[:=]?)
        (bfloat16|float16|float32|float64|float8|half|double|float(?![\di])|u?int\d\d?)((?!error:|traceback).){0,100}?
        (torch\.|c10::|at::|got|dtype[:=]?|and|vs\.?|!=|expected)(?!\3)(b?float(16|32|64|8)|half|double|u?int\d)'
      - 'error:(?:(?<=runtimeerror:)|(?<=valueerror:)|(?<=assertionerror:)|(?<=typeerror:))
        ((?!error:|traceback).){0,120}?(dtypes? mismatch
        |(same|mismatched|mismatching|different|incompatible)(dtype|data type)
        |dtypes?(must|should|do not|does not|dont|doesnt)(match|be the same))'
      - 'assert[\w.(\[\]]{1,50}\.dtype(==|in|is)((?!,line\d|assert).){0,160}assertionerror'
    causes: [*two-devices, *float64, *integers, *bytes, *two-halves, *fp8, *optimizer-state,
      *mixed-weights, *float32-input, *uncast-kernel, *uncast-backward]
  written-dtype:
    called: a write into a tensor of another dtype
    wordings:
      - Index put requires the source and destination dtypes match
      - expected self and source to have same dtypes but got
      - Expected self.dtype to be equal to src.dtype
      - and source (...) must have the same scalar type
      - self and source expected to have the same dtype
    causes:
      - says: Autocast does not cast for an indexed write. An embedding, a norm or a router's weights
          gave float32, and a linear layer gave half precision.
        source: https://github.com/huggingface/transformers/pull/47673
        test: Print both dtypes at the write. Run once in float32, which should pass.
        fix: Cast what you write, as in `source.to(destination.dtype)`.
      - says: The destination was made with the default dtype, by `torch.zeros` or as a cache, and the
          model runs in another.
        test: Find the line that makes the destination, and see whether it names a dtype.
        fix: Make it with `source.new_zeros(shape)`, or with `dtype=source.dtype`.
  half-only-kernel:
    called: a kernel that takes only half precision
    wordings:
      - FlashAttention only support fp16 and bf16 data type
      - Query/Key/Value should either all have the same dtype
      - Query/Key/Value should all have the same dtype
    patterns: ['error:[a-z_]{0,60}does not support float32\.please use bfloat16']
    causes:
      - chapter: dtype-at-autocast-edge
        section: Where the float32 comes from
        says: *float32-norm
        test: Print the dtypes of the query, key and value at the call.
        fix: Cast the query, key and value to autocast's dtype just before the kernel, and leave the
          weights in float32.
      - chapter: dtype-at-autocast-edge
        section: Quick fix
        says: The model is in float32, and mixed precision is off for this call.
        test: Print `torch.is_autocast_enabled()` at the call. Evaluation and generation often run
          outside it.
        fix: Turn mixed precision on, as with `bf16=True`, or use `attn_implementation="sdpa"`.
  unsafe-to-autocast:
    wordings: [torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast.]
    causes:
      - chapter: dtype-at-autocast-edge
        fix: Take out the sigmoid, and use `binary_cross_entropy_with_logits` or `BCEWithLogitsLoss`.
        proof: []
        test: Look for a sigmoid just before the loss.
  no-kernel-for-dtype:
    called: an op that does not take this dtype
    wordings:
      - Low precision dtypes not supported
      - view_as_complex is only supported for half, float and double tensors
      - input tensor must be either float or double dtype
      - Promotion for Float8 Types is not supported
    patterns: ['not implemented for(?<!unscale_cudanot implemented for)(?<!unscale_cpunot implemented for)(half|bfloat16|complexhalf|float8_)',
      'error:unsupported dtype(bfloat16|half)',
      'cufft only supports dimensions whose sizes are powers of two']
    causes:
      - says: A weight or an activation is stored in FP8, which few ops take.
        needs: [float8-operand]
        test: Find which operand is FP8. It is often an embedding, a norm or a bias of a quantized model.
        fix: Keep that layer in bfloat16, or dequantize the weight, with its scale, before the op.
      - says: The model is in half precision but runs on the CPU, which lacks that op. The GPU was not
          found, or this layer was offloaded.
        needs: [cpu-kernel]
        unless: [float8-operand]
        test: Print `torch.cuda.is_available()` and the operand's device.
        fix: Put the layer on a GPU, or use float32 on the CPU.
      - says: This op has no kernel for half precision. That is usual for FFTs, linear algebra and
          extensions, and for more ops in older versions of PyTorch.
        unless: [float8-operand]
        test: Run the op alone on a float32 copy of its input.
        fix: Run it on `x.float()` inside `torch.autocast("cuda", enabled=False)`, and cast the result
          back. A newer PyTorch may have the kernel.
  needs-integers:
    called: labels or indices that are not integers
    wordings:
      - expected target dtype to be Long or Byte, but got
      - "Expected tensor for argument #1 'indices' to have one of the following scalar types"
      - tensors used as indices must be long
      - one_hot is only applicable to index tensor
    patterns: ['nll_loss[a-z_\d]{0,50}not implemented for(int|float|double|bool|short|char)',
      'expected dtype(int32/)?int64 for index']
    causes:
      - says: The labels or ids were made as floats or 32-bit integers. `torch.Tensor(...)`, a division
          and an empty list all give floats.
        test: Print their dtype in the failing batch, and look for an empty sample.
        fix: Make them with `dtype=torch.long`, and divide with `//`.
      - says: The whole batch was cast to the model's dtype, token ids included, or features were passed
          where the model takes ids.
        test: Print the dtype of the ids in the loader and again at the model. Look for a `.to(dtype)`.
        fix: Cast only tensors for which `is_floating_point()` is true. Pass features as `inputs_embeds`.
  needs-floats:
    called: integers where an op needs floats
    wordings:
      - result type Float can't be cast to the desired output type
      - could not infer output dtype. Input dtype must be either a floating point or complex
    patterns: ['(softmax|conv|addmm|bmm|norm|upsample|pool|mse|exp)[a-z_\d]{0,30}not implemented for(long|int|byte|char|bool)']
    causes:
      - says: Targets, masks or images are still integers, and this op computes in their dtype.
        test: Print the dtype of each operand. See also whether the loss got its output and target in
          that order.
        fix: Call `.float()` on them, and divide images and masks by 255 if they are in bytes.
      - says: An in-place op writes a float result into an integer tensor, such as a counter in a moving
          average of the weights, or a clamp of indices by float bounds.
        test: Look for `*=`, `/=` or a method that ends in `_` on the failing line.
        fix: Copy integer buffers in place of averaging them, and clamp indices by integer bounds.
          Otherwise assign a new tensor, as in `x = x / n`.
  mask-dtype:
    called: a mask of the wrong dtype
    wordings:
      - only supports boolean masks, but got mask with dtype
      - where expected condition to be a boolean tensor
      - operator, with a bool tensor is not supported
      - is only implemented on integer and Boolean-type tensors
      - Expected attn_mask dtype to be bool or float or to match query dtype
    patterns: ['invalid dtype for bias-should match querys dtype',
      'bitwise_[a-z_]{2,12}not implemented for(float|half|bfloat16)']
    causes:
      - says: The mask is in another form than this code expects. It may be booleans, ones and zeros, or
          large negative numbers to add, and libraries have changed between these.
        test: Print the mask's dtype and distinct values.
        fix: For ones and zeros, call `.bool()`, and write `~mask` in place of `1 - mask`. For a mask
          that is added, cast it to the query's dtype, since `.bool()` would silently invert it.
  numpy-dtype:
    wordings:
      - Got unsupported ScalarType BFloat16
    causes:
      - says: NumPy has no bfloat16, and a metric, a logger or a saver converts such a tensor to it.
        test: Look for `.numpy()` or a NumPy function at the last frame.
        fix: Write `x.detach().float().cpu().numpy()`.
