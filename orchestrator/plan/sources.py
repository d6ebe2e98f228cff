"""Git, path and sdist sources, each brought into a folder, pinned, and stored as one archive."""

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
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Literal

from packaging.requirements import InvalidRequirement, Requirement

from orchestrator.config.load import beside
from orchestrator.config.recipe import SourceTable
from orchestrator.errors import UsageError
from orchestrator.model.credentials import without_credentials
from orchestrator.model.job import SecondSource, Source
from orchestrator.plan.folders import copy_folder
from orchestrator.plan.git import Repository, is_remote
from orchestrator.store import layout
from orchestrator.store.base import Store
from orchestrator.system.files import ForbiddenNameError, sha256_of, unpack_tar
from orchestrator.system.paths import long_path

ARCHIVES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip")
#: On Windows a file has no executable bit, and git writes a link as a file that holds its target.
_FILES_LACK_MODES = sys.platform == "win32"
#: A source's kind, place and ref.
Origin = tuple[str, str, str | None]


@dataclass(frozen=True)
class Checkout:
    """A source in a folder of our own. `repository` is set when it has a history.

    `modes` tells the files' modes by their names, as git or the sdist has them.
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


def folder_name(subdirectory: str) -> str:
    """A recipe's `subdirectory` as a plan has it."""
    folder = PureWindowsPath(subdirectory).as_posix()
    return "" if folder == "." else folder


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder, by its real path, that is removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="nightwheel-", ignore_cleanup_errors=True) as name:
        yield Path(name).resolve()


def source_mistake(table: SourceTable, recipe_file: Path) -> str | None:
    """What is wrong with a source, as far as can be seen without the network."""
    if table.path and not (folder := beside(recipe_file, table.path)).is_dir():
        return f"source.path: there is no folder {folder}"
    if table.git and not is_remote(table.git) and not beside(recipe_file, table.git).exists():
        return f"source.git: there is no repository at {beside(recipe_file, table.git)}"
    if table.sdist and table.sdist.lower().endswith(ARCHIVES):
        if not (file := beside(recipe_file, table.sdist)).is_file():
            return f"source.sdist: there is no file {file}"
    elif table.sdist:
        try:
            Requirement(table.sdist)
        except InvalidRequirement:
            return f"source.sdist: '{table.sdist}' is neither a requirement nor an archive's path"
    return None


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
        url = table.git if is_remote(table.git) else str(beside(recipe_file, table.git))
        checkout = from_git(table, Repository(into, url.removeprefix("git+"), cancel), commit)
    elif table.path:
        checkout = _from_path(table, beside(recipe_file, table.path), into, without)
    else:
        checkout = _from_sdist(table, recipe_file, into)
    return checkout.of_package(table.subdirectory)


def origin_of(table: SourceTable, recipe_file: Path) -> Origin:
    """What recipes have in common that are frozen from one commit, folder or sdist."""
    if table.git and is_remote(table.git):
        url = without_credentials(table.git.removeprefix("git+"))
        return "git", url.rstrip("/").removesuffix(".git"), table.ref
    if table.git:
        return "git", str(beside(recipe_file, table.git)), table.ref
    if table.path:
        return "path", str(beside(recipe_file, table.path)), None
    return "sdist", str(table.sdist), None


def is_from(table: SourceTable, origin: str) -> bool:
    """Whether a git source or a folder, as written, is what a plan calls `origin`."""
    if table.git and is_remote(table.git):
        return without_credentials(table.git.removeprefix("git+")) == origin
    return (table.git or table.path) == origin


def submodules_of(table: SourceTable) -> tuple[str, ...] | None:
    """The folders of the submodules to fetch; None for all."""
    return None if table.submodules is True or not table.git else table.submodules or ()


def with_checkouts(source: Source, checkouts: Sequence[SecondSource]) -> Source:
    """The source with these checkouts, and a digest that covers them."""
    if not checkouts:
        return source
    facts = (source.digest, *(fact for each in checkouts for fact in (each.into, each.digest)))
    digest = hashlib.sha256("\0".join(facts).encode()).hexdigest()
    return source.replace(digest=digest, checkouts=tuple(checkouts))


def at_ref(table: SourceTable, recipe_file: Path, ref: str) -> SourceTable:
    """The same package at another commit. A folder stands for the repository that it is in."""
    if table.git:
        return table.replace(ref=ref)
    folder = beside(recipe_file, table.path or ".")
    top = table.path and folder.is_dir() and Repository(folder).top()
    if not top:
        raise UsageError(f"{recipe_file}: the source is no git repository, so it has no '{ref}'")
    inside = (folder / table.subdirectory).relative_to(top).as_posix()
    return table.replace(git=str(top), path=None, ref=ref, subdirectory=inside)


def from_git(table: SourceTable, repository: Repository, commit: str | None) -> Checkout:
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
    content = copy_folder(folder, into, [path for path in without if path != folder])
    modes = Repository(folder).modes
    if not (folder / ".git").exists() or not Repository(folder).ask(
        "rev-parse", "--verify", "HEAD"
    ):
        return Checkout(_source("path", table.path or "", content), into, modes=modes)
    # The history is fetched, not copied: the user's own .git may hold credentials.
    repository = Repository(into, str(folder))
    commit = repository.fetch("HEAD")
    repository.run("reset", "--quiet", commit)
    source = _source("path", table.path or "", content, repository.describe())
    return Checkout(source.replace(commit=commit), into, repository, modes)


def _from_sdist(table: SourceTable, recipe_file: Path, into: Path) -> Checkout:
    assert table.sdist
    into.mkdir(parents=True)
    if table.sdist.lower().endswith(ARCHIVES):
        archive = beside(recipe_file, table.sdist)
    else:
        from orchestrator.availability import lookup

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
    """Returns the sdist's one top folder."""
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


# These name the URLs that were fetched, or run code.
_PRIVATE_GIT_PARTS = {"FETCH_HEAD", "logs", "hooks"}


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
    """Where no mode is known, a script counts as executable."""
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
