"""Bring a git, path or sdist source into a folder, and store that as one archive."""

import hashlib
import os
import posixpath
import re
import shutil
import stat
import sys
import tarfile
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Literal

from packaging.requirements import Requirement

from orchestrator.config.load import beside
from orchestrator.config.recipe import SourceTable
from orchestrator.errors import UsageError
from orchestrator.model.job import SecondSource, Source
from orchestrator.plan.sources.folders import Folder
from orchestrator.plan.sources.git import Repository, is_remote
from orchestrator.plan.sources.origins import folder_name, git_url, is_archive, submodules_of
from orchestrator.store import layout
from orchestrator.store.base import Store
from orchestrator.system.files import ForbiddenNameError, sha256_of, unpack_tar
from orchestrator.system.paths import long_path
from orchestrator.text.logs import log
from orchestrator.text.words import some

#: On Windows a file has no executable bit, and git writes a link as a file that holds its target.
_FILES_LACK_MODES = sys.platform == "win32"
# These name the URLs that were fetched, or run code.
_PRIVATE_GIT_PARTS = {"FETCH_HEAD", "logs", "hooks"}


@dataclass(frozen=True)
class Checkout:
    """A source in a folder of our own. `repository` is set when it has a history.

    `modes` gives each file's mode by its name, as git or the sdist has them.
    """

    source: Source
    root: Path
    repository: Repository | None = None
    modes: Callable[[], Mapping[str, int]] = dict

    @property
    def package(self) -> Path:
        """The folder that holds the project's build files."""
        return self.root / self.source.subdirectory

    def of_package(self, subdirectory: str) -> "Checkout":
        """The same files, as the source of the package in that folder. Raises UsageError."""
        folder = folder_name(subdirectory)
        if not (self.root / folder).is_dir():
            raise UsageError(f"the source has no folder '{subdirectory}' (source.subdirectory)")
        return replace(self, source=self.source.replace(subdirectory=folder))


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder, by its real path, that is removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="nightwheel-", ignore_cleanup_errors=True) as name:
        yield Path(name).resolve()


def fetch(
    table: SourceTable,
    recipe_file: Path,
    into: Path,
    *,
    without: Collection[Path] = (),
    cancel: threading.Event | None = None,
    commit: str | None = None,
) -> Checkout:
    """Bring a recipe's source into a folder.

    `into` does not exist yet, or holds an earlier checkout of the same git source. `commit` is
    what the ref is known to mean.
    """
    if table.git:
        checkout = _from_git(table, Repository(into, git_url(table, recipe_file), cancel), commit)
    elif table.path:
        checkout = _from_path(table, beside(recipe_file, table.path), into, without)
    else:
        checkout = _from_sdist(table, recipe_file, into)
    return checkout.of_package(table.subdirectory)


def with_checkouts(source: Source, checkouts: Sequence[SecondSource]) -> Source:
    """The source with these checkouts, and a digest that covers them."""
    if not checkouts:
        return source
    facts = (source.digest, *(fact for each in checkouts for fact in (each.into, each.digest)))
    digest = hashlib.sha256("\0".join(facts).encode()).hexdigest()
    return source.replace(digest=digest, checkouts=tuple(checkouts))


def _from_git(table: SourceTable, repository: Repository, commit: str | None) -> Checkout:
    """Fetch a git source, at its ref unless the commit is given, and check it out."""
    commit, submodules = repository.fetch(commit or table.ref), submodules_of(table)
    repository.check_out(commit, submodules)
    origin = repository.public_url if is_remote(repository.url) else table.git or table.path
    # A new tag on the same commit changes the version that the project gives.
    chosen = () if submodules is None else ("submodules", *submodules)
    source = _source("git", origin or "", commit, repository.describe(), *chosen)
    source = source.replace(ref=table.ref, commit=commit, submodules=submodules)
    return Checkout(source, repository.folder, repository, repository.modes)


