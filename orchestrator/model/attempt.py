"""What goes to a runner, and what comes back."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from orchestrator.model.base import Document, Value
from orchestrator.model.diagnosis import Diagnosis
from orchestrator.model.finding import Finding
from orchestrator.model.formats import KeepsUnknownKeys, Since
from orchestrator.model.job import Job, Source, Upstream
from orchestrator.model.run_id import RunId
from orchestrator.model.settings import FurtherTest
from orchestrator.model.target import Target

Tested = Literal["run", "emulated", "inspected"]
Result = Literal["passed", "failed", "not run"]


class Wheel(Value):
    """A verified wheel or sdist. `key` is where it was staged; once published it is under `files/`.

    `pins` are the nightlies of this store that it requires: project to version without local part.
    """

    filename: str
    sha256: str
    size: int
    key: str
    build_number: int = 0
    pins: dict[str, str] = Field(default={})


class Need(Value):
    """Another job's wheel. One that is not `direct` is a need of a need: installed, not pinned."""

    recipe: str
    project: str
    version: str
    wheel: Wheel
    direct: bool = True


class Assignment(Document):
    """Everything that one attempt needs. The runner writes only below `staging`.

    With `device_test` set there is no build: that staged wheel gets the test `also`, or else
    `test.device-command`.

    Build number 0 means no build tag. `cores` overrides the pool's share after running out of
    memory. `inherited_upstreams` are those of the needs: installed, not pinned. `triage_rules`
    is the text of the site's own rule files. `declared` is the project's own version, and is
    given only if the recipe names files in which to replace it. `sdist` is what the wheel is
    built from under `from-sdist`. `compiler_cache` is what the attempt may do with the store's.
    """

    night: RunId
    job: Job
    source: Source
    attempt: int
    staging: str
    build_number: int = 0
    needs: tuple[Need, ...] = ()
    inherited_upstreams: tuple[Upstream, ...] = ()
    last_size: int | None = None
    cores: int | None = None
    device_test: Wheel | None = None
    triage_rules: tuple[str, ...] = ()
    profile: str | None = None
    declared: Annotated[str, Since(2)] = ""
    sdist: Annotated[Wheel | None, Since(2)] = None
    also: Annotated[FurtherTest | None, Since(2)] = None
    compiler_cache: Annotated[Literal["read", "write"] | None, Since(2)] = None


class TestResult(Value):
    """How a `[[test.also]]` ended, and the target as which it was run."""

    __test__ = False

    name: str
    result: Annotated[Result, Since(2, open=True)]
    required: bool = True
    reason: str = ""
    target: Target
    pool: str
    image: str | None = None
    seconds: float = 0


class Outcome(Document):
    """How an attempt ended. The runner writes it last.

    `steps` are seconds by step. `dependencies` are the build environment's packages and versions.
    `gpu_archs` is the device code that was found. `cache_hit_rate` runs from 0 to 1.
    `compilations` are the sizes of the largest results in the shared compiler cache that the build
    used, by the start of their keys. They show which jobs compile the same things.
    """

    DISPOSABLE = True

    state: Literal["staged", "failed", "rejected", "unroutable", "cancelled"]
    reason: str = ""
    started: datetime
    finished: datetime
    runner: str = ""
    cores: int | None = None
    wheel: Wheel | None = None
    findings: tuple[Annotated[Finding, KeepsUnknownKeys()], ...] = ()
    warnings: tuple[str, ...] = ()
    diagnosis: Annotated[Diagnosis, KeepsUnknownKeys()] | None = None
    tested: (
        Annotated[Tested, Since(2, unless=("run", "emulated", "inspected"), open=True)] | None
    ) = None
    device_tests: Result | None = None
    further_tests: Annotated[tuple[TestResult, ...], Since(2)] = ()
    gpu_archs: tuple[str, ...] = ()
    dependencies: dict[str, str] = Field(default={})
    image: str | None = None
    cache_hit_rate: float | None = None
    compilations: Annotated[dict[str, int], Since(2)] = Field(default={})
    steps: dict[str, float] = Field(default={})

    @property
    def seconds(self) -> float:
        """How long the attempt took."""
        return (self.finished - self.started).total_seconds()

    def tested_on(self, served: Target) -> Tested | None:
        """How the wheel was tried on a target that it serves besides its job's own."""
        if not self.wheel:
            return None
        return "run" if served_step(served) in self.steps else "inspected"

    def further_tests_of(self, job: Job) -> list[TestResult]:
        """All the wheel's results; for a served job, only those of tests that were run as it."""
        return [t for t in self.further_tests if not job.served_by or t.target == job.target]

    def failure_on(self, served: Target) -> str | None:
        """Why the wheel did not work on an experimental target that it serves, if it did not."""
        failed = f"{served_step(served)} failed: "
        return next((warning for warning in self.warnings if warning.startswith(failed)), None)


class ServedJobs(Document):
    """Beside an assignment: the jobs whose Pythons are to try the abi3 or pure wheel too.

    The results are a step of the outcome and, for a failure, a warning.
    """

    DISPOSABLE = True

    assignments: tuple[Assignment, ...] = ()


def served_step(target: Target) -> str:
    """The name of the step in which a shared wheel is installed and imported for that target."""
    return f"import on {target.identifier}"
