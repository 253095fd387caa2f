# Trainers, adapters and tokenizers

subject: Data and trainers

signs:
  fewer-image-tokens:
    says: fewer image tokens than features, but some
    numbers: ['tokens:(?P<tokens>\d+),features:?(?P<features>\d+)']
    when: ['tokens < features and tokens > 0']
  more-image-tokens:
    says: more image tokens than features
    numbers: ['tokens:(?P<tokens>\d+),features:?(?P<features>\d+)']
    when: ['tokens > features']
  no-image-tokens:
    says: no image token at all
    near: ['tokens:0,features', got 0 image tokens, 'images in the text\[0\]']
  placeholders-counted:
    says: a count of placeholders in the text, before it is tokenized
    near: [number of images in the text]
  labels-received:
    says: a batch that has labels
    near: ['inputs it received are[\w,]{0,200}labels']
  roles-refused:
    says: a template that refused the order of the roles
    near: ['templateerror:(conversation roles|system role)']

errors:
  no-loss-returned:
    wordings: ['The model did not return a loss from the inputs, only the following keys']
    causes:
      - says: The batch has no `labels`. The dataset lacks them, or `Trainer` dropped a column with
          another name.
        against: [labels-received]
        test: The message lists the inputs that the model received. Look for `labels` there.
        fix: Name the targets `labels`. For a language model, `DataCollatorForLanguageModeling` with
          `mlm=False` makes them.
      - says: The model has no head, or its `forward` does not compute a loss.
        test: Print the model's class. `AutoModel` loads one without a head.
        fix: Load the class for your task, such as `AutoModelForCausalLM`, or override `compute_loss`.
  columns-dropped:
    wordings:
      - No columns in the dataset match the model's forward method signature
      - The batch received was empty, your model won't be able to train on it
      - You should supply an encoding or a list of encodings to this method
      - "IndexError: Invalid key: 16 is out of bounds for size 0"
    causes:
      - says: "`Trainer` drops each column that is not an argument of the model's `forward`. A wrapper
          hides those arguments, or the collator needs the raw columns."
        test: Run once with `remove_unused_columns=False`.
        fix: Keep that option, and let the collator return only what the model takes.
      - says: The dataset was never tokenized, or a filter left it empty.
        test: Print the dataset that the trainer gets. It should have rows, and a column `input_ids`.
        fix: Pass the result of `dataset.map(...)`, which does not change the dataset in place, and
          loosen any filter on length.
  no-model-input:
    called: a model that got no input, or two
    wordings: [You must specify exactly one of input_ids or inputs_embeds]
    patterns: ['valueerror:you(have to|cannot)specify(either|both)(decoder_)?input_ids']
    causes:
      - says: The batch lacks the tokens, or an encoder-decoder got neither `labels` nor
          `decoder_input_ids`.
        test: Print the keys that reach the model's `forward`.
        fix: Pass the missing field. If `Trainer` dropped it, set `remove_unused_columns=False`.
      - says: A wrapper, such as a prompt adapter or a multimodal model, passes embeddings as well as ids.
        test: Print which of `input_ids` and `inputs_embeds` is `None` in the last frame.
        fix: Pass `input_ids=None` with the embeddings, and check that peft's `task_type` fits the model.
  adapter-targets:
    called: adapter targets that match no layer
    wordings:
      - Target modules ... not found in the base model
      - Please specify `target_modules`
      - No modules were targeted for adaptation
    patterns: ['not found in the base model\.please check the target']
    causes:
      - says: The names in `target_modules` are those of another architecture, or peft has no default
          for this one.
        test: Print the names in `model.named_modules()`, and look for your targets at their ends.
        fix: List this model's own names, or pass `target_modules="all-linear"`. A single string is read
          as a pattern for the whole name, so put plain names in a list.
      - says: The model already has adapters, or is wrapped otherwise than when the adapter was saved.
        test: Print the model just before the call, and look for `lora_A` or an extra level of names.
        fix: Add adapters once, to the plain model, with either `get_peft_model` or the trainer's
          `peft_config`.
  adapter-target-type:
    wordings: ['is not supported. Currently, only ... torch.nn.Linear']
    causes:
      - says: A name in `target_modules` matches a whole block, or a custom or quantized layer, which
          peft cannot adapt.
        test: The message prints the module that matched. See whether it has linear layers inside.
        fix: Name those inner layers, or leave the module out with `exclude_modules`. A new kind of
          quantized layer may need a newer peft.
  quantized-training:
    wordings:
      - You cannot perform fine-tuning on purely quantized models
      - The model you are trying to fine-tune is quantized with
    causes:
      - says: Quantized weights cannot be trained, and the model has no adapters, or is in a format made
          only for inference.
        test: Print `model.config.quantization_config`, and the class of the model that the trainer gets.
        fix: Add adapters with `get_peft_model`, and pass its result to the trainer. To train every
          weight, load a checkpoint that is not quantized.
  quantized-cast:
    called: a quantized model that was cast or moved
    wordings:
      - You cannot cast a bitsandbytes model in a new `dtype`
      - is not supported for quantized model. Please use the model as it is
    patterns: ['valueerror:(\.to|calling cuda\(\))is not supported for[48]-bit']
    causes:
      - says: The script, or a library that is out of step with transformers, casts or moves a model
          that was loaded quantized.
        test: Find the `.to`, `.half` or `.cuda` in the traceback, and see whose code calls it.
        fix: Remove the call, and give the dtype and `device_map` to `from_pretrained`. If accelerate
          makes it, upgrade transformers, accelerate and bitsandbytes together.
  no-pad-token:
    wordings:
      - Asking to pad but the tokenizer does not have a padding token
      - Cannot handle batch sizes > 1 if no padding token is defined
    causes:
      - says: The tokenizer, or the model's config, has no padding token, as with most base language
          models.
        test: Print `tokenizer.pad_token_id` and `model.config.pad_token_id`.
        fix: Set `tokenizer.pad_token` to an unused special token, and copy its id to
          `model.config.pad_token_id`. The end token works too, but a collator that masks padding by its
          id then never trains the model to stop.
  padding-side:
    wordings: [You are attempting to perform batched generation with padding_side='right']
    causes:
      - says: With the key-value cache on, the model takes a right-padded training or evaluation batch
          for generation, which FlashAttention needs padded on the left.
        test: Print `model.config.use_cache` and `tokenizer.padding_side`.
        fix: Set `model.config.use_cache = False`. Where you really generate, pad on the left.
  chat-template:
    called: a chat template that refused a conversation
    wordings: [Cannot use chat template functions because tokenizer.chat_template is not set]
    patterns: ['jinja2\.exceptions\.(template|undefined)error:']
    causes:
      - says: The tokenizer has no chat template, as with most base models, or has one for another format
          of messages.
        unless: [roles-refused]
        test: Print `tokenizer.chat_template`, and call `apply_chat_template` on one sample.
        fix: Copy the template from the model's instruction-tuned version, and give each message a `role`
          and a `content`. If the template's special tokens are new to this model, train their embeddings.
      - says: A conversation has a role, or an order of roles, that this model's template does not allow.
        needs: [roles-refused]
        test: Print the roles of the sample that fails.
        fix: Merge the system message into the first user message, and join turns of the same role.
  image-tokens:
    wordings:
      - Image features and image tokens do not match
      - Video features and video tokens do not match
      - token count between text and `input_ids`
      - Number of images does not match number of special image tokens
      - The input provided to the model are wrong. The number of
      - The number of images in the text ... should be the same
    causes:
      - says: Truncation to the maximum length cut off image tokens, while the images stayed whole.
        source: https://github.com/huggingface/trl/pull/5927
        for: [fewer-image-tokens, no-image-tokens]
        unless: [more-image-tokens, placeholders-counted]
        test: See whether the failing sample's length equals your maximum length.
        fix: Raise the maximum length or turn truncation off, or lower the images' resolution.
      - says: The text and the images were prepared differently. A placeholder is missing or extra, or
          the template, the processor or the resizing is not this model's.
        for: [no-image-tokens]
        test: For one sample, count the placeholders and the images. Then compare your batch with what
          the model's own processor makes of it.
        fix: Give each image one placeholder, and pass the text and the images through the processor in
          one call.
      - says: In a rollout, the model generated an image token of its own, which has no image.
        source: https://github.com/StarsfieldAI/R1-V/issues/91
        needs: [more-image-tokens]
        test: Look for the image token's id in the responses. The excess is usually one or two tokens.
        fix: Forbid that token when sampling. Replacing it afterwards trains on a token that was not
          sampled.
  prompt-too-long:
    called: a prompt that is too long for the rollout engine
    wordings: ['ValueError: The decoder prompt ... is longer than the maximum model length']
    patterns: ['valueerror:prompt length of\d+is longer than the maximum model length']
    causes:
      - says: A prompt, with its images or its earlier turns, is longer than the rollout engine allows.
        test: Tokenize the prompts with their template and images, and print the longest.
        fix: Filter out long prompts, or raise `max_model_len` to the longest prompt plus the response.
  generations-per-batch:
    called: a batch that does not hold whole groups of generations
    wordings: [must be evenly divisible by the number of generations per prompt]
    patterns: ['valueerror:.{0,80}must be divisible by(num_generations|the number of generations)']
    causes:
      - says: GRPO compares the generations of one prompt, so a batch must hold a whole number of groups.
        test: Divide the batch size in the message by `num_generations`.
        fix: Choose a `num_generations` that divides it. Count only the GPUs that train.
  metric-missing:
    broad: true
    called: a monitored metric that was never logged
    wordings:
      - training argument is set to ... which is not found in the evaluation metrics
      - "RuntimeError: Early stopping conditioned on metric"
    patterns:
      - 'keyerror:eval_(?!data|strategy|step|batch|interval|freq|config|file|path|mode|split|only)[a-z]'
      - 'misconfigurationexception:(reducelronplateau conditioned on|modelcheckpoint\(monitor=)'
    causes:
      - says: The metric that picks the best model has another name than the one that is logged, or
          evaluation has not run yet.
        test: Run one evaluation, and print the names of its metrics.
        fix: Monitor one of those names, and evaluate at least as often as you save.
      - says: "`Trainer` found no labels in evaluation, as with a wrapped model, so it computed no loss
          and no metric."
        test: Print `trainer.label_names`, and see whether evaluation reports only its speed.
        fix: Pass `label_names=["labels"]` in `TrainingArguments`.
  fabric-backward-bypassed:
    wordings: ['requires you to call `fabric.backward(loss)`']
    causes:
      - says: The model was set up by Fabric, and your loop or a helper, such as a counter of FLOPs, calls
          `loss.backward()` itself.
        source: https://github.com/whittle-org/whittle/issues/297
        test: Find the frame that calls `backward`, and print the type of the model that it was given.
        fix: Call `fabric.backward(loss)`. Give a helper that you cannot change a model that Fabric has
          not set up.
  evaluation-settings:
    wordings:
      - evaluation requires an eval_dataset
      - but you didn't pass an `eval_dataset` to `Trainer`
      - load_best_model_at_end requires the
    causes:
      - says: The options ask for evaluation, but there is no evaluation set, or it is not run at the
          steps that are saved.
        test: Print `eval_strategy`, `save_strategy`, `eval_steps` and `save_steps`.
        fix: Pass an `eval_dataset`, use one strategy for both, and make `save_steps` a multiple of
          `eval_steps`. Or turn off evaluation and `load_best_model_at_end`.
  decode-ignored-label:
    wordings:
      - "OverflowError: out of range integral type conversion attempted"
      - "OverflowError: number too small to fit in target type"
    causes:
      - says: The tokenizer was asked to decode -100, with which labels and gathered predictions are
          padded.
        test: Print the smallest id just before `decode` or `batch_decode`.
        fix: Replace -100 with `tokenizer.pad_token_id` first, in the predictions as well as the labels.
  checkpointing-unsupported:
    called: a model that does not support activation checkpointing
    wordings: ['ValueError: ... does not support activation checkpointing']
    patterns: ['valueerror:\w{1,80}does not support gradient checkpointing']
    causes:
      - says: This model's class, or the wrapper around it, does not declare support for checkpointing.
        test: Print `model.supports_gradient_checkpointing`.
        fix: Turn the option off in the trainer, and enable it on the inner language model, or wrap the
          blocks in `torch.utils.checkpoint.checkpoint` yourself.
  unsloth-logits:
    wordings: ["Unsloth: Logits are empty from 2024.11 onwards"]
    causes:
      - says: Unsloth's fused loss never builds the logits, and the trainer or a metric reads them.
        test: See whether the last frames are in `compute_loss` or an evaluation, and read `logits`.
        fix: Set `UNSLOTH_RETURN_LOGITS=1` before training, which costs memory. If trl itself reads
          them, install the trl release that your Unsloth asks for.
  patch-failed:
    wordings: ["Unsloth: Please file a bug report! Error patching"]
    causes:
      - says: Unsloth rewrites the source of trl's trainers, and the installed trl is newer than it knows.
        source: https://github.com/unslothai/unsloth/issues/1700
        test: Compare the release dates of the installed `unsloth` and `trl`.
        fix: Upgrade `unsloth` and `unsloth_zoo` together, or go back to an earlier trl.
  lightning-scheduler:
    wordings: [doesn't follow PyTorch's LRScheduler API]
    causes:
      - says: Lightning is older than torch. Releases before 1.9 do not recognize torch 2's schedulers.
        source: https://github.com/Lightning-AI/pytorch-lightning/issues/15912
        test: Print the versions of torch and Lightning, and compare them with the script's requirements.
        fix: For a script written for Lightning 1, install 1.9.5, or the torch that the script pins.
      - says: The scheduler is not a subclass of torch's, as with timm's, so Lightning cannot step it.
        test: Check `isinstance(scheduler, torch.optim.lr_scheduler.LRScheduler)`.
        fix: Override `lr_scheduler_step` in your module, and step the scheduler there.
  quantized-offloaded:
    wordings: [Some modules are dispatched on the CPU or the disk]
    causes:
      - says: The quantized model does not fit in the GPU's free memory, so `device_map` sent a part of it
          to the CPU.
        test: Run `nvidia-smi` before loading, and compare the free memory with the model's size.
        fix: Free the GPU, or load a smaller model. In a notebook, restart the kernel.
  accelerator-state:
    wordings:
      - This happens if `AcceleratorState._reset_state()` was called
      - AcceleratorState has already been initialized and cannot be changed
    causes:
      - says: accelerate keeps one state for the whole process, and a second `Accelerator` or
          `TrainingArguments` reset it or asked for other settings.
        test: Look for a second one, or for a notebook cell that ran twice.
        fix: Restart the process, and create the arguments once, before the trainer that uses them.
