# A loss whose target does not fit the model's output.

subject: Shapes and indices

signs:
  more-targets:
    says: more targets than predictions
    numbers: &batch-sizes ['input batch_size\((?P<a>\d+)\)to match target batch_size\((?P<b>\d+)\)']
    when: ['b > a']
  few-predictions:
    says: at most 64 predictions, and at least twice as many targets
    numbers: *batch-sizes
    when: ['a <= 64 and b >= 2 * a']
  few-targets:
    says: at most 64 targets, and many times as many predictions
    numbers: *batch-sizes
    when: ['b <= 64 and a >= 16 * b']
  trailing-one:
    says: shapes that differ only by a dimension of size 1
    near: ['size\(\[(\d{1,9})\]\).{1,60}?size\(\[\1,1\]', 'size\(\[(\d{1,9}),1\]\).{1,60}?size\(\[\1\]',
      'size\(\[1?\]\).{1,60}?size\(\[1?\]']
  other-row-count:
    says: an output and a target with different numbers of rows
    numbers: ['target size\(torch\.size\(\[(?P<a>\d+)[\d,]{0,30}\]\)\).{1,50}?size\(\[(?P<b>\d+)']
    when: ['a < b', 'a > b']

errors:
  target-count:
    wordings:
      - Expected input batch_size (...) to match target batch_size
    causes:
      - says: The labels are one-hot, or one for each token, and were flattened. This head predicts one
          class for each sample.
        source: https://github.com/deepset-ai/FARM/issues/100
        needs: [few-predictions]
        test: Divide the two numbers. The result is the number of classes or the sequence's length.
        fix: Give one class index for each sample. For labels on tokens, use a token or language-model
          head; for several labels at once, use `BCEWithLogitsLoss`.
      - says: There is one label for each sample, but the model predicts one for each token.
        needs: [few-targets]
        test: See whether the number of targets is the batch size.
        fix: Use a sequence-classification head, or make the labels as long as `input_ids`.
      - says: The logits are only this rank's part of the sequence, or are packed, and the labels are
          not.
        needs: [split-sequence, packed-batch]
        for: [size-multiple]
        test: See whether the ratio is a parallel degree. Run once with it at 1, and with packing off.
        fix: Shift the labels first, and then split or pack them exactly as the tokens are.
      - says: The labels are not as long as the input. They were tokenized, padded, truncated or shifted
          on their own, but a causal model needs one label for each input token.
        test: Compare `labels.shape` with `input_ids.shape` in one batch.
        fix: Join the prompt and the answer, copy `input_ids` into `labels`, and set the prompt and the
          padding to -100.
      - says: The model adds positions that the labels lack, such as image tokens or a tuned prompt.
        against: [more-targets]
        test: Compare `logits.shape[1]` with `input_ids.shape[1]`.
        fix: Pad the labels with -100 at those positions.
      - says: A `view(-1, n)` with the wrong `n`, such as another number of classes, changed the number
          of rows.
        test: Print the output's shape before each reshape. Its first dimension should stay the batch.
        fix: Flatten features with `x.flatten(1)`, and logits with `view(-1, logits.size(-1))`.
  target-shape:
    called: a target of another shape than the output
    wordings:
      - Target size (...) must be the same as input size
      - Using a target size ... is deprecated. Please ensure they have the same size
    causes:
      - says: The output has a dimension of size 1 that the target lacks, or the reverse. A `squeeze()`
          does this to a last batch of one.
        needs: [trailing-one]
        test: Compare the two shapes in the message.
        fix: Use `output.squeeze(-1)`, or `target.view_as(output)`.
      - says: The code assumes a batch size that this batch does not have, as with a short last batch. Or
          a `view(-1, ...)` folded another dimension into the batch.
        source: https://github.com/kexinhuang12345/MolTrans/issues/14
        needs: [other-row-count]
        test: Print the first size of the input, the target and the output, and find which is not the
          loader's batch size.
        fix: Take the batch size from the input, as `x.size(0)`, and flatten with `x.flatten(1)`.
      - says: The model has another number of outputs than the data has classes.
        source: https://github.com/pochih/FCN-pytorch/issues/15
        against: [trailing-one]
        test: Compare the sizes that differ with `num_labels` or your number of classes.
        fix: Build the head with the data's number of classes.
      - says: The targets are class indices, but this loss wants one value for each class. transformers
          picks it when the labels are floats.
        unless: [trailing-one]
        test: Print the labels' shape and dtype.
        fix: For one class to a sample, make the labels `long` and use `CrossEntropyLoss`. Otherwise make
          them one-hot floats.
  target-broadcast:
    kind: warning
    wordings:
      - This will likely lead to incorrect results due to broadcasting
    causes:
      - says: The output and the target differ in shape, so one is broadcast. The loss may then compare
          every prediction with every target, and the model learns only their mean.
        test: Read the two shapes in the warning. `[N, 1]` against `[N]` makes an N by N loss. With one
          element on each side, it is harmless.
        fix: Give both one shape, as with `output.squeeze(-1)`.
  class-target-shape:
    called: a target that cross entropy cannot take
    wordings:
      - 0D or 1D target tensor expected, multi-target not supported
      - only batches of spatial targets supported
      - Expected floating point type for target with class probabilities
    patterns: ['error:expected target size[\[(]\d', 'size mismatch\(got input:\[\d',
      'error:multi-target not supported', 'input and target batch or spatial sizes dont match']
    causes:
      - says: The targets are one-hot, or have a dimension for channels. Cross entropy wants class
          indices, in the output's shape less its class dimension.
        test: Print the target's shape and its distinct values.
        fix: Use `target.argmax(1)` for one-hot targets, and `target.squeeze(1)` for a single channel,
          where `argmax` gives only zeros. Turn a colour mask into one index for each pixel.
      - says: The classes are in the output's last dimension, but cross entropy reads them from the
          second.
        test: See whether the output's shape is (batch, length, classes).
        fix: Pass `logits.flatten(0, 1)` and `labels.flatten()`.
      - says: The output and the target mask have different heights and widths.
        test: Print both shapes.
        fix: Interpolate the logits to the mask's size, and give the image and its mask the same
          transforms.
  class-weights:
    wordings:
      - weight tensor should be defined either for all
    causes:
      - says: The class weights were made for another number of classes than the model has. Weights
          counted from the data miss any class that is absent from it.
        test: Compare the length of `weight` with the output's second dimension.
        fix: Give one weight to each of the model's classes.
