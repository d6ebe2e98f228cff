"""`builder = "cibuildwheel"`: one identifier, with the project's own settings kept."""

import os
import platform
import shlex
import sys
from functools import cached_property
from pathlib import Path

from orchestrator import environment
from orchestrator.interpreters import find_interpreters
from orchestrator.model.job import Job
from orchestrator.model.pool import PoolSettings
from orchestrator.model.target import Platform
from orchestrator.runner import cibw_log, cibw_options, compilers, pyproject, repair, variables
from orchestrator.runner.builder import Builder, only_wheel
from orchestrator.runner.cibw_hook import hook_command, python_file
from orchestrator.runner.cibw_options import ProjectOptions, system_of, with_arguments
from orchestrator.runner.container import Container
from orchestrator.runner.engine import Engine
from orchestrator.runner.place import Machine, Place, machine_environment
from orchestrator.runner.requirements import exact_files, installer_variables, pinned
from orchestrator.runner.stop import StopError

_PURE_WHEEL = 5
_UNCHECKED = ["--no-isolation", "--skip-dependency-check"]
_NO_ISOLATION = {"build": _UNCHECKED, "build[uv]": _UNCHECKED}
#: The other architectures that a machine runs by itself.
_ALSO_RUNS = {"x86_64": ("i686",), "aarch64": ("armv7l",), "amd64": ("x86",)}


