# An index outside its tensor, on the CPU and as a device-side assert.

subject: Shapes and indices

signs:
  table-lookup:
    says: a failed lookup of rows, as in an embedding
    log: ['srcindex<srcselectdimsize', index out of range in self, vectorized gather kernel index]
  label-check:
    says: a failed check on class labels
    log: ['(t|cur_target)>=0&&(t|cur_target)<n_classes', 'error:target-?\d+is out of bounds',
      'error:class values must be']
  gather-check:
    says: a failed check in a gather or a scatter
    log: ['idx_dim>=0&&idx_dim<index_size']
  indexing-check:
    says: a failed check in tensor indexing
    log: ['index<sizes\[i\]&&']
  masked-scatter-check:
    says: fewer values than the mask has places
    log: ['totalelements<=srcsize', 'elements of source<number of ones in mask']
  unit-range-check:
    says: a failed check that a loss's values lie between 0 and 1
    log: ['(input|target)_val>=(zero|0)']
  sampling-check:
    says: a failed check in sampling
    log: [probability tensor contains]
  ignored-label:
    says: an index of -100
    near: ['index-100 is out of bounds']
errors:
  index-out-of-range:
    called: an index out of range
    wordings:
      - index out of range in self
      - Assertion `srcIndex < srcSelectDimSize` failed
      - device-side assert triggered
      - Assertion `t >= 0 && t < n_classes` failed
      - Class values must be smaller than num_classes
      - Class values must be non-negative
      - Number of elements of source < number of ones in mask
    patterns: ['target-?\d+ is out of bounds',
      'assertion(idx_dim>=0|ind>=0&&|-sizes\[i\]<=index|index>=-sizes)',
      'assertion(cur_target>=0|totalelements<=srcsize|index out of bounds:)']
    causes:
      - says: The model's output is NaN or infinite, and sampling refuses it. In float16 this is usually
          an overflow; otherwise the weights have diverged.
        needs: [sampling-check]
        test: Check the logits and the weights with `isfinite()`, and run the same batch in float32.
        fix: Use bfloat16 in place of float16. If the weights are NaN, go back to a checkpoint from
          before.
      - says: Binary cross entropy got a value outside 0 to 1. The output is NaN or has no sigmoid, or
          the targets go up to 255.
        needs: [unit-range-check]
        test: Print the least and greatest output and target, and check them with `isnan()`.
        fix: Use `BCEWithLogitsLoss` with no sigmoid before it, and targets from 0 to 1. For a NaN, find
          the first step that has one.
      - says: The text has more image or audio placeholders than there are features to put in them.
        needs: [masked-scatter-check]
        test: Count the placeholders in `input_ids`, in any generated answer too, and the rows of
          features.
        fix: Use the model's own processor, and keep the placeholder out of generated text.
      - &gathered-label
        says: Labels are used as indices in a `gather` or `scatter`, but some are -100 for padding, or
          are past the last class or position.
        source: https://github.com/frgfm/holocron/issues/211
        needs: [gather-check]
        test: Print the least and greatest index, and the size of the dimension that they index.
        fix: Replace ignored labels with 0 before the `gather`, and mask the result. Drop labels that
          point past a truncated input.
      - says: Indices were computed for another tensor than they are used on, such as before padding,
          packing or a split between ranks, or from values that are NaN.
        needs: [indexing-check, gather-check]
        test: Set `CUDA_LAUNCH_BLOCKING=1` to find the line. Print the indices' range and the tensor's
          shape.
        fix: Compute the indices from the tensor that they index, and give masks and tokens the same
          padding.
      - says: A token id is outside the embedding. Tokens were added, such as one for padding, the
          tokenizer is another model's, or a -100 got into the inputs.
        source: https://github.com/meta-llama/llama-cookbook/issues/189
        for: [table-lookup]
        unless: [label-check, sampling-check, unit-range-check, masked-scatter-check]
        test: Compare the least and greatest of `input_ids` with the embedding's rows. On a GPU the
          traceback can point to a later line, so set `CUDA_LAUNCH_BLOCKING=1`.
        fix: Call `model.resize_token_embeddings(len(tokenizer))` after you add tokens, and use the
          model's own tokenizer. With adapters, the new rows stay untrained unless the embedding and the
          head are in `modules_to_save`.
      - says: A label is negative, or not below the number of classes. The labels start at 1, the head
          is too small, or a marker such as -1 or 255 is not the `ignore_index`.
        source: https://github.com/huggingface/trl/issues/1802
        for: [label-check]
        against: [table-lookup]
        test: Print the least and greatest label in the dataset, and the width of the logits.
        fix: Number the classes from 0, size the head for all of them, and give ignored positions the
          loss's `ignore_index`, which is -100 by default.
      - says: A sequence is longer than the model's table of positions, or than its cached rotary table.
        for: [table-lookup, indexing-check]
        unless: [label-check, sampling-check, unit-range-check, masked-scatter-check]
        test: Compare the failing batch's length and greatest position id with `max_position_embeddings`.
        fix: Truncate to that length. RoBERTa's table holds two fewer tokens than its size.
  index-past-the-end:
    called: an index past the end of a tensor
    wordings:
      - index 2 is out of bounds for dimension 0 with size 2
      - selected index k out of range
      - start (1) + length (3) exceeds dimension size
    causes:
      - <<: *gathered-label
        needs: [ignored-label]
      - says: The tensor is empty. A mask matched nothing in this batch, or it is a weight that ZeRO-3 or
          FSDP keeps empty outside its forward.
        needs: [size-zero]
        test: See what made the tensor, and look at the failing batch. Truncation may have cut off the
          token that the code looks for.
        fix: Mend such samples, or filter them out of the dataset. Gather a sharded weight before you
          read it.
      - says: A sample has more image or video tags than images, or the images were split into
          microbatches differently from the text.
        source: https://github.com/haon-chen/MoCa/issues/6
        needs: [at-image-features]
        test: For the failing batch, count each sample's tags, its images and the rows of its grid.
        fix: Give each image one tag, filter out samples that differ, and split the images by sample.
      - says: A label or an id in the data is beyond the number of classes, tokens or steps in the
          config.
        test: Compare the size in the message with your config, and find the greatest id in the data.
        fix: Number the ids from 0, and raise the size to the greatest id plus one.
      - says: The code assumes a fixed count, and this tensor has fewer. It is a short last batch, a
          short sequence, or one rank's part of the whole.
        test: Print the tensor's shape, and see whether earlier batches passed.
        fix: Take the count from the tensor, as in `min(k, x.size(-1))`, or pass `drop_last=True`.
      - says: The indices were computed for another tensor, such as before padding, truncation, packing
          or a split between ranks.
        for: [packed-batch, split-sequence]
        test: Print the indices' range and the tensor's shape, and follow both back to where they agreed.
        fix: Compute the indices from the tensor that they index, after it has its final length.
  padding-index:
    wordings:
      - Padding_idx must be within num_embeddings
    causes:
      - says: The config's `pad_token_id` is not below its `vocab_size`. A pad token was added without
          resizing, or the vocabulary was shrunk.
        test: Print both fields of the config.
        fix: Resize the embedding before you save the model, or pad with a token that it already has.
      - says: ZeRO-3 or FSDP has emptied the embedding's weight, so it seems to have no rows.
        for: [fsdp]
        test: Print the weight's shape at the call.
        fix: Call the embedding through the wrapped model, or gather its weight first.
