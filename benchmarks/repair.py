"""A wheel with nothing to bundle: our way to staging beside auditwheel's, and the tags of both."""

import json
import os
import sys
import sysconfig
import tempfile
import time
import zipfile
from pathlib import Path

from benchmarks.measure import CACHE, call, figure, ratio, seconds
from benchmarks.verify import published
from orchestrator.model.target import Platform
from orchestrator.runner.builders.retag import retagged, tags_as_it_is
from orchestrator.verify.expectations import Expectations
from orchestrator.verify.wheel import read_wheel
from tests.support.attempts import PYTHON, Runner
from tests.support.wheels import make_wheel

REAL = """
    aiohttp==3.11.18 bcrypt==4.3.0 cffi==1.17.1 contourpy==1.3.2 cryptography==44.0.3
    greenlet==3.2.2 h5py==3.13.0 kiwisolver==1.4.8 lxml==5.4.0 MarkupSafe==3.0.2 msgpack==1.1.0
    numpy==2.2.6 orjson==3.10.18 pillow==11.2.1 psycopg2_binary==2.9.10 pydantic_core==2.33.2
    pyzmq==26.4.0 regex==2024.11.6 shapely==2.1.1 zstandard==0.23.0
"""
MODULE = """
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "large"};
PyMODINIT_FUNC PyInit_large(void) { return PyModule_Create(&module); }
"""
PART = '__asm__(".section .rodata\\n.incbin \\"code\\"\\n.previous"); void part(void) {}'


def auditwheel(wheel: Path, out: Path) -> Path:
    env = os.environ | {"PATH": f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"}
    call(sys.executable, "-m", "auditwheel", "repair", "-w", out, wheel, env=env)
    return next(out.iterdir())


def large_wheel(folder: Path) -> Path:
    """200 MB: one module, and the seven libraries that it loads, each filled with scipy's code."""
    tag = f"{PYTHON.tag}-{PYTHON.tag}-linux_{Platform.host().arch}"
    if (kept := CACHE / f"large-1.0-{tag}.whl").exists():
        return kept
    with zipfile.ZipFile(published("scipy", "1.15.3", "3.11")) as scipy:
        code = b"".join(scipy.read(name) for name in scipy.namelist() if ".so" in name)
    (folder / "code").write_bytes(code)
    (folder / "part.c").write_text(PART)
    (folder / "large.c").write_text(MODULE)
    parts, module = [f"libpart{n}.so" for n in range(7)], "large.so"
    for part in parts:
        call("cc", "-shared", "-fPIC", "part.c", "-o", part, cwd=folder)
    linked = ["-L.", "-Wl,--no-as-needed,-rpath,$ORIGIN", *(f"-l:{part}" for part in parts)]
    include = f"-I{sysconfig.get_path('include')}"
    call("cc", "-shared", "-fPIC", include, "large.c", "-o", module, *linked, cwd=folder)
    files = {name: (folder / name).read_bytes() for name in (module, *parts)}
    return make_wheel(CACHE, "large", tag=tag, files=files)


def to_staging(folder: Path) -> None:
    wheel = large_wheel(folder)
    (source := folder / "source").mkdir()
    runner = Runner(folder, **{"sandbox-read": [str(CACHE)]})
    command = json.dumps(f"cp {wheel} {{out}}")
    # A job that knows a secret also searches the wheel for it.
    os.environ["AWS_SECRET_ACCESS_KEY"] = "a-secret-that-no-wheel-holds"
    assignment = runner.assign(source, f"build.command = {command}", name="large")
    start = time.perf_counter()
    steps = runner.carry_out(assignment).staged.steps
    ours = time.perf_counter() - start - sum(steps[s] for s in ("snapshot", "environment", "build"))
    theirs = seconds(lambda: auditwheel(wheel, folder / "repaired"))
    what = f"From the backend's {wheel.stat().st_size / 1e6:.0f} MB to staging, over auditwheel"
    ratio(what, ours, theirs, 0.3)
    print("   ", steps)


def agreement(folder: Path) -> None:
    """Published wheels, with the tag that a backend gives."""
    same = left = 0
    for name, version in (each.split("==") for each in REAL.split()):
        wheel = read_wheel(published(name, version, "3.11"), Expectations())
        plain = retagged(wheel, [f"linux_{Platform.host().arch}"], folder)
        tags = tags_as_it_is(read_wheel(plain, Expectations()), Platform.host(), ())
        theirs = auditwheel(plain, folder / name).stem.rpartition("-")[2]
        same, left = same + (".".join(tags) == theirs), left + (not tags)
        if ".".join(tags) != theirs:
            print(f"    {name}: {tags or 'left to auditwheel'}; auditwheel gives {theirs}")
    detail = f"{same} the same, {left} left to it"
    other = len(REAL.split()) - same - left
    figure("Real wheels with other tags than auditwheel's", other, "", at_most=0, detail=detail)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        to_staging(Path(name))
        agreement(Path(name))


if __name__ == "__main__":
    main()
