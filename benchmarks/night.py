"""A real night of markupsafe on five Pythons, beside the bare tools and beside cibuildwheel.

Each of them builds as many wheels at once as the machine has cores.
"""

import json
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median

from packaging.requirements import Requirement
from uv import find_uv_bin

from benchmarks.measure import NIGHTWHEEL, call, figure, in_turns, ratio, seconds
from orchestrator.check import lookup
from orchestrator.model.target import Python
from orchestrator.network.installers import user_variables, without_local_paths
from orchestrator.pools.local import default_slots
from orchestrator.system.files import unpack_tar
from orchestrator.system.interpreters import find_interpreters
from tests.support.containers import IMAGE, containers
from tests.support.projects import write_files

PYTHONS = ["3.9", "3.10", "3.11", "3.12", "3.13"]
REPEAT = 3
_numbers = count()


def recipes_for(folder: Path, sdist: Path, builder: str) -> Path:
    """The compiler cache is off, as it is for the peer."""
    recipe = f"""
        source.sdist = {json.dumps(str(sdist))}
        matrix.python = {json.dumps(PYTHONS)}
        build = {{ builder = "{builder}", image = "{IMAGE}" }}
        test.import = "markupsafe._speedups"
    """
    pool = "[pools.local]\n" if builder == "host" else containers().site_file()
    site = f"{pool}compiler-cache = false\ncache-dir = {json.dumps(str(folder / builder))}\n"
    return write_files(folder / builder, {"markupsafe.toml": recipe, "nightwheel.toml": site})


def night(recipes: Path, store: Path | None = None, day: int = 1, sandbox: str = "on") -> None:
    store = store or recipes / f"store-{next(_numbers)}"
    words = ("--recipes", recipes, "--store", store, "--date", f"2026-03-{day:02}")
    call(*NIGHTWHEEL, "run", *words, env=os.environ | {"NIGHTWHEEL_SANDBOX": sandbox})


def confinement(recipes: Path) -> None:
    """In CPU time, because the cost is smaller than the noise in wall time."""

    def cpu_seconds(sandbox: str) -> float:
        before = sum(os.times()[2:4])
        night(recipes, sandbox=sandbox)
        return sum(os.times()[2:4]) - before

    night(recipes, sandbox="off")
    pairs = [(cpu_seconds("on"), cpu_seconds("off")) for _ in range(15)]
    ratio(
        "A confined night over an unconfined one, in CPU time",
        *map(median, zip(*pairs, strict=True)),
        1.03,
    )


def for_each_python(work: Callable[[str, Path], None], source: Path) -> None:
    """Each Python gets a copy of the source, as a job does."""

    def in_a_copy(python: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            work(python, copy := Path(shutil.copytree(source, Path(folder, "source"))))
            assert len(list(copy.glob("wheelhouse/*.whl"))) == 1

    with ThreadPoolExecutor(default_slots()) as threads:
        list(threads.map(in_a_copy, PYTHONS))


def bare(python: str, source: Path) -> None:
    """Only what no wheel can do without: no test, no verification, no index."""
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    interpreter = find_interpreters()[Python.parse(python)]
    call(find_uv_bin(), "build", "--wheel", "--python", interpreter, cwd=source, env=env)
    wheels = source.glob("dist/*.whl")
    call(sys.executable, "-m", "auditwheel", "repair", *wheels, cwd=source, env=env)


def floor(source: Path) -> None:
    """The least that a tested night can cost: our start-up, and bare tools without auditwheel."""

    def build_and_import(python: str, copy: Path) -> None:
        uv, interpreter = find_uv_bin(), find_interpreters()[Python.parse(python)]
        call(uv, "build", "--wheel", "-o", "wheelhouse", "--python", interpreter, cwd=copy)
        call(uv, "venv", "--no-project", "--python", interpreter, venv := copy.with_name("venv"))
        call(uv, "pip", "install", "--python", venv, "--no-cache", *copy.glob("wheelhouse/*.whl"))
        call(venv / "bin/python", "-I", "-c", "import markupsafe._speedups")

    call(*NIGHTWHEEL, "run", "--help")
    for_each_python(build_and_import, source)


def cibuildwheel(python: str, source: Path) -> None:
    """It builds, repairs and imports the wheel, and neither verifies nor publishes."""
    boxes, passed = containers(), without_local_paths(user_variables())
    passed["PIP_CERT"] = os.environ.get("PIP_CERT", "")
    arguments = shlex.join(boxes.pool["container-args"])
    engine = f"podman; disable_host_mount: true; create_args: {arguments}"
    settings = {
        "CIBW_BUILD": f"cp{python.replace('.', '')}-manylinux_x86_64",
        "CIBW_MANYLINUX_X86_64_IMAGE": boxes.image,
        "CIBW_CONTAINER_ENGINE": engine,
        "CIBW_ENVIRONMENT_PASS_LINUX": " ".join(passed),
        "CIBW_TEST_COMMAND": 'python -c "import markupsafe._speedups"',
    }
    env = os.environ | boxes.env | passed | settings
    call(sys.executable, "-m", "cibuildwheel", cwd=source, env=env)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, file = Path(name), lookup.newest_sdist(Requirement("markupsafe==3.0.2"))
        lookup.download(file, sdist := folder / file.filename)
        unpack_tar(sdist, folder / "source")
        host, boxed = (recipes_for(folder, sdist, builder) for builder in ("host", "cibuildwheel"))
        night(host, folder / "store")
        confinement(host)
        if "sandbox" in sys.argv:
            return
        source = folder / "source/markupsafe-3.0.2"
        peer = partial(for_each_python, bare, source)
        cold, theirs = in_turns(lambda: night(host), peer, 7)
        ratio("markupsafe, `host`, over `uv build` and `auditwheel repair`", cold, theirs, 1.0)
        ratio("Its floor, over the same", *in_turns(lambda: floor(source), peer, 7))
        if "host" not in sys.argv:
            times = in_turns(lambda: night(boxed), lambda: for_each_python(cibuildwheel, source), 3)
            ratio("markupsafe, builder `cibuildwheel`, over cibuildwheel alone", *times)
        days = count(2)
        quiet = seconds(lambda: night(host, folder / "store", next(days)), REPEAT)
        start = seconds(lambda: call(*NIGHTWHEEL, "run", "--help"), REPEAT)
        detail = f"{quiet:.2f} s against {cold:.1f} s, of which start-up {start:.2f} s"
        share = (quiet - start) / (cold - start)
        figure("A night with nothing changed, of a cold one", share, at_most=0.1, detail=detail)
        figure("Start-up: `--version`", seconds(lambda: call(*NIGHTWHEEL, "--version"), 5), " s")


if __name__ == "__main__":
    main()
