# Datasets, collation and the loader's workers

subject: Data and trainers

signs:
  cuda-not-initialized:
    says: an initialization error in a loader's worker
    near: ['cuda error:initialization error.{0,1400}dataloader worker']
  in-collator:
    says: a failure in a collator
    near: ['collat\w{0,20}\.py', ',in\w{0,20}collat']
  pickling-for-save:
    says: a call that saves or copies an object
    near: ['serialization\.py,line\d+,in_?save', 'copy\.py,line\d+,in deepcopy']
  per-sample-gradients:
    says: a failure in Opacus's optimizer
    near: ['opacus/optimizers/\w{1,40}\.py,line\d(?:(?!,line\d|error:).){0,300}error:']

errors:
  ragged-batch:
    wordings:
      - stack expects each tensor to be equal size
      - Trying to resize storage that is not resizable
      - each element in list of batch should be of equal size
      - expected sequence of length 3 at dim 1 (got 2)
      - Unable to create tensor, you should probably activate truncation and/or padding
      - setting an array element with a sequence. The requested array has an inhomogeneous shape
      - You can't use batches of different size with `dispatch_batches=True`
      - all input arrays must have the same shape
    causes:
      - says: The samples differ in length, image size or number of channels, and nothing pads or resizes
          them before they are stacked.
        source: https://github.com/ykdai/BasicPBC/issues/3
        test: Print the shape of every field for several samples. A batch size of 1 hides the error.
        fix: Pad in a `collate_fn`, or resize and convert each image in the dataset. Keep a field whose
          size must vary, such as boxes, as a list.
      - says: The collator pads the inputs, but not the labels or an extra column such as raw text.
        test: See which field the message or the last frame names, and print its lengths in one batch.
        fix: Use a collator that pads labels too, such as `DataCollatorForSeq2Seq`, and remove the columns
          that the model does not take.
      - says: Results of different sizes are stacked, such as a smaller last batch or each rank's own
          padded length.
        unless: [in-collator]
        test: Print the shapes in the list on the failing line.
        fix: Pad them to one size, or join them with `torch.cat`. If the message names `dispatch_batches`,
          set that to `False`, so that each rank fetches its own batches.
      - says: A layer's input has no batch dimension of its own, as with position ids that are broadcast,
          so it gets one gradient where the other layers get one for each sample.
        needs: [per-sample-gradients]
        test: After backward, print `p.grad_sample.shape[0]` for each trainable weight.
        fix: Expand that input to the batch's size, or freeze the layer.
  uncollatable-sample:
    wordings:
      - batch must contain tensors, numpy arrays, numbers, dicts or lists
      - Could not infer dtype of
      - too many dimensions 'str'
      - Can only concatenate tensors but got
    causes:
      - says: A sample holds something that cannot become a tensor, such as `None`, a string or a
          PIL image.
        test: Print the type of every field of the failing sample, with `num_workers=0`.
        fix: Convert images and class names in the dataset, and filter out samples with missing fields.
          Drop the other columns, or handle them in a `collate_fn`.
      - says: The value comes from a setting that is unset, such as a tokenizer's `pad_token_id`.
        test: See whether the message names `NoneType`, and print the special tokens' ids.
        fix: Set that token or option before the dataset is prepared.
  cannot-pickle:
    broad: true
    called: an object that cannot be pickled
    wordings:
      - Can't pickle local object
      - Can't get local object
      - "TypeError: cannot pickle"
      - "PicklingError: Can't pickle"
    patterns: ['attributeerror:cant get attribute[\w.]{1,80}on<module']
    causes:
      - says: Workers that are not forked must pickle the dataset and the collator, which hold a lambda,
          a local function or an open file. Windows, macOS and Python 3.14 do not fork by default.
        against: [pickling-for-save]
        test: Run with `num_workers=0`, or call `pickle.dumps` on the dataset and the collator.
        fix: Define functions and classes at the top level of a file, not in a notebook's cell, and open
          files on first use in the worker.
      - says: A whole model or config is saved, copied or sent to another process, and it holds a hook,
          a lock, a generator or a process group.
        test: Call `pickle.dumps` on each of the object's attributes, to find the one that fails.
        fix: Save or copy `state_dict()` and plain values instead. Make a list of a generator or of
          `dict.keys()`.
      - says: A pickled file names a class that this program does not define in the same module.
        needs: [loading]
        test: Look for the named class in the code that wrote the file.
        fix: Load it once with that code, and save only its `state_dict()`.
  cuda-after-fork:
    called: CUDA used in a process that could not initialize it
    wordings: [Cannot re-initialize CUDA in forked subprocess]
    patterns: ['cuda error:initialization error']
    causes:
      - says: The dataset, the collator or a `map` function uses the GPU inside a forked worker.
        test: Run with `num_workers=0`, and without `num_proc`.
        fix: Keep samples on the CPU, and move the batch in the training loop. If workers need the GPU,
          pass `multiprocessing_context="spawn"`.
      - says: The parent process used CUDA before it forked the ranks, as in a notebook.
        unless: [in-dataset]
        test: Print `torch.cuda.is_initialized()` just before the launch.
        fix: Restart, and move all GPU code and the imports that run it into the training function. Or
          launch a script with `torchrun`.
      - says: A forked worker inherited CUDA's state from its parent, and aborted as it touched or freed
          it.
        source: https://github.com/NVIDIA-NeMo/Automodel/pull/2386
        needs: [cuda-not-initialized]
        test: See whether it happens as workers start or exit, and goes away with `num_workers=0`.
        fix: Pass `multiprocessing_context="spawn"` and `persistent_workers=True` to the loader.
  unguarded-main:
    wordings: [An attempt has been made to start a new process before the current process has finished]
    causes:
      - says: Each worker imports the script again, and the script starts training as it is imported.
        test: Run with `num_workers=0`.
        fix: Put the training code under `if __name__ == "__main__":`.
  daemon-workers:
    wordings: [daemonic processes are not allowed to have children]
    causes:
      - says: A loader or a pool is started inside a process that is itself a pool's or a loader's worker.
        test: Print `multiprocessing.current_process().daemon` before the failing line.
        fix: Use no workers at the inner level, or start the outer ones with `ProcessPoolExecutor`.
  empty-dataset:
    called: a dataset or a loader with nothing in it
    wordings:
      - num_samples should be a positive integer value, but got num_samples=0
    patterns:
      - 'len\([\w.]{0,40}(loader|dataset)[\w.]{0,20}\)[)\w,.]{0,30}zerodivisionerror:'
    causes:
      - says: The path, the split or the pattern of file names matches no sample.
        test: Print `len(dataset)`, and the absolute path that it searches.
        fix: Correct the path or the layout of the folders, and delete any cached index of them.
      - says: A filter removed every sample, or there are fewer than one batch for each rank and
          `drop_last` discards them.
        test: Print the number of samples after each filter, and `len(loader)` on each rank.
        fix: Loosen the filter, such as a maximum length, or use a smaller batch.
  dataset-without-length:
    wordings:
      - The train_dataset does not implement __len__
      - max_steps must be set to a positive value if dataloader does not have a length
      - object of type 'IterableDataset' has no len()
      - "DataLoader with IterableDataset: expected unspecified"
    causes:
      - says: A streaming dataset has no length and no indices, so it cannot be counted in epochs,
          shuffled by the loader or given a sampler.
        test: Check `isinstance(dataset, torch.utils.data.IterableDataset)`.
        fix: Set `max_steps`, and shuffle and shard inside the dataset. Or load it without streaming.
  sampler-and-shuffle:
    wordings: [sampler option is mutually exclusive with]
    causes:
      - says: The loader was given a sampler as well as an option that the sampler decides.
        test: Read the arguments of the `DataLoader`.
        fix: Give `shuffle` to the sampler alone. With a `batch_sampler`, also leave out `batch_size` and
          `drop_last`.
  too-many-files:
    wordings:
      - "OSError: [Errno 24] Too many open files"
      - Too many open files. Communication with the workers is no longer possible
      - received 0 items of ancdata
    causes:
      - says: Each tensor from a loader's worker holds a file descriptor, and batches are kept, or hold
          very many small tensors.
        test: Print `len(os.listdir("/proc/self/fd"))` at each step, and compare it with `ulimit -n`.
        fix: Keep a `clone()` of anything that you store from a batch. Raise `ulimit -n`, or call
          `torch.multiprocessing.set_sharing_strategy("file_system")`.
      - says: The dataset or a logger opens files, or the loop creates loaders, and never closes them.
        test: Run `ls -l /proc/PID/fd`, and see which names repeat.
        fix: Open files in a `with` block, and create each loader and writer once.
  gpu-in-loader:
    wordings:
      - only dense CPU tensors can be pinned
      - Expected a 'cuda' device type for generator but found 'cpu'
    causes:
      - says: The dataset returns GPU tensors, or the default device is the GPU, while the loader
          shuffles and pins on the CPU.
        test: Print the device of one sample, and search for `set_default_device` and
          `set_default_tensor_type`.
        fix: Leave the default device and the samples on the CPU, and move each batch in the loop.
  unreadable-sample:
    broad: true
    called: a sample's file that cannot be read
    wordings:
      - "UnidentifiedImageError: cannot identify image file"
      - "OSError: image file is truncated"
    patterns: ['caught(filenotfound|unidentifiedimage|libsndfile)error in dataloader worker']
    causes:
      - says: One of the dataset's files is missing, damaged or not of the type that its name says.
        test: With `num_workers=0`, loop over the dataset and print each path that fails.
        fix: Fetch those files again, or remove them from the index. If all fail, correct the root folder.
  mixed-column:
    called: a column whose type differs between rows
    wordings: ['cannot mix list and non-list, non-null values']
    patterns: ['typeerror:couldnt cast array of type', 'arrowinvalid:jsonparseerror:column']
    causes:
      - says: A dataset's column must have one type, but it is a string in some rows and a list, a dict
          or empty in others.
        test: Read the rows with `json`, and count the types of that field.
        fix: Give the field one form in every row, or store it as a JSON string.
  batch-field-missing:
    broad: true
    called: a usual field that a sample or a batch lacks
    wordings: ["KeyError: 'input_ids'"]
    patterns:
      - 'keyerror:(labels|attention_mask|position_ids|pixel_values|image_grid_thw|messages|conversations)'
      - 'keyerror:(prompt|completion|chosen|rejected|instruction|multi_modal_)'
    causes:
      - says: The dataset's columns or format are not those that this trainer, template or collator reads.
        test: Print the keys of one raw sample, and of what reaches the failing line.
        fix: Rename or convert the columns, or choose the format that your data has.
      - says: An earlier step removed the field. `Trainer` drops columns that `forward` does not name,
          and a `pop` takes the field from later readers too.
        test: Run with `remove_unused_columns=False`, and search for a `pop` of that key.
        fix: Keep that option, or read the field without removing it.
      - says: Only some samples have the field, as when text-only samples are mixed with images.
        test: Count the samples that lack it.
        fix: Read it with `.get`, and handle its absence in the collator and the model.
  data-ran-out:
    broad: true
    called: a loader that had no next batch
    wordings: ["RuntimeError: generator raised StopIteration"]
    patterns:
      - 'next\([\w.(]{0,30}(iter|loader)(?:(?!,line\d|error:).){0,80}stopiteration(?![:)])'
      - 'dataloader\.py,line\d+,in_next_(data|index)(?:(?!,line\d
        |error:).){0,100}stopiteration(?<!may raise stopiteration)(?![:)])'
    causes:
      - says: The loop asks for more batches than the loader has. It counts steps and never starts a new
          epoch, or a resume put the loader at its end.
        test: Compare the step at which it fails with `len(loader)`, on each rank.
        fix: Make a new iterator when the old one ends, and call the sampler's `set_epoch` first.
      - says: The loader is empty on this rank, since a split or a shard has fewer samples than one
          batch.
        test: Call `next(iter(loader))` on each rank, for the training and the evaluation set.
        fix: Use a smaller batch, or more samples or shards. Check the path and any filter.
  list-too-short:
    broad: true
    called: a list with no first or last item
    wordings: ['ValueError: max() iterable argument is empty']
    patterns:
      - '\[(0|-1)\](?:(?!,line\d|error:).){0,160}indexerror:list index out of range'
      - 'valueerror:(min|max)\(\)(arg is an empty sequence|iterable argument is empty)'
    causes:
      - says: A list of samples, microbatches or results is empty in this step or on this rank, because
          a filter dropped them all, they all failed, or there are fewer than ranks.
        source: https://github.com/PrimeIntellect-ai/prime-rl/issues/1541
        test: Print the length of each list on the failing line, and of the list that it was made from.
        fix: Find why they were dropped. If an empty batch is legitimate, skip the step on every rank
          together, since a rank that skips alone hangs the others.
      - says: A search for files, such as data or the latest checkpoint, found none.
        test: Print the path or the pattern, and list what it matches from the run's working folder.
        fix: Correct the path, or start without resuming if nothing was saved yet.
      - says: An optimizer has no group, or a group has no weights, because they are all frozen or
          belong to another rank.
        test: Print `[len(group["params"]) for group in optimizer.param_groups]` on each rank.
        fix: Check which weights you froze, and leave empty groups out of the optimizer.
