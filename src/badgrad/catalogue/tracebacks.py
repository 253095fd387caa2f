"""What the lines of a crash look like. ending.js gets these rules from the build too."""

from enum import IntEnum

from badgrad.catalogue.logs import COLOURS, ESCAPED_NEWLINE, PREFIX

# Applied in order, to leave plain lines that are safe to print.
REWRITES = [
    *((colour, "") for colour in COLOURS),
    (r"\x1b\][^\x07\x1b\n]{0,300}(?:\x07|\x1b\\)", ""),  # A window's title, or a link.
    (rf"\r\n?|{ESCAPED_NEWLINE}", "\n"),
    (r'\\"|&quot;', '"'),
    (r"[\t\xa0\u2028\u2029│]", " "),
    (r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff\ufffd]", ""),
    (r"(?:it/s|s/it)(?:, [^\]\n]{0,200})?\]", "\n"),  # A progress bar leaves its line open.
]
# How a launcher marks a line, and what it counts.
RANKS = [
    (r"\[rank ?(\d{1,6})\]", "rank"),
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
_SIGNAL_NAMES = "Segmentation fault|Bus error|Illegal instruction|Floating point exception"
_EXIT = r"(?:exit ?code|return code) *[:=] *"
_TIMEOUT = r"Watchdog caught collective|Timed out waiting|watchdog got stuck"
# Crashes that are not Python's exceptions. The quote begins where the pattern does.
_NATIVE = [
    r"(?:(?<!\S)\S{1,300}:\d+: .{0,600}?)?Assertion [`'].{0,2000}failed",
    r"(?<=what\(\):) +\S|Fatal Python error: |LLVM ERROR: |Caught signal \d+",
    r"^(?:double free|corrupted (?:size|double)|(?:free|malloc)\(\): )",
    r"^CUDA [Ee]rror[ :]|UNREACHABLE executed",
    _TIMEOUT,
    # From a shell
    rf"(?:^|\d +)(?:{_SIGNAL_NAMES}|Killed|Aborted|Terminated)(?:$| +\(core| {{2}}| python)",
    # From Slurm
    rf"task \d+: (?:{_SIGNAL_NAMES}|Killed|Out Of Memory)|Detected \d+ oom.kill",
    r"(?:JOB|STEP) \S+ ON \S+ CANCELLED",
    # From torchrun, DeepSpeed and MPI
    rf"(?:failed \(|exits with |^){_EXIT}-?[1-9]",
    r"Signal \d+ \(SIG\w+\) received|exited on signal \d+",
]
LINES = {
    "prefix": rf"^(?:[ \"]*(?:{PREFIX})){{0,6}} *",  # The only one that ignores case.
    "header": r"(?<!Original )Traceback \(most recent call last\)",
    "arrow": r"^-{1,5}> *(\d+)",
    "library": r"(?:site|dist)-packages|[/\\](?:lib\d*[/\\]python[\d.]*|Lib)[/\\]"
    r"|^<(?!ipython|stdin)|/bin/[\w-]+$|(?:^|[/\\])torch[/\\]|torchinductor_|_compiled_cache"
    r"|transformers_modules|[/\\]badgrad[/\\](?:watcher|measure)",
    # A traceback that begins here was not caught by anything.
    "outermost": r"^(?!.*-packages).*in <module>$|_run_module_as_main$"
    r"|^(?:Cell In|Input In|<ipython)",
    "newest_first": r'File "[^"]*", line \d+ in ',  # faulthandler
    "ignored": r"^Exception ignored|^--- Logging error|^Error in atexit",
    "caused": r"^The above exception was the direct cause",
    "handling": r"^During handling of the above exception",
    "exception": rf"^(?P<type>{_USUAL_TYPE})(?::|$)",
    # After a frame, an exception may have any name, or follow a prefix that is not known.
    "own_exception": rf"^(?P<type>{_OWN_TYPE})(?:: |:?$)",
    "late_exception": rf"(?P<type>{_USUAL_TYPE}): \S",
    # Source lines quote messages that were never raised.
    "source": r"^(?:.{0,80} )?(?:raise|except|assert|print)[ (]|^[-> ❱]*\d+ {2}|^f?[\"'#]",
    "unfinished": r"^(?!Assertion|Keyboard).*:$",
    # These stand for another exception, which follows.
    "wrapper": r"RayTaskError\(|ProcessRaisedException|_RemoteTraceback|RemoteTraceback:"
    r"|Caught \w+ in (?:DataLoader worker|pin memory|replica)",
    # Code catches these to try something else, or to raise a better one.
    "expected": r"(?:Key|Attribute|Import|NotFound)Error$|StopIteration$|Empty$",
    "failed_import": r"(?:Import|ModuleNotFound)Error$",
    "native": "|".join(_NATIVE),
    "nccl_rank": r"Rank (\d{1,6})\]",
    "spawned": r"^-- Process (\d{1,6}) terminated",
    "local_rank": r"\) local_rank: (\d{1,6})",
    "root_cause": r"^Root Cause \(first observed",
    "summary_rank": r"^rank +: (\d{1,6}) \(local_rank",
    "step": r"[Ll]oss[\w/]{0,20}['\"]? ?[:=]? *['\"]?(?:tensor\()?\d+\.\d",
}


class Distance(IntEnum):
    """How far a line is from what went wrong. The first of the nearest is the ending."""

    OWN_FAULT = 0
    STOPPED = 1  # From outside, or by a time-out.
    CONSEQUENCE = 2  # Often of another process's death.
    LAUNCHER = 3


# The first match counts. Any other crash is the process's own fault.
DISTANCES = [
    (rf"SIG(?:SEGV|BUS|ILL|FPE)|{_EXIT}-(?:4|7|8|11)\b", Distance.OWN_FAULT),
    (r"^(?:\S+: )?DataLoader worker", Distance.OWN_FAULT),
    (
        rf"{_TIMEOUT}|monitoredBarrier|SIGKILL|\bKilled\b|{_EXIT}-9\b|oom.kill|task \d+: Out Of"
        r"|DUE TO (?:TIME LIMIT|PREEMPTION)|ActorDiedError|RayActorError",
        Distance.STOPPED,
    ),
    (
        r"Connection (?:closed|reset) by peer|remote process exited|communicator was aborted"
        r"|Broken ?[Pp]ipe|KeyboardInterrupt|SignalException|SIG(?:TERM|ABRT|HUP|INT)|CANCELLED"
        rf"|(?:^|\d +|error: )(?:Aborted|Terminated)\b|{_EXIT}-\d",
        Distance.CONSEQUENCE,
    ),
    (
        rf"ChildFailedError|CalledProcessError|ProcessExitedException|{_EXIT}\d",
        Distance.LAUNCHER,
    ),
]
# Every crash has one of these words, so a stretch of log without any is passed over.
TELLTALES = (
    "error exception traceback file .py cell interrupt assertion what() signal segmentation "
    "illegal kill abort terminated free corrupted malloc timeout timed stuck cancelled code "
    "memory cause local_rank"
)
