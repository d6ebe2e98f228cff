"""The one place where a project's code starts on this machine, for planning and for jobs."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

from orchestrator.errors import RefusedError
from orchestrator.model.attempt import Guard
from orchestrator.model.site import PoolSettings
from orchestrator.system import keys, paths, process
from orchestrator.system.files import trim_cache
from orchestrator.system.sandbox import kernel, reach

_DENIED = re.compile(r"permission denied|operation not permitted|EACCES", re.IGNORECASE)
_ABSENT = re.compile(r"no such file|not found|cannot open", re.IGNORECASE)
_PATH = re.compile(r"""['"`‘](/[^'"`’\n]+)['"`’]|(?<![\w./~])(/[^\s'"`’:,;()]+)""")  # noqa: RUF001
_WRITING = re.compile(r"\b(creat|writ|touch|mkdir|remov)", re.IGNORECASE)
#: A recipe's caches go when it has not been built for so many days.
_KEPT_DAYS = 30


@dataclass(frozen=True)
class Denial:
    """A path that a command could not reach, and what to do about it."""

    path: str
    advice: str

    def __str__(self) -> str:
        return f"the sandbox denied {self.path}; {self.advice}"


def is_wanted(pool: PoolSettings) -> bool:
    """Whether the pool's builds are to be confined."""
    return pool.sandbox and os.environ.get("NIGHTWHEEL_SANDBOX", "").lower() != "off"


def refusal(pool: PoolSettings) -> str | None:
    """Why no project code may run here: it cannot be confined, and there are keys to take."""
    if not is_wanted(pool) or not (reach.remote_stores or keys.holds_one()) or kernel.guards():
        return None
    return (
        "this system cannot confine a project's code, which could then read the "
        f"{'keys to the store' if reach.remote_stores else 'signing key'}; build in a container "
        "or on Linux 5.19 or later with Landlock, or accept that with `sandbox = false` in the "
        "pool or NIGHTWHEEL_SANDBOX=off"
    )


def cache_name(recipe: str, *, is_trial: bool) -> str:
    """Whose caches code gets. A trial may be a stranger's, so no night uses what it leaves."""
    return recipe + "+trials" * is_trial


