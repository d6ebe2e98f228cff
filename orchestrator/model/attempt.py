"""An attempt's assignment and outcome, and the tests that its wheel gets once staged."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from packaging.utils import canonicalize_name
from pydantic import Field

from orchestrator.model.base import Document, Value, now
from orchestrator.model.finding import Diagnosis, Finding
from orchestrator.model.job import Cell, Inputs, Job, Source, Upstream, digest_of
from orchestrator.model.outline import Change, Outline
from orchestrator.model.run_id import RunId
from orchestrator.model.settings import TestKind, TestStep
from orchestrator.model.site import PoolSettings, pool_name
from orchestrator.model.target import Target

Tested = Literal["run", "emulated", "inspected"]
#: What a sandbox protects from a build; `container` if the build ran in one.
Guard = Literal["files", "truncation", "signals", "sockets", "container"]
Result = Literal["passed", "failed", "not run"]


class Wheel(Value):
    """A verified wheel or sdist. `key` is where it was staged; once published it is under `files/`.

    `pins` are the nightlies of this store that it requires: project to version without local part.
    `also` are the further wheels of the same build.
    """

    filename: str
    sha256: str
    size: int
    key: str
    build_number: int = 0
    pins: dict[str, str] = Field(default={})
    also: tuple["Wheel", ...] = ()

    @property
    def files(self) -> tuple["Wheel", ...]:
        """It and its further wheels."""
        return self, *self.also

    @property
    def project(self) -> str:
        """The project that its name gives."""
        return project_in(self.filename)


def project_in(filename: str) -> str:
    """The project of a wheel, or of an sdist that was made here, by its name."""
    return canonicalize_name(filename.partition("-")[0])


class Need(Value):
    """Another job's wheel. A need's need, or one with `pin = false`, is not `direct`."""

    recipe: str
    project: str
    version: str
    wheel: Wheel
    direct: bool = True


class LastGood(Value):
    """The listed wheel with which a new one is compared.

    Its `outline` is None if no record has it, as for an import. The runner then reads the wheel.
    """

    wheel: Wheel
    outline: Outline | None = None


class Served(Value):
    """A job that an abi3 or pure wheel serves, with what is installed beside the wheel for it."""

    job: Job
    needs: tuple[Need, ...] = ()
    inherited_upstreams: tuple[Upstream, ...] = ()


class Subject(Value):
    """What an outcome is about. It counts only for an assignment with an equal subject.

    `store` is the store's URL. `inputs` and `passed` are digests of the job's inputs, and `needs`
    one of the very wheels that it was given. A separate test adds the SHA-256 of the `wheel` and a
    digest of the `test`.
    """

    store: str
    inputs: str
    passed: str = ""
    needs: str = ""
    version: str
    build_number: int = 0
    wheel: str = ""
    test: str = ""


class Replay(Value):
    """What an earlier build resolved, so that `reproduce` can build it again without a cache."""

    dependencies: dict[str, str] = Field(default={})
    folder: str = ""


class Assignment(Document):
    """Everything that one attempt needs. The runner writes only below `staging`.

    With `under_test` set there is no build: that staged wheel gets the one step `test`.

    Build number 0 means no build tag. `cores` overrides the pool's share after running out of
    memory. `inherited_upstreams` are those of the needs: installed, not pinned. `triage_rules`
    is the text of the site's own rule files. `declared` is the project's own version, and is
    given only if the recipe names files in which to replace it. `sdist` is what the wheel is
    built from under `from-sdist`. `compiler_cache` is what the attempt may do with the store's;
    with `own` it has only what an unfinished attempt at the same job of the same run left.
    `served` are the jobs of the same platform on whose Pythons the wheel is to be imported too.
    """

    CACHED = False
    DISPOSABLE = True

    store: str
    night: RunId
    job: Job
    source: Source
    inputs: Inputs
    attempt: int
    staging: str
    build_number: int = 0
    needs: tuple[Need, ...] = ()
    inherited_upstreams: tuple[Upstream, ...] = ()
    served: tuple[Served, ...] = ()
    last_good: LastGood | None = None
    #: The same for its further wheels, by project.
    further_last_good: dict[str, LastGood] = Field(default={})
    cores: int | None = None
    triage_rules: tuple[str, ...] = ()
    profile: str | None = None
    declared: str = ""
    sdist: Wheel | None = None
    compiler_cache: Literal["read", "write", "own"] | None = None
    under_test: Wheel | None = None
    test: TestStep | None = None
    replay: Replay | None = None
    is_trial: bool = False

    @property
    def subject(self) -> Subject:
        """What its outcome must name."""
        test = self.test and (self.job.id, self.test.model_dump(exclude_defaults=True))
        return Subject(
            store=self.store,
            inputs=self.inputs.digest,
            passed=digest_of(self.inputs.passed) if self.inputs.passed else "",
            needs=digest_of(sorted(need.wheel.sha256 for need in self.needs)) if self.needs else "",
            version=self.job.version,
            build_number=self.build_number,
            wheel=self.under_test.sha256 if self.under_test else "",
            test=digest_of(test) if test else "",
        )

    @property
    def test_steps(self) -> list[TestStep]:
        """The steps that share the attempt's test environment, in their order."""
        if self.test:
            return [self.test]
        tests = self.job.settings.test
        own = TestStep(kind="own", imports=tests.imports, command=tests.command)
        return [own, *(step for step in tests.also if not step.is_separate)]

    @property
    def doing(self) -> str:
        """What its runner does, for the log."""
        test = self.test and TestResult.of(self.test, self.job.target)
        return f"running the {test.title}" if test else "building"

    def as_served(self, served: Served) -> "Assignment":
        """The assignment with a job that its wheel serves in place of its own."""
        return self.replace(**dict(served), served=())


