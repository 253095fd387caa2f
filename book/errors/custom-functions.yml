# What a custom autograd function must take, save and return

subject: Autograd and checkpointing

signs:
  gradient-for-meta-weight:
    says: a gradient for a tensor on the meta device
    near: ['expected device meta but got', 'expected type tensoroptions\(dtype=[a-z0-9:]{1,20},device=meta']
  gradient-for-empty-tensor:
    says: a tensor of size 0 in the message
    near: ['invalid gradient at index \d+-got\[([\d,]{1,40}\] but expected shape compatible with\[)?0\]']
  gradient-for-no-rows:
    says: an input with no rows
    near: ['expected shape compatible with\[0,']
  gradient-of-builtin-op:
    says: one of torch's own ops
    near:
      - 'function (add|sub|mul|div|mm|addmm|bmm|t|view|broadcast|embedding|convolution)backward\d? returned'
  gradient-of-matmul:
    says: a matrix product
    near: ['function (mm|addmm)backward returned']

errors:
  gradient-count:
    wordings:
      - returned an incorrect number of gradients (expected 2, got 1)
      - returned a gradient different than None at position
    causes:
      - says: A custom function's `backward` does not return one value for each argument of `apply`, in
          order. Often an argument was added to `forward`, or in a subclass, and no `None` was added.
        source: saved-tensors
        section: Writing a function
        test: In the class that the message names, count the arguments passed to `apply` and the values
          that each `return` in `backward` gives.
        fix: Return `None` in the place of each argument that has no gradient. If the function is a
          library's, upgrade it, or stop passing the new option.
      - says: One package wraps or subclasses a function of another, and their versions do not match.
        source: https://github.com/xdit-project/xDiT/pull/598
        test: See whether `forward` and `backward` come from different packages, or a compiled extension.
        fix: Install the versions that the outer package pins, and rebuild any extension.
  gradient-shape:
    wordings: [returned an invalid gradient at index 0 - got ... but expected shape compatible with]
    causes:
      - says: A weight was sharded or freed, by ZeRO-3 or FSDP, when the op read it or when its gradient
          came back.
        needs: [gradient-for-empty-tensor]
        test: Run one step under ZeRO-2 or DDP, which leave weights whole.
        fix: Use each weight only inside the forward of the module that owns it, and turn off any fused
          op that reads another module's weight.
      - says: The op got an empty input, such as a scene with no points left, and its backward
          does not handle that.
        source: https://github.com/VITA-Group/FSGS/issues/59
        needs: [gradient-for-no-rows]
        test: Print the number of rows that the op gets, and find the step at which it reaches 0.
        fix: Mend the data or the filter that removed every row, or skip the op on an empty input.
      - says: A linear layer got an input of the wrong width. Some old releases of torch did not check
          that in forward on a GPU.
        needs: [gradient-of-matmul]
        test: Run one forward on the CPU, which raises at the layer.
        fix: Give that layer the `in_features` that its input has.
      - says: A custom `backward` returns a gradient that is flattened, padded or not summed over a
          broadcast, or returns its gradients in the wrong order.
        against: [gradient-of-builtin-op]
        test: The index counts the function's tensor inputs. Compare that input's shape with the gradient
          returned for it.
        fix: Keep the input's shape on `ctx`, and `reshape` or `sum_to_size` the gradient to it.
      - says: A kernel was given a shape that it does not support, or is another version's build, and
          its forward did not check.
        source: https://github.com/hbb1/2d-gaussian-splatting/issues/43
        against: [gradient-of-builtin-op]
        test: Compare the two shapes in the message with what the kernel documents.
        fix: Pass the shape that it expects, or rebuild the extension from this project's own source.
      - says: A parameter was resized through `.data`, as in pruning or growing a vocabulary, and
          autograd still expects its old shape.
        source: https://github.com/IntelLabs/distiller/issues/517
        test: See whether the two shapes are one weight's, before and after a resize.
        fix: Make a new `nn.Parameter` in place of assigning to `.data`, and build the optimizer again.
  gradient-device:
    called: a gradient on the wrong device, or of the wrong type
    wordings: [returned an invalid gradient at index 0 - expected device]
    patterns: ['returned an invalid gradient at index \d+-expected (type|layout|dtype)']
    causes:
      - says: '`device_map="auto"` offloaded layers that did not fit on the GPU. Offloaded layers are
          for inference, and cannot be trained.'
        needs: [gradient-for-meta-weight]
        test: Look for "cpu" or "disk" in `model.hf_device_map`.
        fix: Load without `device_map="auto"`, after freeing the GPU. If the model does not fit, quantise
          it, or shard it with FSDP.
      - says: A term of the loss, often a tensor of one number, is on the CPU while the rest is on the
          GPU, or a weight was moved between forward and backward.
        source: https://github.com/PythonOT/POT/issues/679
        test: Run under `torch.autograd.set_detect_anomaly(True)`, which shows the op's forward line.
          Print the devices of its inputs.
        fix: Make that tensor on the other's device, and move the model only between steps.
      - says: A custom `backward` makes its gradient on the default device, and not on its input's.
        against: [gradient-of-builtin-op]
        test: Print the device and dtype of each input, and of the gradient returned for it.
        fix: Make the gradient with `torch.zeros_like(x)`, or return `grad.to(x)`.
  saved-non-tensor:
    wordings: ['save_for_backward can only save variables, but argument 0 is of type']
    causes:
      - says: A checkpoint that takes only tensors, such as Megatron's or an old torch's, was passed a
          tuple, a number or an object that describes packed sequences.
        source: https://github.com/NVIDIA/Megatron-LM/pull/4830
        test: Turn recomputation off for one step. This cause then goes away.
        fix: Pass the checkpoint only tensors, and let the checkpointed function capture the rest.
      - says: A custom function passes `save_for_backward` something that is not a tensor.
        test: The message gives the argument's position and its type.
        fix: Keep that value as an attribute, such as `ctx.scale = scale`.
  function-incomplete:
    called: a custom function that lacks a method
    wordings:
      - You must implement either the backward or vjp method for your custom autograd.Function
      - In order to use an autograd.Function with functorch transforms
    patterns: ['you must implement the (backward|jvp) function for custom autograd']
    causes:
      - says: A custom function, often a fused kernel, lacks the method that this use needs. Training
          needs `backward`, and `torch.func` also needs `setup_context`.
        test: Find the function's class, and see which static methods it defines.
        fix: Switch that layer to its plain PyTorch implementation, or add the method.
      - says: A reentrant checkpoint, which is such a function, ran inside `vmap`, `grad` or `jvp`.
        needs: [checkpointing]
        test: Turn gradient checkpointing off for one step.
        fix: Leave checkpointing off for the forward that `torch.func` transforms.
  legacy-function:
    wordings: [Legacy autograd function with non-static forward method is deprecated]
    causes:
      - says: The code makes an instance of an `autograd.Function` and calls it, as old releases of
          torch allowed.
        source: saved-tensors
        section: Writing a function
        test: Look for a call of the form `MyFunction(...)(x)`.
        fix: Make `forward` and `backward` static methods that take `ctx`, and call
          `MyFunction.apply(x, ...)`.
