"""Records on disk: JSON with a format version, written whole or not at all."""

import datetime
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from badgrad.press.book import read_text
from badgrad.press.errors import BookError
from badgrad.press.files import write_whole

FORMAT = 1
R = TypeVar("R")


def today() -> str:
    return datetime.datetime.now(datetime.UTC).date().isoformat()


def store_record(path: Path, record: Any) -> None:
    write_whole(path, json.dumps(asdict(record), indent=1) + "\n")


def load_record(path: Path, kind: type[R]) -> R | None:
    if not path.exists():
        return None
    try:
        fields = json.loads(read_text(path))
        if fields["format"] != FORMAT:
            raise BookError(
                f"{path} has format {fields['format']}, and this badgrad reads format "
                f"{FORMAT}. Upgrade badgrad."
            )
        return kind(**fields)
    except (ValueError, KeyError, TypeError) as error:
        raise BookError(f"{path} is not a record ({error}). Restore or delete it.") from error
