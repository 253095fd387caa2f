"""The one file that a run leaves, and how its results join a folder of records."""

import io
import json
import re
import tempfile
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from badgrad.bench.records import Record as BenchRecord
from badgrad.press.evidence import Record as ChapterRecord
from badgrad.records.errors import BookError
from badgrad.records.files import read_text, write_whole
from badgrad.records.outcomes import NAME, Outcome, read_outcomes, store_outcomes
from badgrad.records.storage import load_record

REHEARSAL = "REHEARSAL.txt"
KINDS: dict[str, Any] = {"gpu": ChapterRecord, "bench": BenchRecord}
# Nothing else is unpacked, so no name in an archive can lead out of the folder.
MEMBER = re.compile(rf"{NAME}\.json|(gpu|bench)/[\w-]+\.json|failures/[\w.-]+\.txt|{REHEARSAL}")
MOST_BYTES = 2**28


def record_name(piece: str) -> str:
    """Where a piece's own record is, if it has one."""
    return f"{re.sub('^chapter/', 'gpu/', piece)}.json"


def log_name(piece: str) -> str:
    return f"failures/{re.sub(r'[^A-Za-z0-9_.]', '-', piece.removesuffix('.py'))}.txt"


@dataclass
class Results:
    """`files` has the records of the pieces in `outcomes`, and their failures' tracebacks."""

    rehearsal: bool
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)

    def add(self, piece: str, outcome: Outcome, evidence: Path, log: str) -> None:
        self.outcomes[piece] = outcome
        self.files.pop(log_name(piece), None)
        if log:
            self.files[log_name(piece)] = log
        if (record := evidence / record_name(piece)).is_file():
            self.files[record_name(piece)] = read_text(record)

    def write(self, path: Path) -> None:
        packed = io.BytesIO()
        with (
            tempfile.TemporaryDirectory() as folder,
            zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive,
        ):
            store_outcomes(Path(folder), self.outcomes)
            archive.write(Path(folder, f"{NAME}.json"), f"{NAME}.json")
            for name, text in sorted(self.files.items()):
                archive.writestr(name, text.encode("utf-8", "backslashreplace"))
            if self.rehearsal:
                archive.writestr(REHEARSAL, "This ran on a CPU. It is no evidence of a GPU.\n")
        write_whole(path, packed.getvalue())

    @classmethod
    def read(cls, path: Path) -> "Results":
        """Every record is checked first, so that a damaged archive changes nothing."""
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            try:
                files = _unpack(path, folder)
                outcomes = read_outcomes(folder)
                for kind, record_type in KINDS.items():
                    for record in folder.glob(f"{kind}/*.json"):
                        load_record(record, record_type)
            except (zipfile.BadZipFile, zlib.error, ValueError, BookError) as error:
                why = str(error).replace(f"{folder}/", "")
                raise BookError(
                    f"{path} is not a whole archive of scripts/gpu: {why}"
                ) from error
        del files[f"{NAME}.json"]
        return cls(files.pop(REHEARSAL, None) is not None, outcomes, files)

    def put_into(self, evidence: Path) -> list[str]:
        """Returns the pieces that were taken. A later result in `evidence` stays."""
        outcomes, taken = read_outcomes(evidence), []
        for piece, outcome in self.outcomes.items():
            if piece in outcomes and outcomes[piece].time > outcome.time:
                continue
            if text := self.files.get(record_name(piece)):
                path = evidence / record_name(piece)
                present = load_record(path, KINDS[path.parent.name])
                if present and present.date > outcome.date:
                    continue
                if not present or present.date <= json.loads(text)["date"]:
                    write_whole(path, text)
            outcomes[piece] = outcome
            taken.append(piece)
        if taken:
            store_outcomes(evidence, outcomes)
        return taken


def _unpack(path: Path, folder: Path) -> dict[str, str]:
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        if strangers := [m.filename for m in members if not MEMBER.fullmatch(m.filename)]:
            raise ValueError(f"it holds {strangers[0]!r}")
        if f"{NAME}.json" not in archive.namelist():
            raise ValueError(f"it has no {NAME}.json")
        if sum(member.file_size for member in members) > MOST_BYTES:
            raise ValueError(f"it holds more than {MOST_BYTES // 2**20} MiB")
        archive.extractall(folder, members)
    return {member.filename: read_text(folder / member.filename) for member in members}
