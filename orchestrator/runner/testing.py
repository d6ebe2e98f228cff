"""Install a wheel in a clean environment, import it and run the recipe's tests."""

import re
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator.runner import own_version
from orchestrator.runner.inputs import Input
from orchestrator.runner.place import Place
from orchestrator.runner.requirements import pinned
from orchestrator.runner.venv import Venv
from orchestrator.runner.workbench import SCRIPTS, StopError, Workbench

#: A driver's own tool, and what it prints for a device.
_PROBES = {
    "cuda": (["nvidia-smi", "-L"], r"^GPU \d"),
    "rocm": (["rocminfo"], r"Name:\s+gfx"),
    "xpu": (["xpu-smi", "discovery"], r"Device Name"),
}
_WINDOWS_PROBES = _PROBES | {"rocm": (["hipInfo"], r"^device#\s+\d")}

_IMPORT = "import sys; [print(ascii(__import__(name))) for name in sys.argv[1:]]"
#: A package may silence Python's own warning, which names the extension module.
_IMPORT_WITHOUT_GIL = (
    "import sys; off = lambda: not sys._is_gil_enabled(); "
    "states = [(name, off(), print(ascii(__import__(name))), off()) for name in sys.argv[1:]]; "
    "[print('The GIL is on since the import of', s[0]) for s in states if s[1] and not s[3]]"
)
_GIL_IS_ON = re.compile(r"^The GIL is on since the import of (\S+)", re.MULTILINE)
_GIL_WARNING = re.compile(r"\(GIL\) has been enabled to load module '([\w.]+)'")
_PYTEST = re.compile(r"(?<![\w./-])py\.?test(?![\w./-])")
_MODULE = re.compile(
    r"(?:[^/]+\.data/(?:pure|plat)lib/)?((?:\w+/)*\w+)(?:\.py|(?:\.[\w-]+)?\.(?:so|pyd))"
)
_STRAYS = {"test", "tests", "testing", "doc", "docs", "example", "examples", "benchmarks", "setup"}


def run_tests(
    bench: Workbench,
    find_place: Callable[[], Place | None],
    wheel: Path,
    inputs: Sequence[Input],
    venv: type[Venv] = Venv,
) -> None:
    """Install a wheel in a clean environment, import it and run the recipe's tests.

    Without a place the wheel counts as inspected.
    """
    bench.notes.device_tests = "not run" if bench.settings.test.device_command else None
    with bench.step("install"):
        if not (place := find_place()):
            bench.notes.tested = "inspected"
            bench.journal.say("the wheel cannot run on this machine, so it was only inspected")
            return
        if bench.assignment.also:
            bench.notes.tested = place.tested  # a wheel that does not install there has failed
        with_device = _runs_device_tests(place)
        environment = _TestEnvironment(place, wheel, inputs, venv)
        environment.install(for_commands=with_device or bool(bench.settings.test.command))
    if bench.assignment.also or not bench.assignment.device_test:
        environment.run_tests()
    if with_device:
        environment.run_device_tests()


def modules_to_import(bench: Workbench, wheel: Path) -> Sequence[str]:
    """The modules that the import test loads: the recipe's list, else the wheel's own."""
    named = bench.settings.test.imports
    return top_level_modules(wheel) if named is None else named


def _runs_device_tests(place: Place) -> bool:
    bench, test = place.bench, place.bench.settings.test
    if not test.device_command or not bench.job.is_for_device:
        return False
    if test.device_pool and not bench.assignment.device_test:
        bench.journal.say(f"device tests are left to pool '{test.device_pool}'")
        return False
    if _has_device(place):
        return True
    if bench.assignment.device_test:
        raise StopError(
            f"pool '{test.device_pool}' is to run device tests, but this runner has no device "
            f"for {bench.job.target.variant}; check its driver and, for a container, the pool's "
            "`container-args`",
            "toolchain",
        )
    bench.journal.say("device tests are not run: there is no device here")
    return False


