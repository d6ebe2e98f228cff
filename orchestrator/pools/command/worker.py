"""The runner's side: take one launch, carry out its assignment, and show signs of life."""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from orchestrator import __version__
from orchestrator.errors import NightwheelError, UnreachableError, UsageError
from orchestrator.model.attempt import Assignment
from orchestrator.model.site import PoolSettings
from orchestrator.pools.command.launch import BEATS, Launch, pause, update_launch, write_launch
from orchestrator.runner import resources
from orchestrator.runner.attempt import run_assignment
from orchestrator.runner.delivery import deliver_left
from orchestrator.runner.leftovers import sweep
from orchestrator.store.attempts import read_assignment
from orchestrator.store.base import Store
from orchestrator.system import keys
from orchestrator.system.sandbox import reach
from orchestrator.system.threads import in_background
from orchestrator.text.logs import log

Examine = Callable[[str, PoolSettings], Iterable[dict[str, Any]]]


class LaunchedWorker:
    """This process as the runner of one attempt. Setting `cancel` ends the build."""

    def __init__(self, store: Store, staging: str, seal: str | None) -> None:
        self._store, self._staging, self._seal = store, staging, seal
        self._name = f"{os.getpid()}@{socket.gethostname()}"
        self.cancel, self._finished = threading.Event(), threading.Event()

    def serve(self, own_pools: Mapping[str, PoolSettings], examine: Examine) -> None:
        """Carry out the attempt, unless it has ended or another runner has it.

        `own_pools` are those of this machine's site file. `examine` makes `doctor`'s checks.
        """
        launch = self._take()
        if not launch.is_open or launch.runner != self._name:
            log.info("the attempt has ended, or has a runner", attempt=self._staging)
            return
        try:
            pool = _settings(launch, own_pools.get(launch.pool), self._seal)
            in_background(partial(self._beat, pool.heartbeat))
            if launch.checks is not None:
                self._note(state="done", checks=tuple(examine(launch.pool, pool)))
                return
            self._build(self._assignment(), launch, pool)
            self._note(state="done")
            deliver_left(self._store, pool)
        except (NightwheelError, OSError) as error:
            with suppress(UnreachableError):
                self._note(state="runner", reason=f"runner {self._name} could not go on: {error}")
            raise
        finally:
            self._finished.set()

    def _take(self) -> Launch:
        def take(launch: Launch) -> Launch | None:
            return None if launch.runner else launch.replace(runner=self._name)

        if not (launch := update_launch(self._store, self._staging, take)):
            self._assignment()  # one that no launcher was given can be carried out by hand
            write_launch(self._store, self._staging, launch := Launch(runner=self._name))
        return launch

    def _assignment(self) -> Assignment:
        if assignment := read_assignment(self._store, self._staging):
            return assignment
        raise UsageError(
            f"--attempt: {self._store.location} has no assignment in {self._staging}; this machine "
            "must reach the coordinator's store, so check its mounts and AWS_ENDPOINT_URL"
        )

    def _build(self, assignment: Assignment, launch: Launch, pool: PoolSettings) -> None:
        for path in launch.private:
            reach.hide(Path(path))
        for file in launch.keys:
            keys.guard(file)
        sweep(pool)
        cores = launch.cores or max(1, resources.usable_cores() // launch.share)
        # A scheduler that was told the job's needs has made room already.
        with nullcontext() if launch.cores else resources.room(assignment, pool, self.cancel):
            self._note(state="running")
            run_assignment(self._store, assignment, pool, cores=cores, cancel=self.cancel)

    def _beat(self, heartbeat: float) -> None:
        began = written = time.monotonic()
        beats = 0
        while not self._finished.wait(rest := pause(time.monotonic() - began, heartbeat)):
            # While the store is away the build goes on.
            with suppress(UnreachableError):
                if time.monotonic() + rest - written > heartbeat / BEATS:
                    self._note(beats=(beats := beats + 1))
                    written = time.monotonic()
                else:
                    self._note()

    def _note(self, **changes: Any) -> None:
        """Change the launch while it is ours. Once it is not, end the build."""

        def change(launch: Launch) -> Launch | None:
            return launch.replace(**changes) if changes and launch.runner == self._name else None

        launch = update_launch(self._store, self._staging, change)
        if (
            not launch
            or launch.runner != self._name
            or not (launch.is_open or launch.state == "done")
        ):
            self.cancel.set()


def _settings(launch: Launch, own: PoolSettings | None, seal: str | None) -> PoolSettings:
    """The coordinator's settings of the pool, overridden by this machine's site file."""
    if launch.nightwheel != __version__:
        raise UsageError(
            f"it runs Nightwheel {__version__}, and the job comes from Nightwheel "
            f"{launch.nightwheel}; run one version on every machine"
        )
    if seal not in (None, launch.seal):
        raise UsageError("--seal: the pool's settings in the store are not the coordinator's")
    keys_here = own.model_fields_set - {"heartbeat"} if own else ()
    here = {key: value for key in keys_here if (value := getattr(own, key)) != ()}
    return PoolSettings.model_validate(launch.settings).replace(**here)
