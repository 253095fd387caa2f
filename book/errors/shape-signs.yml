# What a shape error's numbers and frames say. shapes.yml, layers.yml and targets.yml use these.

signs:
  # The two sizes that the message compares.
  size-doubled:
    says: one size is exactly twice the other
    numbers: &two-sizes
      - 'size of tensor a\((?P<a>\d+)\)must match the size of tensor b\((?P<b>\d+)\)'
      - 'expanded size of the tensor\((?P<a>\d+)\)must match the existing size\((?P<b>\d+)\)'
      - 'expected size(?P<a>\d+)but got size(?P<b>\d+)'
      - 'input batch_size\((?P<a>\d+)\)to match target batch_size\((?P<b>\d+)\)'
      - 'a dimension of length(?P<a>\d+)at-1.{1,160}?broadcastable to\[[\d,]{0,40}?(?P<b>\d+)\]'
      - 'a dimension of length(?P<a>\d+)at-2.{1,160}?broadcastable to\[[\d,]{0,40}?(?P<b>\d+),\d+\]'
      - 'the mask\[(?P<a>\d+)[\d,]{0,40}\]at index0.{1,60}?tensor\[(?P<b>\d+)[\d,]{0,40}\]at index0'
      - 'value tensor of shape\[(?P<a>\d+).{1,80}?indexing result of shape\[(?P<b>\d+)'
      - 'cannot be multiplied\(\d+x(?P<a>\d+)and(?P<b>\d+)x'
      - 'sum exactly to(?P<a>\d+).{1,70}?split_sizes=\[(?P<b>\d+)\]'
    when: ['a == 2 * b and b > 0', 'b == 2 * a and a > 0']
  size-multiple:
    says: one size is exactly 2, 4, 8 or 16 times the other
    numbers: *two-sizes
    when: ['a == 2 * b and b > 1', 'a == 4 * b and b > 1', 'a == 8 * b and b > 1',
      'a == 16 * b and b > 1', 'b == 2 * a and a > 1', 'b == 4 * a and a > 1', 'b == 8 * a and a > 1',
      'b == 16 * a and a > 1']
  size-not-multiple:
    says: sizes of which neither is 2, 4, 8 or 16 times the other
    numbers: *two-sizes
    when: ['a < 2 * b and b < 2 * a', 'a > 2 * b and a < 4 * b', 'a > 4 * b and a < 8 * b',
      'a > 8 * b and a < 16 * b', 'a > 16 * b', 'b > 2 * a and b < 4 * a', 'b > 4 * a and b < 8 * a',
      'b > 8 * a and b < 16 * a', 'b > 16 * a']
  size-off-by-one:
    says: sizes that differ by one
    numbers: *two-sizes
    when: ['a == b + 1 and b > 4', 'b == a + 1 and a > 4']
  size-zero:
    says: a size of 0
    near: ['for input of size0(?!\d)', 'with size0(?!\d)', 'normalized_shape=\[0\]', 'sum exactly to0\(']
    numbers: *two-sizes
    when: ['a == 0', 'b == 0']
  vocabulary-sizes:
    says: two sizes that are close, and as large as a vocabulary
    numbers: *two-sizes
    when: ['a > 30000 and b > 30000 and a < 270000 and a < b + 2000 and b < a + 2000']
  head-counts:
    says: small sizes in dimension 1, of which one divides the other
    numbers: ['tensor a\((?P<a>\d+)\)must match the size of tensor b\((?P<b>\d+)\)at non-singleton dimension1']
    when: ['a == 2 * b and a <= 128', 'a == 3 * b and a <= 128', 'a == 4 * b and a <= 128',
      'a == 5 * b and a <= 128', 'a == 6 * b and a <= 128', 'a == 7 * b and a <= 128',
      'a == 8 * b and a <= 128', 'a == 16 * b and a <= 128']
  batch-sized:
    says: small sizes in the first dimension, which is usually the batch
    numbers:
      - 'tensor a\((?P<a>\d+)\)must match the size of tensor b\((?P<b>\d+)\)at non-singleton dimension0'
      - 'tensor\((?P<a>\d+)\)must match the existing size\((?P<b>\d+)\)at non-singleton dimension0'
    when: ['a > 0 and b > 0 and a <= 256 and b <= 256']
  rounded-sizes:
    says: sizes that differ by a few, in a dimension that can be a height or a width
    numbers:
      - 'tensor a\((?P<a>\d+)\)must match the size of tensor b\((?P<b>\d+)\)at non-singleton dimension[234]'
      - 'except in dimension1\.expected size(?P<a>\d+)but got size(?P<b>\d+)'
      - 'except in dimension\d\.got(?P<a>\d+)and(?P<b>\d+)'
    when: ['a < b + 5 and b < a + 5 and a > 4 and b > 4']
  one-long-row:
    says: a shape with one long row
    # Not a usual fixed length, which is only a batch of one.
    near: ['shape\[(?!(1,)?(1024|2048|4096|8192|16384|32768)[,\]])(1,\d{4,6}|\d{4,6},1(?!\d))[\d,-]{0,40}\]is invalid',
      'sum exactly to1\(']
  scalar-output:
    says: a write into a single number
    near: ['output with shape\[\]doesnt match']
  grey-output:
    says: an image with one channel where three are expected
    near: ['output with shape\[1,\d+,\d+\]doesnt match the broadcast shape\[3,']
  grouping-view:
    says: a reshape into groups of fewer than 100
    near: ['shape\[-1,\d{1,2}(,\d{1,5}){0,4}\]is invalid']
  flattening-view:
    says: a reshape into rows of a fixed width
    near: ['shape\[-1,\d{3,6}\]is invalid']
  packed-weight:
    says: an operand with one row or column and a great many elements
    near: ['multiplied\(\d+x\d{2,6}and(1x\d{5}|\d{5,12}x1\))']
  # Where it failed.
  at-rotary:
    says: a failure at the rotary embedding or its positions
    near: ['(apply_rotary|rotate_half|rotary_emb|rope_utils|freqs_cis|inv_freq).{0,260}error:']
  at-attention:
    says: a failure in attention
    near: ['(scaled_dot_product|attn_weights|attn_output|attention_scores|causal_mask|attn_mask).{0,220}error:',
      '(head_dim|num_heads|key_states|query_states|get_full_mask).{0,160}error:',
      attention mask should be]
  at-position-table:
    says: a failure at a table of positions
    near: ['(position_embedd(?!ings[=,:)])|positional_e|pos_emb(?<!rotary_pos_emb)).{0,160}error:',
      '(buffered_token_type_ids|self\.pe\[|embed_positions|\+=?position_embeddings).{0,160}error:']
  at-token-loss:
    says: a failure at logits, labels or log-probabilities
    near: ['(logits|labels|logp|log_prob|completion_mask|response_mask|loss_mask|per_token).{0,140}error:']
  at-vocabulary-view:
    says: a reshape by the size of a vocabulary
    near: ['(view|reshape)\(-1,[a-z_.]{0,40}vocab.{0,160}error:', 'shape\[-1,([3-9]\d{4}|[12]\d{5})\]']
  at-cache:
    says: a failure at a key-value cache
    near: ['(cache_utils\.py|past_key|layer_past|key_cache|kv_cache).{0,200}error:']
  at-image-features:
    says: a failure where images meet the text
    near: ['(image_embeds|image_features|image_mask|vit_embeds|pixel_values|grid_thw|video_embeds).{0,200}error:',
      'in get_rope_index.{0,260}error:']
  at-position-ids:
    says: position ids on the failing line
    near: ['position_ids((?!,line\d).){0,120}error:']
  in-language-model:
    says: a call through a language model
    near: ['modeling_(llama|qwen|gemma|mi[sx]tral|gpt|phi|glm|deepseek|bert|t5)']
  in-patched-model:
    says: a failure in a patched or remote copy of a model's code
    near: ['(monkey_?patch|transformers_modules/|unsloth_compiled_cache/|unsloth/models/|liger_kernel/transformers/)
      ((?!,line\d).){0,160},line\d((?!,line\d).){0,300}error:']
  in-pipeline:
    says: a pipeline's schedule
    near: [forward_backward_pipelining, distributed/pipelining/, deepspeed/runtime/pipe/]
  at-lora-merge:
    says: a merge of adapters
    near: [merge_and_unload, merge_adapter]
  dispatching-batches:
    says: accelerate joining the batches of the ranks
    near: ['accelerate/data_loader\.py.{0,300}concatenate']
  # What the run uses.
  split-sequence:
    says: tensor, sequence or context parallelism
    log: ['sequence[_-]parallel(ism)?[.:=]{1,60}true', 'ulysses_(sp_)?size[.:=]{0,60}[2-9]',
      '(sequence|context|tensor|tensor[_-]model)[_-]parallel[_-](size|degree)[.:=]{0,60}[2-9]']
    near: ['(context_parallel|sequence_parallel|ulysses|ring_attn|ring_flash)[a-z_/]{0,40}\.py',
      '_sequence_parallel_region']
  splitting-trainer:
    says: a library that can split a tensor between ranks
    near: ['megatron/', 'torchtitan/', 'transformer_engine/', 'nemo_(rl|automodel)/', 'colossalai/',
      'veomni/', 'nanotron/', 'verl/', 'swift/', 'slime/', 'areal/', 'openrlhf/', 'axolotl/',
      'distributed/_?tensor/']
  packed-batch:
    says: packed (unpadded) sequences
    log: ['(packing|remove_padding|padding_free|pack_sequences)[.:=]{1,60}true']
    near: ['cu_seqlens(?![a-z_]{0,10}[:=]none)', _rmpad, 'unpad_input', '_packed_sequences', '_thd[(,]',
      '_packed_seqs', 'pack_input_ids', 'no_padding_2_padding']
  nested-tensor:
    says: a nested (jagged) tensor
    near: ['torch/nested/', 'nestedtensor(?!\(tensors?,mask)', '[\[(]\d{1,5},(\d{1,5},)?j\d{1,6}[,)\]]']
  three-axis-positions:
    says: a size of 3 or 4 at the rotary embedding
    near: ['(inv_freq|position_ids|mrope).{0,200}error:the size of tensor a\([34]\)']
  diffusion-model:
    says: a diffusion model
    near: ['diffusers/', dreambooth, model_pred, noise_pred, 'unet\(']
  replicated:
    says: nn.DataParallel
    near: ['nn/parallel/data_parallel\.py', 'in replica\d{1,2}on device']