class Sandbox:
    """Runs one recipe's commands, which write only `folder` and that recipe's `caches`.

    Without a recipe's name, the caches are new and last as long as the folder.
    """

    def __init__(self, pool: PoolSettings, folder: Path, recipe: str | None) -> None:
        self.guards: tuple[Guard, ...] = kernel.guards() if is_wanted(pool) else ()
        self._pool, self._folder, self._home = pool, folder, folder / "home"
        self.caches = _kept(paths.cache_root(pool) / "recipes", recipe) or self._home / ".cache"
        self._its_own = tuple(f"{each}/" for each in (folder, self.caches, *pool.sandbox_write))
        self._rules: dict[Path, bool] = {}
        self._seen: set[object] = set()
        self._private: set[Path] = set()
        self._variables: dict[str, str] = {}
        if self.guards:
            self._start = kernel.starter()
            users = os.environ.get("UV_CACHE_DIR")
            of_uv = _kept(Path(users, "nightwheel"), recipe) if users else None
            self._open_defaults([folder, self.caches, *filter(None, [of_uv])])
            self._furnish_home(of_uv or self.caches / "uv")

    def run(
        self, command: process.Command, *, env: Mapping[str, str], **options: Any
    ) -> process.Result:
        """Run project code as `process.run` does.

        Raises RefusedError where it must be confined and cannot be.
        """
        if why := refusal(self._pool):
            raise RefusedError(why)
        if not self.guards:
            return process.run(command, env=env, **options)
        # What the pool or the recipe has set stays.
        ours = {n: v for n, v in self._variables.items() if env.get(n) in (None, os.environ.get(n))}
        env = {**env, **ours}
        new = dict(env.items() - self._seen)
        self._seen.update(new.items())
        self.allow(map(Path, new.get("PATH", "").split(os.pathsep)), reach.toolchains)
        self.allow(reach.named_in(new))
        # A backend's hook answers in a temporary folder of this process.
        is_hook = "_PYPROJECT_HOOKS_BUILD_BACKEND" in env
        more = dict.fromkeys(reach.real([Path(command[-1])] if is_hook else []), True)
        confine = partial(self._start, self._rules | more)
        try:
            return process.run(command, env=env, confine=confine, **options)
        finally:
            for folder in (self._folder, *more):
                self.cut_links(folder, options.get("output"))

    def allow(
        self, found: Iterable[Path], around: Callable[[Path], Iterable[Path]] = reach.installation
    ) -> None:
        """Let later commands read these paths and what is `around` them, less what is private."""
        for path in found if self.guards else ():
            if (path, around) not in self._seen and path.is_absolute():
                self._seen.add((path, around))
                # Project code could make one of its own files lead anywhere.
                if not f"{os.path.normpath(path)}/".startswith(self._its_own):
                    self._open(around(path), writable=False)

    def cut_links(self, folder: Path, tell: Callable[[bytes], object] | None) -> None:
        """Remove the links through which Nightwheel would read what project code cannot.

        At the top, where Nightwheel writes files of its own, no link may lead outside at all.
        """
        for link in _links(folder) if self.guards else ():
            target = Path(os.path.realpath(link))
            # /proc/self would be this process.
            is_closed = self._access(target) is None or target.is_relative_to("/proc")
            is_closed = is_closed and os.path.lexists(target)
            if (is_closed or link.parent == folder) and not target.is_relative_to(folder):
                link.unlink()
                if tell:
                    tell(f"The sandbox removed a link to {str(target)!a}.\n".encode())

    def denial(self, output: str) -> Denial | None:
        """The last path that a command's output says it was denied, and how to allow that."""
        for line in reversed(output.splitlines()) if self.guards else ():
            for text in map("".join, reversed(_PATH.findall(line))):
                if advice := self._advice_on(text, line):
                    return Denial(text, advice)
        return None

    def _advice_on(self, text: str, line: str) -> str | None:
        """What to do about a path in a line of output; None unless the sandbox kept it away."""
        if text.startswith(f"{self._home}/") and _ABSENT.search(line):
            users = reach.home() / os.path.relpath(text, self._home)
            is_kept_away = os.path.lexists(users) and not os.path.lexists(text)
            return self._advice(users, "sandbox-read") if is_kept_away else None
        if not _DENIED.search(line):
            return None
        path = Path(os.path.realpath(text))
        writable, exists = self._access(path), os.path.lexists(path)
        # A program puts its own path first, and a shell that of a file which it cannot start.
        is_program = re.match(rf"(\S*sh: (line )?\d+: (exec: )?)?{re.escape(text)}: ", line)
        if writable or (writable is False and is_program and exists):
            return None
        writes = writable is False or not exists or _WRITING.search(line.replace(text, ""))
        key = "sandbox-write" if writes else "sandbox-read"
        return self._advice(path if exists else path.parent, key)

    def _advice(self, path: Path, key: str) -> str:
        if path == reach.home():
            return "use $HOME instead, which is the job's own"
        if path / reach.JOBS in self._private:
            return (
                f'use $TMPDIR instead, or add {key} = ["{path}"] to the pool and give Nightwheel '
                "another TMPDIR and work-dir"
            )
        if any(map(path.is_relative_to, self._private - {reach.home()})):
            return f'it is private, but {key} = ["{path}"] in the pool would allow it'
        return f'to allow it, add {key} = ["{path}"] to the pool'

    def _open_defaults(self, own: list[Path]) -> None:
        read, write = (
            [*map(Path, each)] for each in (self._pool.sandbox_read, self._pool.sandbox_write)
        )
        for folder in (self._home, self._folder / "tmp", self.caches, *write):
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
        listed = os.environ.get("NIGHTWHEEL_SANDBOX_OPEN", "").split(os.pathsep)
        whole = list(reach.real(map(Path, filter(None, listed))))
        private = reach.private(self._pool) - {*reach.real([*read, *write])}
        self._private = {path for path in private if not any(map(path.is_relative_to, whole))}
        self._rules = dict.fromkeys(reach.real([*own, *whole]), True)
        # A part of /dev/shm would be of no use, because programs make new files at its top.
        devices = (path for path in reach.devices() if path in _without(path, self._private))
        self._open([*devices, *write], writable=True)
        self._open([*reach.system(), *reach.settings().values()], writable=False)
        self.allow(read, lambda path: [path])

    def _furnish_home(self, uv_cache: Path) -> None:
        """Give the commands a home of their own, which links to what they may have of the user's.

        git, cargo and uv fail on settings that exist and cannot be read.
        """
        home, links = reach.home(), reach.settings()
        for path in map(Path, (*self._pool.sandbox_read, *self._pool.sandbox_write)):
            if home in path.parents:
                links[path.relative_to(home)] = path
        # Rust compiles a crate's path into the module, so that path must not name the user.
        for name in ("registry", "git"):
            links[Path(".cargo", name)] = self.caches / f"cargo-{name}"
            with suppress(OSError):
                (self.caches / f"cargo-{name}").mkdir()
        links = {place: target for place, target in links.items() if os.path.lexists(target)}
        for lock in (".package-cache", ".package-cache-mutate"):
            links[Path(".cargo", lock)] = self.caches / f"cargo{lock}"
        for place in (each for each in links if links.keys().isdisjoint(each.parents)):
            with suppress(OSError):
                (self._home / place).parent.mkdir(parents=True, exist_ok=True)
                (self._home / place).symlink_to(links[place])
        self._variables = {
            "HOME": str(self._home),
            "TMPDIR": str(self._folder / "tmp"),
            "XDG_CONFIG_HOME": str(self._home / ".config"),
            "XDG_DATA_HOME": str(self._home / ".local/share"),
            "XDG_CACHE_HOME": str(self.caches),
            "UV_CACHE_DIR": str(uv_cache),
            "PIP_CACHE_DIR": str(self.caches / "pip"),
            "CIBW_CACHE_PATH": str(self.caches / "cibuildwheel"),
            "CARGO_HOME": str(self._home / ".cargo"),
            "RUSTUP_HOME": os.environ.get("RUSTUP_HOME") or str(home / ".rustup"),
            "CCACHE_TEMPDIR": str(self._home / ".ccache"),
        }

    def _open(self, found: Iterable[Path], *, writable: bool) -> None:
        for path in reach.real(found):
            if self._access(path) not in (True, writable):
                for part in _without(path, self._private):
                    self._rules[part] = writable or self._rules.get(part, False)

    def _access(self, path: Path) -> bool | None:
        """Whether a real path can be written; None if it cannot even be read."""
        found = (self._rules.get(each) for each in (path, *path.parents))
        return max((each for each in found if each is not None), default=None)


