"""The wordings of book/errors/stops.yml."""

RAISED = {}
ELSEWHERE = {
    "Slurm prints it": ["CANCELLED AT"],
    "Lightning prints it": ["Detected KeyboardInterrupt"],
}
LOGS = {
    '  File "train.py", line 3, in <module>\nKeyboardInterrupt': "Someone pressed",
    "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-02T03:04 DUE TO TIME LIMIT ***": (
        "Slurm ended"
    ),
}
