# Tensors on different devices, or on none.

subject: Devices, dtypes and layouts

signs:
  two-gpus:
    says: two different GPUs
    near: ['(cuda|npu|xpu):\d{1,2}(and|,different from other tensors on|but device in use is|vs\.?|!=|,?(but)?got)(cuda|npu|xpu):\d',
      'indexed tensor\((cuda|npu|xpu):\d']
  placed-by-map:
    says: a model placed by `device_map`
    near: ['accelerate/hooks\.py']
    log: ['device_map[:=](auto|balanced|sequential)']
  offloading:
    says: offloading to the CPU
    log: ['(cpu_offload|offload_params|param_offload|optimizer_offload|offload_policy)[.:=]{1,60}true',
      'offload_(optimizer|param)[:=]\{?device[:=]cpu', 'zero[23]_offload', cpuoffloadpolicy,
      'were offloaded to the', deepspeedcpuadam]
  sharding-frames:
    says: a call through FSDP or DeepSpeed
    near: ['distributed/(_composable/)?fsdp/', 'deepspeed/runtime/', 'fsdp[a-z_]{0,30}\.py']
errors:
  device-mismatch:
    called: tensors on different devices
    wordings:
      - Expected all tensors to be on the same device
      - Tensors of the same index must be on the same device and the same dtype
      - indices should be either on cpu or on the same device as the indexed tensor
      - Calculated loss must be on the original device
    patterns: ['expected (object of )?(device type|device|backend)(cuda|cpu)[:\d]{0,3}(and dtype[a-z]{3,8})?but got',
      'unhandled faketensor device propagation for',
      'input and (hidden|parameter) tensors are not at the same device']
    causes: &misplaced
      - says: The optimizer's state is on another device, or has another dtype, than the weights. It was
          loaded or built before the model was moved or cast, or was offloaded and not brought back.
        needs: [optimizer]
        for: [resumed]
        test: Compare each parameter's device and dtype with those of its gradient and its entry in
          `optimizer.state`.
        fix: Move and cast the model first. Then build the optimizer, and then load its state.
      - says: The model's layers are spread over several GPUs, as `device_map="auto"` does, and a label,
          a mask or a count was left on another GPU than the layer that needs it.
        source: https://github.com/huggingface/transformers/issues/37886
        needs: [two-gpus]
        for: [placed-by-map]
        test: Print `model.hf_device_map`. Run once with one GPU in `CUDA_VISIBLE_DEVICES`.
        fix: 'Move that tensor to the other operand''s device. For data parallelism, load a whole model
          in each process, with `device_map={"": local_rank}`.'
      - says: Code names one GPU, with `.cuda()`, `"cuda:0"` or a tensor kept from loading, but this
          rank or replica runs on another.
        needs: [two-gpus]
        for: [replicated, ddp]
        test: Print `torch.cuda.current_device()` and each operand's device, on every rank.
        fix: Call `torch.cuda.set_device(local_rank)` first, load with `map_location="cpu"`, and make new
          tensors with `device=x.device`.
      - says: Weights are offloaded to the CPU, and come to the GPU only for their own module's forward.
          This code read one outside it, or took its device from `self.device`.
        source: https://github.com/huggingface/peft/pull/352
        needs: [offloading, sharding-frames, placed-by-map]
        unless: [two-gpus]
        test: Run once with offloading off. With a `device_map`, look for `cpu` in `model.hf_device_map`.
        fix: Take the device from an activation. Move buffers to the GPU yourself, and use a weight only
          through its module.
      - says: A tensor was made without a device, or is kept as a plain attribute, so it stayed on the
          CPU when the model moved.
        source: https://github.com/timothybrooks/instruct-pix2pix/issues/131
        unless: [two-gpus]
        test: Print the device of each operand on the failing line, and find where the CPU one is made.
        fix: Make it with `device=x.device`, or register it with `register_buffer`.
      - says: A part of the batch, or a model, was never moved to the GPU. It may be a second model, a
          loss with weights, a layer that was added later or is kept in a plain list, or a part that was
          offloaded and not brought back.
        test: Print the device of every tensor in the batch, and of every parameter of each model.
        fix: Write `x = x.to(device)` for each tensor. Move each model after you change it, and keep
          lists of layers in an `nn.ModuleList`.
  devices-disagree:
    broad: true
    called: a check that found two devices to differ
    # These causes would mislead after those errors' own.
    yields_to: [fsdp-weights-elsewhere, saved-metadata]
    wordings: ['RuntimeError: Device mismatch']
    # Each reads only the start of an exception's message, or the `assert` just above it.
    patterns:
      # A GPU and then the CPU or another GPU, or the CPU and then a GPU.
      - 'error:(?:(?<=runtimeerror:)|(?<=valueerror:)|(?<=assertionerror:)|(?<=typeerror:))
        ((?!error:|traceback).){0,200}?(?:cuda|npu|xpu|mps)(?::|,index=)(\d).{0,30}?
        (?:and|but|vs|!=|got|while|expected|found).{0,40}?(?:cpu(?!work|core|thread|offload)|(?:cuda|npu|xpu):(?!\2)\d)'
      - 'error:(?:(?<=runtimeerror:)|(?<=valueerror:)|(?<=assertionerror:)|(?<=typeerror:))
        ((?!error:|traceback).){0,200}?cpu.{0,30}?(?:and|but|vs|!=|got|while|expected|found).{0,40}?
        (?:cuda|npu|xpu|mps)(?::\d|,index=)'
      - 'error:(?:(?<=runtimeerror:)|(?<=valueerror:)|(?<=assertionerror:)|(?<=typeerror:))
        ((?!error:|traceback).){0,120}?(devices? mismatch|on (the)?same device|on different devices)'
      - 'assert[\w.(\[\]]{1,50}\.device==((?!,line\d|assert).){0,160}assertionerror'
    causes: *misplaced
  moved-offloaded-model:
    wordings:
      - You can't move a model that has some modules offloaded to cpu or disk
    causes:
      - says: The model did not fit in the free memory, so `device_map="auto"` offloaded some layers.
          Then your code or the trainer called `.to(device)`.
        test: Look for `cpu` or `disk` in `model.hf_device_map`, and for other processes on the GPU.
        fix: Load without `device_map`, and let the trainer place the model. If it does not fit, quantize
          it or shard it with FSDP.
  meta-tensor:
    called: a tensor on the meta device
    wordings:
      - Cannot copy out of meta tensor; no data!
      - Tensor on device meta is not on the expected device
      - Tensor on device ... is not on the expected device meta
      - Tensor.item() cannot be called on meta tensors
    patterns: ['is on the meta device,we need a value to put in on(?!\{)']
    causes:
      - says: The model did not fit, so `device_map="auto"` offloaded some layers and left empty
          stand-ins for their weights. Those cannot be moved or trained.
        for: [placed-by-map, offloading]
        test: Look for `cpu` or `disk` in `model.hf_device_map`.
        fix: Load without `device_map`, and let the trainer place the model. If it does not fit, quantize
          it or shard it with FSDP.
      - says: The model was built empty, and some weights were never loaded. The checkpoint lacks them,
          as it does a new head or a tied one, or only rank 0 loaded it.
        for: [fsdp]
        test: On every rank, list the parameters for which `is_meta` is true, and read the missing keys.
        fix: Create and initialise those weights, or tie them again. If only rank 0 loads, broadcast its
          weights, as `sync_module_states=True` does.
      - chapter: meta-init-buffers
        section: What stays on the meta device
        says: A buffer or a plain tensor attribute was made on the meta device. It is not in the state
          dict, so loading did not fill it.
        test: List the buffers and tensor attributes for which `is_meta` is true.
        fix: Compute each again on a real device after loading, on every rank. Do not call `to_empty`
          then, which would discard the weights.
  numpy-device:
    wordings:
      - device type tensor to numpy. Use Tensor.cpu() to copy the tensor to host memory first
    causes:
      - says: A metric, a plot or a logger hands NumPy a tensor, or a list of them, that is still on the
          GPU.
        test: Find the tensor that the last frame of your own code passes on.
        fix: Write `x.detach().cpu().numpy()`, or `.item()` for one number. If the loss depends on the
          result, use torch ops instead.
