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
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Literal
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement

from orchestrator.config.load import beside
from orchestrator.config.recipe import SourceTable
from orchestrator.config.site import DEFAULT_STORE
from orchestrator.errors import UsageError
from orchestrator.model.credentials import without_credentials
from orchestrator.model.job import SecondSource, Source
from orchestrator.plan.sources.git import Repository, is_remote
from orchestrator.store import layout
from orchestrator.store.base import Store
from orchestrator.system.files import ForbiddenNameError, sha256_of, unpack_tar
from orchestrator.system.paths import long_path, short_path

ARCHIVES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip")
#: On Windows a file has no executable bit, and git writes a link as a file that holds its target.
_FILES_LACK_MODES = sys.platform == "win32"
#: A source's kind, place and ref.
Origin = tuple[str, str, str | None]
_NEVER = {".git", "__pycache__", DEFAULT_STORE}
# What earlier builds leave where no .gitignore says so; a stale module would get into the wheel.
_LEFTOVERS = (
    *("build/lib", "build/lib.*", "build/temp.*", "build/bdist.*", "dist/*.whl", "dist/*.tar.gz"),
    "dist/logs",
    *("*.egg-info", ".tox", ".nox", ".*_cache"),
)
# These name the URLs that were fetched, or run code.
_PRIVATE_GIT_PARTS = {"FETCH_HEAD", "logs", "hooks"}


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


def source_mistake(table: SourceTable, recipe_file: Path, key: str = "source") -> str | None:
    """What is wrong with the source under this key, as far as shows without the network."""
    if table.path and not (folder := beside(recipe_file, table.path)).is_dir():
        return f"{key}.path: there is no folder {folder}"
    if table.git and not is_remote(table.git) and not beside(recipe_file, table.git).exists():
        return f"{key}.git: there is no repository at {beside(recipe_file, table.git)}"
    if table.sdist and table.sdist.lower().endswith(ARCHIVES):
        if not (file := beside(recipe_file, table.sdist)).is_file():
            return f"{key}.sdist: there is no file {file}"
    elif table.sdist:
        try:
            Requirement(table.sdist)
        except InvalidRequirement:
            return f"{key}.sdist: '{table.sdist}' is neither a requirement nor an archive's path"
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
    """The repository and ref, folder or sdist that is fetched once for all recipes naming it."""
    if table.git and is_remote(table.git):
        return "git", _plain_url(table.git), table.ref
    if table.git:
        return "git", str(beside(recipe_file, table.git)), table.ref
    if table.path:
        return "path", str(beside(recipe_file, table.path)), None
    return "sdist", str(table.sdist), None


def repository_of(table: SourceTable, recipe_file: Path) -> Origin:
    """What recipes have in common that share one commit: a repository and ref, however spelt.

    A folder stands for the repository that tracks it. Any other source stands for itself.
    """
    kind, place, ref = origin_of(table, recipe_file)
    if kind == "path" and (top := _tracking(Path(place, folder_name(table.subdirectory)))):
        return "git", str(top), None
    if not table.git:
        return kind, place, ref
    ref, url = None if ref == "HEAD" else ref, table.git.removeprefix("git+")
    if url.startswith("file://"):
        from urllib.request import url2pathname

        place = str(Path(url2pathname(urlsplit(url).path)).resolve())
    elif is_remote(url):
        # `https://host/path`, `ssh://git@host/path` and `git@host:path` are one repository.
        address = place.partition("://")[2] or place.replace(":", "/", 1)
        host, _, path = address.partition("/")
        return kind, f"{host.rpartition('@')[2].lower()}/{path}", ref
    return kind, place.removesuffix(f"{os.sep}.git"), ref


def _tracking(folder: Path) -> Path | None:
    """The top folder of the repository that has files of this folder, if there is one."""
    is_tracked = folder.is_dir() and Repository(folder).ask("ls-tree", "--name-only", "HEAD")
    return Repository(folder).top() if is_tracked else None


def _plain_url(url: str) -> str:
    return without_credentials(url.removeprefix("git+")).rstrip("/").removesuffix(".git")


def is_from(table: SourceTable, origin: str) -> bool:
    """Whether a git source or a folder, as written, is what a plan calls `origin`."""
    if table.git and is_remote(table.git):
        return _plain_url(table.git) == _plain_url(origin)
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
    content = _copy_folder(folder, into, [path for path in without if path != folder])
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


def _copy_folder(folder: Path, to: Path, without: Collection[Path]) -> str:
    """Copy the source files and return a hash of them. Of `without`, only what git tracks stays."""
    digest = hashlib.sha256()
    folder, to, without = long_path(folder), long_path(to), [*map(long_path, without)]
    to.mkdir(parents=True)
    for file in sorted(_files(folder, without)):
        name = file.relative_to(folder)
        (to / name).parent.mkdir(parents=True, exist_ok=True)
        digest.update(os.fsencode(name.as_posix()) + b"\0" + _copy(file, to / name, folder))
    return digest.hexdigest()


def _files(folder: Path, without: Collection[Path]) -> Iterator[Path]:
    for path in _known_to_git(folder, without) or _walk(folder, without):
        if _NEVER.intersection(path.relative_to(folder).parts):
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir():  # a submodule
            yield from _files(path, without) if (path / ".git").exists() else ()


def _known_to_git(root: Path, without: Collection[Path]) -> set[Path]:
    """The files that git tracks, and the others that it does not ignore."""

    def listed(*which: str) -> list[Path]:
        names = (Repository(short_path(root)).ask("ls-files", "-z", *which) or "").split("\0")
        return [root / name for name in names if name]

    @cache
    def is_kept(path: Path) -> bool:
        return path == root or (is_kept(path.parent) and not _is_left_out(path, root, without))

    return {*listed("--cached"), *filter(is_kept, listed("--others", "--exclude-standard"))}


def _walk(root: Path, without: Collection[Path]) -> set[Path]:
    found, waiting = set(), [root]
    while waiting:
        for path in waiting.pop().iterdir():
            if _is_left_out(path, root, without):
                continue
            if path.is_dir() and not path.is_symlink():
                waiting.append(path)
            else:
                found.add(path)
    return found


def _is_left_out(path: Path, root: Path, without: Collection[Path]) -> bool:
    name = path.relative_to(root).as_posix()
    is_leftover = any(fnmatchcase(name, glob) for glob in _LEFTOVERS)
    return is_leftover or path.name in _NEVER or path in without or (path / "pyvenv.cfg").is_file()


def _copy(file: Path, to: Path, root: Path) -> bytes:
    """Copy a file, and return its hash. A link that leaves the source is replaced by its file."""
    if file.is_symlink():
        target = Path(os.path.realpath(file))
        if target.is_relative_to(root):
            link = os.path.relpath(target, file.parent)
            to.symlink_to(link)
            return os.fsencode(link)
        if not target.is_file():
            return b""
    shutil.copy2(file, to)
    with to.open("rb") as copied:
        executable = to.stat().st_mode & 0o100
        return hashlib.file_digest(copied, "sha256").digest() + bytes([executable])


def _from_sdist(table: SourceTable, recipe_file: Path, into: Path) -> Checkout:
    assert table.sdist
    into.mkdir(parents=True)
    if table.sdist.lower().endswith(ARCHIVES):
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
