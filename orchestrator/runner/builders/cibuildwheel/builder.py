"""Run cibuildwheel, and test where it built."""

import os
import platform
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from packaging.utils import canonicalize_name

from orchestrator.model.families import family_named
from orchestrator.model.job import Job
from orchestrator.model.site import PoolSettings
from orchestrator.model.tags import identifier, unknown_to_cibuildwheel
from orchestrator.model.target import Platform
from orchestrator.runner.acceptance import testing
from orchestrator.runner.builders import compilers, further, repair
from orchestrator.runner.builders.base import Builder, only_wheel
from orchestrator.runner.builders.cibuildwheel.invocation import FURTHER, Invocation, python_file
from orchestrator.runner.places.base import Place, ThisMachine
from orchestrator.runner.places.container import Container, ContainerEngine
from orchestrator.runner.workbench import StopError
from orchestrator.system import process
from orchestrator.system.interpreters import find_interpreters

#: As `build`, uv and scripts/hook.py list what they installed.
_INSTALLED = re.compile(rb"\s+[-+] ([\w.-]+)==([\w.!+]+)(?: \(from .*\))?\s*")
_TESTS_BEGIN = b"Testing wheel..."

_PURE_WHEEL = 5
#: The other architectures that a machine runs by itself.
_ALSO_RUNS = {"x86_64": ("i686",), "aarch64": ("armv7l",), "amd64": ("x86",)}


class CibuildwheelBuilder(Builder):
    """The builder that calls cibuildwheel, which uses a container for Linux."""

    @staticmethod
    def refusal(job: Job, pool: PoolSettings) -> str | None:
        wanted = job.target.platform
        if unknown := unknown_to_cibuildwheel(job.target):
            return unknown
        if not wanted.row.in_container:
            return _wrong_system(wanted) or _missing_sdk(job, pool)
        container_engine = ContainerEngine.find(pool)
        return container_engine if isinstance(container_engine, str) else _missing_emulator(wanted)

    def build(self) -> Path:
        bench, out = self.bench, self.bench.workspace.folder("wheelhouse")
        with bench.step("build"), compilers.in_front(self._place) as front:
            bench.notes.image = self._invocation.own.image or None
            self._call(out, self._invocation.prepare(front))
            wheel = only_wheel(out, "cibuildwheel")
        is_several = bool(bench.job.further_projects)
        if (bench.assignment.replay or is_several) and isinstance(self._place, Container):
            self._place.resume(self._invocation.own.image)  # which notes the image's id
        wheel = wheel.rename(wheel.with_name(wheel.name.replace("-any.pure.whl", "-any.whl")))
        if not is_several:
            return wheel
        with suppress(OSError):  # the build left none, which the next step says
            self._place.carry_back(FURTHER)
        further.set_aside(bench, self._place.carried(FURTHER)[0], "build.command")
        with bench.step("repair"):
            step = partial(self._repaired, further.libraries_beside(bench, wheel))
            further.redo(bench, step)
            return step(wheel, bench.workspace.folder("repaired"))

    def _repaired(self, beside: Mapping[str, list[str]], wheel: Path, out: Path) -> Path:
        """One of several wheels, repaired where it was built."""
        place, named = self._place, self.settings.repair
        left_out = [*self.unrepaired_libraries(), *beside[wheel.name]]
        own = repair.leaving_out(self._invocation.own.repair, left_out).replace(
            "{dest_dir}", "{out}"
        )
        command = (own if named is None else named).strip()
        if not command or (named is None and wheel.name.endswith("-any.whl")):
            return wheel
        if not isinstance(place, Container):
            if named is None:
                return repair.repair_here(place, wheel, out, place.environment(), left_out)
            return repair.repair_by_command(place, named, wheel, out, place.environment())
        here, there = place.carried(out.name)
        line = place.command(f"mkdir -p {{out}}\n{command}", wheel=place.bring(wheel), out=there)
        place.run(line, cwd=place.package)
        place.carry_back(out.name)
        return only_wheel(here, "the repair command")

    def test(self, wheel: Path) -> None:
        call, tests = self._invocation, self.bench.settings.test
        own, *steps = self.bench.assignment.test_steps
        if call.leaves_tests and call.own.tests and not own.command:
            requires = (*tests.requires, *call.own.tests.get("requires", ()))
            own = own.replace(command=call.own.tests["command"], requires=requires)
        testing.run_tests(self.bench, self.test_place, wheel, self.inputs, [own, *steps])

    def test_place(self) -> Place | None:
        target = self.bench.job.target
        if isinstance(place := self._place, Container):
            own = self._invocation.own
            if self.bench.assignment.under_test:
                place.create(own.image, [*own.create_arguments, *place.create_arguments()])
            place.resume(own.image)
            return place
        if not (target.platform.row.runs_tests and _runs_here(target.platform)):
            return None
        if not self.bench.assignment.under_test:
            return ThisMachine(self.bench, Path(Path(python_file(self._place)).read_text("utf-8")))
        if found := find_interpreters(self.bench.pool.interpreters).get(target.python):
            return ThisMachine(self.bench, found)
        raise StopError(f"the tests need Python {target.python} on this runner", "toolchain")

    def close(self) -> None:
        if isinstance(place := vars(self).get("_place"), Container):
            place.remove()

    @cached_property
    def _place(self) -> Place:
        if self.bench.job.target.platform.row.in_container:
            return Container(self.bench)
        return ThisMachine(self.bench, Path("python"))

    @cached_property
    def _invocation(self) -> Invocation:
        return Invocation(self, self._place)

    def _call(self, out: Path, env: dict[str, str]) -> None:
        bench, program = self.bench, [sys.executable, "-I", "-u", "-Xutf8", "-m", "cibuildwheel"]
        if isinstance(self._place, Container) and sys.platform == "linux":
            # The container and its engine's helpers outlast this command, for the tests.
            program[:0] = ["env", f"{process.MARKER}={bench.workspace.owner}/cibuildwheel"]
        arguments = ["--only", identifier(bench.job.target), f"--output-dir={out}", bench.package]
        if config_file := self._invocation.config_file:
            arguments.insert(0, f"--config-file={config_file}")
        # A container confines the project's code, and its engine cannot work in the sandbox.
        outside = bench if isinstance(self._place, Container) else self._place
        result = outside.run(
            [*program, *map(str, arguments)], cwd=bench.workspace.source, env=env, check=False
        )
        versions = {item.project: item.version for item in self.inputs}
        bench.notes.dependencies = versions | _installed_for_build(bench.log.path)
        if result.code == _PURE_WHEEL:
            reason = f"[purity] the wheel is pure, but build.kind is '{self.settings.kind}'"
            raise StopError(reason, state="rejected")
        if not result.ok:
            raise bench.failure(result)


