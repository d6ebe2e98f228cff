"""Try a staged wheel without building it: a `[[test.also]]`, or the device tests."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path, PurePosixPath

from orchestrator.model.attempt import Assignment
from orchestrator.model.job import Job
from orchestrator.model.settings import FurtherTest
from orchestrator.model.site import PoolSettings
from orchestrator.model.target import Platform, Python
from orchestrator.runner import capability, testing
from orchestrator.runner.container import Container
from orchestrator.runner.container_engine import ContainerEngine
from orchestrator.runner.host import HostBuilder
from orchestrator.runner.inputs import Input
from orchestrator.runner.workbench import StopError, Workbench

_PURPOSE = "a test in an image needs docker or podman"
#: What container engines call the processors whose names differ from a wheel's.
_PROCESSORS = {"x86_64": "amd64", "aarch64": "arm64", "i686": "386", "armv7l": "arm/v7"}
_DESCRIBE = (
    "import sys, sysconfig; print('python:', sys.implementation.name, sys.version_info[1], "
    "int(bool(sysconfig.get_config_var('Py_GIL_DISABLED'))), sys.executable)"
)


def refusal(assignment: Assignment, pool: PoolSettings) -> str | None:
    """Why this machine cannot run the assignment's test, or None if it can."""
    job, also = assignment.job, assignment.also
    if also and also.image:
        return _image_refusal(job, pool)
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
        with _container_of(bench, also.image, also.before) as container:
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
    """Whether this is a test of a cross built wheel on its own platform, with no emulator."""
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


def _image_refusal(job: Job, pool: PoolSettings) -> str | None:
    """Why no container on this machine can run the job's wheel, or None if one may."""
    if not job.target.platform.row.in_container:
        return f"an image cannot run a wheel for {job.target.platform}; narrow the test's `select`"
    found = ContainerEngine.find(pool, _PURPOSE)
    return found if isinstance(found, str) else None


@contextmanager
def _container_of(bench: Workbench, image: str, before: Sequence[str]) -> Iterator[Container]:
    """A running container with the source and the job's Python, once `before` has run in it."""
    container_engine = ContainerEngine.find(bench.pool, _PURPOSE)
    if isinstance(container_engine, str):
        raise StopError(container_engine, "runner")
    container = Container(bench, container_engine)
    try:
        with bench.step("image"):
            image = container.text(image)
            # An image that is not made for builds may start anything, such as a server.
            arguments = ["--entrypoint=", *_processor(bench.job), *container.create_arguments()]
            container.create(image, arguments)
            container.resume(image)
        for command in before:
            with bench.step("before"):
                env = container.environment()
                container.run(container.command(command), cwd=container.package, env=env)
        container.python = _python_in(container, image)
        yield container
    finally:
        container.remove()


def _processor(job: Job) -> list[str]:
    arch = job.target.platform.arch
    return [f"--platform=linux/{_PROCESSORS.get(arch, arch)}"] * (arch != Platform.host().arch)


def _python_in(container: Container, image: str) -> PurePosixPath:
    """The path of the job's Python in the container.

    A program's name does not tell which Python it is, so each is asked.
    """
    wanted = container.bench.job.target.python
    program = wanted.row.prefix or "python"
    versioned = f"{program}{wanted.version}{'t' * wanted.free_threaded}"
    names = dict.fromkeys([str(container.python), versioned, f"{program}3", "python3", "python"])
    ask = f'"$name" -c {shlex.quote(_DESCRIBE)} 2>/dev/null'
    script = f"for name in {shlex.join(names)}; do {ask}; done; true"
    env = container.environment()
    answer = container.run(script, cwd=container.scratch, env=env, capture=True).stdout
    found: dict[Python, str] = {}
    for line in answer.splitlines():
        match line.split(maxsplit=4):
            case ["python:", implementation, minor, free_threaded, path]:
                found.setdefault(Python(int(minor), free_threaded == "1", implementation), path)
    if wanted not in found:
        raise StopError(
            f"the image {image} has no Python {wanted} (found: "
            f"{', '.join(map(str, found)) or 'none'}); install it in the test's `before`, "
            "or narrow its `select`",
            "toolchain",
        )
    container.bench.journal.say(f"Python {wanted} of the image is {found[wanted]}")
    return PurePosixPath(found[wanted])
