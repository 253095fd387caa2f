# Runs that were stopped from outside

subject: Memory, and runs that were stopped

errors:
  interrupted:
    called: an interruption from the keyboard
    kind: aftermath
    wordings: ['Detected KeyboardInterrupt, attempting graceful shutdown']
    # Not the `except` clauses that a notebook prints around a frame.
    patterns: ['keyboardinterrupt(?<!except keyboardinterrupt)(?<![(,]keyboardinterrupt)']
    causes:
      - says: Someone pressed Ctrl-C, or a tool sent SIGINT. The traceback shows where the run was, and
          is no fault in itself.
        test: If you stopped it because it hung, run it under `badgrad watch --stall 60`, which says where
          each process waits.
        fix: If it was only slow, start it again.
      - chapter: mismatched-collectives
        section: Five ways to differ
        says: The run hung before it was stopped, because the ranks called different collectives.
        fix: Make every rank call the same collectives in the same order.
          `TORCH_DISTRIBUTED_DEBUG=DETAIL` raises at the first that differs.
        needs: [ranks-apart]
        test: Compare the last line of your code in each rank's traceback.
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
