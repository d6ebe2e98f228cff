"""Fetch what an attempt starts from: its source, and the wheels of its needs."""

import hashlib
import tarfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from orchestrator.model.attempt import Wheel
from orchestrator.runner.variables import public
from orchestrator.runner.workbench import StopError, Workbench
from orchestrator.runner.workspace import cache_root
from orchestrator.store import layout
from orchestrator.store.base import MissingKeyError, Store
from orchestrator.system.files import (
    ForbiddenNameError,
    link_or_copy,
    make_room,
    trim_cache,
    unpack_tar,
)

#: The limits of the cache in which a machine keeps snapshots for its other jobs.
_SNAPSHOT_DAYS, _SNAPSHOT_BYTES = 3, 5_000_000_000


@dataclass(frozen=True, kw_only=True)
class Input:
    """A wheel that a build is given.

    A need or an upstream. `version` has no local part; `pinned` goes into METADATA.
    """

    project: str
    version: str
    file: Path
    pinned: bool


def fetch_source(store: Store, bench: Workbench) -> None:
    """Unpack the frozen source, and its checkouts, from the store into the attempt's folder."""
    source, root = bench.assignment.source, bench.workspace.source
    _unpack(store, bench, source.snapshot, root)
    for second in source.checkouts:
        try:
            place = make_room(root, second.into)
        except ValueError as error:
            raise StopError(f"checkout.{second.name}.into: {error}", "unknown") from None
        _unpack(store, bench, second.snapshot, place)
        bench.journal.say(f"{second.into} is {second.name} at {second.commit}")
    if not bench.package.is_dir():
        raise StopError(f"the source has no folder '{source.subdirectory}'", "unknown")


def _unpack(store: Store, bench: Workbench, snapshot: str, folder: Path) -> None:
    archive = bench.workspace.root / "snapshot.tar.gz"
    kept = _kept_at(store, bench, snapshot)

    def download() -> None:
        save(store.stream(snapshot), archive, bench.check)

    try:
        _fetch_once(bench, kept, archive, download) if kept else download()
        unpack_tar(archive, folder, bench.check)
    except MissingKeyError:
        raise StopError(f"the store no longer has {snapshot}", "unknown") from None
    except ForbiddenNameError as error:
        advice = "rename the file, or leave this platform out of the matrix"
        raise StopError(f"the source's file {error}; {advice}", "unknown") from None
    except (tarfile.TarError, EOFError) as error:
        if kept:
            with suppress(OSError):
                kept.unlink()
        raise StopError(f"the source's snapshot is damaged: {error}", "unknown") from None
    archive.unlink()


def _kept_at(store: Store, bench: Workbench, key: str) -> Path | None:
    """Where this machine keeps the snapshot as the store now has it; None if it has none."""
    if not (entry := store.stat(key)):
        return None
    name = hashlib.sha256(f"{store.location}\n{key}\n{entry.stamp}".encode()).hexdigest()
    return cache_root(bench.pool) / "snapshots" / f"{name}.tar.gz"


def _fetch_once(bench: Workbench, kept: Path, file: Path, download: Callable[[], object]) -> None:
    """Make `file` from the kept copy, or by `download`, for which this machine's other jobs wait.

    A cache that cannot be read or written costs only the download.
    """
    with ExitStack() as stack:
        with suppress(OSError):
            # Snapshots share locks, so that these stay few.
            stack.enter_context(bench.turn(kept.parent / "locks" / kept.name[:2]))
            link_or_copy(kept, file)
            kept.touch()
            return
        file.unlink(missing_ok=True)
        download()
        with suppress(OSError):
            link_or_copy(file, kept.with_name(f"{bench.workspace.owner}.part")).replace(kept)
        trim_cache(kept.parent.glob("*.*"), _SNAPSHOT_DAYS, _SNAPSHOT_BYTES)


def fetch_needs(store: Store, bench: Workbench) -> list[Input]:
    """Fetch the wheels of the recipes that the job needs."""
    return [
        Input(
            project=canonicalize_name(need.project),
            version=public(need.version),
            file=fetch_wheel(store, bench, need.wheel),
            pinned=need.direct,
        )
        for need in bench.assignment.needs
    ]


def fetch_wheel(store: Store, bench: Workbench, wheel: Wheel) -> Path:
    """Fetch a wheel from the store, and check its hash.

    Publishing moves a wheel from staging to its lasting key, so it is at one or the other.
    """
    file = bench.workspace.folder("inputs") / Path(wheel.filename).name
    problem = "is no longer in the store"
    for key in (wheel.key, layout.file(wheel.sha256, wheel.filename)):
        try:
            if save(store.stream(key), file, bench.check) == wheel.sha256:
                bench.journal.say(f"using {wheel.filename}")
                return file
            problem = "has another SHA-256 in the store than in its record"
        except MissingKeyError:
            continue
    raise StopError(f"{wheel.filename} {problem}; rebuild it", "dependency")


def save(pieces: Iterable[bytes], file: Path, check: Callable[[], None]) -> str:
    """Write a file and return its SHA-256."""
    digest = hashlib.sha256()
    with file.open("wb") as stream:
        for piece in pieces:
            check()
            digest.update(piece)
            stream.write(piece)
    return digest.hexdigest()
