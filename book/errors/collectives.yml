# Starting a process group, collectives that hang, and NCCL

subject: Several GPUs

signs:
  watchdog-other-ops:
    says: watchdog lines with different operations for one sequence number
    log: ['worknccl\((seqnum=\d{1,12},optype=)([a-z_]{1,40}),.{0,6000}?worknccl\(\1(?!\2,)']
  watchdog-other-sizes:
    says: watchdog lines with different sizes for one collective
    # Ranks may rightly send different sizes in an all-to-all, or from one to another.
    log:
      - 'worknccl\((seqnum=\d{1,12},optype=_?(allreduce|allgather|reduce|broadcast)[a-z_]{0,20},numelin=)
        (\d{1,14}),.{0,6000}?worknccl\(\1(?!\3,)'
  watchdog-other-counts:
    says: watchdog lines with different sequence numbers
    log: ['worknccl\(seqnum=(\d{1,12}),.{0,6000}?worknccl\(seqnum=(?!\1,)']
  first-collective:
    says: a failure in a group's first collectives
    near: ['worknccl\(seqnum=[1-3],', 'last completed (nccl)?work:-1', _verify_param_shape_across]
  shard-collective:
    says: an all-gather or reduce-scatter, as FSDP and ZeRO-3 use
    near: ['optype=_(allgather|reduce_scatter)_base']
  point-to-point:
    says: an NCCL send or receive, as between pipeline stages
    near: ['optype=(send|recv),', 'p2p_communication\.py', batch_isend_irecv]
  deepep-timeout:
    says: a time-out inside DeepEP
    near: ['deepep error:(timeout|cpu recv timeout)', deepep timeout check failed]
  garbled-model-check:
    says: a rank that is said to have no weights
    near: ['has(inconsistent)?0params']
  ddp-model-check:
    says: DDP's comparison of the ranks' models
    near: [ddp expects same model, 'appears not to match (sizes|strides) of the same param']
  sync-batchnorm:
    says: a batch norm in the traceback
    near: ['modules/batchnorm\.py']
  infiniband-error:
    says: an InfiniBand error
    log: ['call to ibv_[a-z_0-9]{1,30}failed', 'net/ib:got completion', 'ibv_wc_retry_exc_err']
  hung-up:
    says: a hang-up signal
    near: ['got signal:1(?!\d)', 'received(1|signals\.sighup)death', closing signal sighup]
  gradient-clipping:
    says: gradient clipping
    near: ['in(clip_grad_norm|_get_total_norm)']
  sending-weights:
    says: weights being sent to an inference engine
    near: ['device_communicators/pynccl', ',in_?(update_weight|sync_weight|broadcast_weight|refit_)']

errors:
  ranks-disagree:
    called: ranks that disagree about a collective
    wordings:
      - Detected mismatch between collectives on ranks
      - DDP expects same model across all ranks
      - Received data size doesn't match expected size
      - appears not to match sizes of the same param in process 0
      - Forward order differs across ranks
      - Cannot apply desired operation due to shape mismatches. All shapes across devices must be valid
    patterns: ['op\.preamble\.length<=op\.nbytes', 'gathered or broadcasted by subset of ranks']
    causes:
      - says: DDP's first exchange failed or met another collective, so the count in the message is not
          real. One rank was late, or the GPUs cannot reach each other.
        source: https://github.com/NVIDIA/nccl/issues/631
        needs: [garbled-model-check]
        test: Print the number of weights on each rank. If they agree, run with `NCCL_P2P_DISABLE=1`.
        fix: Call `torch.cuda.set_device(local_rank)` first, and raise `timeout` for a slow rank. If
          `NCCL_P2P_DISABLE=1` cured it, keep that setting, which is slower.
      - says: The ranks built different models. A size depends on each rank's data, or only some ranks
          added or froze a layer.
        needs: [ddp-model-check]
        test: Print each trainable weight's name and shape on every rank, and compare.
        fix: Work out sizes such as the vocabulary once, share them, and build the same model everywhere.
      - &other-collectives
        chapter: mismatched-collectives
        section: Mechanism
        says: The ranks called different collectives. One took another branch, had another number of
          batches or another tensor size, or alone logged, evaluated or saved.
        for: [ranks-apart, watchdog-other-ops, watchdog-other-sizes, watchdog-other-counts]
        test: Run it under `badgrad watch --stall 60`, or dump every rank's stack with `py-spy dump`
          while it hangs. Compare where the ranks wait.
        fix: Make every rank call the same collectives, in the same order and with the same sizes. Move
          them out of `if rank == 0`, and let the ranks agree before they skip a batch or stop.
      - &skipped-module
        chapter: mismatched-collectives
        section: A module that some batches skip
        says: Under FSDP or ZeRO-3, some ranks ran a module that others skipped or ran less often, such
          as a vision tower, an expert, or one more step of generation.
        needs: [fsdp, shard-collective]
        test: Give every rank the same batch. If it then runs, count each module's calls on each rank.
        fix: Run the module on every rank, on a dummy input if need be, and keep its output joined to the
          loss. Under ZeRO-3, mark a block of experts with `set_z3_leaf_modules`.
      - &unused-on-one-rank
        chapter: ddp-unused-parameters
        section: Quick fix
        says: Under DDP, one rank left a weight unused or skipped a backward, so it never sent its
          gradients.
        for: [ddp, bucket]
        unless: [fsdp, gather, ddp-model-check, deepep-timeout]
        test: Pass `find_unused_parameters=True`, and check that no rank skips a backward.
        fix: Keep that option for a branch that depends on the batch. Skip a batch on every rank or on
          none.
  collective-timeout:
    kind: aftermath
    called: a collective that timed out
    wordings:
      - Watchdog caught collective operation timeout
      - Timed out waiting ... for recv operation to complete
      - Timed out waiting ... for send operation to complete
      - Some NCCL operations have failed or timed out
      - failed to pass monitoredBarrier
      - ProcessGroupNCCL's watchdog got stuck for 480 seconds without making progress
      - Received a dump signal due to a collective timeout
      - "DeepEP error: timeout (dispatch CPU)"
    patterns: ['deepep error:cpu recv timeout', deepep timeout check failed, 'timeout at nccl work:\d',
      'due to processgroupnccl watchdog hang']
    causes:
      - *other-collectives
      - chapter: mismatched-collectives
        section: Quick fix
        says: Only some ranks entered saving or evaluation, which hides a collective, such as gathering a
          sharded state dict or the metrics.
        needs: [saving, evaluating]
        test: Look for a test of the rank, or of a rank's own loss, around that call.
        fix: Make the call on every rank, and let only rank 0 write the result.
      - says: The GPUs cannot reach each other. Direct copies between them are blocked on this machine,
          or NCCL chose the wrong network between nodes.
        source: https://github.com/NVIDIA/nccl/issues/631
        needs: [first-collective]
        against: [ranks-apart, watchdog-other-ops, watchdog-other-sizes]
        test: Run a script with one `all_reduce`. If it hangs too, try it with `NCCL_P2P_DISABLE=1`.
        fix: Keep that setting, which is slower, or have the machine's PCIe access control (ACS) turned
          off. Between nodes, set `NCCL_SOCKET_IFNAME`.
      - *skipped-module
      - says: Two pipeline stages disagree about what to send, because they have different numbers of
          microbatches or expect different shapes.
        needs: [point-to-point]
        test: On each stage, print the number of microbatches and the shape of each.
        fix: Give all stages the same count. Pad to one length, or turn on Megatron's
          `variable_seq_lengths` or DeepSpeed's `dynamic_shape`.
      - says: DeepEP's own exchange between nodes failed, or gave up on a rank that was still compiling.
          Its time-out is much shorter than NCCL's.
        source: https://github.com/sgl-project/sglang/pull/23185
        needs: [deepep-timeout]
        test: Run with the plain all-to-all dispatcher. If that works, run DeepEP's own internode test.
        fix: Keep the other dispatcher, or warm the kernels up and call a barrier before the first step.
      - says: The trainer and an inference engine disagree about the weights that they exchange, in their
          order, shapes or dtype.
        source: https://github.com/areal-project/AReaL/issues/1439
        needs: [sending-weights]
        test: Print each weight's name, shape and dtype on both sides, just before it is sent.
        fix: Send what the receiver expects. Float32 master weights must be cast first.
      - says: One rank stopped for a reason of its own, such as an error that was caught, a stuck data
          loader, a kernel that never returns or a faulty GPU.
        against: [watchdog-other-ops, watchdog-other-sizes]
        test: Find the rank that reports no time-out. Read the end of its log and its node's `dmesg`, or
          dump its stack with `py-spy dump`.
        fix: Mend that rank's error, or turn off the kernel that it waits in. Do not catch an error and go
          on with only some of the ranks.
      - chapter: mismatched-collectives
        section: A longer timeout only waits longer
        says: One rank was still busy, for example compiling, preparing data, evaluating or saving, when
          the others' time ran out.
        for: [one-number, saving, preparing-data, first-step]
        against: [ranks-apart, watchdog-other-ops, watchdog-other-sizes]
        test: Raise the time-out. A slow rank then finishes, and a stuck one does not.
        fix: Raise `timeout` in `init_process_group` (`ddp_timeout` for `Trainer`), or do the slow work
          before you launch.
      - *unused-on-one-rank
  peer-gone:
    kind: aftermath
    wordings: [Connection closed by peer, Connection reset by peer,
      remote process exited or there was a network error, NCCL communicator was aborted]
    causes:
      - says: Another process died first, of an error of its own or because the system killed it.
        test: Read every rank's log, and explain the one that ends first. If it ends with no error, look
          for an out-of-memory kill in that node's `dmesg`.
        fix: Mend that first failure. This message only follows from it.
      - chapter: mismatched-collectives
        section: Batches, sizes and order
        says: Another rank finished and left, because it had fewer batches or did not wait for the
          others.
        for: [ranks-apart]
        test: Print each rank's number of steps. See whether this comes at the end of an epoch or the
          run.
        fix: Give every rank the same number of batches, and end with `barrier()` and
          `destroy_process_group()`.
      - says: The network between two nodes failed.
        for: [infiniband-error]
        test: Run with `NCCL_DEBUG=WARN`, and see whether the failures always name the same node.
        fix: Leave that node out, and resume from a checkpoint.
  store-wait:
    kind: aftermath
    called: a rank that never came to the group's store
    wordings:
      - is setting up NCCL communicator and retrieving ncclUniqueId
      - "DistStoreError: wait timeout after"
    patterns: [is setting up nccl communicator and retreiving, '(store|runtime)error:socket timeout']
    causes:
      - says: Rank 0 was still loading the model or preparing data, while the others waited for it at
          their first collective.
        source: https://github.com/NVIDIA/nccl/issues/865
        for: [preparing-data]
        test: See what rank 0 printed last, and whether the wait was exactly the time-out.
        fix: Prepare the data before you launch, or raise `timeout` in `init_process_group`
          (`ddp_timeout` for `Trainer`).
      - says: Rank 0 died, or never makes this call, as when only some ranks create a group.
        for: [peer-gone, ranks-apart]
        test: Read the end of rank 0's log, or dump its stack with `py-spy dump`.
        fix: Mend rank 0's error. Call `new_group` on every rank, in the same order.
  rendezvous-failed:
    kind: aftermath
    called: processes that could not find each other
    wordings:
      - The client socket has timed out after ... while trying to connect to
      - Timed out after 901 seconds waiting for clients
      - Timed out initializing process group in store based barrier
      - Gloo connectFullMesh failed with
    patterns: ['api\.rendezvous(timeout|connection)error',
      'error:the client socket has failed to connect to any network address']
    causes:
      - says: The nodes cannot reach each other at the address that they were given. It is `localhost`,
          belongs to the wrong network, or a firewall closes the port.
        test: From another node, connect to `MASTER_ADDR` and `MASTER_PORT` while rank 0 waits.
        fix: Give every node the same reachable address and port. Name the network in
          `GLOO_SOCKET_IFNAME` and `NCCL_SOCKET_IFNAME`.
      - says: Fewer processes came than the world size says. A node started late or died, or two were
          given the same rank.
        test: Print `RANK` and `WORLD_SIZE` in every process, before `init_process_group`.
        fix: Make `--nnodes`, `--nproc-per-node` and each `--node-rank` match what you start.
  port-in-use:
    called: a port that is already in use
    wordings: ["DistNetworkError: The server socket has failed to listen on any local network address"]
    patterns: ['runtimeerror:(the server socket has failed to listen|address already in use)']
    causes:
      - says: Another job on this machine, or what is left of your last one, holds the same port.
        test: Run `ss -ltnp`, and look for the port in the message.
        fix: Choose another with `--master-port` (`--main_process_port` for accelerate), or end your old
          run.
      - says: Two launchers are nested, so several processes each try to be rank 0.
        test: Look for `torchrun` under an `srun` with several tasks for each node, or with `mp.spawn`.
        fix: Start one launcher on each node.
  no-process-group:
    called: distributed code in a run that has no process group
    wordings:
      - Default process group has not been initialized
      - "using env:// rendezvous: environment variable ... expected, but not set"
    patterns: ['error:default process group is not initialized',
      'keyerror\(key\)from none keyerror:(local_rank|rank|world_size)']
    causes:
      - says: The model has `SyncBatchNorm`, which needs a process group, and this run has one process.
        needs: [sync-batchnorm]
        test: Look for `SyncBN` in the config, or `SyncBatchNorm` in the printed model.
        fix: Use plain batch norm on one GPU.
      - says: The script was written for a launcher, and was started with plain `python`.
        test: See whether `RANK` and `WORLD_SIZE` are set.
        fix: Start it with `torchrun --nproc-per-node 1`, or guard the call with `dist.is_initialized()`.
      - says: A sampler, a logger or a collective ran before `init_process_group`, or after the group was
          destroyed.
        test: Print `dist.is_initialized()` before the failing line.
        fix: Call `init_process_group` first, and `destroy_process_group` last.
  process-group-twice:
    wordings: [trying to initialize the default process group twice]
    causes:
      - says: Both your script and a library, such as accelerate or DeepSpeed, set the group up.
        test: Print `dist.is_initialized()` before your call.
        fix: Call `init_process_group` only if that is false.
  unknown-process-group:
    wordings: [Could not resolve the process group registered under the name]
    causes:
      - says: A DTensor or a compiled graph remembers its group by name, and this process has no such
          group. It was destroyed, belongs to the run that saved the object, or was made outside torch.
        test: Look for `destroy_process_group`, a DTensor from `torch.load`, or another communication
          library. Run once without `torch.compile`.
        fix: Build the mesh and the compiled model again after you make new groups. Save DTensors with
          `torch.distributed.checkpoint`.
  no-nccl:
    wordings:
      - Distributed package doesn't have NCCL built in
      - ProcessGroupNCCL is only supported with GPUs, no GPUs found
    causes:
      - says: The script asks for NCCL, which needs Linux, a CUDA build of torch and a visible GPU.
        test: Print `dist.is_nccl_available()` and `torch.cuda.device_count()`.
        fix: On Windows, macOS or a CPU, pass `backend="gloo"`. Otherwise install a CUDA build, and check
          `CUDA_VISIBLE_DEVICES`.
  collective-on-cpu:
    called: a CPU tensor in an NCCL collective
    wordings: [No backend type associated with device type cpu]
    patterns: ['error:tensors must be cuda and dense']
    causes:
      - says: A metric, a count or a buffer is on the CPU, and the group has only NCCL, which needs GPU
          tensors.
        test: Print the device of the tensor that the failing call sends or logs.
        fix: Move it to this rank's GPU first. Move a metric object with `.to(device)` too.
      - says: With CPU offload, the gradients or weights are on the CPU when they are clipped or
          gathered.
        source: https://github.com/pytorch/pytorch/pull/136156
        for: [gradient-clipping]
        test: Turn CPU offload off for one step.
        fix: Pass `backend="cuda:nccl,cpu:gloo"` to `init_process_group`.
  collective-buffers:
    wordings:
      - output tensor size must be equal to world_size times input tensor size
      - input tensor must be the same size as output size times world size
      - output tensor must have the same type as input tensor
    causes:
      - says: Under FSDP or ZeRO-3, a weight was cast, quantized or resized after it was sharded, or
          weights of several dtypes are gathered together.
        needs: [fsdp, deepspeed-engine]
        test: List the weights' dtypes just before the failing call, and compare with the config's
          precision.
        fix: Load every model in the dtype that the config names, and make all changes before sharding.
      - says: The buffer was made for another dtype or group, or the ranks do not divide the tensor
          evenly.
        test: Print both tensors' shapes and dtypes, and the size of the group that the call uses.
        fix: Make the buffer from the input's dtype and that group's size. Pad the input to a multiple
          of it.
  absurd-allocation:
    wordings: [Tried to allocate more than 1EB memory]
    causes:
      - chapter: mismatched-collectives
        section: When the wrong calls fit
        says: No tensor is this large. A rank read another collective's data as the size of an object,
          because the ranks called different collectives, or one had timed out.
        test: Look for `all_gather_object` or `broadcast_object_list` in the traceback, and see where the
          other ranks are.
        fix: Make that call, or the save or logging that hides it, on every rank at the same point.
  collective-not-contiguous:
    wordings: ["ValueError: Tensors must be contiguous"]
    causes:
      - says: A transposed or sliced tensor was passed to a collective. It can be a weight, or a gradient
          in the backward of a gather.
        test: Print `is_contiguous()` for each tensor in the failing call.
        fix: Call `.contiguous()` before the collective, and before you make the buffers for its output.
  nccl-same-gpu:
    called: NCCL's invalid usage
    wordings:
      - 'Duplicate GPU detected : rank 1 and rank 0 both on CUDA device'
      - Multiple Ranks are using the same GPU/Partition
    patterns: ['nccl error in:.{0,150}?,invalid usage']
    causes:
      - says: More processes were started than the node has visible GPUs, so two share one.
        source: https://github.com/NVlabs/Sana/issues/204
        test: Compare `torch.cuda.device_count()` with the number of processes on the node.
        fix: Lower `--nproc-per-node`, or widen `CUDA_VISIBLE_DEVICES`.
      - says: The ranks never chose their own GPUs, or the code names a fixed one, so all use the same.
        source: https://github.com/Peterande/D-FINE/issues/289
        test: Print `torch.cuda.current_device()` and the tensor's device on each rank.
        fix: Call `torch.cuda.set_device(local_rank)` before any collective, and remove any fixed
          `cuda:0`.
  nccl-shared-memory:
    called: NCCL could not get shared memory
    wordings: [Error while creating shared memory segment ... nccl]
    patterns: ['nccl warn call to posix_fallocate failed']
    causes:
      - says: "`/dev/shm` is too small for NCCL. A Docker container gets 64 MB by default."
        source: https://github.com/NVIDIA/nccl/issues/342
        test: Run `df -h /dev/shm` inside the container.
        fix: Start the container with `--shm-size=16g`, or set `NCCL_SHM_DISABLE=1`, which is slower.
  nccl-allocation:
    called: NCCL could not get GPU memory
    wordings: [Failed to CUDA calloc 8388608 bytes]
    patterns: ['(nccl warn|last error:)cuda failure\d{0,2}out of memory']
    causes:
      - says: NCCL needs GPU memory of its own when a group or a kind of collective is first used, and
          PyTorch's cache or an inference engine has taken it all.
        source: https://github.com/pytorch/torchtitan/pull/660
        test: Print `torch.cuda.mem_get_info()` before the failing call.
        fix: Call `torch.cuda.empty_cache()` before it, or leave some memory free with a smaller batch.
      - says: Other processes hold that GPU's memory, as when every rank also uses GPU 0.
        test: Look in `nvidia-smi` for several processes on one GPU.
        fix: Call `torch.cuda.set_device(local_rank)` first, and load checkpoints with
          `map_location="cpu"`.
  nccl-cuda-call:
    kind: aftermath
    called: a CUDA call that failed inside NCCL
    wordings: ['ncclUnhandledCudaError: Call to CUDA function failed']
    patterns: ['nccl error.{0,150}?unhandled cuda error']
    causes:
      - says: The trainer and an inference engine share a group, but run NCCL with different settings.
          Some releases of vLLM set `NCCL_CUMEM_ENABLE=0` for themselves.
        source: https://github.com/NovaSky-AI/SkyRL/pull/143
        needs: [sending-weights]
        test: Print the `NCCL_` variables and NCCL's version inside both processes.
        fix: Give both the same `NCCL_CUMEM_ENABLE`, before either starts.
      - says: The GPU had no memory left for NCCL, or an earlier kernel had already failed.
        test: Run with `NCCL_DEBUG=WARN`, and read the line that says `Cuda failure`.
        fix: For memory, call `torch.cuda.empty_cache()` first, or use a smaller batch. For an illegal
          access, find the kernel with `CUDA_LAUNCH_BLOCKING=1`.
      - says: This NCCL does not fit the driver or the GPUs, or direct copies between the GPUs do not
          work.
        for: [first-collective]
        test: Run a script with one `all_reduce`, with and without `NCCL_P2P_DISABLE=1`.
        fix: Install a torch whose CUDA and NCCL support your driver and GPU, or keep
          `NCCL_P2P_DISABLE=1`.
  nccl-network:
    kind: aftermath
    called: a system or internal error in NCCL
    wordings: ['ncclSystemError: System call', 'ncclInternalError: Internal check failed']
    patterns: ['nccl error.{0,150}?(unhandled system|internal) error']
    causes:
      - says: NCCL chose a network interface on which the nodes cannot reach each other, such as
          Docker's.
        test: Run with `NCCL_DEBUG=INFO`, and read the first `NCCL WARN` and the interface that it uses.
        fix: Set `NCCL_SOCKET_IFNAME` on every node, to an interface that joins them.
      - says: InfiniBand is set up wrongly, or the process may not lock enough memory for it.
        for: [infiniband-error]
        test: Run with `NCCL_IB_DISABLE=1`, and check `ulimit -l`.
        fix: Raise the limit (`--ulimit memlock=-1` for Docker), and name the right cards in
          `NCCL_IB_HCA`.
      - says: The container has too little shared memory.
        source: https://github.com/NVIDIA/nccl/issues/290
        test: Run `df -h /dev/shm` inside it, or run with `NCCL_SHM_DISABLE=1`.
        fix: Start the container with `--shm-size=16g`.
  launcher-signalled:
    kind: aftermath
    called: a signal that stopped the launcher
    wordings: ['SignalException: Process 8665 got signal']
    patterns: ['received(1|15|signals\.sig(hup|term))death signal,shutting down workers']
    causes:
      - says: The terminal or SSH session closed. `torchrun` stops on that signal even under `nohup`.
        source: https://github.com/keyu-tian/SparK/issues/19
        needs: [hung-up]
        test: See whether the run ended when you logged out or lost the connection.
        fix: Start it inside `tmux` or `screen`, or with `setsid`.
      - says: Something outside the run stopped it, such as a scheduler, a person, or the failure of
          another node.
        against: [hung-up]
        test: Read the scheduler's record of the job, and the other nodes' logs.
        fix: Mend the node that failed first, or ask for more time, and resume from a checkpoint.
