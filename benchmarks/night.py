"""A real night of markupsafe on five Pythons against one cibuildwheel call, and a quiet night."""

import json
import os
import shlex
import sys
import tempfile
from itertools import count
from pathlib import Path

from packaging.requirements import Requirement

from benchmarks.measure import NIGHTWHEEL, call, figure, seconds
from orchestrator.availability import lookup
from orchestrator.network.installers import user_variables, without_local_paths
from orchestrator.system.files import unpack_tar
from tests.support.containers import containers
from tests.support.projects import write_files

PYTHONS = ["3.9", "3.10", "3.11", "3.12", "3.13"]
REPEAT = 3
_numbers = count()


def recipes_for(folder: Path, sdist: Path, builder: str) -> Path:
    """The compiler cache is off, as it is for the peer."""
    boxes = containers()
    recipe = f"""
        source.sdist = {json.dumps(str(sdist))}
        matrix.python = {json.dumps(PYTHONS)}
        build = {{ builder = "{builder}", image = "{boxes.image}" }}
        test.import = "markupsafe._speedups"
    """
    site = boxes.site_file() + "compiler-cache = false\n"
    return write_files(folder / builder, {"markupsafe.toml": recipe, "nightwheel.toml": site})


def night(recipes: Path, store: Path | None = None, day: int = 1) -> None:
    store = store or recipes / f"store-{next(_numbers)}"
    call(*NIGHTWHEEL, "run", "--recipes", recipes, "--store", store, "--date", f"2026-03-{day:02}")


def peer(source: Path) -> None:
    """It builds, repairs and imports each wheel, and neither verifies nor publishes."""
    boxes, passed = containers(), without_local_paths(user_variables())
    passed["PIP_CERT"] = os.environ.get("PIP_CERT", "")
    arguments = shlex.join(boxes.pool["container-args"])
    engine = f"podman; disable_host_mount: true; create_args: {arguments}"
    settings = {
        "CIBW_BUILD": " ".join(
            f"cp{python.replace('.', '')}-manylinux_x86_64" for python in PYTHONS
        ),
        "CIBW_MANYLINUX_X86_64_IMAGE": boxes.image,
        "CIBW_CONTAINER_ENGINE": engine,
        "CIBW_ENVIRONMENT_PASS_LINUX": " ".join(passed),
        "CIBW_TEST_COMMAND": 'python -c "import markupsafe._speedups"',
    }
    env = os.environ | boxes.env | passed | settings
    out = source.parent / f"wheels-{next(_numbers)}"
    call(sys.executable, "-m", "cibuildwheel", "--output-dir", out, cwd=source, env=env)
    assert len(list(out.glob("*.whl"))) == len(PYTHONS)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, file = Path(name), lookup.newest_sdist(Requirement("markupsafe==3.0.2"))
        lookup.download(file, sdist := folder / file.filename)
        unpack_tar(sdist, folder / "source")
        host, boxed = (recipes_for(folder, sdist, builder) for builder in ("host", "cibuildwheel"))
        night(host, folder / "store")
        theirs = seconds(lambda: peer(folder / "source/markupsafe-3.0.2"), REPEAT)
        times = {recipes: seconds(lambda r=recipes: night(r), REPEAT) for recipes in (host, boxed)}
        for (recipes, ours), target in zip(times.items(), (1.5, 1), strict=True):
            what = f"markupsafe, five Pythons: `{recipes.name}` faster than one cibuildwheel call"
            figure(
                what, theirs / ours, at_least=target, detail=f"{ours:.1f} s against {theirs:.1f} s"
            )
        days = count(2)
        quiet = seconds(lambda: night(host, folder / "store", next(days)), REPEAT)
        start = seconds(lambda: call(*NIGHTWHEEL, "run", "--help"), REPEAT)
        detail = f"{quiet:.2f} s against {times[host]:.1f} s, of which start-up {start:.2f} s"
        share = (quiet - start) / (times[host] - start)
        figure("A night with nothing changed, of a cold one", share, at_most=0.1, detail=detail)
        figure("Start-up: `--version`", seconds(lambda: call(*NIGHTWHEEL, "--version"), 5), " s")


if __name__ == "__main__":
    main()