class CibuildwheelBuilder(Builder):
    @staticmethod
    def refusal(job: Job, pool: PoolSettings) -> str | None:
        wanted = job.target.platform
        if not wanted.is_linux:
            if wanted.family == Platform.host().family:
                return None
            return (
                f"cibuildwheel builds {wanted} only on that system; "
                "add a pool for it, or use builder 'cross'"
            )
        engine = Engine.find(pool)
        return engine if isinstance(engine, str) else _missing_emulator(wanted)

    def build(self) -> Path:
        bench, out = self.bench, self.bench.workspace.folder("wheelhouse")
        with bench.step("build"), compilers.compiler_cache(self._place) as cache:
            arguments = ["--only", bench.job.target.identifier, "--output-dir", str(out)]
            result = bench.run(
                [sys.executable, "-I", "-u", "-m", "cibuildwheel", *arguments, str(bench.package)],
                cwd=bench.workspace.source,
                env=self._environment(cache),
                check=False,
            )
            versions = {item.project: item.version for item in self.inputs}
            bench.notes.dependencies = versions | cibw_log.dependencies(bench.journal.path)
            if result.code == _PURE_WHEEL:
                raise StopError(
                    f"[purity] the wheel is pure, but build.kind is '{self.settings.kind}'",
                    state="rejected",
                )
            if not result.ok:
                raise bench.failure(result)
            wheel = only_wheel(out, "cibuildwheel")
        return wheel.rename(wheel.with_name(wheel.name.replace("-any.pure.whl", "-any.whl")))

    def test_place(self) -> Place | None:
        place, device_only = self._place, self.bench.assignment.device_test
        if isinstance(place, Container):
            if device_only:
                place.create(
                    self._own.image, [*self._own.create_arguments, *place.create_arguments()]
                )
            place.resume(self._own.image)
            return place
        if not _runs_here(self.bench.job.target.platform):
            return None
        if not device_only:
            return Machine(self.bench, Path(Path(python_file(place)).read_text(encoding="utf-8")))
        python = self.bench.job.target.python
        if found := find_interpreters(self.bench.pool.interpreters).get(python):
            return Machine(self.bench, found)
        raise StopError(f"device tests need Python {python} installed on this runner", "toolchain")

    def close(self) -> None:
        if isinstance(place := vars(self).get("_place"), Container):
            place.remove()

    @cached_property
    def _place(self) -> Place:
        if not self.bench.job.target.platform.is_linux:
            return Machine(self.bench, Path("python"))
        engine = Engine.find(self.bench.pool)
        if isinstance(engine, str):
            raise StopError(engine, "runner")
        return Container(self.bench, engine)

    @cached_property
    def _own(self) -> ProjectOptions:
        return cibw_options.read(self.bench.package, self.bench.job.target, self._steering)

    @cached_property
    def _steering(self) -> dict[str, str]:
        """The `CIBW_*` variables that the pool or the recipe names, and the recipe's image."""
        named = environment.matching(("CIBW_*",), self._place.variables())
        if self.settings.image and (wanted := self.bench.job.target.platform).is_linux:
            named[f"CIBW_{wanted}_IMAGE".upper()] = self._place.text(self.settings.image)
        return named

    def _environment(self, cache: compilers.Cache) -> dict[str, str]:
        place, bench = self._place, self.bench
        given = variables.layered(
            cache.variables, place.variables(), installer_variables(place, self.inputs), cache.path
        )
        private = variables.passed((*bench.pool.pass_env, *self.settings.pass_env)).keys()
        secret = {name for name, value in given.items() if bench.journal.mask(value) != value}
        assignments, values = cibw_options.environment_option(given, private | secret)
        replaced, own = self._replaced_options(), machine_environment(bench)
        if isinstance(place, Container):
            bench.notes.image = self._own.image
            passed = [f"--env={name}" for name in values]
            creation = [
                *self._own.create_arguments,
                *cache.mounts,
                *passed,
                *place.create_arguments(),
            ]
            engine = with_arguments(place.engine.name, "create_args", creation)
            replaced["container-engine-linux"] = f"{engine}; disable_host_mount: true"
            own |= place.engine.environment() | {"CIBW_DEBUG_KEEP_CONTAINER": "1"}
        appended = {
            "environment": assignments,
            "config-settings": shlex.join(cibw_options.setting_words(self.config_settings(place))),
            "before-build": hook_command(
                place, install=self._prepare_source(), cache=cache, own_build=self._own_build()
            ),
        }
        system = system_of(bench.job.target.platform)
        options = cibw_options.as_variables(system, replaced=replaced, appended=appended)
        return own | self._steering | values | options

    def _prepare_source(self) -> list[str]:
        """Returns what the hook must install, since it runs outside the isolated build."""
        package, settings = self.bench.package, self.settings
        files = exact_files(self._place, self.inputs)
        wanted = list(dict.fromkeys([*self.build_requirements(self._place), *files]))
        if settings.isolation:
            pyproject.set_build_requires(package, wanted)
        if self._own.has_tests and (own := pyproject.dependencies(package)):
            # The project's own tests install the wheel before it is stamped.
            direct = [item for item in self.inputs if item.pinned]
            pyproject.set_dependencies(package, pinned(self.bench, own, direct))
        if not any((package / name).exists() for name in ("setup.py", "setup.cfg")):
            (package / "pyproject.toml").touch()
        return wanted if settings.before or settings.command or not settings.isolation else []

    def _own_build(self) -> str | list[str] | None:
        place = self._place
        if self.settings.command:
            return place.command(self.settings.command)
        if self.settings.kind != "pure":
            return None
        words = [f"-C{word}" for word in cibw_options.setting_words(self.config_settings(place))]
        isolation = [] if self.settings.isolation else _UNCHECKED
        return ["python", "-m", "build", "--wheel", f"--outdir={place.out}", *words, *isolation]

    def _replaced_options(self) -> dict[str, str]:
        own, settings = self._own, self.settings
        system = system_of(self.bench.job.target.platform)
        options = {f"repair-wheel-command-{system}": self._repair_command()}
        if self._own_build():
            options["build-frontend"] = with_arguments("build", "args", _UNCHECKED)
        elif not settings.isolation:
            flags = _NO_ISOLATION.get(own.frontend, ["--no-build-isolation"])
            arguments = [*own.frontend_arguments, *flags]
            options["build-frontend"] = with_arguments(own.frontend, "args", arguments)
        if own.audits_by_default:
            # Verification checks the stable ABI, and honours the recipe's waivers.
            options["audit-command"] = ""
        if self.bench.settings.test.command or settings.kind == "pure":
            options["test-skip"] = "*"
        return options

    def _repair_command(self) -> str:
        if self.settings.repair is not None:
            return self._place.command(
                self.settings.repair, wheel="{wheel}", out="{dest_dir}"
            ).strip()
        if self.settings.kind == "pure":
            return ""
        return repair.leaving_out(self._own.repair, self.unrepaired_libraries())


def _runs_here(wanted: Platform) -> bool:
    own = Platform.host().arch
    return wanted.arch in (own, "universal2", *_ALSO_RUNS.get(own, ()))


def _missing_emulator(wanted: Platform) -> str | None:
    # The engines of other systems, and remote ones, bring their own emulators.
    if platform.system() != "Linux" or "DOCKER_HOST" in os.environ or _runs_here(wanted):
        return None
    name = {"armv7l": "arm", "i686": "i386"}.get(wanted.arch, wanted.arch)
    if Path(f"/proc/sys/fs/binfmt_misc/qemu-{name}").exists():
        return None
    return (
        f"this machine cannot run {wanted.arch} containers; "
        "add a pool for it, or register qemu with binfmt_misc"
    )
