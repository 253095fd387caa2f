# An input that a layer cannot take: its channels, its size, its number of dimensions, or nothing at all.

subject: Shapes and indices

signs:
  image-channels:
    says: 1, 3 or 4 channels on both sides, as images have
    near: ['to have[134]channels,but got[134]channels']
  channels-last-input:
    says: an input whose last dimension has the expected channels
    near: ['expected input\[[\d,]{1,30},(\d{1,4})\]to have\1channels']
  at-weight:
    says: a weight's shape on the failing line
    near: ['(weight|param)\.(shape|size\(|transpose\(|t\()((?!,line\d).){0,100}error:']
  several-losses:
    says: a tensor of 2 to 8 elements
    near: ['tensor with[2-8]elements cannot']
errors:
  batch-of-one:
    wordings:
      - Expected more than 1 value per channel when training
    causes:
      - says: The last batch of the epoch has one sample, and BatchNorm cannot take statistics of one
          value.
        test: See whether it fails at the end of an epoch, and whether the dataset's size leaves a
          remainder of 1.
        fix: Pass `drop_last=True` to the training `DataLoader`.
      - says: Each GPU gets one sample, because the batch is 1 or is split between as many GPUs.
        for: [replicated, first-step]
        test: Divide the batch size by the number of GPUs. Accumulation does not count.
        fix: Give each GPU at least two samples, or use `GroupNorm`, or `SyncBatchNorm` with DDP.
      - says: The model is still in training mode while you evaluate or trace one sample.
        for: [evaluating]
        test: Print `model.training` before the call.
        fix: Call `model.eval()` first.
  wrong-channels:
    called: an input with the wrong number of channels or features
    wordings:
      - weight of size ... expected input ... channels, but got ... channels instead
      - Given normalized_shape=..., expected input with shape
      - running_mean should contain 2 elements not 3
      - Expected weight to be a vector of size equal to the number of channels in input
      - input.size(-1) must be equal to input_size
    patterns: ['was expecting embedding dimension of\d']
    causes:
      - says: The images have another number of channels than the first layer. Some or all are grey, or
          have an alpha channel.
        needs: [image-channels]
        test: Print the shape of each image as it is loaded. The loader may convert it, whatever the
          file holds.
        fix: Convert every image as you load it, with `image.convert("RGB")` or `"L"`, and set the
          model's input channels to match.
      - says: ZeRO-3 or FSDP keeps this layer's weight empty, and it was used outside the forward that
          gathers it.
        needs: [size-zero]
        for: [fsdp]
        test: Print the weight's shape on the failing line.
        fix: Call the module through the wrapped model, or gather its weights around the call.
      - says: The layer was built for another width than it receives. The config, the weights and the
          encoder or the cached features that feed it do not come from the same model.
        test: Find the expected and the given number in the configs of this layer and of what feeds it.
        fix: Use parts made for the same model, or set the layer's size to what it gets. Rebuild any
          cached latents or features.
      - says: The dimensions are in the wrong order. Convolutions and BatchNorm want the channels second;
          LayerNorm and recurrent layers want them last.
        for: [channels-last-input]
        test: Look for the expected number elsewhere in the input's shape.
        fix: Reorder the input, as with `x.permute(0, 3, 1, 2)` for images or `x.transpose(1, 2)` for
          sequences. A `view` would pass too, but it scrambles the data.
  input-too-small:
    called: an input that is too small for a layer
    wordings:
      - Kernel size can't be greater than actual input size
      - Calculated output size ... Output size is too small
      - Padding size should be less than the corresponding input dimension
      - Expected more than 1 spatial element when training
    causes:
      - says: One sample, such as a short clip or a small crop, shrinks to less than the kernel.
        test: See whether earlier batches passed, and print the size of the smallest sample in this one.
        fix: Filter out such samples, or pad them to the smallest size that the model takes.
      - says: The resolution that you set is too low for this many strides and poolings.
        for: [first-step]
        test: Divide the input's size by the product of the strides up to the failing layer.
        fix: Raise the resolution, or remove a downsampling stage.
  wrong-image-size:
    called: an image of another size than the model's
    wordings:
      - Input image size (...) doesn't match model
    patterns: ['input (image)?(height|width)\(\d+\)doesnt match model']
    causes:
      - says: The images are resized to another resolution than the model's table of positions was made
          for.
        test: Compare the size in your transform or processor with `image_size` in the model's config.
        fix: Use the checkpoint's own processor. For another size, pass `interpolate_pos_encoding=True`
          to a transformers model, or build a timm model with that `img_size`.
  wrong-rank:
    called: a tensor with too few or too many dimensions
    wordings:
      - Dimension out of range (expected to be in range of
      - too many indices for tensor of dimension
      - Tensors must have same number of dimensions
      - Expected 3D (unbatched) or 4D (batched) input to
      - number of dimensions in the tensor input does not match the length of the desired ordering
      - must be greater or equal to the number of dimensions in the tensor
      - Number of dimensions of repeat dims can not be smaller
      - the number of subscripts in the equation
      - Index tensor must have the same number of dimensions as
      - batch1 must be a 3D tensor
    patterns: ['error:expected\dd(or\dd)?input\(got\dd',
      'expected\d-dimensional input for\d-dimensional weight', 'wrong shape:expected\d dims',
      'number of dims dont match in permute', 'expects a tensor with<=2 dimensions']
    causes:
      - says: A batch of one sample lost its batch dimension to a `squeeze()`. Often it is the last
          batch.
        test: Print the failing batch's size, and look for a `squeeze()` with no argument, or
          `squeeze(0)`.
        fix: Name the dimension, as in `squeeze(-1)`, or pass `drop_last=True`.
      - says: The data has a dimension more or less than the model expects. A tokenizer or processor
          added its own batch dimension, images lack one for channels, or packing removed one.
        test: Print the shape of every tensor in one batch, and compare it with the model's
          documentation.
        fix: Return each sample from the dataset without a batch dimension, and with its channels.
      - says: A layer now returns a tensor where the calling code expects a tuple, so `output[0]` takes
          the first sample. Decoder layers changed in this way in transformers.
        test: Print the type and shape of the layer's output before the `[0]`.
        fix: Index the output only if it is a tuple, or use the version that the calling code was
          written for.
      - says: The position ids have 3 or 4 rows ahead of the batch, as in vision-language models, and this
          code expects none, or the reverse.
        source: https://github.com/modelscope/ms-swift/issues/8468
        needs: [at-position-ids]
        test: Print `position_ids.shape` on the failing line. Run once without packing and sequence
          parallelism.
        fix: Upgrade the trainer to a release that supports this model, or leave those options off.
      - says: ZeRO-3 or FSDP keeps a weight flat or empty outside its module's forward, and this code read
          it there.
        needs: [at-weight]
        for: [fsdp]
        test: See whether the tensor on the failing line is a parameter, and print its shape.
        fix: Read it inside `deepspeed.zero.GatheredParameters` or `FSDP.summon_full_params`, on every
          rank.
      - says: The batch is packed, so it has one dimension of tokens where this code expects a batch and
          a length.
        needs: [packed-batch, nested-tensor]
        test: Print the tensor's shape, and run once with packing off.
        fix: Add a batch dimension of 1 for this code, or unpack the batch before it.
  scalar-for-tensor:
    called: a tensor with no dimensions
    wordings:
      - invalid index of a 0-dim tensor
      - zero-dimensional tensor (at position 0) cannot be concatenated
      - iteration over a 0-d tensor
      - len() of a 0-d tensor
    patterns: ['dimension specified as-?\d but tensor has no dimensions']
    causes:
      - says: The value is already reduced to one number, as a loss is, and the code treats it as a
          list. Code for old versions of PyTorch writes `loss.data[0]`.
        test: Print its `shape`. An empty one means a single number.
        fix: Read it with `.item()`, and join such values with `torch.stack`.
      - says: A `squeeze()` removed every dimension, because the batch or the selection has one element.
        test: See whether it fails only on a batch of one.
        fix: Name the dimension in `squeeze`, or use `reshape(-1)`.
  tensor-for-scalar:
    called: several values where one number was expected
    wordings:
      - a Tensor with 2 elements cannot be converted to Scalar
      - only one element tensors can be converted to Python scalars
      - Boolean value of Tensor with more than one value is ambiguous
    patterns: ['shape\[1?\]is invalid for input of size[1-9]']
    causes:
      - says: A loss or a metric has one value for each sample or each GPU, and is read as one number.
          `nn.DataParallel` returns one loss from each GPU.
        for: [several-losses, replicated]
        test: Compare the number of elements with the batch size and the number of GPUs.
        fix: Reduce it first, with `.mean()`.
      - says: The code was written for a batch of one, or tests a whole tensor in an `if`.
        test: Run once with a batch of one, and read the condition on the failing line.
        fix: Write `is not None`, `.any()` or `.all()` in the condition. Join a list of tensors with
          `torch.stack`.
  empty-tensor:
    called: an op on an empty tensor
    yields_to: [zero-nothing-to-flatten]
    wordings:
      - cannot reshape tensor of 0 elements into shape
      - Expected reduction dim to be specified for input.numel() == 0
      - Expected reduction dim 0 to have non-zero size
      - expected a non-empty list of Tensors
      - stack expects a non-empty TensorList
      - Length of all samples has to be greater than 0
    patterns: ['cannot perform reduction function [a-z]{3,6} on tensor with no elements',
      'error:no(ground-truth|proposal)boxes available']
    causes:
      - says: A mask or a filter selected nothing in this batch. No sample has a label or a box, no
          token is left in the answer, or an expert got no tokens.
        source: https://github.com/mxin262/SwinTextSpotter/issues/57
        for: [experts, at-token-loss]
        test: Print how many elements the mask keeps, and look at the samples of the failing batch.
        fix: Filter out such samples, or handle the empty case. With several ranks, return a zero loss
          that still depends on the output, so that all of them run backward.
      - says: A sample, or a whole dataset or split, is empty. Its text is blank, its path is wrong, or
          it is smaller than the number of ranks or than one batch.
        test: Print the length of each loader on each rank, and the length of the shortest sample.
        fix: Mend the path or the filter, drop empty samples, or lower the batch size.
      - says: ZeRO-3 or FSDP keeps a weight empty outside its module's forward, and this code read it
          there.
        needs: [fsdp]
        test: See whether the empty tensor is a parameter.
        fix: Read it inside `deepspeed.zero.GatheredParameters` or `FSDP.summon_full_params`, on every
          rank.
  hidden-state-shape:
    called: a recurrent state of the wrong shape
    wordings:
      - Expected hidden size (1, 1, 2), got [1, 2, 2]
    patterns: ['expected hidden\[\d\]size\(\d']
    causes:
      - says: The initial state was made for another batch size. The last batch is short, or
          `nn.DataParallel` split the batch.
        test: Compare the middle numbers, which are the batch sizes.
        fix: Make the state from the input's own batch size, or pass none to start from zeros.
      - says: The batch and the length are swapped. `batch_first=True` changes the input's order, but
          never the state's.
        test: See whether one of the numbers is the sequence's length.
        fix: Give the state the shape (layers times directions, batch, hidden size), and check
          `batch_first`.
  undivided-width:
    called: a width that the heads or groups do not divide
    wordings:
      - embed_dim must be divisible by num_heads
    patterns: ['error:(num|in|out)_channels[(\d)]{0,9}must be divisible by(num_)?groups',
      'error:the hidden size\(\d+\)is not a multiple of the number of attention heads']
    causes:
      - says: A layer's width was changed, but not its number of heads or groups, which must divide it.
        test: Divide the width by that number. Look for a default, such as 12 heads or 32 groups.
        fix: Set both in the config, with the width a multiple of the other.
