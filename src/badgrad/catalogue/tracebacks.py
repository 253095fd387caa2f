"""What the lines of a crash look like. crashes.js gets these rules from the build too."""

from enum import IntEnum

from badgrad.catalogue.logs import COLOURS, ESCAPED_NEWLINE, PREFIX, SIGNALS

LIMITS = {
    "line": 20_000,  # Room for a whole traceback that has lost its line breaks.
    "quote": 700,  # Room for the numbers of an out-of-memory message.
    "lines_before": 6,
    "lines_after": 30,
    "candidates": 50,
    "steps_to_survive": 3,  # Other ranks may log a step or two after one has died.
}
# Applied in order, to leave plain lines that are safe to print.
REWRITES = [
    *((colour, "") for colour in COLOURS),
    (r"\x1b\][^\x07\x1b\n]{0,300}(?:\x07|\x1b\\)", ""),  # A window's title, or a link.
    (r"\r\n?", "\n"),
    ("&quot;", '"'),
    ("&#x27;|&#39;", "'"),
    (r"[\t\xa0\u2028\u2029│]", " "),
    (r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff\ufffd]", ""),
    (r"(?:it/s|s/it)(?:, [^\]\n]{0,200})?\]", "\n"),  # A progress bar leaves its line open.
]
# For a line of JSON, or a traceback in a string. Each value gets its own lines.
UNESCAPES = [(rf'{ESCAPED_NEWLINE}|(?<!\\)"(?:: ?"|[,}}]|$)', "\n"), (r'\\"', '"')]
# How a launcher marks a line, and what it counts.
RANKS = [
    (r"\[rank:? ?(\d{1,6})\]", "rank"),
    (r"\[\d+,(?:mpirank:)?(\d{1,6})[^\]]{0,30}\]<std", "rank"),
    (r"\([^()]{0,80}\brank=(\d{1,6})[^()]{0,60}\) ", "rank"),
    (r"\[default(\d{1,6})\]", "local rank"),
    (r"^ {0,4}(\d{1,6}): ", "task"),
]
_FUNCTION = r"(?P<function>[\w.<>]{1,100})"
FRAMES = [
    rf'File "(?P<file>[^"]{{1,300}})", line (?P<line>\d+)(?:,? in {_FUNCTION})?',
    # IPython, Rich and pytest
    rf"^(?:File )?(?P<file>\S{{1,300}}\.py):(?P<line>\d+)[,:]? in {_FUNCTION}",
    rf"^(?P<file>Cell In ?\[\d+\]), line (?P<line>\d+)(?:, in {_FUNCTION})?",
    # Older IPython gives the line's number later, behind an arrow.
    r"^(?P<file>\S{1,300}\.py|<ipython-input-[\w-]+>|Input In \[\d+\]),? in (?P<line>)"
    r"(?P<function>[\w.]+(?=\()|<module>|(?=<cell))",
]
_NAME = r"(?<![\w.])(?:\w{1,40}\.){0,9}"
_USUAL_TYPE = (
    rf"{_NAME}(?:(?:[A-Z]\w{{0,60}})?Exception|[A-Z]\w{{0,60}}Error|KeyboardInterrupt)"
)
_OWN_TYPE = (
    rf"{_NAME}(?:(?:[A-Z][a-z]+){{2,9}}|(?<=\.)(?:[A-Z]\w+|error)|Unsupported)(?<!Warning)"
)
_EXIT = r"(?:exit ?code|return code) *[:=] *"
_TIMEOUT = r"Watchdog caught collective|Timed out waiting|watchdog got stuck|^Timeout \(\d+:"
_NOT_STARTED = (
    r"^\S{0,300}python[\w.]{0,9}: "
    r"(?:can't open file|can't find '__main__'|No module named|Error while finding module)"
)
# Crashes that are not Python's exceptions. The quote begins where the pattern does.
_NATIVE = [
    r"(?:(?<!\S)\S{1,300}:\d+: .{0,600}?)?Assertion [`'].{0,2000}failed",
    r"(?<=what\(\):) +\S|Fatal Python error: |LLVM ERROR: |Caught signal \d+",
    r"^(?:double free|corrupted (?:size|double)|(?:free|malloc)\(\): )",
    r"^CUDA [Ee]rror[ :]|UNREACHABLE executed",
    _TIMEOUT,
    _NOT_STARTED,
    r"^\S+\.py: error: |Received SIGTERM",
    # From a shell. The command that follows is left out, since it may hold a secret.
    rf"(?:^|\d +)(?P<whole>(?:{SIGNALS}|Killed|Terminated)(?: +\(core dumped\))?)"
    r"(?:$| {2}| \S*python)",
    # From Slurm
    rf"task \d+: (?:{SIGNALS}|Killed|Out Of Memory)|Detected \d+ oom.kill",
    r"(?:JOB|STEP) \S+ ON \S+ CANCELLED",
    # From torchrun, DeepSpeed and MPI
    rf"(?:failed \(|exits with |^){_EXIT}-?[1-9]",
    r"Signal \d+ \(SIG\w+\) received|exited on signal \d+",
]
LINES = {
    "prefix": rf"^(?:[ \"`]*(?:{PREFIX})){{0,6}}[ `]*",  # The only one that ignores case.
    "escaped": r'^\{".*\} *$|\\n +File \\?"',
    "header": r"(?<!Original )Traceback \(most recent call last\)",
    "arrow": r"^-{1,5}> *(\d+)",
    "library": r"(?:site|dist)-packages|[/\\](?:lib\d*[/\\]python[\d.]*|Lib)[/\\]"
    r"|^<(?!ipython|stdin)|/bin/[\w-]+$|(?:^|[/\\])torch[/\\]|torchinductor_|_compiled_cache"
    r"|^\.\.\./|[/\\]\.cache[/\\]|transformers_modules|[/\\]badgrad[/\\](?:watcher|measure)",
    # A traceback that begins here was not caught by anything.
    "outermost": r"^(?!.*-packages).*in <module>$|in (?:_run_module_as_main|_bootstrap|_wrap)$"
    r"|^(?:Cell In|Input In|<ipython)|ipython-input|ipykernel_\d",
    "newest_first": r'File "[^"]*", line \d+ in ',  # faulthandler
    "compiled_frames": r"^from user code:",
    "ignored": r"Exception ignored (?:in|on|while)|--- Logging error|Error in atexit",
    "link": r"(The above exception was the direct cause)|During handling of the above",
    "exception": rf"^(?P<type>{_USUAL_TYPE})(?::|$)",
    "metric": r"^(?!KeyError)\w+: [\d.e-]+$",  # Such as MeanSquaredError.
    # After a frame, an exception may have another name, or follow a prefix that is not known.
    "own_exception": rf"^(?P<type>{_OWN_TYPE})(?:: |:?$)",
    "late_exception": rf"(?P<type>{_USUAL_TYPE})(?:: \S|$)",
    "any_exception": r"^(?!Warning)(?P<type>(?:[\w<>]{1,40}\.){0,9}[A-Z]\w*[a-z]\w*): [^\d ]",
    # Source lines quote messages that were never raised.
    "source": r"(?:^| )(?:raise|except|assert|print|import)[ (]"
    r"|^[-> ❱]*\d+ {2}|^f?[\"'#]|[(=,] ?$",
    "unfinished": r"^(?!Assertion|Keyboard).*:$",
    "words": r"[A-Za-z]",
    # These stand for another exception, which follows.
    "wrapper": r"RayTaskError\(|ProcessRaisedException|RemoteTraceback|PapermillExecutionError"
    r"|Caught \w+ in (?:DataLoader worker|pin memory|replica)|failed in the TorchScript interp",
    "control_flow": r"StopIteration$|Empty$",
    "look_up": r"(?:Key|Attribute|Import|ModuleNotFound)Error$",
    "failed_import": r"(?:Import|ModuleNotFound)Error$",
    "native": "|".join(_NATIVE),
    "terminated": r"SIGTERM|: -15\b",
    "nccl_rank": r"Rank (\d{1,6})\]",
    "spawned": r"^-- Process (\d{1,6}) terminated",
    "local_rank": r"\) local_rank: (\d{1,6})",
    "summary": r"^(Root Cause) \(first observed|^Failures:$",
    "summary_rank": r"^rank +: (\d{1,6}) \(local_rank",
    "step": r"[Ll]oss[\w/]{0,20}['\"]? ?[:=|]? *['\"]?(?:tensor\()?\d+\.\d+"
    r"|^(?:[Ss]tep|[Ee]poch|[Ii]ter(?:ation)?)[ :=]{1,3}\d+",
}
# Between crashes at the same distance, by where the traceback begins. The least wins.
DOUBTS = {"top": 0, "cut": 0, "inside": 1, "missing": 2}


