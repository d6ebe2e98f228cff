"""Find docker or podman, and list and remove the containers of attempts."""

import os
import shutil
import socket
import sys
import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

from orchestrator.model.site import PoolSettings
from orchestrator.runner.workspace import cache_root, work_root
from orchestrator.system import environment, process
from orchestrator.text.logs import log

#: What a container engine's client reads. These reach no build.
SETTINGS = (
    *("DOCKER_*", "CONTAINER_*", "CONTAINERS_*", "PODMAN_*", "REGISTRY_AUTH_FILE"),
    *("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "STORAGE_DRIVER", "STORAGE_OPTS"),
)
_NAMES = ("docker", "podman")
_FOR_BUILDS = "cibuildwheel needs docker or podman to build for Linux"
_OWNER, _PLACE = "nightwheel.owner", "nightwheel.place"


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
    def used_before(cls, pool: PoolSettings) -> list[Self]:
        """The container engines that have made containers for the pool on this machine."""
        return [cls(name, pool) for name in _NAMES if cls(name, pool)._mark().exists()]

    def environment(self) -> dict[str, str]:
        """The variables that its client runs with."""
        settings = environment.matching(SETTINGS, {**os.environ, **self.pool.env})
        return environment.allowed() | settings

    def command(self, *arguments: str) -> list[str]:
        """The command line that calls its client with these arguments."""
        return _command(self.name, *arguments)

    def labels(self, owner: str) -> list[str]:
        """Arguments for `create`, by which a container is found again whatever happens."""
        self._mark().parent.mkdir(parents=True, exist_ok=True)
        self._mark().touch()
        return [f"--label={_OWNER}={owner}", f"--label={self._place()}"]

    def owners(self) -> set[str]:
        """The attempts that made containers from this machine and work folder."""
        found = self._containers(self._place())
        template = f'{{{{index .Config.Labels "{_OWNER}"}}}}'
        return set(self._ask("inspect", "--format", template, *found)) if found else set()

    def remove(self, owner: str, known: str = "") -> None:
        """Remove an attempt's containers.

        `known` is the id of the owner's container, which saves looking for it.
        """
        if found := [known] if known else self._containers(f"{_OWNER}={owner}"):
            self._ask("rm", "--force", "--volumes", *found)

    def _containers(self, label: str) -> list[str]:
        return self._ask("ps", "--all", "--quiet", f"--filter=label={label}")

    def _ask(self, *arguments: str) -> list[str]:
        command = self.command(*arguments)
        result = process.run(command, timeout=120, env=self.environment(), capture=True)
        if not result.ok:
            log.warning(f"{self.name} {arguments[0]} failed", error=result.tail)
        return result.stdout.split()

    def _place(self) -> str:
        # podman splits a filter at commas.
        return f"{_PLACE}={socket.gethostname()}:{work_root(self.pool)}".replace(",", "_")

    def _mark(self) -> Path:
        return cache_root(self.pool) / "engines" / self.name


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
