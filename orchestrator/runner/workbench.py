"""What every step of an attempt works with: its assignment, folder, log and time limit."""

import copy
import math
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeVar, get_args

from filelock import FileLock, Timeout

from orchestrator.model.attempt import Assignment, Guard, TestResult
from orchestrator.model.base import format_duration
from orchestrator.model.finding import Diagnosis, FailureKind, Finding
from orchestrator.model.job import Job
from orchestrator.model.outline import Change, Outline
from orchestrator.model.site import PoolSettings
from orchestrator.network import installers
from orchestrator.runner.log import BuildLog
from orchestrator.runner.workspace import Workspace
from orchestrator.store.base import Store
from orchestrator.system import process
from orchestrator.system.sandbox.box import Sandbox, cache_name
from orchestrator.system.threads import in_background
from orchestrator.text.words import size

T = TypeVar("T")
StopState = Literal["failed", "rejected", "unroutable", "cancelled"]


class StopError(Exception):
    """Ends an attempt early, with the reason.

    Never leaves the runner: it becomes the outcome. Without a `kind`, the log is diagnosed.
    """

    def __init__(
        self, reason: str, kind: FailureKind | None = None, state: StopState = "failed"
    ) -> None:
        super().__init__(reason)
        self.reason, self.kind, self.state = reason, kind, state
        self.diagnosis: Diagnosis | None = None
        #: The end of what the failed command printed.
        self.output = ""


#: Standard-library programs that the job's own Python runs, in a container if need be.
SCRIPTS = Path(__file__).with_name("scripts")
_SCRIPT_VERDICT = re.compile(r"^nightwheel \((?P<kind>[a-z-]+)\): (?P<reason>.+)", re.MULTILINE)


@dataclass
class Notes:
    """The fields of the outcome that steps fill in on the way, so that a failure has them too."""

    findings: tuple[Finding, ...] = ()
    warnings: list[str] = field(default_factory=list)
    tests: list[TestResult] = field(default_factory=list)
    gpu_archs: tuple[str, ...] = ()
    outline: Outline | None = None
    compared_with: str | None = None
    changes: tuple[Change, ...] = ()
    dependencies: dict[str, str] = field(default_factory=dict)
    tested_with: dict[str, str] = field(default_factory=dict)
    toolchain: dict[str, str] = field(default_factory=dict)
    folder: str = ""
    confined: tuple[Guard, ...] = ()
    narrowed: dict[str, str] = field(default_factory=dict)
    image: str | None = None
    cache_hit_rate: float | None = None
    peak_memory: int | None = None
    steps: dict[str, float] = field(default_factory=dict)

    def note_test(self, result: TestResult) -> None:
        """Note a test step's result, in the place of an earlier one of the same step."""
        same = (result.kind, result.name, result.target)
        self.tests = [*(t for t in self.tests if (t.kind, t.name, t.target) != same), result]


