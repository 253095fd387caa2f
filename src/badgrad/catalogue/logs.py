"""Reduce a log of any size to text that is the same however it was saved, wrapped or pasted.

book/static/diagnose.js gets these rules from the build, so they must be valid JavaScript too.
"""

import re
from collections.abc import Iterator
from typing import BinaryIO

CHUNK = 2**20
# How much text around a message counts as its traceback.
BEFORE, AFTER = 6000, 1500

_PREFIXES = [
    r"\[(?=[^\]\[\n]{0,60}(?:\d|info|warn|error|std))[^\]\[\n]{1,70}\]:?",  # [rank3]:
    r"\[pod/[^\]\[\n]{1,150}\]",  # kubectl
    r"<std(?:out|err)>:",  # mpirun, Horovod, SageMaker
    r"[a-z]{3} [ \d]\d [\d:]{8} [\w.-]{1,64} [\w./-]{1,40}(?:\[\d{1,8}\])?:",  # syslog
    r"\([^()\n]{0,60}pid=[^()\n]{1,40}\)",  # Ray
    r"\d{4}-\d\d-\d\d[t ][\d:.,+]{5,24}z?",
    r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?= )",
    r"std(?:out|err) [fp](?= )",  # Kubernetes
    r"[iwef]\d{3,4} [\d:.]{8,18} +\d{1,20} [\w/.-]{1,120}:\d{1,6}\]",  # torch's own logger
    r"(?:- [\w.]{1,40} - )?(?:info|warning|error|debug)(?::[\w.]{1,40}:|:| +-| +\|)",
    r"\d{1,6}:(?= )",  # Slurm
    # A host of pdsh or Docker Compose, but not Python giving its own name.
    r"(?!python[\d.]{1,5}:)(?:(?:[a-z][\w.-]{0,62})?\d|localhost)(?::(?= )| +\|)",
    r"[\w.-]{1,63} +\|(?! *-?(?:nan|inf)\b)",  # A named container, but not a table's row.
    r"e(?=  )",  # pytest
    r"[|>#%]",
]
PREFIX = "|".join(_PREFIXES)
COLOURS = [
    r"(?:\x1b|\\x1b|\\u001b|\\033|\^\[)\[[0-9;?]{0,20}[a-zA-Z]",
    r"\[[0-9;]{1,20}m",  # One that lost its escape character.
]
ESCAPED_NEWLINE = r"\\n(?![a-z_]{1,30}[\\.])"  # From JSON, but not in a Windows path.
SIGNALS = "Segmentation fault|Bus error|Illegal instruction|Floating point exception|Aborted"
# Applied in order, to lower-case ASCII.
REWRITES = [
    *((colour, "") for colour in COLOURS),
    (ESCAPED_NEWLINE, "\n"),
    (r"&(?:quot|apos|#\d{2,3}|#x27);", ""),
    (rf"\n(?:[ \"]*(?:{PREFIX})){{1,6}}", "\n"),
    # IPython and Rich print the numbered source around a frame, with messages never raised.
    (
        r"\n *\d{1,5} [ |%]*(?:f?[\"']|raise |warnings\.warn|assert [^\n\"]{0,200}\")[^\n]*",
        "\n",
    ),
    # Spaces are about to go, so mark the two words that are often the start of others.
    (r"nan(?<![a-z_]nan)s?(?![a-z_])", "<nan>"),
    (r"inf(?<![a-z_]inf)(?![a-z_])", "<inf>"),
    # All that a shell says of a signal.
    (r"killed(?:(?<=[\n\]]killed)|(?<=\d killed))(?= *\n| *$| {2}| python)", "<killed>"),
    (
        rf"[\n\]\d]:? *(?=(?:{SIGNALS.lower()})(?: *\n| *$| {{2}}| +\(core| \S*python))",
        "\n<died>",
    ),
    (r'\\"', ""),
    (r"\\+", "/"),
]
DROPPED = " \n\x1b\"'`^~*"
# "No GradScaler was used" is no sign of a scaler, and nor is our own advice about one.
DENIAL = r"\b(?:no[ -][a-z]|not |never |without |disabled\b|disabling |badgrad )|n't "
CLAUSE_END = r"[\n,;]|\. "
OWN_REPORT = "badgrad watch, after "

_REWRITES = [(re.compile(pattern), replacement) for pattern, replacement in REWRITES]
_KEPT = {byte: chr(byte).lower() for byte in [10, 27, *range(32, 127)]} | {13: "\n"}
_ASCII = "".join(_KEPT.get(byte, " ") for byte in range(256)).encode()


def tighten(raw: bytes) -> str:
    """Lower case, with no colours, line prefixes, quotes or white space."""
    return squeeze(simplify(raw))


def simplify(raw: bytes) -> str:
    # Dropping NUL makes UTF-16 readable.
    text = "\n" + raw.translate(_ASCII, b"\0").decode()
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text


def squeeze(simplified: str) -> str:
    return simplified.encode().translate(None, DROPPED.encode()).decode()


def affirmed(simplified: str) -> str:
    """What the log says of the run, without what it denies."""
    denies = re.compile(DENIAL).search
    if not denies(simplified):
        return simplified
    parts = re.split(f"({CLAUSE_END})", simplified)
    return "".join(part for part in parts if not denies(part))


def wording_pattern(wording: str) -> str:
    """Matches the wording in tightened text, with any numbers, and any short text for `...`."""
    phrases = [re.findall("[a-z]+", part.lower()) for part in wording.split("...")]
    if sum(len(word) for phrase in phrases for word in phrase) < 20:
        # In a short message a number is not noise: "loss 2.5 nan 0" does not say "loss nan".
        parts = [tighten(part.encode()) for part in wording.split("...")]
        return ".{0,200}?".join(re.sub(r"\d+", r"\\d+", re.escape(part)) for part in parts)
    return ".{0,200}?".join("[^a-z]{0,60}".join(phrase) for phrase in phrases if phrase)


def pieces(log: BinaryIO) -> Iterator[bytes]:
    rest = b""
    while chunk := log.read(CHUNK):
        data = rest + chunk
        # Cut between lines, unless one line fills the chunk.
        cut = max(data.rfind(b"\n", len(rest)), data.rfind(b"\r", len(rest))) + 1
        cut = cut or (len(data) if len(data) >= CHUNK else 0)
        if len(chunk) < CHUNK:  # The last line needs no line break.
            cut = len(data)
        rest = data[cut:]
        yield data[:cut]
    yield rest
