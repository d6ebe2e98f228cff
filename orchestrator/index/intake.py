"""Confirm a wheel's name and hash, verify it, and put those very bytes under `files/`."""

import hashlib
import io
import re
import tempfile
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeVar

from packaging.metadata import parse_email
from packaging.utils import canonicalize_name, canonicalize_version
from packaging.version import Version

from orchestrator.errors import NightwheelError, RefusedError
from orchestrator.index import tags
from orchestrator.index.catalog import File, Note
from orchestrator.model.accelerator import Variant
from orchestrator.model.base import now
from orchestrator.model.channels import NIGHTLY, RELEASE, TEST
from orchestrator.model.finding import causes
from orchestrator.model.requirements import readable_requirements
from orchestrator.model.run_id import RunId
from orchestrator.model.target import Target
from orchestrator.store import layout
from orchestrator.store.base import ABSENT, ConflictError, MissingKeyError, Store, is_key
from orchestrator.system.files import RangedFile
from orchestrator.verify.expectations import Expectations
from orchestrator.verify.sdist import sdist_metadata

T = TypeVar("T")

_FILENAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+!-]{0,240}")
_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")
_LARGEST_METADATA = 32 << 20
#: Sending so few bytes again costs less than the requests of copying them within the store.
_SENT_AGAIN = 64 << 10
_IN_MEMORY, _PIECE = 8 << 20, 1 << 20


@dataclass(frozen=True)
class Candidate:
    """A wheel or sdist to list. `origin` is a local file or a key of the store.

    It is verified against `expected`; without that, this process has verified it already.
    Without `variants` it is listed under all. `pins` are versions of this store's projects.
    `extra_pins` count where one of its extras has them. `reason` goes into the yank of a file that
    it replaces. `provenance` is its signed bundle. `inputs` is the digest of its job's inputs, and
    it `lifts_yank` of an earlier file of those if a person asked for it to be built again.
    It is listed only together with the wheels of the projects that it was `made_with`.
    """

    filename: str
    sha256: str
    size: int
    origin: Path | str
    night: RunId
    variants: tuple[Variant, ...] | None = None
    targets: Sequence[Target | str] = ()
    pins: dict[str, str] = field(default_factory=dict)
    reason: str = ""
    channel: str = NIGHTLY
    provenance: bytes | None = None
    inputs: str = ""
    extra_pins: dict[str, str] = field(default_factory=dict)
    lifts_yank: bool = False
    expected: Expectations | None = None
    made_with: tuple[str, ...] = ()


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
        channel=TEST if candidate.channel == RELEASE else candidate.channel,
        promoted=Note(at=now()) if candidate.channel == RELEASE else None,
        made_with=candidate.made_with,
        inputs=candidate.inputs,
        variants=tuple(sorted(set(map(str, candidate.variants or ())))) or None,
        targets=tuple(sorted(map(str, candidate.targets))),
        pins={project: pin for project, pin in pins.items() if project != name.project},
    )


class NoRoomError(NightwheelError):
    """This machine cannot hold a wheel to verify it. That is no fault of the wheel."""


def take_in(store: Store, file: File, origin: Path | str, expected: Expectations | None) -> bytes:
    """Store the wheel and its METADATA, and return the latter. Raises RefusedError or NoRoomError.

    It judges a private copy, because a runner can still write to its staging key. A small wheel
    is copied in memory, and a large one within the store, so that it is not uploaded again.
    """
    if isinstance(origin, str) and not (is_key(origin) and origin.split("/")[-1] == file.filename):
        raise RefusedError(f"it was staged under another name: {origin}")
    source = file.key if isinstance(origin, Path) and not origin.is_file() else origin
    if file.size <= (_IN_MEMORY if isinstance(source, Path) else _SENT_AGAIN):
        if isinstance(source, Path):
            data = source.read_bytes()
        else:
            data = _from_either(file, source, lambda key: store.read_part(key, 0, 2 * _IN_MEMORY))
        metadata = verified(file, [data], expected) if expected else _metadata_in(file, data)
        store.put(file.key, data)
    else:
        copy = f"{layout.INTAKE}{uuid.uuid4().hex}"
        try:
            if isinstance(source, Path):
                store.upload(copy, source)
            else:
                _from_either(file, source, lambda key: store.copy(key, copy))
            if expected:
                metadata = verified(file, store.stream(copy), expected)
            else:
                metadata = read_metadata(store, file, copy)
            store.copy(copy, file.key)
        finally:
            store.delete(copy)
    store.put(file.metadata_key, metadata)
    return metadata