class Workbench:
    """What the steps of one attempt share: store, assignment, folder, log, notes and time limit."""

    def __init__(
        self,
        store: Store,
        assignment: Assignment,
        pool: PoolSettings,
        workspace: Workspace,
        log: BuildLog,
        *,
        cores: int,
        cancel: threading.Event,
    ) -> None:
        self.assignment, self.store = assignment, store
        self.job, self.settings = assignment.job, assignment.job.settings
        self.pool, self.workspace, self.log, self.cores = pool, workspace, log, cores
        self.package = workspace.source / assignment.source.subdirectory
        #: Whatever was built on this machine before may have filled a cache.
        self.uses_caches = assignment.night.purpose.uses_caches and not assignment.replay
        self.cache_name = cache_name(self.job.recipe, is_trial=assignment.is_trial)
        self.sandbox = Sandbox(pool, workspace.root, self.cache_name if self.uses_caches else None)
        self.notes = Notes(confined=self.sandbox.guards, folder=str(workspace.root))
        #: Variables that describe this project, and so must reach neither installers nor tests.
        self.for_the_build: dict[str, str] = {}
        #: The flags by which the build compiled for this machine's own processor.
        self.compiled_with: set[str] = set()
        self.current_step = "start"
        self._cancel = cancel
        self._deadline = time.monotonic() + self.settings.build.timeout

    @cached_property
    def user_variables(self) -> dict[str, str]:
        """The variables that every command gets, with the user's settings for pip and uv."""
        return installers.user_variables()

    def beside(self, assignment: Assignment) -> "Workbench":
        """A copy for trying the wheel as a job that it serves, with its own folder and notes."""
        other = self.for_job(assignment.job)
        other.assignment, other.notes = assignment, Notes()
        # The folder's name marks the attempt's processes, so it stays the same.
        folder = self.workspace.folder(assignment.job.target.python.tag)
        other.workspace = replace(self.workspace, root=folder / self.workspace.root.name)
        other.workspace.root.mkdir(exist_ok=True)
        return other

    def for_job(self, job: Job) -> "Workbench":
        """A copy that has another job, and shares this one's folder and notes."""
        other = copy.copy(self)
        other.assignment, other.job = self.assignment.replace(job=job), job
        other.settings = job.settings
        return other

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Run a named step: announce it in the log, and note how long it took."""
        self.check()
        self.current_step = name
        self.log.say(f"==> {name}")
        start = time.monotonic()
        try:
            yield
        finally:
            spent = self.notes.steps.get(name, 0) + time.monotonic() - start
            self.notes.steps[name] = round(spent, 3)

    @contextmanager
    def turn(self, lock_file: Path) -> Iterator[None]:
        """Hold a lock that this machine's attempts share. The wait ends if this attempt must."""
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(lock_file)
        while not lock.is_locked:
            self.check()
            with suppress(Timeout):
                lock.acquire(timeout=0.5)
        try:
            yield
        finally:
            lock.release()

    def check(self) -> None:
        """Stop if the attempt is cancelled, out of time, or has printed too much."""
        if self._cancel.is_set():
            raise StopError(f"cancelled during {self.current_step}", state="cancelled")
        if self.log.overflowed:
            raise StopError(
                f"stopped during {self.current_step}: it printed more than build.max-log, "
                f"{size(self.settings.build.max_log)}; quieten it, or raise that",
                "unknown",
            )
        if time.monotonic() >= self._deadline:
            limit = format_duration(self.settings.build.timeout)
            test = self.assignment.test
            key = "its timeout" if test and test.timeout else "build.timeout"
            raise StopError(f"timed out during {self.current_step}: {key} is {limit}", "timeout")

    def aside(self, work: Callable[[], T], seconds: float = math.inf) -> T:
        """Do optional work, such as moving a cache. Its time does not count against the limit.

        Raises TimeoutError after `seconds` or a cancellation, while the work goes on.
        """
        start, result = time.monotonic(), in_background(work)
        try:
            while not wait([result], 0.25).done:
                if self._cancel.is_set() or time.monotonic() - start > seconds:
                    raise TimeoutError(
                        f"given up after {format_duration(time.monotonic() - start)}"
                    )
            return result.result()
        finally:
            self._deadline += time.monotonic() - start

    def warn(self, *warnings: str) -> None:
        """Add warnings to the log and the outcome, each once and without secrets."""
        for warning in map(self.log.mask, warnings):
            if warning not in self.notes.warnings:
                self.notes.warnings.append(warning)
                self.log.say(f"warning: {warning}")

    def run(
        self,
        command: process.Command,
        *,
        cwd: Path,
        env: Mapping[str, str],
        capture: bool = False,
        check: bool = True,
        shown: process.Command | None = None,
        by: Callable[..., process.Result] = process.run,
    ) -> process.Result:
        """Run a command into the log. With `capture`, it is logged only if it fails.

        Alone it is for Nightwheel's own tools. Project code goes through `Place.run`.
        """
        if not capture:
            self.log.say(f"$ {process.display(shown or command)}")
        result = by(
            command,
            timeout=self._deadline - time.monotonic(),
            cwd=cwd,
            env=env,
            output=None if capture else self.log.write,
            capture=capture,
            secrets=self.log.secrets,
            cancel=_SetWhile(lambda: self._cancel.is_set() or self.log.overflowed),
            owner=self.workspace.owner,
            umask=0o022,  # the modes of files go into a wheel
        )
        if not result.ok or self.log.overflowed:
            self.check()
        if check and not result.ok:
            if capture:
                self.log.say(f"$ {process.display(shown or command)}\n{result.tail}")
            raise self.failure(result)
        return result

    def failure(self, result: process.Result) -> StopError:
        """The error for a failed command, with the verdict of our own script if it gave one."""
        verdict = _SCRIPT_VERDICT.search(result.tail)
        for kind in get_args(FailureKind):
            if verdict and verdict["kind"] == kind:
                return StopError(verdict["reason"].strip(), kind)
        ending = f"signal {-result.code}" if result.code < 0 else f"exit code {result.code}"
        self.log.say(f"The command ended with {ending}.")
        stop = StopError(ending)
        stop.output = result.tail
        return stop


class _SetWhile(threading.Event):
    """An event that is set for as long as a condition holds. It can be asked, and not awaited."""

    def __init__(self, holds: Callable[[], bool]) -> None:
        super().__init__()
        self._holds = holds

    def is_set(self) -> bool:
        return self._holds()
