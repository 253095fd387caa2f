# Two tensors whose shapes disagree. The signs are in shape-signs.yml.

subject: Shapes and indices

errors:
  shape-mismatch:
    called: two sizes that do not match
    wordings:
      - The size of tensor a (...) must match the size of tensor b (...) at non-singleton dimension
      - The expanded size of the tensor (...) must match the existing size
      - Attention mask should be of size
      - Attempting to broadcast a dimension of length
      - output with shape ... doesn't match the broadcast shape
      - The shape of the mask ... does not match the shape of the indexed tensor
      - value tensor of shape ... cannot be broadcast to indexing result of shape
      - does not broadcast with previously seen size
      - Size does not match at dimension ... expected index
    patterns: ['the size of tensor a\(\d+\)must match', 'operands do not broadcast with remapped shapes',
      'error:attention weights should be of size', 'indexing tensors could not be broadcast together']
    causes:
      - &empty
        says: One tensor is empty. A mask selected nothing, a sample or an expert has no tokens, or a
          sequence is too short to give every rank a part.
        needs: [size-zero]
        for: [at-token-loss, packed-batch, split-sequence, experts]
        test: Print the length of each sample in the failing batch, how many elements each mask keeps,
          and how many tokens each rank and expert gets.
        fix: Filter out such samples, or pad them to a minimum length. Where a rank can get no tokens,
          let it go on with an empty tensor, so that it still joins every collective.
      - &emptied-weight
        says: ZeRO-3 or FSDP keeps a weight empty outside its module's forward, and this code read it
          there, as a merge of adapters, a moving average or a fused loss does.
        source: https://github.com/hiyouga/LlamaFactory/issues/513
        needs: [size-zero]
        for: [fsdp, at-lora-merge]
        test: Print the shape of each weight on the failing line. A shape of `[0]` is an emptied weight.
          The same run with ZeRO-2 should pass.
        fix: Read it inside `deepspeed.zero.GatheredParameters(weights)` or
          `FSDP.summon_full_params(model)`, on every rank. Merge adapters in a separate script, with no
          sharding.
      - says: A loss or a scale has a dimension, often of size 1, and is added or copied in place to a
          tensor that has none.
        source: https://github.com/huggingface/transformers/pull/33651
        needs: [scalar-output]
        test: Print the shape of the loss, and of the count that divides it. Both should be empty.
        fix: Reduce it to one number, with `.mean()` for a loss or `.sum()` for a count.
      - says: An image is grey, and is normalised with the three means of a colour image.
        needs: [grey-output]
        test: Print the shape of each image as it is loaded.
        fix: Call `image.convert("RGB")` as you load it, or normalise with one mean and one deviation.
      - says: The optimizer's state belongs to other weights. It was saved or built before the weights
          changed in shape, order or number.
        needs: [optimizer]
        test: Compare each parameter's shape with that of `exp_avg` in its entry of `optimizer.state`.
        fix: Build the optimizer last, with the same parameters in the same order as when it was saved.
          If the model has changed, load only the weights, and warm the fresh optimizer up again.
      - &cache-doubled
        chapter: recompute-side-effects
        section: A key-value cache
        says: A key-value cache is on during training. Activation checkpointing runs the layer again, and
          the same keys are appended twice.
        needs: [recomputing]
        for: [size-doubled]
        test: See whether the length of the keys is twice that of the batch. Run once without
          checkpointing.
        fix: Pass `use_cache=False` to the model, or set `model.config.use_cache = False`.
      - says: Two models, or a model and its tokenizer, have vocabularies of slightly different sizes.
          Models of one family often pad theirs differently.
        source: https://github.com/meta-pytorch/torchtune/issues/2119
        needs: [vocabulary-sizes]
        test: Compare the two numbers with `len(tokenizer)` and each model's `config.vocab_size`.
        fix: If the extra rows are only padding, cut both sets of logits to the smaller size. If the two
          tokenizers give a word different ids, no resizing helps, so use models that share a tokenizer.
      - says: The input is longer than the model's table of positions, or the image has another size
          than the table was made for.
        needs: [at-position-table]
        unless: [at-rotary]
        test: See whether either number is the model's limit, such as 77 or 512 tokens, or the
          patches of the image size that it was trained on.
        fix: Tokenize with `truncation=True` and `max_length` at that limit, which drops the rest of the
          text. Resize images to the model's size, or interpolate the table.
      - &position-rows
        says: The position ids have another layout than this model expects. Vision-language models take 3
          or 4 rows of them ahead of the batch, and the number changes between versions.
        source: https://github.com/verl-project/verl/pull/5689
        needs: [three-axis-positions]
        for: [at-rotary]
        test: Print `position_ids.shape` as it enters the model. If only some batches fail, see whether
          their samples are equally long, which can make a nested tensor ragged in the wrong dimension.
        fix: Use the version of transformers that your trainer pins. Join the samples' positions along
          the token dimension yourself, with `torch.cat`.
      - says: There are fewer key-value heads than query heads, and this attention code does not repeat
          them.
        source: https://github.com/ModelTC/LightX2V/pull/1472
        needs: [head-counts]
        for: [at-attention]
        unless: [at-token-loss, diffusion-model]
        test: See whether the numbers are `num_attention_heads` and `num_key_value_heads`.
        fix: Pass `enable_gqa=True` to `scaled_dot_product_attention`, or repeat the key and value heads
          with `repeat_interleave`. Plain `repeat` pairs the wrong heads.
      - says: Logits are shifted by one token to predict the next, but the labels or a mask are not, or
          are shifted twice.
        needs: [size-off-by-one]
        for: [at-token-loss]
        unless: [rounded-sizes]
        test: Follow both tensors back, and count the `[:, :-1]` and `[:, 1:]` slices on each.
        fix: Pair `logits[:, :-1]` with `labels[:, 1:]` and `mask[:, 1:]`, and shift in one place only.
      - &rounded-image
        says: The image's height or width is not a multiple of the network's total stride. Downsampling
          rounds it, so an upsampled map no longer fits its skip connection or its target.
        needs: [rounded-sizes]
        unless: [at-attention, at-rotary, at-cache, at-token-loss, in-language-model]
        test: Run one batch whose height and width are multiples of 64.
        fix: Resize or pad the inputs to such a multiple, or upsample with `size=skip.shape[2:]`.
      - &image-placeholders
        says: The text has another number of image placeholders than the images have features. Truncation
          cut some off, a sample has more or fewer image tags than images, or the ids and their masks
          were padded differently.
        source: https://github.com/QwenLM/Qwen3-VL/issues/556
        needs: [at-image-features]
        test: For the failing sample, count the image tokens in `input_ids`, and compare its length with
          the maximum length.
        fix: Raise the maximum length or shrink the images. Give each image one tag, and use the model's
          own processor. Pad the ids, masks and token types on the same side.
      - says: The rotary tables do not cover the same positions or width as the query. The position ids
          were made for another length, the code assumes another head size, or an earlier `output[0]`
          dropped the batch dimension.
        source: https://github.com/jzhang38/EasyContext/issues/31
        needs: [at-rotary]
        test: Print the shapes of the query, `cos` and `position_ids`. A mismatch in the last dimension
          is the head size; one before it is the length.
        fix: Make the position ids from the batch as it enters the model, after padding, packing or
          splitting. Take `head_dim` and any partial rotary factor from the config.
      - &local-and-global
        says: One tensor is this rank's part under tensor, sequence or context parallelism, and the
          other, such as a mask, the labels or a buffer, has the full size.
        source: https://github.com/modelscope/mcore-bridge/issues/178
        needs: [split-sequence]
        for: [size-multiple]
        test: See whether the ratio of the sizes is one of your parallel degrees. Run once with that
          degree at 1.
        fix: Split or gather both tensors in the same way, and size buffers from the local shape. If the
          model does not support that parallelism, turn it off.
      - &packed-and-padded
        says: The batch is packed into one row without padding, but this code expects padded rows, or
          pads the packed lengths differently.
        source: https://github.com/NVIDIA-NeMo/RL/pull/2182
        needs: [packed-batch, one-long-row]
        test: See whether one size is the batch's total of tokens. Run once with packing off (`packing`,
          `padding_free` or `use_remove_padding`).
        fix: Pack the labels, masks and positions together with the tokens, with the same padding, and
          pass the lengths down to this layer. Until then, leave packing off.
      - &jagged
        says: A nested tensor is ragged in the wrong dimension. When all samples are equally long, or
          there is only one, `as_nested_tensor` cannot tell which dimension is the tokens.
        source: https://github.com/verl-project/verl/issues/7899
        needs: [nested-tensor]
        test: Print the samples' lengths in the failing batch, and the shape of the tensor's `values()`.
        fix: Build it with `torch.nested.nested_tensor_from_jagged` and an explicit `jagged_dim`, or
          upgrade the trainer.
      - says: The attention mask was made for another length than the keys have. A cache, a prefix or
          image tokens were added after it, or it has the layout of another attention backend or
          version.
        needs: [at-attention]
        unless: [at-rotary]
        test: Print the shapes of the mask and the keys at the call. Run once with `use_cache=False`, and
          once with `attn_implementation="eager"`.
        fix: Extend the mask wherever the sequence is extended. If the model's code is patched or remote,
          use the version of transformers that it was written for.
      - &perhaps-local
        <<: *local-and-global
        # A library's presence is weak evidence, so this comes after the causes with better.
        needs: [splitting-trainer]
        unless: [split-sequence, size-not-multiple, size-zero]
      - &fixed-stage
        says: The pipeline's buffers keep one shape, from the config or the first microbatch, and this
          microbatch has another.
        needs: [in-pipeline]
        unless: [size-zero]
        test: Pad every microbatch to one length and one batch size. This cause then goes away.
        fix: Keep that padding, or let the stages exchange shapes, as Megatron's `variable_seq_lengths`
          does.
      - &other-version
        says: Patched or remote model code was written for another version of transformers, or another
          variant of the model, whose masks, caches or outputs have other shapes.
        needs: [in-patched-model]
        test: Run one step with the stock model, without the patch or `trust_remote_code`.
        fix: Install the version of transformers that this code pins, or upgrade the code.
      - says: Logits, labels and masks have different lengths. One alone was padded, truncated, shifted,
          packed or split between ranks, or the model added tokens, as prompt tuning and images do.
        source: https://github.com/huggingface/trl/issues/3812
        for: [at-token-loss]
        against: [batch-sized, diffusion-model]
        test: Print each one's shape for the failing batch. See whether the difference is your number of
          virtual or image tokens, or whether one size is a maximum length that you set. Run once
          without packing and sequence parallelism.
        fix: Pad, truncate, pack and split all per-token tensors together. Where the model adds tokens,
          pad the labels with -100 and extend the masks to match.
      - &other-batch
        says: The two tensors hold different numbers of samples. The last batch is short and the code
          assumes a full one, or only one tensor was repeated, chunked or split between GPUs.
        source: https://github.com/huggingface/diffusers/pull/13441
        for: [batch-sized, replicated]
        test: Compare both numbers with the batch size. See whether it fails only at the end of an epoch,
          or only with a batch above 1.
        fix: Take the batch size from the tensor, or pass `drop_last=True`. Repeat or chunk every
          per-sample tensor in the same way.
      - &other-config
        says: A size in the config, such as the classes, channels, hidden size or resolution, is not
          that of the data or of the loaded weights.
        test: Search the config and the checkpoint's own config for each number in the message, and for
          its factors.
        fix: Use the config that came with the weights, and change the sizes that depend on your data
          everywhere that they appear.
      - says: One tensor lacks a dimension or has two swapped, so broadcasting lines up the wrong ones. A
          batch of one hides this.
        test: Print both shapes, and compare them from the right. Run once with a batch of one.
        fix: Add the missing dimension, as in `weight[:, None]`, or `permute` one tensor into the other's
          order.
  matmul-shapes:
    called: matrices that cannot be multiplied
    wordings:
      - mat1 and mat2 shapes cannot be multiplied
      - Expected size for first two dimensions of batch2 tensor to be
    patterns: ['input and weight\.t shapes cannot be multiplied', 'size mismatch,m1:\[\d',
      'mat1 dim1 must match mat2 dim0', 'a and b must have same reduction dim']
    causes:
      - says: A 4-bit weight is stored packed, as one long column. It was multiplied as if it were a
          plain matrix, or it lost the `quant_state` that unpacks it.
        source: https://github.com/MNoorFawi/curlora/issues/5
        needs: [packed-weight]
        test: Print the weight's type, shape and `quant_state`. See whether the code reads `.weight`
          itself, or whether FSDP, a reload or a copy replaced the parameter.
        fix: Call the layer, unpack with `bitsandbytes.functional.dequantize_4bit`, or leave that layer
          unquantized with `llm_int8_skip_modules`. Under FSDP, set `bnb_4bit_quant_storage` to the
          model's dtype.
      - *emptied-weight
      - *local-and-global
      - *perhaps-local
      - says: The layer was built for another width than it receives. The config does not fit the
          weights, or an encoder, adapter or head comes from a model of another size.
        test: The two inner numbers are the input's width and the layer's `in_features`. Find each in the
          configs of the parts that you joined.
        fix: Use parts made for the same base model, or set the layer's input size to the width that it
          really gets.
      - says: A linear layer follows a flatten, so its size fits only one image size or sequence length.
        unless: [packed-weight]
        test: Print the shape before the flatten, and run one input of the size that the model was made
          for.
        fix: Resize the inputs, put `nn.AdaptiveAvgPool2d` before the flatten, or change `in_features`.
      - says: The features are not in the last dimension, which is the one that a linear layer reads. The
          input has its channels first, or a weight is stored transposed.
        unless: [packed-weight]
        test: Print the input's full shape, and see whether the layer's width is in another dimension.
        fix: Move the features last with `permute` or `transpose`. If an adapter wraps a convolution,
          give it a convolutional adapter.
  invalid-view:
    called: a reshape to the wrong number of elements
    wordings:
      - is invalid for input of size
      - don't multiply up to the size of dim
    patterns: ['shape mismatch,cant divide axis of length\d', 'error:shape mismatch,\d+!=\d']
    causes:
      - *empty
      - *emptied-weight
      - says: The logits are reshaped by a vocabulary size that is not the width of the head. The
          embedding was resized or padded, or the head is split between ranks.
        source: https://github.com/him4318/Transformer-ocr/issues/5
        needs: [at-vocabulary-view]
        test: Compare `logits.shape[-1]` with `config.vocab_size`, and with that of any nested text
          config.
        fix: Reshape with `logits.size(-1)`, and update the config when you resize the embedding.
      - *cache-doubled
      - *packed-and-padded
      - *local-and-global
      - *image-placeholders
      - says: The batch is reshaped into groups, such as the answers to one prompt or the frames of one
          clip, and does not hold a whole number of them. It was set so, shrunk, or split between GPUs.
        source: https://github.com/huggingface/trl/issues/3842
        needs: [grouping-view]
        unless: [at-attention, at-rotary]
        test: Compare the tensor's first dimension with the number after the -1. Look for a short last
          batch, and for `auto_find_batch_size`.
        fix: Make the batch a multiple of the group's size, and pass `drop_last=True`.
      - says: A flatten such as `view(-1, 400)` has a fixed width, which fits only one image size or one
          model.
        needs: [flattening-view]
        unless: [at-attention, at-token-loss, at-vocabulary-view]
        test: Print the shape before the flatten, and multiply its sizes after the first.
        fix: Write `x.flatten(1)`, and give the next layer that width, or resize the inputs.
      - says: The reshape uses a size from the config, or a formula, that is wrong for these weights.
          Often it takes `hidden_size // num_heads` for the head size, or query heads for key-value
          heads.
        source: https://github.com/pytorch/torchtitan/pull/3570
        for: [at-attention]
        test: Divide the input's size by the product of the shape, and look for that ratio between two
          sizes in the config.
        fix: Read `head_dim`, `num_key_value_heads` and the other sizes from the checkpoint's own config,
          or from the weight's shape.
      - *perhaps-local
      - *fixed-stage
      - *other-version
      - says: The reshape assumes a batch size or a length that this batch does not have. The last batch
          is short, or the batch was packed, repeated or split between GPUs.
        source: https://github.com/hpcaitech/Open-Sora/issues/439
        for: [replicated]
        test: Print the tensor's shape before the reshape. See whether it fails only at the end of an
          epoch.
        fix: Take the batch size and the length from the tensor itself, or pass `drop_last=True`.
      - says: The image size, the number of frames or the length is not a multiple of the patch, window
          or chunk size.
        test: Divide each of the input's sizes by the patch or window size, and look for a remainder.
        fix: Resize, crop or pad the input to a multiple of it.
  cat-shapes:
    called: tensors that cannot be joined
    wordings:
      - Sizes of tensors must match except in dimension
    patterns: ['input tensor at index\d+has invalid shape']
    causes:
      - *empty
      - *emptied-weight
      - says: With an iterable dataset, accelerate loads every rank's batch in one process and joins
          them. That fails if each is padded to its own length.
        source: https://github.com/huggingface/transformers/issues/35308
        needs: [dispatching-batches]
        test: Run on one GPU, or pad every batch to one length.
        fix: 'Pass `accelerator_config={"dispatch_batches": False}` in `TrainingArguments`. Each rank then
          reads the whole stream and keeps its share, so shuffle it with one seed on all of them.'
      - says: The trainer joins every output of the model across evaluation batches, and one of them,
          such as a cache or an attention map, changes shape.
        needs: [gathering-logits]
        test: Print the keys and shapes of the model's output for two evaluation batches.
        fix: Set `use_cache=False`, and return only the logits from `preprocess_logits_for_metrics`.
      - says: A cache or a tuned prefix was made with another head size, number of heads or batch size
          than the new keys have. The config may name them differently.
        source: https://github.com/huggingface/peft/pull/2883
        needs: [at-cache]
        test: Print the shapes of the cached and the new keys. Compare them with `head_dim` and
          `num_key_value_heads`.
        fix: Size the prefix from those two fields, or upgrade peft. If you use no prefix, pass
          `use_cache=False`.
      - *rounded-image
      - *packed-and-padded
      - *local-and-global
      - *perhaps-local
      - *other-version
      - says: Batches or samples were each padded to their own length, and are now joined, as chosen and
          rejected answers or the outputs of microbatches are.
        against: [diffusion-model]
        test: Print the shape of every tensor in the list. The sizes that differ will change from batch
          to batch.
        fix: Pad them all to the longest before you join them, with 0 in masks and -100 in labels.
      - <<: *other-batch
        for: [diffusion-model, replicated]
      - *other-config
  split-sizes:
    wordings:
      - split_with_sizes expects split_sizes to sum exactly to
    causes:
      - *jagged
      - *image-placeholders
      - says: The lengths of the packed sequences do not describe this tensor. It was padded, or split
          between ranks, after they were counted, or it still has a batch dimension of 1.
        for: [packed-batch, one-long-row, split-sequence]
        test: Compare the sum of the sizes with the tensor's shape. A ratio of 2, 4 or 8 points to a
          parallel degree, and a small gap to padding.
        fix: Count the lengths after padding, divide them as the tensor was divided, and split along the
          token dimension.
      - <<: *other-config
        says: The sizes come from the config, such as heads, experts or points for each sample, and the
          weights or the data were made with other ones.
      - says: The sizes were counted for the whole batch, but this rank or replica holds only a part of
          it.
        for: [replicated]
        test: Run on one GPU.
        fix: Count the sizes from the part that the rank holds. Use DDP in place of `nn.DataParallel`,
          which splits tensors but not lists.
  nested-shapes:
    called: a nested tensor that an op cannot take
    wordings:
      - cannot call binary pointwise function ... with inputs of shapes
    patterns: ['nestedtensorimpl doesnt support sizes', 'in no_padding_2_padding.{0,120}assertionerror']
    causes:
      - says: One path returns padded rows and the next expects a packed (jagged) batch, or the reverse.
          Often a fused or patched path skips the conversion.
        source: https://github.com/verl-project/verl/pull/6846
        test: Print `is_nested` and the shape of each tensor. Run once with the fused path off, or with
          the other setting for packing.
        fix: Convert to one layout before the two meet, or keep the combination of options that passes.
      - says: Two jagged tensors were built from separate offsets, so PyTorch takes their lengths for
          different even when they are equal.
        test: Print both shapes. Different names, such as `j1` and `j2`, show it.
        fix: Build both with `torch.nested.nested_tensor_from_jagged` from the very same `offsets`
          tensor.
  sizes-disagree:
    broad: true
    called: a check that found two shapes, lengths or counts to differ
    # These causes would mislead after those errors' own.
    yields_to: [ragged-batch, deepspeed-batch-sum, state-sizes, sharded-weight, ranks-disagree]
    wordings:
      - Found input variables with inconsistent numbers of samples
      - Predictions and targets are expected to have the same shape
      - operands could not be broadcast together with shapes
      - could not broadcast input array from shape
    # Each reads only the start of an exception's message, or the `assert` just above it.
    patterns:
      - '(value|assertion|runtime)error:((?!error:|traceback).){0,100}?
        (shape|length|size(?<!world_size)(?<!worldsize)(?<!parallel_size)(?<!parallelsize)(?<!filesize)
        (?<!total_size)|number of(?!gpu|device|proc|rank|node|worker)|count(?!er))((?!error:|traceback).){0,60}?
        (mismatch|(not|nt|must|should)(match|equal)|(must|should)be(the same|equal)|differs? ?(from|between|:))'
      - '(value|assertion|runtime)error:((?!error:|traceback).){0,100}?
        (same|equal|inconsistent|mismatch(ed|ing|in|between)?|incompatible|unexpected)
        (batch|sequence|tensor|input)?(shape|length|size|numbers? of(?!gpu|device|proc|rank|node|worker))'
      - '(value|assertion|runtime)error:((?!error:|traceback).){0,60}?expected.{0,50}?(shape|length)
        .{0,50}?got(shape|length|torch\.size)?[:(\[]{0,3}\d'
      - '(value|assertion|runtime)error:((?!error:|traceback).){0,160}?
        \(\[?\d{1,9},[\d,]{0,40}\]?\)(and|vs\.?|!=)[a-z_.]{0,30}[=:]?(torch\.size)?\(\[?\d{1,9},'
      - '(value|assertion|runtime)error:((?!error:|traceback).){0,60}?mismatch.{0,60}?(length|shape)[:=(\[]{1,3}\d'
      - 'assert\(?(len\(|[\w.]{1,40}\.(shape|size\(|numel\())[^=]{0,40}==
        ((?!,line\d|assert).){0,160}assertionerror'
    causes:
      - *local-and-global
      - <<: *packed-and-padded
        needs: [packed-batch]
      - *image-placeholders
      - <<: *position-rows
        needs: [at-position-ids]
      - says: Things that go together for each sample, such as outputs, labels or rewards, have different
          counts. One was filtered, repeated or gathered alone, or comes from a short or an earlier batch.
        source: https://github.com/AgileRL/AgileRL/issues/590
        test: Print both sizes, and compare them with the batch size, the number of ranks and the answers
          for each prompt. See whether it fails only at the end of an epoch, or after an evaluation.
        fix: Filter, repeat and gather them together. Do not cut one to the other's size, which can pair
          the wrong samples.
      - says: Things that go together for each token or pixel, such as inputs, masks and labels, were
          padded, truncated, packed, resized or split between ranks in different ways.
        test: Print both shapes for the failing sample. See whether one size is a limit that you set.
        fix: Give them the same padding, truncation and transforms, in one place.
      - says: Two settings that must agree do not, such as a list of losses and their weights, or a size in
          the config is not that of the data or of the loaded weights.
        test: Search your settings and the checkpoint's own config for each number in the message.
        fix: Change the settings that depend on each other together, and use the config that came with the
          weights.
  not-a-multiple:
    broad: true
    called: a check that one size is a multiple of another
    yields_to: [undivided-size, undivided-width, generations-per-batch, kernel-refuses, fp8-size]
    wordings: [data batch size must be divisible by mini_batch_size]
    patterns:
      - '(value|assertion|runtime)error:((?!error:|traceback).){0,140}?
        (be|not)(evenly)?(divisible by|a multiple of)'
    causes:
      - says: The number of samples or tokens changes from batch to batch, and this one is not a multiple.
          It is the last batch, or samples were filtered, repeated or split into turns.
        source: https://github.com/NovaSky-AI/SkyRL/issues/1501
        test: See whether earlier steps passed, and print the size on each step.
        fix: Pad the batch to a multiple with entries that the loss ignores, or drop the last batch.
      - says: Two settings do not fit together, such as a batch size and the number of microbatches, or
          a width and a block size.
        test: Search your settings for each number in the message. With this cause the first step fails.
        fix: Change one of them, so that the larger is a multiple of the smaller.
      - says: A tensor is not laid out as the code expects. It is transposed, sharded or packed, so the
          size that is checked is another dimension's.
        test: Print the tensor's type and shape on the failing line, and compare them with a run without
          sharding, offloading or quantization.
        fix: Turn off the option that changes the layout, or upgrade the library that applies it.
