"""Run test steps: install a wheel in a clean environment, import it and run commands."""

import re
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from orchestrator.model.attempt import TestResult
from orchestrator.model.settings import TestStep
from orchestrator.runner import failures
from orchestrator.runner.builders import own_version
from orchestrator.runner.fetch import InputWheel
from orchestrator.runner.places.base import Place
from orchestrator.runner.places.venv import Venv, pinned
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
    inputs: Sequence[InputWheel],
) -> None:
    """Run the assignment's test steps in one clean environment, and note the result of each.

    Every test of a wheel comes through here. The first that fails raises StopError.
    """
    steps = bench.assignment.test_steps
    # A device pool's result comes later, and until then the job's device tests have not run.
    later = () if bench.assignment.test else bench.settings.test.also
    for step in (*steps, *(step for step in later if step.kind == "device")):
        bench.notes.note_test(TestResult.of(step, bench.job.target))
    with bench.step("install"):
        place = find_place()
        steps = [step for step in steps if _can_run(bench, place, step)]
        if not place or not steps:
            return
        environment = _TestEnvironment(place, wheel, inputs)
        with _noting_failure(bench, TestResult.of(steps[0], bench.job.target)):
            environment.install(steps)
    for step in steps:
        environment.run(step)


def _can_run(bench: Workbench, place: Place | None, step: TestStep) -> bool:
    """Whether a step can run in the place. Raises StopError for a separate one that cannot."""
    target = bench.job.target
    if not place:
        if step.is_separate:
            raise StopError(
                f"this runner cannot run a wheel for {target.platform}; "
                "give the test a `pool` that can, or narrow its `select`",
                "toolchain",
                "unroutable",
            )
        if step.kind == "own":
            bench.notes.note_test(TestResult.of(step, target).replace(tested="inspected"))
            bench.log.say("the wheel cannot run on this machine, so it was only inspected")
        return False
    if step.kind != "device":
        return True
    if not bench.job.is_for_device:
        return False
    if _has_device(place, step):
        return True
    if step.is_separate:
        raise StopError(
            f"pool '{step.pool}' is to run device tests, but this runner has no device for "
            f"{target.variant}; check its driver and, for a container, the pool's `container-args`",
            "toolchain",
        )
    bench.log.say("device tests are not run: there is no device here")
    return False


@contextmanager
def _noting_failure(bench: Workbench, result: TestResult) -> Iterator[None]:
    """Note the step as failed, with the cause, if what runs inside fails."""
    try:
        yield
    except StopError as stop:
        if stop.state == "failed":
            bench.notes.note_test(
                result.replace(result="failed", reason=failures.cause(bench, stop))
            )
        raise


class _TestEnvironment:
    """The clean environment in which one wheel is installed and tested."""

    def __init__(self, place: Place, wheel: Path, inputs: Sequence[InputWheel]) -> None:
        self._place, self._bench = place, place.bench
        self._wheel, self._inputs = wheel, inputs
        self._venv = Venv(place, "test-env", inputs)
        # In the source folder, `import` would find the source and not the wheel.
        self._folder = place.scratch / "test"

    def install(self, steps: Sequence[TestStep]) -> None:
        for_commands = any(step.command for step in steps)
        wanted = (self._place.text(text) for step in steps for text in self._requirements(step))
        itself = f"{self._bench.job.project} @ {self._place.url_of(self._wheel)}"
        requirements = pinned(self._bench, wanted, self._inputs)
        self._venv.create(requirements, with_pip=for_commands, files=[itself])
        if for_commands:
            script = self._place.bring(SCRIPTS / "prefer_wheel.py")
            modules = top_level_modules(self._wheel)
            self._venv.run([str(self._venv.python), "-I", str(script), *modules], self._folder)

    def _requirements(self, step: TestStep) -> list[str]:
        """What the step's command needs, with pytest if it calls that.

        Without a pytest of its own, the command would find the machine's, on another Python.
        """
        if not step.command:
            return []
        named = self._bench.settings.test.requires if step.requires is None else step.requires
        return [*named, *["pytest"] * bool(_PYTEST.search(step.command))]

    def run(self, step: TestStep) -> None:
        bench, start = self._bench, time.monotonic()
        modules = top_level_modules(self._wheel) if step.imports is None else step.imports
        result = TestResult.of(step, bench.job.target).replace(
            tested=self._place.tested if modules or step.command else "inspected"
        )
        with _noting_failure(bench, result):
            if modules:
                with bench.step("import"):
                    self._import(modules)
            if step.command:
                with bench.step("device-test" if step.kind == "device" else "test"):
                    wheel = self._place.bring(self._wheel)
                    self._venv.run(self._place.command(step.command, wheel=wheel), self._folder)
        result = result.replace(result="passed", seconds=round(time.monotonic() - start, 1))
        bench.notes.note_test(result)
        if step.is_separate:
            bench.log.say(result.sentence)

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


def _has_device(place: Place, step: TestStep) -> bool:
    job = place.bench.job
    if own := step.device_check:
        return place.run(place.command(own), check=False).ok
    variant = job.target.variant
    for name, (command, sign) in (_WINDOWS_PROBES if place.windows else _PROBES).items():
        if not job.accelerated or name == (variant.toolkit or variant.accelerator.name):
            answer = place.run(command, capture=True, check=False)
            if answer.ok and re.search(sign, answer.stdout, re.MULTILINE):
                return True
    return False
