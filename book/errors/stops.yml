# Runs that hang, or were stopped from outside

subject: Memory, and runs that were stopped

# Each place has three forms: py-spy's, faulthandler's, and the traceback of a Ctrl-C.
signs:
  waits-in-collective:
    says: a stack inside torch.distributed
    log: ['distributed_c10d\.py:\d+\)', 'distributed_c10d\.py,line\d+in']
    near: ['distributed_c10d\.py,line\d+,in(?:(?!\.py).){0,300}keyboardinterrupt']
  waits-in-two-threads:
    says: two threads of one process inside torch.distributed
    log:
      - 'distributed_c10d\.py:\d+\)(?:(?!process\d).){0,3000}?thread\w{1,16}\((idle|active)[+gil]{0,4}\)
        (?!:mainthread)(?:(?!process\d|:mainthread).){0,600}?distributed_c10d\.py:\d+\)'
  waits-for-a-batch:
    says: a stack that waits for a loader's worker
    log: ['get_(data|batch)\([\w/.-]{0,120}dataloader\.py:', 'dataloader\.py,line\d+in_(try_)?get_']
    near: ['dataloader\.py(,line|:)\d+,?in[\w.]{0,40}_get_(data|batch)']
  waits-for-a-kernel:
    says: a stack in a kernel library, or waiting for the GPU
    log:
      - 'most recent call first\):file[\w/.-]{0,200}/(triton/runtime|cutlass|flash_attn|fla|mamba_ssm
        |tilelang|deep_ep|transformer_engine)/'
      - '\(([\w/.-]{0,120}/)?(triton/runtime|cutlass|flash_attn|fla|mamba_ssm|tilelang|deep_ep)/
        [\w/]{1,80}\.py:\d+\)'
      - 'synchronize\([\w/.-]{0,120}cuda/\w{1,12}\.py:'
      - 'cuda/\w{1,12}\.py,line\d+,?in synchronize'
  waits-for-a-lock:
    says: a stack that waits for a lock file
    log: ['file_baton\.py(,line|:)\d', 'filelock/_api\.py(,line|:)\d']
  waits-for-the-compiler:
    says: a stack inside a compiler
    log: ['(_inductor/(compile_fx|async_compile|scheduler)|triton/compiler/compiler)\.py(,line|:)\d']