def verified(file: File, pieces: Iterable[bytes], expected: Expectations) -> bytes:
    """The METADATA of these bytes, if they have the entry's hash and pass as the job's.

    Raises RefusedError or NoRoomError.
    """
    from orchestrator.verify.wheel import verify_wheel

    try:
        with tempfile.TemporaryDirectory(prefix="nightwheel-") as folder:
            with (path := Path(folder, file.filename)).open("w+b") as copy:
                copy.writelines(pieces)
                copy.seek(0)
                _confirm(file, iter(partial(copy.read, _PIECE), b""))
                copy.seek(0)
                metadata = _metadata_of(file, copy)
            findings = () if file.is_sdist else verify_wheel(path, expected).findings
    except OSError as error:
        raise NoRoomError(f"{file.filename} cannot be verified here: {error}; set TMPDIR") from None
    if errors := causes(f for f in findings if f.severity == "error" and f.setting != "provider"):
        raise RefusedError(f"it does not pass the coordinator's verification: {errors[0].line}")
    if (file.name.project, file.name.version) != (expected.project, Version(str(expected.version))):
        raise RefusedError(f"its job makes {expected.project} {expected.version}")
    return metadata


def store_provenance(store: Store, file: File, bundle: bytes) -> File:
    """Put a bundle beside the file and keep a spare copy, and return the entry that says so.

    One that is there stays, since caches keep it for good and no two signatures are alike.
    """
    key, spare = file.provenance_keys
    with suppress(ConflictError):
        store.put(key, bundle, expect=ABSENT)
    store.copy(key, spare)
    return file.replace(signed=True)


def read_metadata(store: Store, file: File, key: str) -> bytes:
    """The METADATA of the stored wheel, which must have the entry's hash. Raises RefusedError."""
    if file.size <= _IN_MEMORY:
        return _metadata_in(file, store.read_part(key, 0, 2 * _IN_MEMORY))
    _confirm(file, store.stream(key))
    piece = _PIECE if file.is_sdist else _SENT_AGAIN
    stored = RangedFile(file.size, partial(store.read_part, key))
    return _metadata_of(file, io.BufferedReader(stored, piece))


def described(file: File, metadata: bytes, extra_pins: Mapping[str, str]) -> File:
    """The entry with what its METADATA says: its hash, the Pythons, and which extra pins it has."""
    fields = parse_email(metadata)[0]
    requirements = [
        *readable_requirements(() if file.is_sdist else fields.get("requires_dist", ()))
    ]
    always = {canonicalize_name(r.name) for r in requirements if "extra" not in str(r.marker)}
    named = {str(canonicalize_name(requirement.name)) for requirement in requirements}
    in_extras = named - {file.name.project, *file.pins, *file.made_with}
    return file.replace(
        pins=file.pins | {name: file.public_version for name in file.made_with if name in always},
        metadata_sha256=hashlib.sha256(metadata).hexdigest(),
        requires_python=" ".join(fields.get("requires_python", "").split()) or None,
        extra_pins={project: pin for project, pin in extra_pins.items() if project in in_extras},
    )


def _confirm(file: File, pieces: Iterable[bytes]) -> None:
    digest, size = hashlib.sha256(), 0
    for piece in pieces:
        digest.update(piece)
        size += len(piece)
    if (digest.hexdigest(), size) != (file.sha256, file.size):
        raise RefusedError(
            f"it is not the file that was verified: its SHA-256 is {digest.hexdigest()} "
            f"({size} bytes), not {file.sha256} ({file.size} bytes)"
        )


def _metadata_in(file: File, data: bytes) -> bytes:
    _confirm(file, [data])
    return _metadata_of(file, io.BytesIO(data))


def _metadata_of(file: File, wheel: BinaryIO) -> bytes:
    if file.is_sdist:
        return sdist_metadata(file.filename, wheel)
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


def _from_either(file: File, source: str, take: Callable[[str], T]) -> T:
    """Take the staged key, or else the published one: another coordinator may have been first."""
    for key in (source, file.key):
        with suppress(MissingKeyError):
            return take(key)
    raise RefusedError(f"{source} is gone")
