"""Give a wheel's tag and modules the target's names, where the backend used this machine's.

No code changes, so verification still rejects a module that was compiled for this machine.
"""

import hashlib
import re
from dataclasses import replace
from pathlib import Path

from orchestrator.runner.cross.systems import System
from orchestrator.runner.workbench import StopError
from orchestrator.runner.zipwriter import ZipWriter
from orchestrator.verify.archive import Archive
from orchestrator.verify.recordfile import RecordRow, format_hash, format_record, parse_record
from orchestrator.verify.zipformat import ZipError

_UNPROMISING = r"(?<=-)linux_\w+"
_DOCUMENT = re.compile(r"[^/]+\.dist-info/(WHEEL|RECORD)")


def renamed(wheel: Path, out: Path, system: System) -> Path:
    """A copy of a wheel in `out`, with the target's platform tag and module suffixes."""
    path = out / re.sub(rf"{_UNPROMISING}(?=\.whl$)", system.platform_tag, wheel.name)
    try:
        with wheel.open("rb") as source, path.open("wb") as sink:
            _rewrite(Archive(source), ZipWriter(sink), system)
    except (ZipError, ValueError) as problem:
        raise StopError(f"{wheel.name} is not a wheel: {problem}", "unknown", "rejected") from None
    return path


def _rewrite(archive: Archive, writer: ZipWriter, system: System) -> None:
    edited: dict[str, bytes] = {}
    for entry in sorted(archive.entries, key=lambda each: each.name.endswith("/RECORD")):
        if not (document := _DOCUMENT.fullmatch(entry.name)):
            writer.copy(replace(entry, name=_member(entry.name, system)), archive.raw(entry))
        elif document[1] == "WHEEL":
            text = re.sub(_UNPROMISING, system.platform_tag, archive.read(entry).decode())
            edited[entry.name] = text.encode()
            writer.write(entry, edited[entry.name])
        else:
            rows = (_row(row, edited, system) for row in parse_record(archive.read(entry)))
            writer.write(entry, format_record(rows))
    writer.finish()


def _row(row: RecordRow, edited: dict[str, bytes], system: System) -> RecordRow:
    if content := edited.get(row.path):
        digest = hashlib.sha256(content).digest()
        return RecordRow(row.path, format_hash("sha256", digest), str(len(content)))
    return row._replace(path=_member(row.path, system))


def _member(name: str, system: System) -> str:
    abi = system.python.tag.removeprefix("cp")
    name = re.sub(rf"\.cpython-{abi}-\w+-linux-\w+\.(so|pyd)$", system.module_suffix, name)
    return re.sub(r"\.abi3\.(so|pyd)$", ".pyd", name) if system.windows else name
