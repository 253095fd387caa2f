"""Find known error messages in a log of any size, however it was decorated on the way."""

import re
import string
from collections.abc import Iterable, Iterator
from typing import BinaryIO

CHUNK = 2**20
OVERLAP = 2**14  # Far longer than a message, so that none is cut in two.
COLOUR_CODES = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]"), re.compile(rb"\[[0-9;]+m")

# Only words, numbers and line breaks count. Dropping NUL also makes UTF-16 readable.
_KEPT = {ord(c): c.lower() for c in string.ascii_letters + "\n"} | dict.fromkeys(
    b"0123456789", "0"
)
FOLD = "".join(_KEPT.get(byte, " ") for byte in range(256)).encode()
STRAY = bytes([*range(9), *range(14, 32), *range(127, 256)])

# A line may be wrapped anywhere, and the next may begin with a rank, a time or a border.
WRAP = rb" *\n[^\n]{0,120}?"
# Below this many letters, skipping such a prefix would match by chance.
DISTINCTIVE = 20


class Message:
    """An error message. Its numbers match any number, and `...` matches any short text."""

    def __init__(self, text: str) -> None:
        self.text = text
        phrases = [re.findall(rb"[a-z]+", _fold(part.encode())) for part in text.split("...")]
        words = [word for phrase in phrases for word in phrase]
        self.letters = sum(map(len, words))
        self._hints = sorted(words, key=len)[-4:]
        wrap = WRAP if self.letters >= DISTINCTIVE else rb" *\n *"
        # In a short message a number is not noise: "loss 2.5 nan 0" does not say "loss nan".
        has_numbers = self.letters >= DISTINCTIVE or re.search("[0-9]", text)
        space = rb"[ 0]{0,200}" if has_numbers else rb" {0,20}"

        def pattern(phrase: list[bytes]) -> bytes:
            spelled = [(rb"(?:%s)?" % wrap).join(re.findall(rb".", word)) for word in phrase]
            return (rb"%s+(?:%s)?" % (space, wrap)).join(spelled)

        gap = rb"(?s:.){0,500}?"
        self._pattern = re.compile(
            gap.join(map(pattern, filter(None, phrases))) + rb"(?![a-z])"
        )

    def occurs_in(self, folded: bytes) -> bool:
        # Substring tests are far faster than the pattern, and wrapping spares most words.
        hinted = sum(word in folded for word in self._hints) * 2 >= len(self._hints)
        return hinted and self._pattern.search(folded) is not None


def find_messages(log: BinaryIO, texts: Iterable[str]) -> list[Message]:
    """The messages that occur in the log, which is read in constant memory."""
    unseen, found = [Message(text) for text in texts], []
    for window in _windows(log):
        folded = _fold(window)
        found += [message for message in unseen if message.occurs_in(folded)]
        unseen = [message for message in unseen if message not in found]
    return found


def _windows(log: BinaryIO) -> Iterator[bytes]:
    window = b""
    while chunk := log.read(CHUNK):
        window = window[-OVERLAP:] + chunk
        yield window


def _fold(raw: bytes) -> bytes:
    raw = raw.replace(b"\0", b"").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    for code in COLOUR_CODES:
        raw = code.sub(b"", raw)
    return raw.translate(FOLD, STRAY)
