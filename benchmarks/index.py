"""Adding one wheel to a large index: time beside dumb-pypi, and store requests."""

import hashlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

from uv import find_uv_bin

from benchmarks.measure import CACHE, NIGHTWHEEL, call, figure, ratio, seconds
from orchestrator.index.apply import apply
from orchestrator.index.catalog import File
from orchestrator.model.base import now
from orchestrator.store import layout
from orchestrator.store.base import Store
from orchestrator.store.location import open_store
from tests.support.faults import Watched
from tests.support.index import add, candidate, day, listed, version_of

#: Each night of a project has this many wheels.
_PYTHONS = [f"cp3{minor}" for minor in range(6, 16)]


#: After the project's pages it would make a changelog and a front page, which we do not.
_WITHOUT_CHANGELOG = """
import os
from dumb_pypi.main import main
make = os.makedirs
os.makedirs = lambda path, **more: os._exit(0) if path.endswith("changelog") else make(path, **more)
main()
"""


def entries(project: str, count: int) -> list[File]:
    """Catalog entries without wheels behind them: neither tool reads a file that it has listed."""
    found = []
    for number in range(count):
        night, python = number // len(_PYTHONS) - 2000, _PYTHONS[number % len(_PYTHONS)]
        filename = f"{project}-{version_of(night)}-{python}-{python}-manylinux_2_28_x86_64.whl"
        digest = hashlib.sha256(filename.encode()).hexdigest()
        found.append(
            File(
                filename=filename,
                version=version_of(night),
                sha256=digest,
                size=1 << 20,
                metadata_sha256=digest,
                requires_python=">=3.9",
                uploaded=now(),
                night=day(night),
                used=day(night),
            )
        )
    return found


def filled(folder: Path, projects: int, each: int) -> tuple[Store, list[str]]:
    """A store, and the same files as lines of dumb-pypi's package list."""
    store, lines = open_store(str(folder)), []
    for project in (f"project{number}" for number in range(projects)):
        files = entries(project, each)
        apply(store, lambda draft, files=files: draft.put(files))
        lines += (_line(file.filename, file.sha256) for file in files)
    return store, lines


def _line(filename: str, sha256: str) -> str:
    entry = {"filename": filename, "hash": f"sha256={sha256}", "requires_python": ">=3.9"}
    return json.dumps(entry) + "\n"


def requests_for_one_more(store: Store, folder: Path) -> int:
    made: list[str] = []
    add(Watched(store, lambda _, key: made.append(key)), candidate(folder, "project0", 99))
    return len(made)


def dumb_pypi_seconds(folder: Path, lines: list[str], new: str) -> float:
    home = CACHE / "dumb-pypi"
    if not shutil.which("dumb-pypi", path=home / "bin"):
        call(find_uv_bin(), "venv", "--clear", "--python", sys.executable, home)
        call(find_uv_bin(), "pip", "install", "--python", home, "dumb-pypi==1.15.0")
    (folder / "before").write_text("".join(lines))
    (folder / "after").write_text("".join([*lines, new]))
    lists = [
        "--previous-package-list-json",
        folder / "before",
        "--package-list-json",
        folder / "after",
    ]
    rest = ["--output-dir", folder / "dumb", "--packages-url", "../files"]
    program = [home / "bin" / "python", "-c", _WITHOUT_CHANGELOG, "--no-per-release-json"]
    return seconds(lambda: call(*program, *lists, *rest))


def main(folder: Path) -> None:
    large, lines = filled(folder / "large", 100, 1000)
    wheels = [candidate(folder, "project0", night) for night in range(1, 7)]
    by_command, by_call = iter(wheels[:3]), iter(wheels[3:])
    command = [*NIGHTWHEEL, "publish", "--store", large.location]
    ours = seconds(lambda: call(*command, next(by_command).origin, cwd=folder), repeat=3)
    inner = seconds(lambda: add(large, next(by_call)), repeat=3)
    assert len(listed(large, "project0")) == 1006
    theirs = dumb_pypi_seconds(folder, lines, _line(wheels[0].filename, wheels[0].sha256))
    assert wheels[0].filename in (folder / "dumb/simple/project0/index.html").read_text()
    ratio("One wheel into 100,000, over dumb-pypi without its changelog", ours, theirs)
    files = [e.key for t in ("whl", "json") for e in large.list(f"{t}/nightly/cpu/project0/")]
    pages = [large.get(key).data for key in (*files, layout.catalog("project0"))]
    bare = seconds(lambda: [large.put(f"floor/{n}", page) for n, page in enumerate(pages)], 5)
    ratio("The same less start-up, over only writing its catalog and pages", inner, bare)

    base = requests_for_one_more(filled(folder / "small", 100, 10)[0], folder)
    figure("Store requests at 1,000 files", base, "")
    deep = filled(folder / "deep", 1, 10_000)[0]
    for what, store in (("at 100,000 files", large), ("for a project that holds 10,000", deep)):
        figure(f"Store requests {what}", requests_for_one_more(store, folder), "", at_most=base)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
