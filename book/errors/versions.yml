# Python's own errors, as they appear when two libraries, or a library and a script, are out of step

subject: Versions and settings

signs:
  patching-library:
    says: code that patches a library
    near: ['/unsloth[a-z_]{0,20}/[\w/.]{1,80}\.py', '/liger_kernel/transformers/', 'monkey_?patch',
      'patch(?<!dispatch)(es|er|ing)?(/[\w/]{1,60})?\.py', 'lce_forward']
  downloaded-model-code:
    says: model code that came with the checkpoint
    near: [transformers_modules/]
  trainer-hook:
    says: a method that a trainer or a library calls
    near: ['typeerror:[\w.]{0,60}(compute_loss|get_batch_samples|_train_sampler|_epoch_end)\(\)',
      'typeerror:[\w.]{0,60}(training|prediction|validation|optimizer)_step\(\)',
      'typeerror:[\w.]{0,60}(trainer\.log|_save_checkpoint|log_save_evaluate|_checkpointing)\(\)',
      'keyword argument(num_items_in_batch|cache_position|position_embeddings|logits_to_keep)']
  batch-key-refused:
    says: a usual field of a batch that forward refused
    near: ['forward\(\)got an unexpected keyword argument(label|input_ids|token_type_ids|pixel_values)',
      'forward\(\)got an unexpected keyword argument(attention_mask|inputs_embeds|decoder_input_ids)']
  saved-config-refused:
    says: a config being read from a checkpoint
    near: ['peft/config\.py.{0,300}typeerror:', 'in from_(dict|json_file).{0,300}typeerror:']
  config-attribute:
    says: a config that lacks one of the text model's fields
    near: ['config object has no attribute(hidden_size|vocab_size|use_cache|max_position|pad_token)',
      'config object has no attribute num_(hidden|attention|key_value)']
  wrapper-lacks-attribute:
    says: an attribute sought on a wrapper or a processor
    near: ['attributeerror:(optimizedmodule|peftmodel|loramodel|accelerated)\w{0,40}object has no',
      'attributeerror:\w{0,40}(wrapper|processor)object has no']
  module-wrapper-missing:
    says: a missing attribute that only a parallel wrapper has
    near: ['object has no attribute(module(?!s|_)|no_sync)']
  python-number:
    says: a Python number in the place of a tensor
    near: ['attributeerror:(int|float)object has no']
  python-container:
    says: a list or a dict being moved to a device
    near: ['attributeerror:(list|dict|str|tuple)object has no attribute(to(?!list|kenize)|cuda)']
  logits-read:
    says: logits on the failing line
    near: ['logits(?!=|_)(?:(?!,line\d).){0,120}(type|attribute)error:[^:]{0,60}nonetype']
  gradient-read:
    says: a `.grad` on the failing line
    near: ['\.grad(?!ient|_)(?:(?!,line\d).){0,80}(type|attribute)error:.{0,80}nonetype']
  cache-read:
    says: the key-value cache being read on the failing line
    near: ['past_key_values?[\[.](?:(?!,line\d).){0,60}(type|attribute)error:nonetype']
  none-called:
    says: a call of something that is None
    near: [nonetype object is not callable]
  in-dataset:
    says: a failure while fetching a batch
    near: ['_utils/fetch\.py', 'in dataloader worker process']
  shape-unpacked:
    says: a tensor's shape being unpacked
    near: ['\.(shape|size\(\))[\[\]:\d-]{0,8}valueerror:(too many|not enough)values']
  batch-unpacked:
    says: a batch being unpacked
    near: ['(loader\w{0,10}\){0,3}:|=batch|=data)valueerror:(too many|not enough)values']
  circular-import:
    says: a module that is only partly imported
    near: [partially initialized module]
  getattr-loop:
    says: several frames of `__getattr__` in a row
    near: ['in __getattr__.{0,250}in __getattr__.{0,250}in __getattr__']
  layer-input-refused:
    says: a layer whose input is not a tensor
    near: ['(conv\w{1,15}|linear)\(\)received an invalid combination of arguments-got\((?!tensor|param)']
  size-refused:
    says: a size that is a float or None
    near: ['tuple of ints,but(got|found element of type)(float|nonetype)',
      '(new|randn?|zeros|ones)\(\)received an invalid combination of arguments-got\((int,)?(float|none)']
  text-argument:
    says: a string among the arguments
    near: ['invalid combination of arguments-got\((\w{1,20},){0,6}str[,)]', 'must be(number|float),not str']
  patch-reads-attribute:
    says: a patch that reads an attribute of a module
    near: ['(liger_kernel/transformers/|unsloth\w{0,20}/|monkey_?patch)[\w/]{0,80}\.py,line\d
      (?:(?!,line\d).){0,300},line\d+,in __getattr__(?:(?!,line\d).){0,200}attributeerror:']
  forward-lacks-input:
    says: a forward that was called without one of its inputs
    near: ['typeerror:[\w.]{0,60}forward\w{0,10}\(\)missing\d+required positional']
  end-module-missing:
    says: an embedding, a last norm or a head that is missing, in a library of pipelines
    near: ['(megatron/|pipelining/|runtime/pipe/).{0,1500}in __getattr__.{0,200}object has no attribute
      (\w{0,12}embed|(lm_)?head(?![_s])|output_layer|final_(layer)?norm)']
  reward-read:
    says: a reward in the last frame
    near: ['reward(?:(?!,line\d).){0,120}(type|attribute)error:.{0,80}nonetype']

errors:
  call-signature:
    broad: true
    called: a call whose arguments do not fit the function
    wordings:
      - "TypeError: ...() got an unexpected keyword argument"
      - "TypeError: ...() got multiple values for"
      - "TypeError: ...() missing 1 required positional argument"
      - "TypeError: ...() takes 3 positional arguments but 4 were given"
    patterns:
      - 'typeerror:[\w.<>]{1,120}\(\)(missing\d+required keyword|takes(from\d+to)?\d+positional argument)'
    causes:
      - says: The caller was written for another release of the library, in which this function had
          other arguments.
        source: https://github.com/hiyouga/LlamaFactory/issues/9387
        test: Print the function's `inspect.signature` and its package's version. Compare that version
          with the one in the requirements of the code that calls it.
        fix: Install the versions that the calling code asks for, or use the argument's new name. In
          transformers, `evaluation_strategy` became `eval_strategy`, and `Trainer`'s `tokenizer` became
          `processing_class`.
      - says: An override, a patch or a copy of a library's function fell behind, and the library now
          calls it with other arguments.
        source: https://github.com/urchade/GLiNER/issues/208
        for: [trainer-hook, patching-library, downloaded-model-code]
        test: Find where the named function is defined, with `inspect.getsourcefile`. If that is a
          subclass or a patch, compare its arguments with the original's in the installed library.
        fix: Give the override the original's arguments and pass them on, or upgrade the package that
          holds it. Do not just swallow `num_items_in_batch`, or accumulated losses get the
          wrong scale.
      - says: The call is wrong in any release. An option is misspelt or meant for another class, or
          this caller was missed when the function changed.
        source: https://github.com/giuvecchio/matfuse/issues/5
        test: Print the type of the object that is called, and compare this call with one that works.
        fix: Correct the call. If the arguments come from `**config` or `**kwargs`, pass only those that
          this function takes. An option that you drop has no effect, so check that you do not need it.
      - says: The batch, or an adapter's wrapper, passes a field that this model's `forward` does
          not take.
        needs: [batch-key-refused]
        test: Compare the batch's keys with the arguments of `forward`. With peft, check that `task_type`
          fits the model.
        fix: For `labels`, load the class that has a head. Drop a field in the collator only if the model
          has no use for it. For a model that does not read text, leave peft's `task_type` unset.
      - says: The batch lacks a field that `forward` needs, as when validation data is prepared without
          labels. Or `nn.DataParallel` gave a GPU no part of a short last batch.
        source: https://github.com/open-mmlab/mmdetection/issues/1493
        needs: [forward-lacks-input]
        against: [patching-library, downloaded-model-code]
        test: Print the failing batch's keys and its size, and compare them with those of a batch that
          works.
        fix: Prepare that data with the fields that training has. For a short last batch, pass
          `drop_last=True`.
      - says: The checkpoint's config was written by a newer release, and has a field that yours lacks.
        needs: [saved-config-refused]
        test: Look for the named argument in `adapter_config.json` or `config.json`.
        fix: Upgrade the library to the release that saved the checkpoint.
  argument-types:
    broad: true
    called: a torch function that got an argument of the wrong type
    wordings: ["TypeError: ...() received an invalid combination of arguments"]
    patterns:
      - 'typeerror:\w{1,40}\(\):argument\w{1,30}(\(position\d+\))?must be(number|int|float|tuple of ints),'
      - 'typeerror:\w{1,40}\(\):argument\w{1,30}failed to unpack the object'
    causes:
      - says: A tuple, a list, a NumPy array or `None` arrived where torch expects a tensor. Often the
          previous layer returns several values, or the batch was never converted.
        for: [layer-input-refused]
        test: The message lists the types that the function got. Find the one that is wrong, and print it
          in the last frame of your own code.
        fix: Take the tensor out of the tuple, or convert the array with `torch.as_tensor`.
      - says: A size is a float, since it was computed with `/`, or is `None`, since a setting is missing.
        for: [size-refused]
        test: Print the sizes that the failing layer or tensor is built with.
        fix: Divide with `//`, after checking that nothing remains, or supply the setting.
      - says: The call was written for another release, so a value lands in the wrong argument or has a
          name that this release lacks. Or a number was read from a config as text.
        for: [text-argument]
        test: Follow the wrong value back to where it was passed, which may be a constructor. Compare that
          call with the installed function's signature.
        fix: Pass the arguments by name, or install the release that the code asks for. Convert text with
          `float` or `int`.
      - says: The batch is empty, as one from Poisson sampling or a filter can be, and the collator
          builds its stand-in from fields that are not tensors.
        needs: [in-collator]
        test: Print the number of samples, and the type of each field, in the collator.
        fix: Return plain tensors from the dataset, or handle the empty batch in a `collate_fn`.
  missing-attribute:
    broad: true
    called: an object that lacks an attribute
    wordings:
      - "AttributeError: 'DynamicCache' object has no attribute"
      - "AttributeError: 'LlamaAttention' object has no attribute"
      - "AttributeError: 'TrainingArguments' object has no attribute"
    patterns:
      - "attributeerror:(?!nonetype|(tuple|list|dict|str|int|float)object|\\w{0,40}output\\w{0,40}object)\
        [\\w.]{1,80}object has no attribute"
      - 'attributeerror:(list|dict|str|int|float)object has no attribute(?!to(?!kenize)|cuda|size|shape
        |dim|ndim|dtype|device|view|reshape|float|contiguous|detach|backward|item(?!s)|mean|logits|loss)'
      - 'attributeerror:type object\w{1,80}has no attribute'
      - 'attributeerror:\w{1,60}tokenizer\w{0,10}has no attribute'
    causes:
      - says: A library renamed, added or removed the attribute, or now passes another type, and the
          script, patch or subclass that uses it was written for another release.
        source: https://github.com/verl-project/verl/issues/6936
        for: [downloaded-model-code]
        test: See which package defines the object's class and which one reads the attribute. Compare
          the first one's version with what the second one requires.
        fix: Install versions that were released together, or read the attribute from its new place.
          Model code that came with a checkpoint needs the `transformers_version` in its `config.json`.
      - says: The object is not of the class that the code expects. It is a wrapper, such as peft's or a
          parallel one, or another kind of model, optimizer or processor, which this code never handled.
        for: [wrapper-lacks-attribute, module-wrapper-missing]
        test: Print `type(obj)`, and for a model `print(obj)`, to see at which level the attribute is.
        fix: Reach the inner object first, with `accelerator.unwrap_model(model)`,
          `model.get_base_model()` or `processor.tokenizer`. Use `.module` only on a wrapped model. If a
          library reads it, upgrade that library, or turn off the option that changes the class.
      - says: The attribute is set only under another option or later in the setup, or its name is
          misspelt.
        test: Search the class for the line that assigns it, and see whether that line runs with your
          settings.
        fix: Correct the name, set the attribute before its first use, or turn on the option that sets it.
      - says: A patch bound its own `forward` to a module that was already built, so the constructor that
          sets this attribute never ran.
        source: https://github.com/linkedin/Liger-Kernel/issues/764
        needs: [patch-reads-attribute]
        test: See whether the class in the message comes from another package than the frame that reads
          it.
        fix: Upgrade the patching package, or apply the patch before the model is built.
      - says: In a pipeline only the first stage has the embedding, and only the last has the final norm
          and the head. This code reads one of them on every stage.
        source: https://github.com/NVIDIA-NeMo/Megatron-Bridge/issues/4823
        needs: [end-module-missing]
        test: Run with one pipeline stage.
        fix: Read the module only on the stage that owns it. Megatron marks those stages with
          `pre_process` and `post_process`.
      - says: The config is a multimodal one, which keeps the text model's fields in `text_config`.
        needs: [config-attribute]
        test: Print the config, and look for the field one level down.
        fix: Read the field from `config.get_text_config()`.
  missing-in-module:
    broad: true
    called: a module that lacks an attribute
    wordings: ["AttributeError: module 'torch' has no attribute"]
    patterns:
      - 'attributeerror:(partially initialized)?module[\w.]{1,80}(from[\w/.:-]{1,200})?has no attribute'
    causes:
      - says: The installed release of that package is older or newer than the calling code expects.
        test: Print the package's `__version__`, and find in its release notes when the name came or went.
        fix: Install the version that the calling package requires, or upgrade the caller. `pip check`
          lists the requirements that are not met.
      - &shadowed
        says: Python found the wrong copy of the package, such as a file of yours with the same name, or
          the remains of another install.
        for: [circular-import]
        test: Print the module's `__file__` with the interpreter that runs the training.
        fix: Rename your file, or uninstall the package and install it again. In a notebook, restart the
          kernel after an install.
  missing-import:
    broad: true
    called: a name or a submodule that cannot be imported
    wordings: ["ImportError: cannot import name 'AdamW' from 'transformers'"]
    # Not after "failed to import x:", which libraries print before they go on.
    patterns:
      - "importerror:(?<![:.;(-]importerror:)(?<!toimporterror:)(?<!withimporterror:)\
        cannot import name"
      - "modulenotfounderror:(?<![:.;(-]modulenotfounderror:)(?<!tomodulenotfounderror:)no module named\
        (torch|transformers|diffusers|peft|trl|megatron|deepspeed|vllm|torchvision|pytorch_lightning)\
        \\.[a-z_]"
      - 'runtimeerror:failed to import(transformers|diffusers|trl)\.[\w.]{1,120}because of the following'
    causes:
      - says: The name was added, moved or removed in another release of that package than the one
          that is installed.
        test: The last frame shows which package asks for the name. Compare its requirements with the
          installed version, or run `pip check`.
        fix: Upgrade or pin the two packages together, or import the name from its new place. For
          transformers' `AdamW`, use `torch.optim.AdamW`. Pass it `eps=1e-6` and `weight_decay=0` if you
          relied on the old defaults.
      - *shadowed
  missing-package:
    broad: true
    yields_to: [missing-import]
    called: a package that Python cannot find
    wordings: ["ImportError: ... library but it was not found in your environment"]
    # Only at the end of a traceback, since libraries also print this about optional packages.
    patterns: [',line\d+,in(?:(?!,line\d|error:).){1,250}modulenotfounderror:no module named']
    causes:
      - says: The package is not installed for the interpreter that runs the job. A launcher, a notebook
          or another node may use another environment than your shell.
        test: Print `sys.executable` in the failing process, and import the package with that interpreter.
        fix: Install it with that interpreter's `-m pip install`, on every node. Take its name from the
          project's requirements, since it may differ from the name that is imported.
      - says: The module is a part of the project, and its folder is not on Python's path, or it is an
          extension or a submodule that was never built or fetched.
        test: Search the project for a file or a folder of that name, and print `sys.path`.
        fix: Run `pip install -e .` in the project's root, or add the root to `PYTHONPATH`. Follow the
          project's steps for its submodules and extensions.
  undefined-in-library:
    broad: true
    called: a name that is not defined inside a library
    wordings: ["NameError: name 'Replicate' is not defined"]
    patterns:
      - '-packages/[\w/.-]{1,120},line\d+,in(?:(?!,line\d).){1,250}nameerror:name'
      - 'nameerror:name(selective_scan|_?flash_|causal_conv1d|\w{1,40}_cuda is not|(amp)?_c is not)'
      - 'unsloth_compiled_cache/[\w.]{1,80},line\d+,in(?:(?!,line\d).){1,250}nameerror:name'
    causes:
      - says: The library imports that name only if an optional package, or a new enough torch, is
          there, and then uses it anyway.
        test: Find the name's import at the top of the failing file, and run that import by itself.
        fix: Install or upgrade what the import needs, or turn off the feature that uses it.
      - says: A patch rewrote the library's source, and was made for another release of it.
        for: [patching-library]
        test: Run once without the patching package, or with the versions that it pins.
        fix: Upgrade the patching package, and delete the code that it cached.
  unpack-count:
    broad: true
    called: a wrong number of values to unpack
    wordings:
      - "ValueError: too many values to unpack (expected 2)"
      - "ValueError: not enough values to unpack (expected 3, got 2)"
    patterns: ['typeerror:cannot unpack non-iterable(?!nonetype)']
    causes:
      - says: The function returns another number of values in the installed release than in the one
          for which the caller, or a patch of it, was written.
        source: https://github.com/huggingface/diffusers/issues/11732
        test: Read the `return` of the function that the failing line calls. Attention layers in
          transformers, and `unpad_input` in flash-attn, have both changed theirs.
        fix: Install the version that the caller was written for, or unpack what is returned now.
      - says: What the function returns depends on a mode or an option, or was changed, and this caller
          handles only one form.
        source: https://github.com/ChrisAllenMing/GPA-detection/issues/15
        unless: [shape-unpacked]
        test: Print the length of the result in training and in evaluation, and read every `return`.
        fix: Return the same values on every path, or return them by name.
      - says: A tensor has more or fewer dimensions than the code expects. A sample kept a batch
          dimension of its own, or a batch is packed, squeezed or flattened.
        for: [shape-unpacked]
        test: Print the tensor's shape on the failing line, and the shape of one sample of the dataset.
        fix: Remove the leading 1 that `return_tensors="pt"` gives each sample, or restore the missing
          dimension. Turn off packing if this layer expects padded rows.
      - says: The dataset or the collator gives another number of fields than the loop takes.
        needs: [batch-unpacked]
        test: Print the type and the length of `next(iter(loader))`.
        fix: Unpack the fields that the batch has. Index a dict by its keys.
  emptied-weight-shape:
    called: a weight with fewer dimensions than its layer gave it
    wordings: [Fan in and fan out can not be computed for tensor with fewer than 2 dimensions]
    patterns:
      - '(weight|param)(\.data)?\.(shape
        |size\(\))valueerror:not enough values to unpack\(expected\d,got1\)'
      - '(weight|param)(\.data)?\.(shape\[[12]\]|size\([12]\))(?:(?!,line\d|error:).){0,100}
        indexerror:(tuple index|dimension) out of range'
      - 'weight(\.data)?\[(?:(?!,line\d
        |error:).){0,100}indexerror:index\d+is out of bounds for dimension0with size0'
    causes:
      - says: ZeRO-3 or FSDP1 has replaced the weight by an empty or a flat piece, and this code reads it
          outside the layer's `forward`.
        test: Print the weight's `shape`, and its `ds_shape` if it has one.
        fix: Take the sizes from the layer or from `ds_shape`. To use the values, gather them with
          `deepspeed.zero.GatheredParameters` or FSDP's `summon_full_params`.
      - says: Code that is meant for matrices also reached a bias, a norm's weight or a packed weight.
        test: Print the name and the `ndim` of the weight that fails.
        fix: Apply it only to the layers that it is meant for.
  not-a-tensor:
    broad: true
    called: a tuple, a list or a number where a tensor was expected
    wordings:
      - "AttributeError: 'tuple' object has no attribute"
      - must be Tensor, not tuple
    patterns:
      - "attributeerror:(list|dict|str|int|float)object has no attribute(to(?!kenize)|cuda|size|shape\
        |dim|ndim|dtype|device|view|reshape|float|contiguous|detach|backward|item(?!s)|mean|logits|loss)"
      - 'attributeerror:\w{0,40}output\w{0,40}object has no attribute'
      - 'must be tensor,not(list|str|dict|int|float|numpy|\w{0,40}output)'
      - 'typeerror:tuple indices must be integers or slices,not(tuple|str)'
    causes:
      - says: A layer or a model returns a tuple or an output object where the caller expects a tensor,
          or the reverse. Libraries change this between releases.
        source: https://github.com/allanj/pytorch_neural_crf/issues/22
        test: Print the type of what the previous call returned. Unpacking a transformers output gives
          its keys, which are strings.
        fix: Take the tensor out, with `[0]`, `.logits` or `.last_hidden_state`. If a library or a patch
          does the call, install the version that it was written for.
      - says: A field of the batch was never made into a tensor, or the whole batch is treated as one.
        for: [python-container, in-dataset]
        test: Print the type of each field of `next(iter(loader))`.
        fix: Convert the field in the dataset or the collator, and move only tensors to the device.
      - says: The loss is a Python number. It started as 0 and nothing was added in this step, or it went
          through `.item()`, or a function's results were unpacked in the wrong order.
        needs: [python-number]
        test: Print the value on the failing line, and follow it back to the `return` or the sum that
          made it.
        fix: Keep the loss a tensor, and use `.item()` only for logging. If a batch has no targets, return
          `(output * 0).sum()`, so that backward still runs on every rank.
  unexpected-none:
    broad: true
    called: a None where a value was expected
    wordings:
      - "TypeError: 'NoneType' object is not subscriptable"
      - must be Tensor, not NoneType
    patterns:
      - attributeerror:nonetype object has no attribute
      - 'typeerror:nonetype object(is not iterable|is not callable|does not support|cannot be interpreted)'
      - 'typeerror:(cannot unpack non-iterable|(object|argument)of type|must be real number,not)nonetype'
      - 'typeerror:(unsupported operand type|[<>]=?not supported between).{0,50}?nonetype'
      - 'typeerror:expected tensor as element\d+in argument\d+,but got nonetype'
      - 'typeerror:unsupported format string passed to nonetype'
      - 'typeerror:(expected|invalid|\w{1,30}\(\)argument)(?:(?!error:).){0,140}?(not|got)(<class)?nonetype'
    causes:
      - says: An optional input or setting was left out, and this code path needs it. It may be a mask,
          labels, an image, a field of the config, or the mesh of a parallelism that is off.
        test: Find which name on the failing line is `None`, and follow it back to the batch or the
          option that should have set it.
        fix: Supply it. Skip the step that uses it only if that step is optional, which a mask seldom is.
          If a library reads what your model never has, try its previous or its next release.
      - says: The installed library no longer fills in a value, such as a mask, positions or a cache,
          that a patch or older model code still expects.
        for: [patching-library, downloaded-model-code]
        test: Run once with the versions that the failing code pins, or without the patch.
        fix: Keep those versions, or update the patch to pass or compute the value itself.
      - says: A function returned nothing on this path, or a value is created only in a step that has
          not run, as after a resume.
        source: https://github.com/NVIDIA/Megatron-LM/issues/3884
        test: Find where the value is assigned, and check that this line has run and that each branch
          returns something.
        fix: Add the missing `return`, or create or restore the value before its first use.
      - says: A fused loss never builds the logits, so `outputs.logits` is `None` for the trainer or the
          metric that reads it.
        source: https://github.com/linkedin/Liger-Kernel/issues/328
        needs: [logits-read]
        test: Run one step without the fused loss, such as with `use_liger_kernel=False`.
        fix: Use `outputs.loss` alone, or turn off only the fused head. That costs memory. For Liger, pass
          `fused_linear_cross_entropy=False`.
      - says: A rollout was aborted or failed, or the reward function returned nothing for it, so its
          reward is `None`.
        source: https://github.com/THUDM/slime/pull/2361
        needs: [reward-read]
        test: Print the status and the response of each sample whose reward is `None`.
        fix: Drop such samples or generate them again. A reward of 0 would punish the policy for the
          failure.
      - says: A frozen or unused weight has no gradient, and the code reads `.grad` of every weight.
        needs: [gradient-read]
        test: After backward, list the weights whose `grad` is `None`.
        fix: Skip those weights. If one of them should train, find why the loss does not depend on it.
      - says: The key-value cache is off, as it is under activation checkpointing, or is not of the form
          that this model code expects.
        needs: [cache-read]
        test: Print `use_cache` and the cache's type on the failing line.
        fix: Pass `use_cache=False` for training. To generate, call `model.eval()` first, with the
          transformers release that the model code was written for.
      - says: An optional package failed to import, and the library left `None` in place of its function.
        needs: [none-called]
        test: Find the function's import at the top of the failing file, and run that import by itself.
        fix: Install a build of that package for your torch and CUDA, or choose the path without it.
      - says: A sample lacks a field, or its file could not be read. `cv2.imread` returns `None` for a
          wrong path or a damaged image.
        needs: [in-dataset]
        test: With `num_workers=0`, loop over the dataset and print the index and path that fail.
        fix: Mend the path, or filter out such samples before training.
  variable-never-set:
    broad: true
    called: a variable that no branch has set
    wordings: ["UnboundLocalError: cannot access local variable"]
    patterns: ['unboundlocalerror:local variable\w{1,60}referenced before']
    causes:
      - says: The variable is set only in some branches, and your option, model type or batch takes none
          of them.
        source: https://github.com/KaiyangZhou/pytorch-vsumm-reinforce/issues/11
        test: Find each line that assigns it, and print the values in the conditions above them.
        fix: Use a value that the code handles, or set the variable in the branch that your run takes.
      - says: The variable is set in a loop that never ran, since the loader is empty or a resumed run has
          no steps left.
        source: https://github.com/ultralytics/yolov3/issues/1281
        test: Print `len(loader)`, and the step at which the run starts.
        fix: Correct the data's path, or use a batch that is smaller than the dataset. After a resume,
          raise the number of steps.
  endless-recursion:
    broad: true
    wordings: ["RecursionError: maximum recursion depth exceeded"]
    causes:
      - says: A patched `forward` calls itself, or the model is wrapped or patched again at every step or
          epoch, until the layers of wrappers are too deep.
        source: https://github.com/neelsjain/NEFTune/issues/5
        test: Read the frames that repeat, and count how often the patch or `accelerator.prepare` runs.
        fix: Wrap once, outside the loop. In a patch, save the original `forward` first and call that.
      - says: A wrapper's `__getattr__` looks for its inner object, which is not set yet, as during a copy
          or unpickling.
        for: [getattr-loop]
        test: See whether the frame that repeats is a `__getattr__`, and which attribute it reads.
        fix: Raise `AttributeError` there when the name is that of the inner object.
