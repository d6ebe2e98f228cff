"""A container as the place where commands run, and the engine that makes it: docker or podman."""

import hashlib
import json
import os
import shlex
import shutil
import socket
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePath, PurePosixPath
from typing import Self

from orchestrator.model.site import PoolSettings
from orchestrator.model.tags import python_in_image
from orchestrator.network import installers
from orchestrator.runner.places import variables
from orchestrator.runner.places.base import UV_VENV, Launch, Place
from orchestrator.runner.workbench import StopError, Workbench
from orchestrator.system import environment, process
from orchestrator.system.files import link_or_copy, remove_tree, trim_cache
from orchestrator.system.paths import cache_root, work_root
from orchestrator.text.logs import log

#: What a container engine's client reads. These reach no build.
SETTINGS = (
    *("DOCKER_*", "CONTAINER_*", "CONTAINERS_*", "PODMAN_*", "REGISTRY_AUTH_FILE"),
    *("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "STORAGE_DRIVER", "STORAGE_OPTS"),
)
_NAMES = ("docker", "podman")
_FOR_BUILDS = "cibuildwheel needs docker or podman to build for Linux"
_OWNER, _PLACE = "nightwheel.owner", "nightwheel.place"
#: After so many days, a container whose engine does not answer is given up.
_DAYS_OF_TRYING = 7

#: In the source, so that cibuildwheel copies it in. A mount would not reach a remote daemon.
_CARRIED = ".nightwheel"
_COPY_SECONDS = 900
_IN_FOLDER = 'mkdir -p "$0" && cd "$0" && exec "$@"'
#: By 32-bit processor, what `uname -m` says of it. A 64-bit kernel says so only under `linux32`.
_32_BIT = {"i686": ("i686",), "armv7l": ("armv7l", "armv8l")}
_PRINT_VARIABLES = "import json, os; print(); print(json.dumps(dict(os.environ)))"
#: A shell sets these for itself, and Python the last.
_OF_ONE_PROCESS = ("_", "PWD", "OLDPWD", "SHLVL", "LC_CTYPE")


@dataclass(frozen=True)
class ContainerEngine:
    """docker or podman, with a pool's settings for it."""

    name: str
    pool: PoolSettings

    @classmethod
    def find(cls, pool: PoolSettings, purpose: str = _FOR_BUILDS) -> Self | str:
        """The container engine that the pool names or the first that answers; else why none."""
        problems = []
        for name in (pool.container_engine,) if pool.container_engine else _likeliest_first():
            found = cls(name, pool)
            settings = tuple(found.environment().items())
            if not (problem := _problem(name, settings, minute=int(time.monotonic() // 60))):
                return found
            problems.append(problem)
        return f"{purpose}: {'; '.join(problems)}"

    @classmethod
    def left_containers(cls, pool: PoolSettings) -> list[tuple[Self, str]]:
        """The attempts in the pool's work folder that may have a container, with its engine.

        No engine is asked: each container has a mark on disk from before it is made until it goes.
        """
        engines = (cls(name, pool) for name in _NAMES)
        return [(engine, mark.name) for engine in engines for mark in engine._marks.glob("*")]

    def environment(self) -> dict[str, str]:
        """The variables that its client runs with."""
        settings = environment.matching(SETTINGS, {**os.environ, **self.pool.env})
        return environment.allowed() | settings

    def command(self, *arguments: str) -> list[str]:
        """The command line that calls its client with these arguments."""
        return _command(self.name, *arguments)

    def labels(self, owner: str) -> list[str]:
        """Mark the owner's container on disk, and return the labels by which it is found again."""
        self._marks.mkdir(parents=True, exist_ok=True)
        (self._marks / owner).touch()
        return [f"--label={_OWNER}={owner}", f"--label={self._place()}"]

    def remove(self, owner: str, known: str = "") -> None:
        """Remove an attempt's containers.

        `known` is the id of the owner's container, which saves looking for it.
        """
        listing = ("ps", "--all", "--quiet", f"--filter=label={_OWNER}={owner}")
        try:
            if found := [known] if known else self.ask(*listing).split():
                self.ask("rm", "--force", "--volumes", *found)
            (self._marks / owner).unlink(missing_ok=True)
        except OSError as error:
            log.warning(f"could not remove a container of {self.name}", error=str(error))
            trim_cache(self._marks.glob("*"), _DAYS_OF_TRYING)

    def ask(self, *arguments: str, timeout: float = 120) -> str:
        """Call its client outside any attempt's time limit. Raises OSError if that fails."""
        command = self.command(*arguments)
        result = process.run(command, timeout=timeout, env=self.environment(), capture=True)
        if not result.ok:
            raise OSError(result.tail)
        return result.stdout

    def _place(self) -> str:
        # podman splits a filter at commas.
        return f"{_PLACE}={socket.gethostname()}:{work_root(self.pool)}".replace(",", "_")

    @property
    def _marks(self) -> Path:
        place = hashlib.sha256(os.fsencode(self._place())).hexdigest()[:16]
        return cache_root(self.pool) / "containers" / f"{self.name}-{place}"


def _command(name: str, *arguments: str) -> list[str]:
    # podman leaves helpers running for its containers; unmarked, they are not killed as strays.
    unmarked = [] if sys.platform == "win32" else ["env", "-u", process.MARKER]
    return [*unmarked, name, *arguments]


def _likeliest_first() -> tuple[str, ...]:
    has_daemon = "DOCKER_HOST" in os.environ or Path("/var/run/docker.sock").exists()
    return _NAMES if has_daemon or sys.platform != "linux" else _NAMES[::-1]


@lru_cache(maxsize=16)
def _problem(name: str, settings: tuple[tuple[str, str], ...], minute: int) -> str | None:
    """Why a container engine cannot be used; None if it answers.

    `minute` lets a long-lived worker notice that a container engine has come or gone.
    """
    if not shutil.which(name):
        return f"{name} is not installed"
    result = process.run(_command(name, "version"), timeout=30, env=dict(settings), capture=True)
    last_words = (result.tail.splitlines() or ["no answer in 30s"])[-1]
    return None if result.ok else f"{name} does not answer ({last_words})"


class Container(Place):
    """The container of a Linux build, as a place to run commands.

    cibuildwheel makes it and leaves it stopped; `resume` takes it up for the tests.
    """

    windows = shares_files = False

    def __init__(self, bench: Workbench, purpose: str = _FOR_BUILDS) -> None:
        super().__init__(bench)
        if isinstance(found := ContainerEngine.find(bench.pool, purpose), str):
            raise StopError(found, "runner")
        self.python = PurePosixPath(python_in_image(bench.job.target))
        self.source, self.scratch = PurePosixPath("/project"), PurePosixPath("/tmp/nightwheel")
        self.container_engine = found
        if not bench.job.is_sdist:  # which is made outside, and only tried in here
            bench.notes.confined = ("container",)
        self._id = ""
        self._names: dict[Path, str] = {}
        self._image_variables: dict[str, str] = {}
        self._entrypoint_variables: dict[str, str] = {}
        self._personality: list[str] = []
        self._id_file = bench.workspace.root / "container-id"
        self._carried = bench.workspace.source / _CARRIED
        shutil.rmtree(self._carried, ignore_errors=True)
        self._carried.mkdir()
        (self._carried / ".gitignore").write_bytes(b"*\n")

    def create_arguments(self) -> list[str]:
        """What to add to the `create` command, so that the container is found again."""
        labels = self.container_engine.labels(self.bench.workspace.owner)
        own = [f"--cidfile={self._id_file}", "--stop-timeout=0"]
        return [*self.bench.pool.container_args, *labels, *own]

    def create(self, image: str, arguments: Sequence[str]) -> None:
        """Make a container that holds the source, for tests without a build."""
        self.variables()  # brings the certificate bundles into the source, before that is copied
        self._ask("create", "--interactive", *arguments, image, "/bin/sh")
        container = self._id_file.read_text().strip()
        self._ask("cp", f"{self.bench.workspace.source}/.", f"{container}:{self.source}")

    def resume(self, image: str) -> None:
        """Start the stopped container, and note its image and the image's variables."""
        self._id = self._id_file.read_text().strip()
        self._ask("start", self._id)
        found = json.loads(self._ask("inspect", self._id))[0]
        self._image_variables = dict(line.partition("=")[::2] for line in found["Config"]["Env"])
        self.bench.notes.image = f"{image} (sha256:{found['Image'].removeprefix('sha256:')})"
        if found["Config"].get("Entrypoint"):
            whole = [found["Path"], *found["Args"]]
            self._entrypoint_variables = self._set_by(whole[: -len(found["Config"]["Cmd"])])
        names = _32_BIT.get(self.bench.job.target.platform.arch)
        if names and self._ask("exec", self._id, "uname", "-m").strip() not in names:
            self._personality = ["linux32"]

    def carried(self, name: str) -> tuple[Path, PurePath]:
        """A folder in the source, which is copied into the container when that is made.

        A mount would miss a remote daemon, and be filled by root.
        """
        return self._carried / name, self.source / _CARRIED / name

    def carry_back(self, name: str) -> None:
        here, there = self.carried(name)
        remove_tree(here)
        inside = f"{self._id_file.read_text().strip()}:{there}"
        self.bench.aside(
            lambda: self.container_engine.ask("cp", inside, str(here), timeout=_COPY_SECONDS)
        )

    def remove(self) -> None:
        """Remove the container, if one was made."""
        self.container_engine.remove(self.bench.workspace.owner, known=self._id)

    def base(self) -> dict[str, str]:
        return self._image_variables | self._entrypoint_variables

    def variables(self) -> dict[str, str]:
        user = self.bench.user_variables
        bundles = environment.matching(environment.CERTIFICATES, user)
        named = super().variables()
        return variables.layered(
            installers.without_local_paths(user),
            {name: str(self.bring(Path(v))) for name, v in bundles.items() if Path(v).is_file()},
            variables.defaults(self.bench),
            {n: v for n, v in named.items() if n not in environment.matching(SETTINGS, named)},
        )

    def make_venv(self, root: PurePath, env: Mapping[str, str]) -> None:
        """Make a virtual environment.

        Each call of the container engine is slow, so this one also looks for uv.
        """
        python, folder = shlex.quote(str(self.python)), shlex.quote(str(root))
        with_uv, without = f"uv {' '.join(UV_VENV)} {python} {folder}", f"{python} -m venv {folder}"
        script = f"if command -v uv; then {with_uv} >&2; else {without} >&2; fi"
        self.uv = self.run(script, env=env, capture=True).stdout.strip() or None

    def bring(self, file: Path) -> PurePath:
        name = self._free_name(file)
        inside = self.source / _CARRIED / name
        if not (self._carried / name).exists():
            link_or_copy(file, self._carried / name)
            if self._id:
                self._ask("cp", str(self._carried / name), f"{self._id}:{inside}")
        return inside

    def _launch(self, command: list[str] | str, cwd: PurePath, env: Mapping[str, str]) -> Launch:
        changed = {name: v for name, v in env.items() if self._image_variables.get(name) != v}
        # Every user of the machine can read a command line, so a secret goes by its name.
        secret = {name: v for name, v in changed.items() if self.bench.log.mask(v) != v}
        options = [f"--env={n}" if n in secret else f"--env={n}={v}" for n, v in changed.items()]
        words = ["sh", "-c", command] if isinstance(command, str) else command
        in_folder = [*self._personality, "sh", "-c", _IN_FOLDER, str(cwd)]
        line = self.container_engine.command("exec", *options, self._id, *in_folder, *words)
        return line, self.bench.workspace.root, self.container_engine.environment() | secret

    def _set_by(self, entrypoint: Sequence[str]) -> dict[str, str]:
        """The variables as the image's entrypoint leaves them, which `exec` skips.

        Commands do not go through it: it may print a banner, or put its own Python first on PATH.
        """
        printed = self._ask("exec", self._id, *entrypoint, str(self.python), "-c", _PRINT_VARIABLES)
        found = json.loads(next(n for n in reversed(printed.splitlines()) if n.startswith('{"')))
        return {name: value for name, value in found.items() if name not in _OF_ONE_PROCESS}

    def _free_name(self, file: Path) -> str:
        """The name under which a file goes into the container.

        A wheel must keep its name, and two certificate bundles may share one.
        """
        return self._names.setdefault(
            file, file.name if file.suffix in (".whl", ".py") else f"{len(self._names)}-{file.name}"
        )

    def _ask(self, *arguments: str) -> str:
        command, root = self.container_engine.command(*arguments), self.bench.workspace.root
        return self.bench.run(
            command, cwd=root, env=self.container_engine.environment(), capture=True
        ).stdout