def _from_path(table: SourceTable, folder: Path, into: Path, without: Collection[Path]) -> Checkout:
    user, files = Repository(folder), Folder(folder, without)
    content = files.copy(long_path(into))
    for why, names in files.left_out.items():
        log.warning(f"the snapshot leaves out {why}", source=table.path, files=some(names, 20))
    repository, commit, identity = None, None, [content]
    if (folder / ".git").exists() and user.ask("rev-parse", "--verify", "HEAD"):
        # The history is fetched, not copied: the user's own .git may hold credentials.
        repository = Repository(into, str(folder))
        commit = repository.fetch("HEAD")
        repository.run("reset", "--quiet", commit)
        identity.append(repository.describe())
    changed = user.ask("--no-optional-locks", "status", "--porcelain", "--untracked-files=no", ".")
    source = _source("path", table.path or "", *identity)
    return Checkout(
        source.replace(commit=commit, uncommitted=bool(changed)), into, repository, user.modes
    )


def _from_sdist(table: SourceTable, recipe_file: Path, into: Path) -> Checkout:
    assert table.sdist
    into.mkdir(parents=True)
    if is_archive(table.sdist):
        archive = beside(recipe_file, table.sdist)
    else:
        from orchestrator.check import lookup

        remote = lookup.newest_sdist(Requirement(table.sdist))
        archive = into / Path(remote.filename).name
        lookup.download(remote, archive)
    source = _source("sdist", archive.name, sha256_of(archive))
    root = _unpack(archive, into / "files")
    top = root.relative_to(into / "files").as_posix()
    return Checkout(source, root, modes=lambda: _archived_modes(archive, top))


def _archived_modes(archive: Path, top: str) -> dict[str, int]:
    if zipfile.is_zipfile(archive):
        return {}
    with tarfile.open(archive) as tar:
        return {
            posixpath.relpath(member.name, top): member.mode for member in tar if member.isreg()
        }


def _unpack(archive: Path, into: Path) -> Path:
    """Unpack an sdist, and return its top folder."""
    try:
        if zipfile.is_zipfile(archive):
            shutil.unpack_archive(archive, long_path(into), "zip")
        else:
            unpack_tar(archive, into)
    except ForbiddenNameError as error:
        raise UsageError(f"in {archive.name}, {error}; plan the night on another system") from None
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UsageError(
            f"{archive.name} is not a sound sdist: {str(error).splitlines()[0]}"
        ) from None
    top = list(into.glob("*"))
    return top[0] if len(top) == 1 and top[0].is_dir() else into


def _source(kind: Literal["git", "path", "sdist"], origin: str, *identity: str) -> Source:
    digest = hashlib.sha256("\0".join((kind, *identity)).encode()).hexdigest()
    return Source(kind=kind, origin=origin, digest=digest, snapshot=layout.snapshot(digest))


def pack(checkout: Checkout, archive: Path) -> None:
    """Write a checkout's files to a compressed tar archive."""
    root, modes = long_path(checkout.root), checkout.modes() if _FILES_LACK_MODES else None

    def prepared(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if modes is not None and member.isreg():
            _restore_mode(member, root / member.name, modes.get(member.name))
        return _public(member)

    with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
        for path in sorted(root.iterdir()):
            tar.add(path, path.name, filter=prepared)


def _restore_mode(member: tarfile.TarInfo, file: Path, mode: int | None) -> None:
    """Give a file the mode or link that Windows lost. Without a mode, a script is executable."""
    with file.open("rb") as stream:
        start = stream.read(1024)
    is_executable = start.startswith(b"#!") if mode is None else mode & stat.S_IXUSR
    member.mode = 0o755 if is_executable else 0o644
    # A link that left a folder source was replaced by its file, which is no path of one line.
    if mode and stat.S_ISLNK(mode) and re.fullmatch(rb"[^\0\n]{1,1023}", start):
        member.type, member.linkname, member.size = tarfile.SYMTYPE, os.fsdecode(start), 0


def upload(store: Store, checkout: Checkout, scratch: Path) -> None:
    """Store a checkout as its source's snapshot."""
    archive = scratch / f"{checkout.source.digest}.tar.gz"
    pack(checkout, archive)
    store.upload(checkout.source.snapshot, archive)
    archive.unlink()


def _public(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    parts = PurePosixPath(member.name).parts
    if parts[0] == ".git" and parts[-1] in _PRIVATE_GIT_PARTS and "refs" not in parts:
        return None
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member