class TestResult(Value):
    """How one test step ended, and the target as which it was run.

    `tested` says whether the wheel's code ran, and how; it is None if the wheel was not installed.
    """

    __test__ = False

    kind: TestKind = "also"
    name: str = ""
    result: Result = "not run"
    tested: Tested | None = None
    required: bool = True
    reason: str = ""
    target: Target
    pool: str = ""
    image: str | None = None
    seconds: float = 0

    @classmethod
    def of(cls, step: TestStep, target: Target) -> "TestResult":
        """The result of a step that has not run."""
        return cls(
            kind=step.kind, name=step.name, required=step.required, target=target, image=step.image
        )

    @property
    def title(self) -> str:
        """What messages call the step."""
        return {
            "own": "tests",
            "served": f"import on {self.target.identifier}",
            "device": "device tests",
            "also": f"test '{self.name}'",
        }[self.kind]

    @property
    def sentence(self) -> str:
        """The result in words, with its reason."""
        verb = "could not run" if self.result == "not run" else self.result
        return f"{self.title} {verb}" + (f": {self.reason}" if self.reason else "")


class Outcome(Document):
    """How an attempt ended. The runner writes it last.

    One without a `subject` was made outside any runner, or before format 3. `inputs` are
    those whose digest the subject has.

    `steps` are seconds by step. `dependencies` are the build environment's packages and versions,
    and `tested_with` the test environment's.
    `toolchain` has the version of each compiler that ran, and `folder` is where the attempt did.
    `confined` says how far the project's code was confined, and is empty if it was not.
    `gpu_archs` is the device code that was found. `cache_hit_rate` runs from 0 to 1.
    """

    CACHED = False
    DISPOSABLE = True

    state: Literal["staged", "failed", "rejected", "unroutable", "cancelled"]
    subject: Subject | None = None
    inputs: Inputs | None = None
    reason: str = ""
    started: datetime
    finished: datetime
    runner: str = ""
    cores: int | None = None
    wheel: Wheel | None = None
    findings: tuple[Finding, ...] = ()
    warnings: tuple[str, ...] = ()
    diagnosis: Diagnosis | None = None
    tests: tuple[TestResult, ...] = ()
    gpu_archs: tuple[str, ...] = ()
    outline: Outline | None = None
    #: The last good wheel of the target, and how this one differs from it.
    compared_with: str | None = None
    changes: tuple[Change, ...] = ()
    dependencies: dict[str, str] = Field(default={})
    tested_with: dict[str, str] = Field(default={})
    toolchain: dict[str, str] = Field(default={})
    folder: str = ""
    confined: tuple[Guard, ...] = ()
    image: str | None = None
    cache_hit_rate: float | None = None
    #: The most bytes that its processes held together.
    peak_memory: int | None = None
    #: By project, the project's own requirements that the wheel's pins have replaced.
    narrowed: dict[str, str] = Field(default={})
    steps: dict[str, float] = Field(default={})

    @classmethod
    def unbuilt(
        cls,
        state: Literal["failed", "unroutable", "cancelled"],
        reason: str,
        started: datetime | None = None,
    ) -> "Outcome":
        """The outcome of an attempt that ends now, and that no runner has reported on."""
        return cls(state=state, reason=reason, started=started or now(), finished=now())

    @property
    def seconds(self) -> float:
        """How long the attempt took."""
        return (self.finished - self.started).total_seconds()

    @property
    def tested(self) -> Tested | None:
        """How the wheel was tried on its job's own target."""
        return next((test.tested for test in self.tests if test.kind == "own"), None)

    @property
    def device_tests(self) -> Result | None:
        """How the device tests ended; None if the job has none."""
        return next((test.result for test in self.tests if test.kind == "device"), None)

    @property
    def further_tests(self) -> list[TestResult]:
        """The results of the recipe's `[[test.also]]`."""
        return [test for test in self.tests if test.kind == "also"]

    def further_tests_of(self, job: Job) -> list[TestResult]:
        """All the wheel's results; for a served job, only those of tests that were run as it."""
        return [t for t in self.further_tests if not job.served_by or t.target == job.target]

    def tested_on(self, served: Target) -> Tested | None:
        """How the wheel was tried on a target that it serves besides its job's own."""
        if not self.wheel:
            return None
        test = self._import_on(served)
        return test.tested if test and test.result == "passed" else "inspected"

    def failure_on(self, served: Target) -> str | None:
        """Why the wheel does not work on a target that it serves; None unless that is known."""
        test = self._import_on(served)
        return test.sentence if test and test.result == "failed" else None

    def _import_on(self, served: Target) -> TestResult | None:
        return next((t for t in self.tests if t.kind == "served" and t.target == served), None)


