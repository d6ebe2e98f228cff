"""The coordinator's side: start the launcher, and follow the runner through the store."""

import math
import os
import re
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from datetime import datetime
from urllib.parse import quote

from orchestrator.model.attempt import Assignment, Outcome
from orchestrator.model.base import format_duration, now
from orchestrator.model.settings import BuildSettings
from orchestrator.model.site import LAUNCH_PLACEHOLDER, PoolSettings
from orchestrator.pools.base import Census, Pool, Stop, lost, time_limit
from orchestrator.pools.command.launch import Launch, State, pause, update_launch, write_launch
from orchestrator.runner.resources import MEMORY_PER_JOB
from orchestrator.store import layout
from orchestrator.store.attempts import outcome_at, read_assignment
from orchestrator.store.base import Store, delete_below
from orchestrator.store.folder import FolderStore
from orchestrator.system import environment, keys, process
from orchestrator.system.sandbox import reach
from orchestrator.text.logs import log
from orchestrator.text.words import shortened

_DEFAULT_SLOTS = 4
#: After so many launches in a row that started no runner, the pool launches no more.
_MOST_MISSES = 2
_TICK = 0.2
#: Seconds. A launch that takes longer is shown as waiting.
_PROMPT = 2
#: A folder bills no requests, so a pool looks into it this often a second.
_LOOKS_AT_FOLDER = 50


class CommandPool(Pool):
    """A pool whose builds run wherever `launch` starts them, and go on if the coordinator dies.

    `expected` is the number of jobs to come, which may share one machine.
    """

    def __init__(self, name: str, settings: PoolSettings, store: Store, expected: int) -> None:
        super().__init__(name, settings, store, settings.slots or _DEFAULT_SLOTS)
        self._share = max(1, min(self.slots, expected))
        self._last_running, self._misses = -math.inf, 0
        is_folder = isinstance(store, FolderStore)
        self._longest_pause = max(_TICK, self._share / _LOOKS_AT_FOLDER) if is_folder else math.inf

    def _carry_out(self, assignment: Assignment, stop: Stop) -> Outcome:
        if self._misses >= _MOST_MISSES:
            return Outcome.unbuilt("unroutable", self._too_late)
        started, staging, job = now(), assignment.staging, assignment.job
        write_launch(self._store, staging, self._new_launch(job.settings.build))
        launch = self._see_through(staging, job.id, job.settings.build, stop, start=True)
        return self._outcome(staging, launch, started) or lost("runner", "its launch is gone")

    def attach(self, staging: str, stop: Stop) -> Outcome | None:
        started, launch = now(), update_launch(self._store, staging)
        if launch and launch.is_open and (assignment := read_assignment(self._store, staging)):
            # Should the launcher have started after all, the second runner finds its work taken.
            job, start = assignment.job, not (launch.launched or launch.runner)
            launch = self._see_through(staging, job.id, job.settings.build, stop, start=start)
        return self._outcome(staging, launch, started)

    def abandon(self, staging: str) -> None:
        update_launch(self._store, staging, lambda launch: launch.replace(state="cancelled"))

    def round_trip(self) -> Launch | None:
        """Have a runner check its machine, and return its launch once that has ended."""
        staging = f"{layout.STAGING}probe-{os.urandom(6).hex()}/"
        build = BuildSettings(timeout=60)
        try:
            write_launch(self._store, staging, self._new_launch(build).replace(checks=()))
            return self._see_through(staging, "doctor", build, Stop(), start=True)
        finally:
            delete_below(self._store, staging)

    def _new_launch(self, build: BuildSettings) -> Launch:
        is_placed = {"cores", "memory_mb"} & {*LAUNCH_PLACEHOLDER.findall(self.settings.launch)}
        own = {"engine", "select", "launch"}
        return Launch(
            pool=self.name,
            settings=self.settings.model_dump(mode="json", exclude=own, exclude_defaults=True),
            private=tuple(map(str, reach.hidden())),
            keys=tuple(map(str, keys.guarded_files())),
            cores=(build.cores or 1) if is_placed else None,
            share=self._share,
        )

    def _see_through(
        self, staging: str, job_id: str, build: BuildSettings, stop: Stop, *, start: bool
    ) -> Launch | None:
        """The launch once it has ended, or once `stop` has asked to leave it."""
        with ExitStack() as stack:
            launcher = None
            if start:
                asked = (*self.settings.pass_env, *build.pass_env, *build.secrets)
                seal = self._new_launch(build).seal
                line = command_line(self.settings, self._store, staging, job_id, build, seal)
                env = environment.for_launcher(line, asked)
                launcher = stack.enter_context(closing(process.Detached(line, env)))
                update_launch(self._store, staging, lambda launch: launch.replace(launched=True))
            launch = self._watch(staging, stop, launcher, time_limit(build, self.settings))
            if not launcher or not launch or launch.is_open or launch.state == "done":
                return launch
            # A cancelled runner clears up after itself. Ending its `srun` would kill it first.
            if launch.state != "cancelled" or not launch.runner:
                launcher.terminate()
            said = launcher.output(environment.credentials() | environment.secrets(build.secrets))
            if not launch.runner:
                self._store.put(staging + layout.LOG, f"{said}\n{launch.reason}\n".encode())
            words = " ".join(" ".join(said.splitlines()[-4:]).split())
            if launch.state == "cancelled" or not words or launch.reason in words:
                return launch
            return launch.replace(reason=f"{launch.reason}: {shortened(words, 400)}")

    def _watch(
        self, staging: str, stop: Stop, launcher: process.Detached | None, limit: float
    ) -> Launch | None:
        """Poll the launch until it ends, and give it up if its runner is late, silent or hung.

        Clocks may differ, so times are those at which this machine sees the launch change.
        """
        since = heard = time.monotonic()  # when its state changed, and when anything did
        seen, heartbeat = None, self.settings.heartbeat
        while True:
            code, asked = launcher.code if launcher else None, time.monotonic()
            launch, moment = update_launch(self._store, staging), time.monotonic()
            if launch and launch.state in ("running", "done"):
                self._last_running, self._misses = moment, 0
            waits = launch is not None and launch.state == "waiting"
            stop.note_queue(self.name if waits and moment - since > _PROMPT else "")
            if not launch or not launch.is_open or (stop.event.is_set() and not stop.cancelled):
                return launch
            since = since if seen and seen.state == launch.state else moment
            # The time that the store took to answer does not count as silence.
            seen, heard = launch, heard + moment - asked if launch == seen else moment
            if stop.cancelled:
                self.abandon(staging)
            elif code and not launch.runner:
                self._give_up(staging, launch, "runner", f"the launcher ended with code {code}")
            elif launch.runner and moment - heard > heartbeat:
                silence = f"runner {launch.runner} was lost: its heartbeat stopped"
                self._give_up(staging, launch, "runner", silence)
            elif not waits and moment - since > limit:
                hang = f"runner {launch.runner} hung past build.timeout"
                self._give_up(staging, launch, "timeout", hang)
            # Behind the pool's own builds a job may wait for as long as they take.
            elif waits and moment - max(since, self._last_running) > self.settings.wait:
                self._misses += 1
                self._give_up(staging, launch, "unroutable", self._too_late)
            else:
                ended = launcher.ended if launcher and code is None else stop.event
                _rest(min(pause(moment - since, heartbeat), self._longest_pause), ended, stop)

    def _give_up(self, staging: str, seen: Launch, state: State, reason: str) -> None:
        """End the launch, unless its runner has been heard of meanwhile."""
        ended = seen.replace(state=state, reason=reason)
        update_launch(self._store, staging, lambda launch: ended if launch == seen else None)

    @property
    def _too_late(self) -> str:
        wait = format_duration(self.settings.wait)
        return f"pool '{self.name}' started no runner within {wait}"

    def _outcome(self, staging: str, launch: Launch | None, started: datetime) -> Outcome | None:
        """The stored outcome counts first: a runner may have finished after it was given up."""
        written = outcome_at(self._store, staging)
        if written and written.state == "unroutable":
            return written.replace(reason=f"runner {written.runner} refused it: {written.reason}")
        if written and written.state != "cancelled":
            return written
        if not launch:
            return None
        if launch.is_open:
            log.info("leaving a build to its runner", attempt=staging)
            return lost("cancelled", "left to its runner", started)
        if launch.state == "done":
            return lost("runner", f"runner {launch.runner} was stopped by a signal", started)
        return lost(launch.state, launch.reason or "cancelled", started)