errors:
  stack-dump:
    called: a dump of the stacks of a run that seems to hang
    kind: symptom
    wordings: ['Timeout (0:03:00)! Thread ... (most recent call first)']
    patterns: ['thread\w{1,16}\((idle|active)[+gil]{0,4}\):mainthread']
    recovery: &steps-go-on ['loss[:=]?\d{1,9}\.\d', 'max_(epochs|steps)=\d{1,9}reached']
    causes:
      - says: Two threads call collectives on one process group, as a background save and the training
          do. Their order then differs from rank to rank.
        needs: [waits-in-two-threads]
        for: [waits-in-collective]
        test: Save in the main thread, or turn the background work off.
        fix: Give that thread a group of its own, from `dist.new_group(backend="gloo")`.
      - &stale-lock
        says: The run waits for a lock file. A build of an extension that was killed leaves its lock
          behind, or another process still holds it.
        source: https://github.com/pytorch/pytorch/issues/189245
        needs: [waits-for-a-lock]
        test: Look for an old file named `lock` under `~/.cache/torch_extensions`, and for another
          process that builds or downloads the same thing.
        fix: Once no other process is building, delete that lock, and start again.
      - &stuck-loader
        says: The run was waiting for a loader's worker. If it hung there, the dataset retries or reads
          for ever, or the worker was forked while a thread held a lock.
        needs: [waits-for-a-batch]
        test: Run with `num_workers=0`, and press Ctrl-C if it hangs again. Or run `py-spy dump` on a
          worker.
        fix: Limit the dataset's retries, and give its reads a time-out. If it hangs only with workers,
          pass `multiprocessing_context="spawn"`.
      - &slow-compile
        says: The run was compiling or tuning kernels, which can take many minutes, and starts again for
          new shapes.
        needs: [waits-for-the-compiler]
        test: See whether a CPU is busy, and run with `TORCH_LOGS=recompiles`.
        fix: Wait, and pad to a few fixed shapes. If it never ends, try another release of torch.
      - &ranks-differ
        chapter: mismatched-collectives
        section: Five ways to differ
        says: The ranks called different collectives. One took another branch, had another number of
          batches, or alone logged, evaluated or saved.
        for: [waits-in-collective]
        test: Dump every rank's stack, and compare the last line of your code in each.
        fix: Make every rank call the same collectives in the same order.
          `TORCH_DISTRIBUTED_DEBUG=DETAIL` raises at the first that differs.
      - &stuck-kernel
        says: A GPU kernel never returns, because of a bug with this card, shape or version of its
          compiler. Python then stops at the next line that waits for the GPU.
        for: [waits-for-a-kernel]
        test: Run on one GPU with `CUDA_LAUNCH_BLOCKING=1`, and dump the stack again to name the kernel.
        fix: Upgrade or roll back that kernel's library and its compiler. Until then, use another backend.
      - says: One process is slow or stuck outside the GPU, on data, a disk or the network, and any others
          wait for it.
        test: Dump every process twice, a minute apart, and look for the one that is not in a collective.
        fix: Do the slow work before you launch, and give reads and requests a time-out.
  interrupted:
    called: an interruption from the keyboard
    kind: aftermath
    wordings: ['Detected KeyboardInterrupt, attempting graceful shutdown']
    # Not the `except` clauses that a notebook prints around a frame.
    patterns: ['keyboardinterrupt(?<!except keyboardinterrupt)(?<![(,]keyboardinterrupt)']
    causes:
      - *stale-lock
      - *stuck-loader
      - *slow-compile
      - says: Someone pressed Ctrl-C, or a tool sent SIGINT. The traceback shows where the run was, and
          is no fault in itself.
        test: If you stopped it because it hung, run it under `badgrad watch --stall 60`, which says where
          each process waits.
        fix: If it was only slow, start it again.
      - <<: *ranks-differ
        needs: [ranks-apart, waits-in-collective]
      - <<: *stuck-kernel
        needs: [waits-for-a-kernel]
  job-cancelled:
    called: a job that its scheduler ended
    kind: aftermath
    wordings: [CANCELLED AT ... DUE TO TIME LIMIT, CANCELLED AT ... DUE TO PREEMPTION]
    causes:
      - says: Slurm ended the job, because its time ran out or another job took its place.
        test: Compare the time of the last logged step with that of this line. A long gap means that the
          run hung first.
        fix: Save often enough to resume, or ask for more time. For a hang, run it under
          `badgrad watch --stall 60`.
  told-to-stop:
    called: a request to stop, from outside the process
    kind: aftermath
    wordings: ['Received SIGTERM: 15']
    patterns: ['exceptions\.sigtermexception', 'bypassing (signal)?sigterm']
    recovery: *steps-go-on
    causes:
      - says: A scheduler or a person ended the job, for its time limit, its memory or another job.
        test: Read the job's record, with `sacct -j JOB` or `kubectl describe pod`.
        fix: Ask for what ran out, and resume. Under Slurm, `#SBATCH --signal=SIGUSR1@90` lets Lightning
          save and requeue.
      - says: Another rank died first, and the launcher then stopped this one.
        test: Read every rank's log, and look for an out-of-memory kill in `dmesg`.
        fix: Mend that first failure.
      - says: A forked helper, such as a worker of a pool, inherited Lightning's handler and was closed.
          The training itself got no signal.
        test: See whether steps are logged after this line.
        fix: If they are, ignore it. If it hangs there, start the helpers with `spawn`.