#: Below an attempt's staging prefix: its device tests, and a folder for each `[[test.also]]`.
DEVICE_TESTS, ALSO = "device/", "also/"


@dataclass(frozen=True)
class SeparateTest:
    """A test step with an assignment of its own, and the job as which it is run."""

    step: TestStep
    job: Job

    @property
    def pool(self) -> str | None:
        """The pool that the recipe names for it."""
        return self.step.pool

    def pool_among(self, pools: Mapping[str, PoolSettings], built_as: Cell, built_on: str) -> str:
        """Its own pool, else the build's, unless it is run as a job of another platform."""
        elsewhere = self.job.target.platform != built_as.target.platform
        return self.pool or (pool_name(pools, self.job.id) if elsewhere else None) or built_on

    @property
    def required(self) -> bool:
        """Whether the wheel is listed only if it passes."""
        return self.step.required

    @property
    def unrun(self) -> TestResult:
        """Its result for as long as it has not run."""
        return TestResult.of(self.step, self.job.target)

    @property
    def folder(self) -> str:
        """Where its assignment, log and outcome lie, below the attempt's staging prefix."""
        return DEVICE_TESTS if self.step.kind == "device" else f"{ALSO}{self.step.name}/"

    def assignment(self, build: Assignment, built: Outcome) -> Assignment | None:
        """What a runner needs for it; None if it is run as a served job that lacks a need."""
        job, step = self.job, self.step
        if job.served_by and job.needs:
            if not (served := next((s for s in build.served if s.job.id == job.id), None)):
                return None
            build = build.as_served(served)
        own = job.settings.build
        around = own.replace(env=own.env | step.env, timeout=step.timeout or own.timeout)
        if step.pool:  # a pool that only tests need not be fit to compile
            around = around.replace(cores=None, memory=None)
        return build.replace(
            job=job.replace(settings=job.settings.replace(build=around)),
            staging=build.staging + self.folder,
            served=(),
            under_test=built.wheel,
            test=step,
        )

    def concluded(self, built: Outcome, tested: Outcome, pool: str) -> Outcome:
        """The build's outcome with this test's result, which a runner of `pool` gave as `tested`.

        The first required test that did not pass takes the wheel away. Any other is a warning.
        """
        result = tested.tests[0] if tested.tests else self.unrun
        result = result.replace(
            reason=result.reason or tested.reason,
            pool=pool,
            image=tested.image or result.image,
            seconds=round(tested.seconds, 1),
        )
        timed = "device-test" if result.kind == "device" else f"test {result.name}"
        others = (t for t in built.tests if (t.kind, t.name) != (result.kind, result.name))
        built = built.replace(tests=(*others, result), steps=built.steps | {timed: tested.seconds})
        if tested.state == "staged":
            return built
        if not result.required:
            return built.replace(warnings=(*built.warnings, result.sentence))
        if built.state != "staged":
            return built
        return built.replace(
            state=tested.state, reason=result.sentence, diagnosis=tested.diagnosis, wheel=None
        )


def separate_tests(job: Job, served: Iterable[Job] = ()) -> list[SeparateTest]:
    """The separate tests of a job's wheel, which also serves the jobs `served`.

    Each runs once: as the job itself if it has the test, or else as a served job that has it.
    Device tests are only ever the job's own, and come last.
    """
    platform = job.target.platform
    others = sorted(served, key=lambda each: (not each.required, each.target.platform != platform))
    found: dict[str, SeparateTest] = {}
    for each in (job, *others):
        for step in each.settings.test.also:
            # An experimental target must not cost the others their wheel.
            required = step.required and (each is job or each.required or not job.required)
            if step.is_separate and (step.kind != "device" or (each is job and job.is_for_device)):
                found.setdefault(step.name, SeparateTest(step.replace(required=required), each))
    return sorted(found.values(), key=lambda test: test.step.kind == "device")
