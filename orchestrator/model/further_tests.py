"""The tests that a staged wheel must still pass, and what their outcomes make of its own."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from orchestrator.model.attempt import Assignment, Outcome, Result, TestResult
from orchestrator.model.job import Job
from orchestrator.model.settings import FurtherTest, TestSettings

#: Below an attempt's staging prefix: its device tests, and a folder for each `[[test.also]]`.
DEVICE_TESTS, ALSO = "device/", "also/"


@dataclass(frozen=True, kw_only=True)
class StagedTest:
    """A test that follows the build as an assignment of its own, run as `job`.

    Without `also` it is the job's device tests. Without a `pool` it stays in the job's.
    """

    job: Job
    pool: str | None
    required: bool = True
    also: FurtherTest | None = None

    @property
    def title(self) -> str:
        """What messages call it."""
        return f"test '{self.also.name}'" if self.also else "device tests"

    @property
    def folder(self) -> str:
        """Where its log and outcome lie, below the attempt's staging prefix."""
        return f"{ALSO}{self.also.name}/" if self.also else DEVICE_TESTS

    def assignment(self, build: Assignment, built: Outcome) -> Assignment:
        """What a runner needs to try the wheel. A `[[test.also]]` becomes the job's only test."""
        job = self.job
        if also := self.also:
            settings = job.settings
            requires = settings.test.requires if also.requires is None else also.requires
            only = TestSettings().replace(imports=(), command=also.command, requires=requires)
            around = settings.build.replace(
                env=settings.build.env | also.env, timeout=also.timeout or settings.build.timeout
            )
            job = job.replace(settings=settings.replace(test=only, build=around))
        return build.replace(
            job=job, staging=build.staging + self.folder, device_test=built.wheel, also=also
        )


def staged_tests(job: Job, served: Iterable[Job] = ()) -> list[StagedTest]:
    """The tests of a job's staged wheel, which also serves the jobs `served`.

    Each runs once: as the job itself if it has the test, else as the likeliest served one that has.
    """
    if job.is_sdist:
        return []
    others = sorted(
        served, key=lambda j: (not j.required, j.target.platform != job.target.platform)
    )
    found: dict[str, StagedTest] = {}
    for each in (job, *others):
        for also in each.settings.test.also:
            # An experimental target must not cost the others their wheel.
            required = also.required and (each is job or each.required or not job.required)
            found.setdefault(
                also.name, StagedTest(job=each, pool=also.pool, required=required, also=also)
            )
    tests, own = list(found.values()), job.settings.test
    if own.device_command and own.device_pool and job.is_for_device:
        tests.append(StagedTest(job=job, pool=own.device_pool))
    return tests


def concluded(built: Outcome, tried: Sequence[tuple[StagedTest, str, Outcome]]) -> Outcome:
    """The build's outcome with those of its tests, each given with the name of its pool.

    The first required test that did not pass takes the wheel away. Any other is a warning.
    """
    for test, pool, tested in tried:
        if test.also:
            result = _result(test, test.also.name, pool, tested)
            step, trouble = f"test {result.name}", f"{test.title} {_VERBS[result.result]}"
            built = built.replace(further_tests=(*built.further_tests, result))
        else:
            step, trouble = "device-test", test.title
            built = built.replace(device_tests=tested.device_tests or "not run")
        built = built.replace(steps=built.steps | {step: tested.seconds})
        if tested.state == "staged":
            continue
        reason = f"{trouble}: {_reason(tested)}"
        if not test.required:
            built = built.replace(warnings=(*built.warnings, reason))
        elif built.state == "staged":
            built = built.replace(
                state=tested.state, reason=reason, diagnosis=tested.diagnosis, wheel=None
            )
    return built


_VERBS = {"passed": "passed", "failed": "failed", "not run": "could not run"}


def _result(test: StagedTest, name: str, pool: str, tested: Outcome) -> TestResult:
    unpassed: Result = "failed" if tested.state == "failed" and tested.tested else "not run"
    return TestResult(
        name=name,
        result="passed" if tested.state == "staged" else unpassed,
        required=test.required,
        reason=_reason(tested),
        target=test.job.target,
        pool=pool,
        image=tested.image or (test.also.image if test.also else None),
        seconds=round(tested.seconds, 1),
    )


def _reason(tested: Outcome) -> str:
    return tested.reason.removeprefix("test failed: ")