def _rest(seconds: float, ended: threading.Event, stop: Stop) -> None:
    """Sleep, unless the launcher ends or the attempt is stopped."""
    until = time.monotonic() + seconds
    while time.monotonic() < until and not stop.event.is_set() and not ended.wait(_TICK):
        pass


def command_line(
    pool: PoolSettings, store: Store, staging: str, job_id: str, build: BuildSettings, seal: str
) -> str:
    """The pool's `launch` with its placeholders filled. No value needs quoting in any shell."""
    location = quote(store.location, "/:") if "://" in store.location else store.url
    cores, slug = build.cores or 1, re.sub("[^a-z0-9]+", "-", job_id.lower())
    values = {
        "command": f"nightwheel worker --attempt {quote(staging)} --store {location} --seal {seal}",
        "job": quote(job_id),
        "name": f"nw-{slug[:50]}-{os.urandom(3).hex()}",
        "cores": cores,
        "memory_mb": math.ceil((build.memory or cores * MEMORY_PER_JOB) / 10**6),
        "minutes": math.ceil(time_limit(build, pool) / 60),
    }
    return LAUNCH_PLACEHOLDER.sub(lambda match: str(values[match[1]]), pool.launch)


def take_census(
    pools: Iterable[str], store: Store, attempts: Mapping[str, str]
) -> dict[str, Census]:
    """The runners and the waiting jobs of each pool. `attempts` are job ids by staging prefix."""
    found = {name: Census({}) for name in pools}
    for staging, job_id in attempts.items() if found else ():
        launch = update_launch(store, staging)
        if launch and launch.is_open and (census := found.get(launch.pool)):
            waits = launch.state == "waiting"
            jobs = census.queued if waits else census.workers.setdefault(launch.runner, [])
            jobs.append(job_id)
    return found
