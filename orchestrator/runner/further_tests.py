"""Try a staged wheel without building it: a `[[test.also]]`, or the device tests."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from orchestrator.model.attempt import Assignment
from orchestrator.model.settings import FurtherTest
from orchestrator.model.site import PoolSettings
from orchestrator.model.target import Platform
from orchestrator.runner import capability, other_image, testing
from orchestrator.runner.host import HostBuilder
from orchestrator.runner.inputs import Input
from orchestrator.runner.workbench import StopError, Workbench


def refusal(assignment: Assignment, pool: PoolSettings) -> str | None:
    """Why this machine cannot run the assignment's test, or None if it can."""
    job, also = assignment.job, assignment.also
    if also and also.image:
        return other_image.refusal(job, pool)
    if _runs_as_it_is(assignment):
        return HostBuilder.refusal(job, pool)
    build = job.settings.build
    has_stand_in = build.builder != "host" and not (build.builder == "cross" and job.served_by)
    # A pure wheel may be built anywhere, and then its own tests run there too.
    own_pure = build.kind == "pure" and not job.served_by and not (also and also.pool)
    if also and not has_stand_in and not own_pure and job.target.platform != Platform.host():
        return (
            f"this runner is {Platform.host()}, not {job.target.platform}; "
            "give the test a `pool` of that platform, or narrow its `select`"
        )
    return capability.refusal(job, pool)


def run(bench: Workbench, wheel: Path, inputs: Sequence[Input]) -> None:
    """Install the wheel where the assignment says, and run its test. Raises StopError."""
    also = bench.assignment.also
    if also and also.image:
        with other_image.container_of(bench, also.image, also.before) as container:
            testing.run_tests(bench, lambda: container, wheel, inputs)
    else:
        kind = (
            HostBuilder if _runs_as_it_is(bench.assignment) else capability.builder_for(bench.job)
        )
        with closing(kind(bench, inputs)) as builder:
            builder.test(wheel)
    if also:
        _require_that_it_ran(bench, also)


def _runs_as_it_is(assignment: Assignment) -> bool:
    """On its own platform, a cross built wheel needs neither compilers nor an emulator."""
    job = assignment.job
    is_cross = job.settings.build.builder == "cross"
    return bool(assignment.also) and is_cross and job.target.platform == Platform.host()


def _require_that_it_ran(bench: Workbench, also: FurtherTest) -> None:
    if "test" not in bench.notes.steps:
        raise StopError(
            f"this runner cannot run a wheel for {bench.job.target.platform}; "
            "give the test a `pool` that can, or narrow its `select`",
            "toolchain",
            "unroutable",
        )
    bench.journal.say(f"test '{also.name}' passed")