def _runs_here(wanted: Platform) -> bool:
    own = Platform.host().arch
    return wanted.arch in (own, "universal2", *_ALSO_RUNS.get(own, ()))


def _wrong_system(wanted: Platform) -> str | None:
    if Platform.host().family in wanted.row.built_on:
        return None
    if wanted.family in wanted.row.built_on:
        return (
            f"cibuildwheel builds {wanted} only on that system; "
            "add a pool for it, or use builder 'cross'"
        )
    systems = " or ".join(family_named(name).display_name for name in wanted.row.built_on)
    return f"cibuildwheel builds {wanted} only on {systems}; add a pool for it"


def _missing_sdk(job: Job, pool: PoolSettings) -> str | None:
    row = job.target.platform.row
    name = row.sdk_variable
    if not name or name in os.environ or name in pool.env or name in job.settings.build.env:
        return None
    return (
        f"cibuildwheel needs the {row.display_name} SDK, and {name} is not set; "
        "set it on this machine, or in the pool's `env`"
    )


def _missing_emulator(wanted: Platform) -> str | None:
    # The container engines of other systems, and remote ones, bring their own emulators.
    if platform.system() != "Linux" or "DOCKER_HOST" in os.environ or _runs_here(wanted):
        return None
    name = {"armv7l": "arm", "i686": "i386"}.get(wanted.arch, wanted.arch)
    if Path(f"/proc/sys/fs/binfmt_misc/qemu-{name}").exists():
        return None
    return (
        f"this machine cannot run {wanted.arch} containers; "
        "add a pool for it, or register qemu with binfmt_misc"
    )


def _installed_for_build(log: Path) -> dict[str, str]:
    """The versions that the build installed, read from the log, since its environment is gone."""
    found = {}
    with log.open("rb") as lines:
        for line in iter(lambda: lines.readline(1 << 16), b""):
            if _TESTS_BEGIN in line:
                break
            if match := _INSTALLED.fullmatch(line):
                found[str(canonicalize_name(match[1].decode()))] = match[2].decode()
    return dict(sorted(found.items()))