class _TestEnvironment:
    """The clean environment in which one wheel is installed and tested."""

    def __init__(
        self, place: Place, wheel: Path, inputs: Sequence[Input], venv: type[Venv]
    ) -> None:
        self._place, self._bench, self._test = place, place.bench, place.bench.settings.test
        self._wheel, self._inputs = wheel, inputs
        self._venv = venv(place, "test-env", inputs)
        # In the source folder, `import` would find the source and not the wheel.
        self._folder = place.scratch / "test"

    def install(self, *, for_commands: bool) -> None:
        wanted = map(self._place.text, self._test_requirements() if for_commands else ())
        itself = f"{self._bench.job.project} @ {self._place.url_of(self._wheel)}"
        requirements = pinned(self._bench, wanted, self._inputs)
        self._venv.create(requirements, with_pip=for_commands, files=[itself])
        if for_commands:
            script = self._place.bring(SCRIPTS / "prefer_wheel.py")
            modules = top_level_modules(self._wheel)
            self._venv.run([str(self._venv.python), "-I", str(script), *modules], self._folder)

    def _test_requirements(self) -> list[str]:
        """The recipe's test requirements, and pytest if a command calls it.

        Without a pytest of its own, the command would find the machine's, on another Python.
        """
        commands = f"{self._test.command} {self._test.device_command}"
        return [*self._test.requires, *["pytest"] * bool(_PYTEST.search(commands))]

    def run_tests(self) -> None:
        modules, command = modules_to_import(self._bench, self._wheel), self._test.command
        self._bench.notes.tested = self._place.tested if modules or command else "inspected"
        if modules:
            with self._bench.step("import"):
                self._import(modules)
        if command:
            with self._bench.step("test"):
                self._run(command)

    def _import(self, modules: Sequence[str]) -> None:
        python = [str(self._venv.python), "-I", "-X", "faulthandler"]
        script = _IMPORT_WITHOUT_GIL if self._bench.job.target.python.free_threaded else _IMPORT
        output = self._venv.run(
            [*python, "-c", script + own_version.REPORT, *modules], self._folder
        ).tail
        own_version.check(self._bench, self._wheel, top_level_modules(self._wheel), output)
        if imported := _GIL_IS_ON.search(output):
            module = _GIL_WARNING.search(output)
            self._bench.warn(
                f"importing {imported[1]} turns the GIL back on: "
                f"{module[1] if module else 'an extension module that it loads'} does not declare "
                "that it runs without it (Py_mod_gil)"
            )

    def run_device_tests(self) -> None:
        assert self._test.device_command
        with self._bench.step("device-test"):
            self._bench.notes.device_tests = "failed"
            self._run(self._test.device_command)
            self._bench.notes.device_tests = "passed"

    def _run(self, command: str) -> None:
        wheel = self._place.bring(self._wheel)
        self._venv.run(self._place.command(command, wheel=wheel), self._folder)


def top_level_modules(wheel: Path) -> list[str]:
    """The outermost packages and modules, looking through namespace packages."""
    with zipfile.ZipFile(wheel) as archive:
        found = (_MODULE.fullmatch(name) for name in archive.namelist())
        paths = [match[1] for match in found if match and not _is_library(match[0])]
    modules = {path.removesuffix("/__init__").replace("/", ".") for path in paths}
    outermost = {name for name in modules if not _lies_in(name, modules)}
    public = {name for name in outermost if name.partition(".")[0] not in _STRAYS}
    return sorted(name for name in public if not name.endswith(("__main__", "__init__")))


def _is_library(member: str) -> bool:
    return bool(re.fullmatch(r"lib\w+\.so", member.rpartition("/")[2]))


def _lies_in(module: str, packages: set[str]) -> bool:
    parent = module.rpartition(".")[0]
    return bool(parent) and (parent in packages or _lies_in(parent, packages))


def _has_device(place: Place) -> bool:
    job, env = place.bench.job, place.environment()
    if own := job.settings.test.device_check:
        return place.run(place.command(own), cwd=place.scratch, env=env, check=False).ok
    variant = job.target.variant
    for name, (command, sign) in (_WINDOWS_PROBES if place.windows else _PROBES).items():
        if not job.accelerated or name == (variant.toolkit or variant.accelerator.name):
            answer = place.run(command, cwd=place.scratch, env=env, capture=True, check=False)
            if answer.ok and re.search(sign, answer.stdout, re.MULTILINE):
                return True
    return False