def _kept(root: Path, recipe: str | None) -> Path | None:
    """A recipe's folder among the caches in `root`; None if it cannot have one."""
    with suppress(OSError):
        if recipe:
            (root / recipe).mkdir(parents=True, exist_ok=True)
            os.utime(root / recipe)
            trim_cache(root.iterdir(), _KEPT_DAYS)
            return (root / recipe).resolve()
    return None


def _links(folder: Path) -> Iterator[Path]:
    """The links below a sandbox's folder, apart from where Nightwheel never looks."""
    folders, unread = [str(folder)], [f"{folder}/{name}" for name in ("home", "tmp", "compilers")]
    for current in folders:
        installed = current.endswith("/site-packages")
        if not os.access(current, os.R_OK | os.W_OK | os.X_OK):
            Path(current).chmod(0o755)  # else its links could be neither seen nor removed
        with os.scandir(current) as entries:
            for entry in entries:
                if entry.is_symlink():
                    yield Path(entry)
                elif entry.is_dir() and entry.path not in unread and not installed:
                    folders.append(entry.path)


def _without(path: Path, private: set[Path]) -> Iterator[Path]:
    """The largest parts of a path that hold nothing private, since a rule has no exceptions."""
    if path in private:
        return
    below = f"{str(path).rstrip('/')}/"
    inside = {each for each in private if str(each).startswith(below)}
    if not inside:
        yield path
        return
    holds_jobs = path / reach.JOBS in inside
    with suppress(OSError), os.scandir(path) as entries:
        for entry in entries:
            if not entry.is_symlink() and not (holds_jobs and fnmatch(entry.name, reach.JOBS)):
                yield from _without(path / entry.name, inside)
