"""A job's settings, as the environment of one call of cibuildwheel.

What cibuildwheel has no option for is done by scripts/hook.py, which it runs as `before-build`.
"""

import json
import re
import shutil
from dataclasses import replace
from pathlib import PurePath

from orchestrator.runner.builders import compilers, pyproject, repair
from orchestrator.runner.builders.base import Builder
from orchestrator.runner.builders.cibuildwheel import options
from orchestrator.runner.builders.cibuildwheel.options import with_arguments
from orchestrator.runner.builders.compilers import Front
from orchestrator.runner.places import variables
from orchestrator.runner.places.base import Place, machine_environment
from orchestrator.runner.places.container import Container
from orchestrator.runner.places.venv import exact_files, installer_variables, pinned
from orchestrator.runner.workbench import SCRIPTS, StopError
from orchestrator.system import environment
from orchestrator.system.sandbox import box

#: The carried folder in which the hook leaves the wheels of `also-makes`.
FURTHER = "further-wheels"
_UNISOLATED = ["--no-isolation", "--skip-dependency-check"]
_HARMLESS = re.compile(r"(-e|--(env|shm-size|ulimit|platform|memory|cpus|init|tmpfs))(=|$)")
#: cmd takes 8,191 characters, and cibuildwheel has yet to fill in the paths.
_LONGEST_LINE = 6000
_DELVEWHEEL = re.compile(r"(python -m |uvx |pipx run )?delvewheel repair")
_DELVE = """import runpy, sys
sys.argv[1:1] = ["repair", "--exclude", {!a}]
runpy.run_module("delvewheel", run_name="__main__")
"""


