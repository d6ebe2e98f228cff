"""Install a wheel in a clean environment, import it and run the recipe's tests."""

import re
import zipfile
from collections.abc import Sequence
from pathlib import Path, PurePath

from orchestrator.runner import devices
from orchestrator.runner.inputs import Input
from orchestrator.runner.place import Place
from orchestrator.runner.requirements import pinned
from orchestrator.runner.stop import StopError
from orchestrator.runner.venv import Venv
from orchestrator.runner.workbench import Workbench

IMPORT = "import sys\nfor name in sys.argv[1:]: __import__(name); print('imported', name)"

_MODULE = re.compile(
    r"(?:[^/]+\.data/(?:pure|plat)lib/)?((?:\w+/)*\w+)(?:\.py|(?:\.[\w-]+)?\.(?:so|pyd))"
)
_STRAYS = {"test", "tests", "testing", "doc", "docs", "example", "examples", "benchmarks", "setup"}


def try_wheel(bench: Workbench, place: Place | None, wheel: Path, inputs: Sequence[Input]) -> None:
    test = bench.settings.test
    if test.device_command:
        bench.notes.device_tests = "not run"
    if place is None:
        bench.notes.tested = "inspected"
        bench.journal.say("the wheel cannot run on this machine, so it was only inspected")
    elif bench.assignment.device_test:
        _on_device_pool(place, wheel, inputs)
    else:
        _after_build(place, wheel, inputs)


def modules_to_import(bench: Workbench, wheel: Path) -> Sequence[str]:
    named = bench.settings.test.imports
    return top_level_modules(wheel) if named is None else named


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


def _after_build(place: Place, wheel: Path, inputs: Sequence[Input]) -> None:
    bench, test = place.bench, place.bench.settings.test
    with bench.step("install"):
        with_device = bool(test.device_command and not test.device_pool and devices.present(place))
        venv, file = _install(place, wheel, inputs, for_commands=bool(test.command) or with_device)
    modules = modules_to_import(bench, wheel)
    bench.notes.tested = "run" if modules or test.command else "inspected"
    if modules:
        with bench.step("import"):
            python = [str(venv.python), "-I", "-X", "faulthandler"]
            venv.run([*python, "-c", IMPORT, *modules], _empty_folder(place))
    if test.command:
        with bench.step("test"):
            venv.run(place.command(test.command, wheel=file), _empty_folder(place))
    if with_device:
        _run_device_tests(venv, file)
    elif test.device_command:
        why = f"they are for pool '{test.device_pool}'" if test.device_pool else "no device here"
        bench.journal.say(f"device tests not run: {why}")


def _on_device_pool(place: Place, wheel: Path, inputs: Sequence[Input]) -> None:
    bench = place.bench
    if not devices.is_for_device(bench.job):
        return
    with bench.step("install"):
        if not devices.present(place):
            raise StopError(
                f"pool '{bench.settings.test.device_pool}' is to run device tests, but this "
                f"runner has no device for {bench.job.target.variant}; check its driver and, "
                "for a container, the pool's `container-args`",
                "toolchain",
            )
        venv, file = _install(place, wheel, inputs, for_commands=True)
    _run_device_tests(venv, file)


def _install(
    place: Place, wheel: Path, inputs: Sequence[Input], *, for_commands: bool
) -> tuple[Venv, PurePath]:
    bench, file = place.bench, place.bring(wheel)
    wanted = bench.settings.test.requires if for_commands else ()
    venv = Venv(place, "test-env", inputs)
    itself = f"{bench.job.project} @ {file.as_uri()}"
    venv.create([itself, *pinned(bench, map(place.text, wanted), inputs)], with_pip=for_commands)
    return venv, file


def _run_device_tests(venv: Venv, wheel: PurePath) -> None:
    place, bench = venv.place, venv.place.bench
    with bench.step("device-test"):
        bench.notes.device_tests = "failed"
        command = place.command(bench.settings.test.device_command or "", wheel=wheel)
        venv.run(command, _empty_folder(place))
        bench.notes.device_tests = "passed"


def _empty_folder(place: Place) -> PurePath:
    """In the source folder, `import` would find the source and not the wheel."""
    return place.scratch / "test"
