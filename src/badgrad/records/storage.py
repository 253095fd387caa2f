"""Records on disk: JSON with a format version, written whole or not at all."""

import datetime
import json
import math
import re
from dataclasses import asdict, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from badgrad.records.errors import BookError
from badgrad.records.files import read_text, write_whole

FORMAT = 1
R = TypeVar("R")


def today() -> str:
    return datetime.datetime.now(datetime.timezone.utc).date().isoformat()


def fit_to_publish(message: str) -> str:
    """One short line, with no folder of this machine."""
    return re.sub(r"(?<![\w.])/(?:[\w.+@-]+/)+", "", " ".join(message.split()))[:240]


def store_record(path: Path, record: Any) -> None:
    write_whole(path, json.dumps(asdict(record), indent=1) + "\n")


def load_record(path: Path, kind: type[R]) -> R | None:
    if not path.exists():
        return None
    try:
        fields = json.loads(read_text(path))
        if type(fields["format"]) is int and fields["format"] > FORMAT:
            raise BookError(
                f"{path} has format {fields['format']}, and this badgrad reads format "
                f"{FORMAT}. Upgrade badgrad."
            )
        record: R = _as_type(fields, kind, "the record")
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(path, error) from error
    if fields["format"] != FORMAT or fields.get("slug", fields.get("name")) != path.stem:
        raise damaged(path, f"it should have format {FORMAT}, and be that of {path.stem}")
    return record


def damaged(path: Path, why: object) -> BookError:
    return BookError(f"{path} is not a record ({why}). Restore or delete it.")


def _as_type(value: Any, kind: Any, where: str) -> Any:
    """`value`, from JSON, as the annotation `kind` describes it."""
    origin, parts = get_origin(kind), get_args(kind)
    if kind is Any or (origin is Literal and value in parts):
        return value
    if origin is UnionType:  # Only `X | None` is used.
        return None if value is None else _as_type(value, parts[0], where)
    if origin in (list, tuple) and isinstance(value, list):
        return origin(_as_type(item, parts[0], where) for item in value)
    if origin is dict and isinstance(value, dict):
        return {key: _as_type(item, parts[1], where) for key, item in value.items()}
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(value, dict):
        hints = get_type_hints(kind)
        return kind(**{k: _as_type(item, hints.get(k, Any), k) for k, item in value.items()})
    if type(value) in (int, float) and kind in (type(value), float) and math.isfinite(value):
        return value
    if kind is str and isinstance(value, str):
        return value
    raise ValueError(f"{where} holds {json.dumps(value):.40}")
