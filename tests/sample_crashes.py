"""Model-written logs, each with what ended the run: its words, its rank and the user's line."""

import json

HEADER = "Traceback (most recent call last):\n"
TOP = f'{HEADER}  File "/app/train.py", line 9, in <module>\n    main()\n'
MINE = '  File "/app/model.py", line 41, in forward\n    return self.head(x)\n'
THEIRS = (
    '  File "/env/lib/python3.12/site-packages/torch/nn/linear.py", line 125, in forward\n'
    '    raise RuntimeError(f"Caught ValueError: {error}")\n'
)
LINE = "/app/model.py:41, in forward"
ODD = "ValueError: the mixture has no weights"
CRASH = TOP + MINE + THEIRS + ODD + "\n"
STEPS = "step 1 loss 2.31\nstep 2 loss 2.12\nstep 3 loss 1.98\n"
LAUNCHER = (
    f'{HEADER}  File "/env/bin/torchrun", line 8, in <module>\n'
    "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n========\n"
    "Failures:\n  rank      : 7 (local_rank: 3)\n  exitcode  : -15 (pid: 3)\n"
    "Root Cause (first observed failure):\n  rank      : 5 (local_rank: 1)\n"
)
PEER = f"{TOP}RuntimeError: [pair.cc:534] Connection closed by peer [192.0.2.1]:4\n"
KILLED = "failed (exitcode: -9) local_rank: 1 (pid: 2) of binary: python"
REFUSALS = [
    "python3: can't open file '/app/trian.py': [Errno 2] No such file or directory",
    "/env/bin/python: No module named trainer",
    "/env/bin/python3.12: can't find '__main__' module in '/app'",
    "python.exe: Error while finding module specification for 'a.b' (ModuleNotFoundError: a)",
]


def prefixed(prefix, text):
    return "".join(f"{prefix}{line}\n" for line in text.splitlines())


def interleaved(*texts):
    return "".join(map("".join, zip(*(text.splitlines(True) for text in texts), strict=True)))


