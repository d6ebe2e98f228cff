"""Confirm a wheel's name and hash, and put those very bytes under `files/`."""

import hashlib
import re
import shutil
import tempfile
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from packaging.metadata import parse_email
from packaging.utils import canonicalize_name, canonicalize_version

from orchestrator.errors import RefusedError
from orchestrator.index.catalog import tags
from orchestrator.index.catalog.document import File
from orchestrator.model.accelerator import Variant
from orchestrator.model.base import now
from orchestrator.model.run_id import RunId
from orchestrator.model.target import Target
from orchestrator.store.base import MissingKeyError, Store, is_key
from orchestrator.system.files import sha256_of

_FILENAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+!-]{0,240}")
_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")
_LARGEST_METADATA = 32 << 20


@dataclass(frozen=True)
class Candidate:
    """A verified wheel. `origin` is a local file or a key of the store.

    Without `variants` it is listed under all. `pins` are versions of this store's projects.
    `reason` goes into the yank of a file that it replaces.
    """

    filename: str
    sha256: str
    size: int
    origin: Path | str
    night: RunId
    variants: tuple[Variant, ...] | None = None
    targets: tuple[Target, ...] = ()
    pins: dict[str, str] = field(default_factory=dict)
    reason: str = ""


def entry_for(candidate: Candidate) -> File:
    """A candidate's catalog entry, as far as that is known without reading it.

    Raises RefusedError.
    """
    try:
        name = tags.parse(candidate.filename)
    except ValueError as error:
        raise RefusedError(str(error)) from None
    if not _FILENAME.fullmatch(candidate.filename):
        raise RefusedError("its name is too long, or has a character that no wheel's name has")
    if not re.fullmatch("[0-9a-f]{64}", candidate.sha256):
        raise RefusedError(f"'{candidate.sha256}' is not a SHA-256")
    pins = {str(canonicalize_name(project)): pin for project, pin in candidate.pins.items()}
    return File(
        filename=candidate.filename,
        version=str(name.version),
        sha256=candidate.sha256,
        size=candidate.size,
        uploaded=now(),
        night=candidate.night,
        used=candidate.night,
        variants=tuple(sorted(set(map(str, candidate.variants or ())))) or None,
        targets=tuple(sorted(map(str, candidate.targets))),
        pins={project: pin for project, pin in pins.items() if project != name.project},
    )


def take_in(store: Store, file: File, origin: Path | str) -> bytes:
    """Store the wheel and its METADATA, and return the latter. Raises RefusedError.

    It works on a private copy, because a runner can still write to its staging key.
    """
    with tempfile.TemporaryDirectory(prefix="nightwheel-publish-") as folder:
        copy = Path(folder, "wheel")
        _fetch(store, file, origin, copy)
        confirm(file, copy)
        metadata = metadata_of(file, copy)
        store.upload(file.key, copy)
    store.put(file.metadata_key, metadata)
    return metadata


def described(file: File, metadata: bytes) -> File:
    """The entry with what its METADATA says: that file's hash, and `Requires-Python`."""
    requires_python = parse_email(metadata)[0].get("requires_python", "")
    return file.replace(
        metadata_sha256=hashlib.sha256(metadata).hexdigest(),
        requires_python=" ".join(requires_python.split()) or None,
    )


def confirm(file: File, wheel: Path) -> None:
    """Check that a local file has the entry's hash and size. Raises RefusedError."""
    found = sha256_of(wheel), wheel.stat().st_size
    if found != (file.sha256, file.size):
        raise RefusedError(
            f"it is not the file that was verified: its SHA-256 is {found[0]} ({found[1]} bytes), "
            f"not {file.sha256} ({file.size} bytes)"
        )


def metadata_of(file: File, wheel: Path) -> bytes:
    """The METADATA inside a wheel. Raises RefusedError."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            found = [info for info in archive.infolist() if _METADATA.fullmatch(info.filename)]
            if len(found) != 1 or found[0].file_size > _LARGEST_METADATA:
                raise RefusedError("it must hold exactly one METADATA, of at most 32 MiB")
            metadata = archive.read(found[0])
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise RefusedError(f"it cannot be read as a zip archive: {error}") from None
    fields = parse_email(metadata)[0]
    name, version = fields.get("name", "").strip(), fields.get("version", "")
    expected = file.name.project, canonicalize_version(file.version)
    if (canonicalize_name(name), canonicalize_version(version)) != expected:
        raise RefusedError(f"its METADATA is that of {name} {version}")
    return metadata


def _fetch(store: Store, file: File, origin: Path | str, copy: Path) -> None:
    if isinstance(origin, str):
        if not is_key(origin) or origin.rpartition("/")[2] != file.filename:
            raise RefusedError(f"it was staged under another name: {origin}")
        if _download(store, origin, copy):
            return
    elif origin.is_file():
        shutil.copyfile(origin, copy)
        return
    # Another coordinator may have published it and cleared the staging key.
    if not _download(store, file.key, copy):
        raise RefusedError(f"{origin} is gone")


def _download(store: Store, key: str, copy: Path) -> bool:
    try:
        store.download(key, copy)
    except MissingKeyError:
        return False
    return True
