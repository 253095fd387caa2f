"""The wordings of book/errors/stops.yml."""

RAISED = {}
ELSEWHERE = {
    "faulthandler writes it to a file descriptor": ["Timeout (0:03:00)!"],
    "Lightning logs it": ["Received SIGTERM"],
    "Slurm prints it": ["CANCELLED AT"],
    "Lightning prints it": ["Detected KeyboardInterrupt"],
}
LOGS = {
    '  File "train.py", line 3, in <module>\nKeyboardInterrupt': "Someone pressed",
    "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-02T03:04 DUE TO TIME LIMIT ***": (
        "Slurm ended"
    ),
    'Thread 7 (idle): "MainThread"\n'
    "  barrier (torch/distributed/distributed_c10d.py:48)\n": "The ranks called different",
    'Thread 7 (idle): "MainThread"\n'
    "  barrier (torch/distributed/distributed_c10d.py:48)\n"
    'Thread 8 (idle): "Saver"\n'
    "  barrier (torch/distributed/distributed_c10d.py:48)\n": "Two threads call",
    "Process 7: python\n"
    'Thread 7 (idle): "MainThread"\n'
    "  barrier (torch/distributed/distributed_c10d.py:48)\n"
    "Process 8: python\n"
    'Thread 7 (idle): "MainThread"\n'
    "  barrier (torch/distributed/distributed_c10d.py:48)\n": "The ranks called different",
    'Thread 7 (idle): "MainThread"\n'
    "  _try_get_data (torch/utils/data/dataloader.py:11)": "The run was waiting for a loader",
    'Thread 7 (idle): "MainThread"\n'
    "  synchronize (torch/cuda/__init__.py:11)": "A GPU kernel never",
    'Thread 7 (idle): "MainThread"\n'
    "  codegen (torch/_inductor/scheduler.py:11)": "The run was compiling",
    "Timeout (0:03:00)!\n"
    "Thread 0x00007f3a (most recent call first):\n"
    '  File "/lib/flash_attn/cute/interface.py", line 9 in _bwd\n': "A GPU kernel never",
    'File "torch/utils/file_baton.py", line 9, in wait\n'
    "    time.sleep(1)\n"
    "KeyboardInterrupt": "The run waits for a lock",
    'File "data/dataloader.py", line 9, in _get_data\n'
    "    self._try_get_data()\n"
    "KeyboardInterrupt": "The run was waiting for a loader",
    'File "distributed_c10d.py", line 9, in barrier\n'
    "    work.wait()\n"
    "KeyboardInterrupt": "The ranks called different",
    "[rank: 0] Received SIGTERM: 15": "A scheduler or a person",
    "bypassing sigterm": "A scheduler or a person",
}