ENDINGS = {
    "plain": (STEPS + CRASH, ODD, "", LINE),
    "only the last line": (ODD, ODD, "", ""),
    "torchrun": (prefixed("[rank3]: ", CRASH) + LAUNCHER, ODD, "rank 3", LINE),
    "the launcher names the rank": (CRASH + LAUNCHER, ODD, "rank 5", LINE),
    "Slurm": (prefixed("12: ", CRASH), ODD, "task 12", LINE),
    "MPI": (prefixed("[1,6]<stderr>:", CRASH), ODD, "rank 6", LINE),
    "an unknown prefix": (prefixed("worker-a stderr F ", CRASH), ODD, "", LINE),
    "lost line breaks": (
        TOP.replace("\n", " ") + MINE.replace("\n", " ")[:-24] + ODD,
        ODD,
        "",
        LINE,
    ),
    "behind a progress bar": (f" 3%|#  | 3/99 [00:01<00:30, 3.1it/s]{ODD}", ODD, "", ""),
    "interleaved ranks": (
        interleaved(
            prefixed("[rank0]: ", CRASH), prefixed("[rank1]: ", CRASH.replace("41", "77"))
        ),
        ODD,
        "rank 0",
        LINE,
    ),
    "a lost peer comes first": (
        prefixed("[rank0]: ", PEER) + prefixed("[rank1]: ", CRASH),
        ODD,
        "rank 1",
        LINE,
    ),
    "a kill, and its lost peer": (
        f"{PEER}E0102 api.py:8] {KILLED}\n",
        KILLED,
        "local rank 1",
        "",
    ),
    "a printed import": (
        f"{TOP}ModuleNotFoundError: No module named 'apex'\n{CRASH}",
        ODD,
        "",
        LINE,
    ),
    **{refusal: (refusal, refusal, "", "") for refusal in REFUSALS},
    "an earlier command did not start": (f"{REFUSALS[1]}\n{CRASH}", ODD, "", LINE),
    "an error that was survived": (
        f"{HEADER}{MINE}OSError: no hub\n{STEPS}{CRASH}",
        ODD,
        "",
        LINE,
    ),
    "an error in clean-up": (
        f"{CRASH}\nDuring handling of the above exception, another exception occurred:\n\n"
        f"{TOP}OSError: the logger is closed\n",
        ODD,
        "",
        LINE,
    ),
    "a handled look-up": (
        f"{HEADER}{THEIRS}KeyError: 3\n\nDuring handling of the above exception, another "
        f"exception occurred:\n\n{CRASH}",
        ODD,
        "",
        LINE,
    ),
    "Ray": (
        f"{TOP}ray.exceptions.RayTaskError(ValueError): ray::train() (pid=4, ip=192.0.2.1)\n"
        f"{MINE}{THEIRS}{ODD}\n",
        ODD,
        "",
        LINE,
    ),
    "a message on the next line": (
        f"{TOP}{MINE}lib.Failed: backend='mine' raised:\n{ODD}\nand much more\n",
        f"lib.Failed: backend='mine' raised: {ODD}",
        "",
        LINE,
    ),
    "a message that quotes a frame": (
        f'{TOP}{MINE}{ODD} at File "/app/other.py", line 2, in f',
        f'{ODD} at File "/app/other.py", line 2, in f',
        "",
        LINE,
    ),
    "an old notebook": (
        "ValueError      Traceback (most recent call last)\n"
        "<ipython-input-7-9f> in train(model)\n      4     x = 1\n----> 5     model(x)\n"
        "/usr/local/lib/python3.10/dist-packages/lib.py in forward(self, x)\n"
        f"--> 88     raise ValueError(why)\n\n{ODD}",
        ODD,
        "",
        "<ipython-input-7-9f>:5, in train",
    ),
    "Windows": (
        f'{HEADER}  File "C:\\me\\train.py", line 4, in go\r\n'
        f'  File "C:\\Python312\\Lib\\runpy.py", line 9, in run\r\n{ODD}\r\n',
        ODD,
        "",
        "C:\\me\\train.py:4, in go",
    ),
    "C++": (
        "terminate called after throwing an instance of 'std::length_error'\n"
        "  what():  vector::reserve\nAborted (core dumped)\n",
        "vector::reserve",
        "",
        "",
    ),
    "a logged error before it": (
        f"{HEADER}{MINE}OSError: no checkpoint\n{CRASH}",
        ODD,
        "",
        LINE,
    ),
    "a printed error before it": (f"AttributeError: no prototype\n{CRASH}", ODD, "", LINE),
    "every rank's last progress bar": (
        HEADER + MINE + ODD + "\nEpoch 2: 9%" * 8,
        ODD,
        "",
        LINE,
    ),
    "a name of its own": (f"{TOP}{MINE}Diverged: too high", "Diverged: too high", "", LINE),
    "no message": (
        prefixed("a prefix ", f"{TOP}{MINE}AssertionError"),
        "AssertionError",
        "",
        LINE,
    ),
    "an abort after a time-out": (
        "[Rank 2] Watchdog caught collective\nsrun: error: node3: task 0: Aborted",
        "Watchdog caught collective",
        "rank 2",
        "",
    ),
    "compiled code": (f"{TOP}{THEIRS}{ODD}\n\nfrom user code:\n{MINE}{THEIRS}", ODD, "", LINE),
    "cut off": (TOP + MINE + THEIRS, HEADER.strip(), "", LINE),
    "only the launcher's summary": (
        f"{LAUNCHER}  exitcode  : 1 (pid: 4)",
        "exitcode  : 1 (pid: 4)",
        "rank 5",
        "",
    ),
    "a shell's report": (
        "run.sh: line 4: 812 Segmentation fault      python train.py --token secret",
        "Segmentation fault",
        "",
        "",
    ),
    "a backslash in the message": (
        r"OSError: no C:\new folder",
        r"OSError: no C:\new folder",
        "",
        "",
    ),
    "a field of JSON": (json.dumps({"error": CRASH.strip(), "level": 3}), ODD, "", LINE),
    "control characters": (
        "ValueError: \x1b[31mbad\x1b[0m \x1b]0;title\x07na\x08me \u202egröße\x00",
        "ValueError: bad name größe",
        "",
        "",
    ),
}
NO_ENDING = [
    STEPS,
    f"{HEADER}{THEIRS}ConnectionError: the tracker is away\n{STEPS}",
    f"{TOP}ModuleNotFoundError: No module named 'apex'\n{STEPS}",
    f"{STEPS}Exception ignored in: <function Pool.__del__>\n{HEADER}{THEIRS}OSError: closed\n",
    "UserWarning: ValueError: is raised in a later release\nmean_error: 0.3\nError: 0.12\n",
    f"{REFUSALS[1]}\n{STEPS}",
    "MeanSquaredError: 0.03\n",
    f"{HEADER}{MINE}OSError: no file\nepoch 1 acc 0.8\nepoch 2 acc 0.9\nepoch 3 acc 0.9\n",
    "Killed 3 of 9 mutants\nexit code: 0\nSending process 4 closing signal SIGTERM\n",
]