class Invocation:
    """One call of cibuildwheel for a job.

    `own` are the options as the project, the recipe's image and its `CIBW_*` give them.
    """

    def __init__(self, builder: Builder, place: Place) -> None:
        self._builder, self._place = builder, place
        self._bench, self._settings = builder.bench, builder.settings
        target = self._bench.job.target
        self._system = target.platform.row.cibuildwheel
        self._named = environment.matching(("CIBW_*",), place.variables())
        if self._settings.image and target.platform.row.in_container:
            self._named[f"CIBW_{target.platform}_IMAGE".upper()] = place.text(self._settings.image)
        self.own = options.read(
            self._bench.package, target, self._named, self.config_file, self._bench.job.project
        )
        if isinstance(place, Container) and box.is_wanted(self._bench.pool):
            self._keep_inside_container()

    def _keep_inside_container(self) -> None:
        """cibuildwheel runs outside the sandbox, so a project's settings must not open it."""
        source = self._bench.workspace.source.resolve()
        for name in self.own.copied:
            if not (source / name).resolve().is_relative_to(source):
                reason = f"the project's cibuildwheel settings name {name}, outside its source"
                raise StopError(reason, "unknown")
        refused = [w for w in self.own.create_arguments if w[:1] == "-" and not _HARMLESS.match(w)]
        if refused and not environment.matching(("CIBW_CONTAINER_ENGINE*",), self._named):
            self.own = replace(self.own, create_arguments=())
            self._bench.warn(
                f"the project's create-args are ignored, because {refused[0]} could reach this "
                "machine; put what it needs in the pool's `container-args`"
            )
        if self.own.has_audit:
            self.own = replace(self.own, has_audit=False)
            self._bench.warn(
                "the project's audit-command is left out, because cibuildwheel would run it "
                "outside the container; put it in the recipe's `test.command`"
            )

    @property
    def config_file(self) -> str:
        """The value of `--config-file`; empty if the recipe names none."""
        if not (name := self._settings.cibuildwheel_config):
            return ""
        name = name.replace("\\", "/")
        if not self._bench.workspace.is_source_file(self._bench.package / name):
            raise StopError(f"build.cibuildwheel-config: the source has no '{name}'", "unknown")
        return f"{{package}}/{name}"

    @property
    def leaves_tests(self) -> bool:
        """Whether cibuildwheel never has the wheels as they install, and so cannot test them."""
        return bool(self._bench.job.further_projects) or self._settings.kind == "pure"

    def prepare(self, front: Front) -> dict[str, str]:
        """Get the job's copy of the source ready, and return cibuildwheel's variables."""
        assignments, carried = self._build_environment(front)
        replaced = self._replaced_options() | {f"before-build-{self._system}": self._hook(front)}
        given = machine_environment(self._bench) | self._named | carried
        if isinstance(place := self._place, Container):
            passed = [f"--env={name}" for name in carried]
            create = [*self.own.create_arguments, *front.mounts, *passed, *place.create_arguments()]
            option = with_arguments(place.container_engine.name, "create_args", create)
            replaced["container-engine-linux"] = f"{option}; disable_host_mount: true"
            # The wheel is stamped outside, and then tested in this container.
            given |= place.container_engine.environment() | {"CIBW_DEBUG_KEEP_CONTAINER": "1"}
        else:
            given = self._for_itself() | given
        settings = options.settings_option(self.own.config_settings, self._config())
        replaced[f"config-settings-{self._system}"] = settings
        return options.replacing(given, replaced | {f"environment-{self._system}": assignments})

    def _for_itself(self) -> dict[str, str]:
        """The variables for cibuildwheel's own process.

        Without `CI` it installs no macOS Python.
        """
        passed = environment.passed((*self._bench.pool.pass_env, *self._settings.pass_env))
        sdk = tuple(filter(None, [self._bench.job.target.platform.row.sdk_variable]))
        given = environment.matching(("CI", *sdk), self._place.variables())
        return passed | environment.passed(sdk) | given

    def _build_environment(self, front: Front) -> tuple[str, dict[str, str]]:
        bench, place = self._bench, self._place
        installers = installer_variables(place, self._builder.build_inputs) | self._for_the_target()
        if self._may_skip_isolation():
            # pip refuses the two together. `build-system.requires` still names the exact files.
            installers.pop("PIP_BUILD_CONSTRAINT", None)
        # What the runner adds by itself, such as the number of cores, yields to the project.
        usual, named = place.variables(), Place.variables(place)
        asked = {name: usual.pop(name) for name in named if name in usual}
        given = variables.layered(front.variables, asked, installers, front.path)
        if place.windows:
            # cibuildwheel would add `Path` beside the `PATH` that it has.
            given = {name.upper(): value for name, value in given.items()}
        passed = environment.passed((*bench.pool.pass_env, *self._settings.pass_env))
        secret = {n for n, v in (*usual.items(), *given.items()) if bench.log.mask(v) != v}
        private = passed.keys() | secret
        return options.environment_option(usual, self.own.environment, given, private)

    def _for_the_target(self) -> dict[str, str]:
        """The variables by which the project's tests find the wheels that the build cannot take."""
        builder = self._builder
        if not (foreign := [item for item in builder.inputs if item not in builder.build_inputs]):
            return {}
        self._bench.warn(
            f"the build runs in this machine's Python, so if it requires {foreign[0].project} it "
            "gets a release, and only the tests get tonight's wheel"
        )
        folders = list(dict.fromkeys(item.file.parent.as_uri() for item in foreign))
        of_uv = self._place.environment().get("UV_FIND_LINKS")
        return {
            "PIP_FIND_LINKS": " ".join(["$PIP_FIND_LINKS", *folders]),
            "UV_FIND_LINKS": ",".join(filter(None, [of_uv, *folders])),
        }

    def _may_skip_isolation(self) -> bool:
        own, settings = self.own, self._settings
        words = " ".join([*own.frontend_arguments, own.before_build, *settings.before])
        return bool(settings.command) or not settings.isolation or "--no-build-isolation" in words

    def _config(self) -> list[str]:
        return options.setting_words(self._builder.config_settings(self._place))

    def _hook(self, front: Front) -> str:
        """Write the hook's plan, and return the `before-build` command that carries it out."""
        place, settings = self._place, self._settings
        requirements, own_build = self._pin_source(), self._own_build()
        # The hook runs outside the isolated build, so its commands need an installation too.
        needed = settings.before or settings.command or not settings.isolation
        before = map(place.command, settings.before)
        commands: list[str | list[str]] = [*map(place.handed_on, before)]
        if place.shares_files:
            # For iOS, cibuildwheel takes the machine's tools off PATH.
            tools = filter(None, map(shutil.which, ("ccache", "sccache")))
            front = replace(front, spares=tuple(map(PurePath, tools)))
        commands += [["python", *script] for script in compilers.preparation(place, front)]
        further = self._bench.job.further_projects
        plan = {
            "package": str(place.package),
            "out": str(place.out),
            "python_file": str(python_file(place)),
            "install": requirements if needed else [],
            "commands": [*commands, own_build] if own_build else commands,
            "hand_over": bool(own_build),
            "pure": settings.kind == "pure" or bool(further),
            "further": further,
            "further_out": str(place.carried(FURTHER)[1]),
        }
        file = self._bench.workspace.root / "hook.json"
        file.write_text(json.dumps(plan), encoding="ascii")
        hook, plan_file = place.bring(SCRIPTS / "hook.py"), place.bring(file)
        ours = place.command("python {hook} {plan}", hook=hook, plan=plan_file)
        return _after(place, self.own.before_build, ours)

    def _pin_source(self) -> list[str]:
        """Pin the requirements in the job's copy of the source, and return those of the build."""
        package, inputs = self._bench.package, self._builder.inputs
        listed = self._builder.build_requirements(self._place)
        wanted = list(
            dict.fromkeys([*listed, *exact_files(self._place, self._builder.build_inputs)])
        )
        if self._settings.isolation:
            pyproject.set_build_requires(package, wanted)
        if self.own.tests and (own := pyproject.dependencies(package)):
            # The project's own tests install the wheel before it is stamped.
            direct = [item for item in inputs if item.pinned]
            pyproject.set_dependencies(package, pinned(self._bench, own, direct))
        if not any((package / name).exists() for name in ("setup.py", "setup.cfg")):
            (package / "pyproject.toml").touch()
        return wanted

    def _own_build(self) -> str | list[str] | None:
        """The command that stands in for cibuildwheel's build, if the recipe needs one."""
        settings = self._settings
        if settings.command:
            return self._place.handed_on(self._place.command(settings.command))
        if settings.kind != "pure":
            return None
        flags = [*(f"-C{word}" for word in self._config()), *_UNISOLATED * (not settings.isolation)]
        return ["python", "-m", "build", "--wheel", f"--outdir={self._place.out}", *flags]

    def _replaced_options(self) -> dict[str, str]:
        own, settings = self.own, self._settings
        replaced = {f"repair-wheel-command-{self._system}": self._repair_command()}
        if self._own_build():
            replaced["build-frontend"] = with_arguments("build", "args", _UNISOLATED)
        elif not settings.isolation:
            flags = _UNISOLATED if "build" in own.frontend else ["--no-build-isolation"]
            arguments = [*own.frontend_arguments, *flags]
            replaced["build-frontend"] = with_arguments(own.frontend, "args", arguments)
        if not own.has_audit:
            # Verification checks the stable ABI, and honours the recipe's waivers.
            replaced["audit-command"] = ""
        # Only cibuildwheel can start a simulator or node, so there the project's own tests stay.
        runs_ours = self._bench.job.target.platform.row.runs_tests
        is_tested = runs_ours and self._bench.settings.test.command
        # cibuildwheel knows of only one wheel, so several are repaired and tested after it.
        if self._bench.job.further_projects:
            replaced[f"repair-wheel-command-{self._system}"] = ""
        if is_tested or self.leaves_tests or self._bench.assignment.replay:
            replaced["test-skip"] = "*"
        return replaced

    def _repair_command(self) -> str:
        if (named := self._settings.repair) is not None:
            command = self._place.command(named.strip(), wheel="{wheel}", out="{dest_dir}")
            return self._place.handed_on(command)
        if self._settings.kind == "pure":
            return ""
        libraries = self._builder.unrepaired_libraries()
        command = repair.leaving_out(self.own.repair, libraries)
        if len(command) < _LONGEST_LINE or not _DELVEWHEEL.search(command):
            return command
        script = self._bench.workspace.root / "delve.py"
        script.write_text(_DELVE.format(";".join(filter(None, libraries))), encoding="ascii")
        call = self._place.command("python {script}", script=script)
        return _DELVEWHEEL.sub(lambda _: call, self.own.repair)


def _after(place: Place, first: str, then: str) -> str:
    """A command that runs `first` and, if that succeeds, `then`.

    `first` may end in a comment, so cibuildwheel's own joining will not do.
    """
    if not first:
        return then
    return f"{place.handed_on(first)} && {then}" if place.windows else f"(\n{first}\n) && {then}"


def python_file(place: Place) -> PurePath:
    """Where the hook leaves the path of the interpreter that cibuildwheel chose."""
    return place.scratch / "python-path"
