# DistributedDataParallel and DataParallel

subject: Several GPUs

signs:
  graph-changed:
    says: a static graph that changed
    near: [your training graph has changed in this iteration]
  unused-search-on:
    says: find_unused_parameters already on
    near: ['since find_unused_parameters=true is enabled']
  scattering:
    says: a batch that was being split between GPUs
    near: ['nn/parallel/(comm|scatter_gather)\.py']

errors:
  unfinished-reduction:
    wordings:
      - Expected to have finished reduction in the prior iteration before starting a new one
      - Parameter indices which did not receive grad for rank
      - It looks like your LightningModule has parameters that were not used in producing the loss
      - Your training graph has changed in this iteration
    causes:
      - chapter: ddp-marked-ready-twice
        section: What a static graph allows
        says: DDP was given `static_graph=True`, but this step used other weights than the first step
          did.
        needs: [graph-changed]
        for: [ddp]
        test: Look for layer dropping, routing, or a branch that depends on the batch.
        fix: Remove `static_graph=True`. Pass `find_unused_parameters=True`, and give your checkpoints
          `use_reentrant=False`.
      - chapter: ddp-unused-parameters
        section: Quick fix
        says: A trainable weight got no gradient, and DDP waited for it. Its layer is never called, only
          some batches use it, or the loss ignores its output.
        for: [ddp]
        test: After the first backward, list the trainable weights whose `grad` is `None`, on every rank.
        fix: Freeze weights that no batch needs, before you wrap the model. For a branch, pass
          `find_unused_parameters=True`. That also hides a weight that a stray `detach()` has cut off.
      - chapter: frozen-input-checkpoint
        needs: [no-input-requires-grad, checkpointing]
        for: [no-input-requires-grad]
        test: Pass `use_reentrant=False`. If the weights then get gradients, this is the cause.
      - chapter: ddp-unused-parameters
        section: Why the option is not always enough
        says: DDP waits for an output that the loss ignores. With a plain dataclass, or an old torch,
          `find_unused_parameters=True` does not cover that.
        needs: [unused-search-on]
        test: See whether `forward` returns a custom object, or a tensor that the loss never uses.
        fix: Return a tensor, a tuple or a dict. Detach any output that the loss does not use.
  ready-twice:
    wordings:
      - Expected to mark a variable ready only once
      - Parameter at index ... has been marked as ready twice
    causes:
      - chapter: ddp-marked-ready-twice
        section: Quick fix
        says: A reentrant checkpoint runs a backward of its own, so DDP hears of one weight twice. The
          weight is used more than once, or `find_unused_parameters=True` took it for unused.
        for: [reentrant, checkpointing]
        proof: [reentrant]
        test: Turn checkpointing off for one step.
        fix: 'Pass `use_reentrant=False` to `checkpoint`. With `Trainer`, set
          `gradient_checkpointing_kwargs={"use_reentrant": False}`.'
      - says: A weight is used outside the wrapper's forward, or backward runs twice for one forward.
        source: distributed
        section: The reducer
        unless: [reentrant]
        test: Look for the named weight in your loss, and count the backward calls for each forward.
        fix: Compute everything that reads a weight inside `forward`. Add your losses together, and call
          `backward` once.
  static-graph-no-sync:
    wordings: [expect_autograd_hooks_ INTERNAL ASSERT FAILED]
    causes:
      - chapter: ddp-marked-ready-twice
        section: What a static graph allows
        says: DDP has `static_graph=True`, and the first backward ran under `no_sync()`, as it does when
          you accumulate gradients.
        test: Run with one accumulation step, or without `static_graph=True`.
        fix: Remove `static_graph=True`, or run the very first backward outside `no_sync()`.
  wrapper-attribute:
    called: an attribute that the parallel wrapper lacks
    wordings: ["'DistributedDataParallel' object has no attribute"]
    patterns: ['attributeerror:(mm)?dataparallel object has no attribute']
    causes:
      - chapter: ddp-bypassed
        section: Quick fix
        says: The code asks the wrapper for something that belongs to the model inside it. On one GPU
          there is no wrapper, so the same line works.
        test: See whether `model.module` has the attribute.
        fix: Read it from `model.module`, or from `accelerator.unwrap_model(model)`. If you train through
          that method, call it from `forward`, or DDP will not average the gradients.
  ddp-nothing-to-train:
    wordings: [DistributedDataParallel is not needed when a module doesn't have any parameter]
    causes:
      - says: A fully frozen model, such as a teacher or a reference, was wrapped in DDP.
        test: Count the weights with `requires_grad` in the model that the failing line wraps.
        fix: Move a frozen model to the device without wrapping it. If it should train, add the adapters
          or unfreeze its weights before you wrap it.
  model-on-several-devices:
    called: a model that was placed with device_map, in a distributed run
    wordings:
      - DistributedDataParallel device_ids and output_device arguments only work with
      - You can't train a model that has been loaded with `device_map='auto'` in any distributed mode
      - Your model contains `DTensor` parameters, which is incompatible with DDP
      - DeepSpeed Zero-3 is not compatible with passing a `device_map`
    patterns:
      - 'error:you cant train a model that has been loaded in8-bit.{0,30}?on(multiple|a different)device'
      - 'error:deepspeed zero-3 is not compatible with low_cpu_mem_usage'
    causes:
      - says: The model was spread over the GPUs when it was loaded, as `device_map="auto"` does, or is
          on the wrong device. Each process must place its own copy.
        test: On each rank, print `{p.device for p in model.parameters()}` before you wrap the model.
        fix: 'Leave `device_map` out, as you must for FSDP and ZeRO-3. For a quantized model under DDP,
          pass `device_map={"": local_rank}`.'
  replica-without-parameters:
    wordings: [Caught StopIteration in replica 0 on device 0]
    causes:
      - says: The model's `forward` calls `next(self.parameters())`, often to find its device or dtype.
          The copies that `nn.DataParallel` makes have no parameters to list.
        source: https://github.com/pytorch/pytorch/issues/40457
        test: Run with `CUDA_VISIBLE_DEVICES=0`. `Trainer` uses `DataParallel` by itself when one process
          sees several GPUs.
        fix: Take the device and dtype from an input or a named weight. Or start with `torchrun`, and use
          DDP.
  replica-source-device:
    wordings: [module must have its parameters and buffers on device]
    causes:
      - says: "`nn.DataParallel` copies the model from its first GPU, and part of the model is
          elsewhere."
        test: Print the device of each parameter and buffer, and compare it with `device_ids[0]`.
        fix: Move the whole model to `device_ids[0]`. Choose GPUs with `CUDA_VISIBLE_DEVICES`, and do not
          combine `DataParallel` with `device_map`.
  replica-scalar-input:
    wordings: [chunk expects at least a 1-dimensional tensor]
    causes:
      - says: "`nn.DataParallel` splits every tensor argument between the GPUs, and one is a single
          number, such as a count of tokens. `Trainer` uses it when one process sees several GPUs."
        source: https://github.com/huggingface/transformers/issues/37151
        needs: [scattering]
        test: Run with `CUDA_VISIBLE_DEVICES=0`, or list the model's arguments that have `ndim == 0`.
        fix: Pass it as a Python number. Or start with `torchrun`, and use DDP.
      - says: A tensor was reduced or squeezed to a single number before it was split, as `squeeze()`
          does to a batch of one.
        test: Print its shape on the failing line.
        fix: Give `squeeze` a dimension, or split before you reduce.
