# Saving, loading and resuming

subject: Optimizers, saving and resuming

signs:
  wrapper-prefix:
    says: keys with a wrapper's prefix
    near: ['in state_dict:(module|_orig_mod|base_model)\.']
  saved-in-pieces:
    says: a weight that is empty or flat on one side
    near: ['torch\.size\(\[0\]\)', 'shape torch\.size\(\[\d+\]\)from[a-z,]{1,50}\.size\(\[\d+,',
      ',\d+\]\)from[a-z,]{1,50}\.size\(\[\d+\]']
  head-differs:
    says: an embedding or a head that differs only in its number of rows
    near: ['(embed_tokens|embeddings|wte|head|classifier|fc(?<!_fc)|score)(\.(?!lora)\w{1,20}){0,2}
      \.weight:copying a param with shape torch\.size\(\[\d+,(\d+)\]\)from[a-z,]{1,50}\.size\(\[\d+,\3\]']
  optimizer-key:
    says: a missing key of the optimizer's
    near: ['missing key in checkpoint state_dict:[\w.]{0,40}optim']
  shared-memory-full:
    says: a file in shared memory
    near: ['file</torch_', 'shared memory\(shm\)', 'left on device:/dev/shm']
  windows-file-lock:
    says: Windows refusing a file that is in use
    near: ['code:1224', 'os error 1224', 'winerror(32|1224)']
  folder-refused:
    says: a folder that is missing or not writable
    near: ['serializing:.{0,60}(no such file|permission denied)', 'parent directory.{1,200}does not exist']
  # 149 is a real pickle, of a protocol that the safe loader does not read.
  not-a-pickle:
    says: a byte that the safe loader cannot read
    near: ['unsupported operand(?!149)\d']
  in-checkpoint-save:
    says: a failure while a checkpoint is saved
    near: [',in(_|async_)?save(_checkpoint|_model|_pretrained|_state|_optimizer|_zero|_state_dict)',
      'state_dict_saver\.py', 'error:failed to validate global plan']

errors:
  state-keys:
    wordings:
      - 'Error(s) in loading state_dict for ... Missing key(s) in state_dict'
      - 'Error(s) in loading state_dict for ... Unexpected key(s) in state_dict'
    causes:
      - says: The weights were saved inside a wrapper, such as DDP, `torch.compile` or peft, and are
          loaded outside it, or the reverse. So every name differs by a prefix.
        for: [wrapper-prefix]
        test: Print the first few keys of the file and of `model.state_dict()`, side by side.
        fix: Save and load the unwrapped model, or strip the prefix from the keys. If the file has a key
          such as `state_dict`, load what is under it.
      - says: The model is built otherwise than the one that was saved, with other options or by a
          release that names its layers and buffers differently.
        test: List the keys that only one side has, and compare the two runs' configs and versions.
        fix: Build the model with the saved config, or rename the keys. `strict=False` hides the error,
          but leaves the missing weights at their initial values.
      - says: The file holds only a part of the model on purpose, such as adapters, the trainable weights
          or one of two tied weights.
        test: See whether all the missing keys are frozen or tied weights.
        fix: Load the base model first, and then the part with `strict=False`, or with
          `PeftModel.from_pretrained`. Check that no key is unexpected, or its weight is silently not
          loaded.
  state-sizes:
    called: a saved weight of another size than the model's
    wordings:
      - 'size mismatch for ... copying a param with shape'
      - You set `ignore_mismatched_sizes` to `False`, thus raising an error
      - Size mismatch between saved ... and current
    patterns: ['valueerror:trying to set a tensor of shape']
    causes:
      - says: The model's config and the checkpoint's differ, as in width, adapter rank or model variant.
        test: Find the option that gives each of the two shapes in the message.
        fix: Build the model from the config that was saved with the checkpoint.
      - says: The number of tokens or classes changed, so the embedding or the head has another size.
        for: [head-differs]
        unless: [saved-in-pieces]
        test: Compare the two first dimensions with `len(tokenizer)` or your number of classes.
        fix: Call `resize_token_embeddings` as the first run did, before loading. For a new head, drop its
          keys, or pass `ignore_mismatched_sizes=True`. Either way, each weight that differs starts at
          random and must be trained.
      - says: The weights were sharded when they were saved or loaded, as under ZeRO-3 or FSDP, so one
          side has only a piece or a placeholder.
        source: https://github.com/Lightning-AI/pytorch-lightning/issues/7282
        for: [saved-in-pieces]
        test: See whether one shape is empty, flat, or the other one divided by the number of ranks.
        fix: Save and load through the engine, on every rank, or gather the whole weights first. For ZeRO,
          `zero_to_fp32.py` in the checkpoint's folder does that.
  sharded-checkpoint-key:
    wordings: ['Missing key in checkpoint state_dict']
    causes:
      - says: The model or the trainer now asks for a key that the saved run did not have, after a change
          of version, options or wrapping. Or the save left out a state that is created late.
        test: Look for the key in `FileSystemReader(path).read_metadata().state_dict_metadata`.
        fix: Resume with the code and options that saved it, or leave that key out of what you load, which
          leaves it at its initial value. Use `get_state_dict`, whose names do not depend on wrappers.
      - says: A weight never got a gradient, so the optimizer saved no state for it, but the loader
          expects state for every weight.
        source: https://github.com/PrimeIntellect-ai/prime-rl/pull/3399
        needs: [optimizer-key]
        test: See whether the key belongs to an unused part, such as a vision tower in a run on text.
        fix: Freeze that part, or load the optimizer, in a call of its own, with
          `DefaultLoadPlanner(allow_partial_load=True)`. That skips any missing key without an error, so
          do not use it for the model.
  weights-only:
    wordings: ['UnpicklingError: Weights only load failed']
    causes:
      - says: Since torch 2.6, `torch.load` accepts only tensors and plain values by default, and this
          file also holds objects, such as a config or NumPy's random state.
        test: The message names the class that it refused, after "Unsupported global".
        fix: Allow that class with `torch.serialization.add_safe_globals`, or upgrade the library that
          loads it. Pass `weights_only=False` only for a file that you trust, since it can run code.
      - says: The file is not a torch checkpoint, but a safetensors file, a Git LFS pointer or a web page.
        for: [not-a-pickle]
        test: Run `head -c 200` on the file. A checkpoint from torch 1.6 or later starts with `PK`.
        fix: Fetch the real file, or load it with `safetensors.torch.load_file`.
  torch-too-old-to-load:
    wordings: [to upgrade torch to at least v2.6 in order to use the function]
    causes:
      - says: transformers refuses to unpickle a `.bin` file or an optimizer's state on a torch before
          2.6, whose safe loading has a security flaw.
        test: Print `torch.__version__`.
        fix: Upgrade torch to 2.6 or later, or load weights that are stored as safetensors.
  damaged-checkpoint:
    called: a checkpoint file that cannot be read
    wordings:
      - PytorchStreamReader failed reading
      - Error while deserializing header
      - "UnpicklingError: invalid load key"
    patterns:
      - 'serialization\.py(?:(?!,line\d).){0,20},line\d+(?:(?!,line\d).){0,200}eoferror:'
      - 'pytorchstreamreader failed locating file'
    causes:
      - says: The file is cut short. The job was stopped or the disk filled during the save, or a
          download did not finish.
        test: Compare its size with that of an earlier checkpoint, or of the original.
        fix: Resume from the checkpoint before it, or fetch it again. Save to a temporary name, and then
          rename.
      - says: Several ranks wrote the same file, or one read it while another was still writing.
        test: See whether every rank reaches the save, and whether the file loads once the job has ended.
        fix: Write an unsharded file from rank 0 only, and call `dist.barrier()` before any rank reads it.
      - says: The file is not in the format that is being read, or is a Git LFS pointer or a web page.
        test: Look at its size, and run `head -c 200` on it.
        fix: Run `git lfs pull`, fetch the file again, or use the loader for its format.
  disk-full:
    called: a write that failed
    wordings:
      - PytorchStreamWriter failed writing file
      - "OSError: [Errno 28] No space left on device"
      - "OSError: [Errno 122] Disk quota exceeded"
      - "RuntimeError: Parent directory ... does not exist"
    patterns: ['inline_container\.cc:\d+\]\.unexpected pos', 'safetensorerror:error while serializing']
    causes:
      - says: The disk or your quota is full, often of old checkpoints, or of a cache in your home folder
          or in `/tmp`.
        unless: [folder-refused]
        test: Run `df -h`, `df -i` and `quota` for the folder that was being written.
        fix: Free space, and keep fewer checkpoints, as with `save_total_limit`. Point `HF_HOME` and
          `TMPDIR` at a larger disk. Delete the half-written checkpoint before you resume.
      - says: A network or mounted file system failed during the write, or limits the size of a file.
        unless: [folder-refused]
        test: Save the same state to a local disk.
        fix: Save locally, and copy the file afterwards.
      - says: The output folder does not exist on this node, or this user may not write to it.
        needs: [folder-refused]
        test: Create a file in that folder, as the job's user and on the node that failed.
        fix: Call `os.makedirs(folder, exist_ok=True)` before the save, or choose a folder that you own.
      - says: The folder that is full is shared memory, through which a loader's workers pass batches.
        needs: [shared-memory-full]
        test: Run `df -h /dev/shm` during training.
        fix: Start the container with a larger `--shm-size`, or use fewer workers.
      - says: On Windows, the file that is being overwritten is still open, since the model was loaded
          from it.
        source: https://github.com/huggingface/transformers/issues/37713
        needs: [windows-file-lock]
        test: See whether you save to the path that you loaded.
        fix: Save under another name.
  checkpoint-race:
    called: a checkpoint's folder that another rank changed
    wordings: ['Directory not empty: ...tmp-checkpoint-']
    patterns:
      - 'directory not empty:[\w/.:-]{0,200}checkpoint-\d'
      - 'no such file or directory:[\w/.:-]{0,200}tmp-checkpoint-'
      - 'fileexistserror:\[errno17\]file exists:[\w/.:-]{0,200}(checkpoint|ckpt|step_?\d)'
    causes:
      - says: Several ranks create, rename or delete the same checkpoint folder at once, often on a shared
          file system.
        source: https://github.com/huggingface/transformers/issues/36076
        test: See whether only some ranks fail, and whether one process saves without the error.
        fix: Let global rank 0 alone change folders, with a barrier after it. With `Trainer`, upgrade
          transformers, and leave `save_on_each_node` off on a shared disk.
      - says: An earlier run left a checkpoint with the same name.
        test: Look at the folder's date.
        fix: Use a new output folder, or resume from that checkpoint.
  no-checkpoint-found:
    wordings:
      - "ValueError: Can't find a valid checkpoint at"
      - No valid checkpoint found in output directory
    causes:
      - says: The path is not one step's checkpoint folder, or the run has not saved one yet.
        test: List the folder. It should hold the weights and `trainer_state.json`.
        fix: Pass the `checkpoint-N` folder itself. On a first run, leave `resume_from_checkpoint` unset.
      - says: The checkpoint has only weights or adapters, or was saved with another engine than this
          run uses, or on another node's disk.
        test: On each node, look for `optimizer.pt`, or for DeepSpeed's `global_step` folder.
        fix: Resume with the same engine, from a shared disk, and save without `save_only_model`. Or load
          the weights alone, and start a new run.
  shared-tensors:
    wordings:
      - Some tensors share memory, this will lead to duplicate memory on disk
      - The weights trying to be saved contained shared tensors
    causes:
      - says: Two names in the state dict are one tensor, as with tied embeddings or a layer that is
          registered twice, and safetensors cannot store that.
        test: The message lists the names. Check that they are meant to be tied.
        fix: Use `save_model` and `load_model` from `safetensors.torch`, or `torch.save`. In a
          transformers model, declare the tie in `_tied_weights_keys`.
  save-not-contiguous:
    wordings: [You are trying to save a non contiguous tensor]
    causes:
      - says: A weight is a transposed view, or is in channels-last layout, and safetensors stores only
          contiguous tensors.
        source: https://github.com/ThilinaRajapakse/simpletransformers/issues/1582
        test: List the weights for which `is_contiguous()` is false.
        fix: Call `.contiguous()` on each value of the state dict before you save it.
  not-json:
    broad: true
    wordings: ['TypeError: Object of type ... is not JSON serializable']
    causes:
      - says: A logged metric, such as the gradient norm, is a tensor or a NumPy number, and the
          trainer's state is saved as JSON.
        test: Print the type of each value that is logged, as in `trainer.state.log_history`.
        fix: Log `float(value)`. If the trainer logs the value itself, upgrade it.
      - says: An object such as a dtype, a set or another config was stored in a config that is saved.
        test: Look for the type that the message names among the config's values.
        fix: Store a string, a list or a dict instead.
  generation-config-invalid:
    called: a generation config that cannot be saved
    wordings: ['ValueError: GenerationConfig is invalid']
    patterns: ['valueerror:the generation config instance is invalid']
    causes:
      - says: The model's generation config sets sampling options while `do_sample` is off. Loading only
          warns of this, but saving refuses it.
        test: Call `model.generation_config.save_pretrained` on a scratch folder, before training.
        fix: Set `model.generation_config.do_sample = True`, or reset the options that the message names.
  load-on-absent-device:
    wordings: [Attempting to deserialize object on]
    causes:
      - says: The file's tensors were saved on a GPU that this process cannot see.
        test: Print `torch.cuda.device_count()` in the failing process.
        fix: Pass `map_location="cpu"` to `torch.load`. If you expected a GPU, check the driver and
          `CUDA_VISIBLE_DEVICES`.
  random-state-moved:
    wordings: [RNG state must be a torch.ByteTensor]
    causes:
      - says: "`map_location` moved the saved random state to the GPU, but it must be a byte tensor on the
          CPU."
        test: Print the state's device and dtype before it is set.
        fix: Load with `map_location="cpu"`, or call `.cpu()` on the state.
  random-states-outnumber-cards:
    called: a random state for a GPU that is not there
    wordings: ['default_generators[idx] ... IndexError: tuple index out of range']
    causes:
      - says: The checkpoint holds a random state for each GPU of the run that saved it, and this process
          sees fewer.
        source: https://github.com/NVlabs/Sana/issues/92
        test: Compare the number of saved states with `torch.cuda.device_count()`.
        fix: Restore only as many states as there are GPUs. The run will then draw other random numbers
          than it would have.
  weight-name-unknown:
    broad: true
    called: a weight's name that the other side does not have
    wordings: ["ValueError: There is no module or parameter named"]
    patterns:
      - 'keyerror:[\w.]{1,150}\.(weight|bias|lora_[ab]|gate_up_proj|down_proj|_extra_state|w
        (13|2)_weight)'
      - 'keyerror:[\w.]{0,80}(layers|blocks)\.\d{1,3}\.[a-z_]'
      - 'valueerror:(unknown|unsupported|unexpected)(parameter|weight)(name)?:?[\w.]{1,80}\.'
    causes:
      - says: The two sides name the weights differently, as a trainer and a rollout engine or a converter
          do when their releases, or their classes for this model, do not match.
        source: https://github.com/vllm-project/vllm/issues/19149
        test: Print the names on both sides, and look for an extra level, such as `language_model`, or for
          fused and separate projections.
        fix: Install versions of transformers and the engine that the trainer supports together, or map
          the names before loading.
      - says: Adapters, quantization or a wrapper changed the names on one side, with a part such as
          `base_layer`, `_orig_mod` or `module`.
        test: Look for such a part in the name in the message, or in the other side's names.
        fix: Merge the adapters or unwrap the model first, or strip that part from the names.
      - says: The weight is tied, frozen or on another pipeline stage, so this state dict leaves it out.
        test: See whether it is an embedding or a head, and check `tie_word_embeddings`.
        fix: Take it from the weight to which it is tied. Skip it only if the other side already has its
          present values.
  checkpoint-file-missing:
    broad: true
    yields_to: [checkpoint-race]
    called: a checkpoint that lacks a file
    wordings: ["OSError: Error no file named", "OSError: ... does not appear to have a file named"]
    patterns:
      - "filenotfounderror:\\[errno2\\]no such file or directory:\
        [\\w/.:-]{0,200}(trainer_state\\.json|optimizer\\.(pt|bin)|_states\\.pt|/\\.metadata\
        |pytorch_model\\.bin)"
    causes:
      - says: The folder holds another kind of checkpoint than the loader expects, such as adapters alone
          or an engine's shards, or the path is one level off.
        test: List the folder, and compare it with the name in the message.
        fix: Load adapters with `PeftModel.from_pretrained`, and merge shards into whole weights first.
      - says: The save was cut short, or each node wrote its part to its own disk.
        test: Compare the folder with an earlier checkpoint's, on every node.
        fix: Resume from the last complete checkpoint, and save to a disk that all nodes share.
  checkpoint-layout:
    wordings: [The checkpoint being loaded used a DP world size of]
    causes:
      - says: ZeRO saved the optimizer in one piece for each rank, and this run has another number of
          ranks.
        test: Compare the two sizes in the message.
        fix: Resume on as many GPUs as before, or convert the checkpoint with `ds_to_universal.py`.
          Loading only the weights also works, but starts the optimizer afresh.
  checkpoint-failed:
    broad: true
    # A pattern that starts at a frame would otherwise come before these, which read the message.
    yields_to: [weight-name-unknown, optimizer-state-key, weight-as-key, unsupported-feature,
      removed-feature, set-up-twice, call-order]
    called: a failure inside the saving or loading of a checkpoint
    wordings:
      - "ValueError: Cannot merge two lists with different lengths"
      - "ValueError: Failed to validate global plan"
      - "CheckpointingException: Global shape mismatch for loaded"
    patterns:
      - ',in\w{0,20}((load|save)_(\w{1,20}_)?(checkpoint|state|optimizer|ckpt)|sharded_\w{0,20}state
        |state_dict
        |_restore_from)(?!.{0,80}(cfg|config|args)\[)
        (?:(?!,line\d|error:).){0,300}(?:,line\d(?:(?!,line\d|error:).){0,300})?
        (assertionerror(?!\()|(key|index|value|runtime)error:(?!nccl|cuda))'
      - '(dist_checkpointing|distributed/checkpoint|deepspeed/checkpoint)/[\w/]{1,60}\.py,line\d
        (?:(?!,line\d|error:).){0,300}(assertionerror(?!\()|(key|index|value|runtime)error:(?!nccl
        |cuda))'
      - 'checkpointingexception:(invalid (sharding|access) pattern|[\w ]{0,40}(missing|mismatch))'
    causes:
      - says: The run is laid out otherwise than the one that saved. It has another number of ranks or
          parallel sizes, another optimizer, or other trainable weights, so the saved pieces do not fit.
        source: https://github.com/huggingface/nanotron/issues/106
        unless: [in-checkpoint-save]
        test: Resume with exactly the first run's options and GPUs. Then try loading only the weights.
        fix: Keep that layout, or convert the checkpoint. Loading only the weights starts the optimizer
          afresh, so warm the learning rate up again.
      - says: Some state is not split as the saver assumes. Ranks hold different keys or shapes, or a
          tensor is quantized, tied, or still a shard or offloaded.
        needs: [in-checkpoint-save]
        test: Save before the first step and after it, and then without the optimizer. Compare the keys
          and shapes on each rank.
        fix: Call the save on every rank, with the model on its device. Try the other format, whole or
          sharded. Without the optimizer's state, a resume is not exact.
      - says: The library's saving or loading does not handle one of your options, such as experts,
          adapters, offloading, frozen weights or a second optimizer.
        source: https://github.com/radixark/Megatron-LM/pull/66
        test: Save after one step and load at once, with nothing changed. If that fails too, turn those
          options off one at a time.
        fix: Upgrade the library, or use another of its checkpoint formats. Try a resume before a long
          run.
      - says: The checkpoint lacks a part, or has an older format. It was saved without the optimizer, by
          another release, or not to the end.
        source: https://github.com/NVIDIA-NeMo/Megatron-Bridge/pull/5706
        unless: [in-checkpoint-save]
        test: List its files and keys, and compare them with those of a checkpoint that this run saves.
        fix: Resume from a complete checkpoint with the release that saved it, or load only the weights.