class Distance(IntEnum):
    """How far a line is from what went wrong. The first of the nearest is the ending."""

    OWN_FAULT = 0
    STOPPED = 1  # From outside, or by a time-out.
    CONSEQUENCE = 2  # Often of another process's death.
    CUT_OFF = 3  # A traceback without its message.
    STATUS = 4  # A launcher says that a process failed.
    LAUNCHER = 5  # The launcher's own exception.


# The first match counts. Any other crash is the process's own fault.
DISTANCES = [
    (rf"SIG(?:SEGV|BUS|ILL|FPE)|{_EXIT}-(?:4|7|8|11)\b", Distance.OWN_FAULT),
    (r"DataLoader worker \(pid \d", Distance.OWN_FAULT),
    (
        rf"{_TIMEOUT}|monitoredBarrier|SIGKILL|\bKilled\b|{_EXIT}-9\b|oom.kill|task \d+: Out Of"
        r"|DUE TO (?:TIME LIMIT|PREEMPTION)|ActorDiedError|RayActorError",
        Distance.STOPPED,
    ),
    (
        r"Connection (?:closed|reset) by peer|remote process exited|communicator was aborted"
        r"|exited unexpectedly|See root cause above|EngineDeadError"
        r"|Broken ?[Pp]ipe|KeyboardInterrupt|SignalException|SIG(?:TERM|ABRT|HUP|INT)|CANCELLED"
        rf"|(?:^|: )(?:Aborted|Terminated)\b|{_EXIT}-\d",
        Distance.CONSEQUENCE,
    ),
    (_NOT_STARTED, Distance.CONSEQUENCE),  # A job's script may go on to its next command.
    (rf"CalledProcessError|ProcessExitedException|{_EXIT}\d", Distance.STATUS),
    ("ChildFailedError", Distance.LAUNCHER),
]
# Every crash has one of these, so a stretch of log without any is passed over.
TELLTALES = [
    *[
        "error",
        "exception",
        "traceback",
        ".py",
        "interrupt",
        "assertion",
        "what()",
        "signal",
        "sigterm",
        "segmentation",
        "illegal",
    ],
    *[
        "kill",
        "abort",
        "terminated",
        "free()",
        "corrupted",
        "malloc",
        "timeout",
        "stuck",
        "cancelled",
        "unreachable",
    ],
    *(
        "double free",
        "timed out",
        "out of memory",
        "exitcode",
        "exit code",
        "return code",
        "root cause",
        "failures",
        "local_rank",
    ),
    *("file ", "cell in", "<ipython", "no module named", "__main__"),
]
