"""Does `check` give uv's verdict? 30 packages, 6 Pythons and 5 platforms on the usual index.

Each disagreement is put to a test that would confirm its explanation. Names of packages as
arguments replace the list.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from itertools import product

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version
from uv import find_uv_bin

from benchmarks.measure import NIGHTWHEEL, call, figure
from orchestrator.check.lookup import list_files
from orchestrator.network.index_settings import default_index

PACKAGES = (
    *("numpy", "scipy", "pandas", "matplotlib", "scikit-learn", "pillow", "torch", "torchvision"),
    *("onnxruntime", "numba", "pyarrow", "polars", "h5py", "opencv-python", "shapely", "lxml"),
    *("cryptography", "pydantic", "grpcio", "aiohttp", "pyyaml", "psutil", "psycopg2-binary"),
    *("orjson", "uvloop", "tokenizers", "requests", "boto3", "sqlalchemy", "fastapi"),
)

PYTHONS = ("3.9", "3.10", "3.11", "3.12", "3.13", "3.14")
#: Nightwheel's name for each platform, with the system version that uv's name stands for.
PLATFORMS = {
    "manylinux_2_28_x86_64": "x86_64-manylinux_2_28",
    "manylinux_2_28_aarch64": "aarch64-manylinux_2_28",
    "musllinux_1_2_x86_64": "x86_64-unknown-linux-musl",
    "macosx_14_0_arm64": "aarch64-apple-darwin",
    "win_amd64": "x86_64-pc-windows-msvc",
}
CELLS = list(product(PYTHONS, PLATFORMS))

Pins = dict[str, Version]
#: Asks uv about the same cell, with other requirements or flags.
AskUv = Callable[..., Pins | None]


def environment(cache: str) -> dict[str, str]:
    """Both tools get one index, and each a cache below `cache`. Python keeps its bytecode."""
    return os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": f"{cache}/bytecode",
        "UV_DEFAULT_INDEX": default_index(),
        "UV_NO_CONFIG": "1",
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_CACHE_DIR": f"{cache}/uv",
        "NIGHTWHEEL_CACHE_DIR": f"{cache}/nightwheel",
        "MACOSX_DEPLOYMENT_TARGET": "14.0",
    }


def ask_nightwheel(package: str, env: dict[str, str]) -> dict[tuple[str, str], dict]:
    """uv takes `3.9` for 3.9.0, so both are asked about the same late patch release."""
    axes = ["--python", ",".join(f"{python}.99" for python in PYTHONS)]
    axes += ["--platform", ",".join(PLATFORMS)]
    command = [*NIGHTWHEEL, "check", package, *axes, "--index", "default", "--json"]
    answer = json.loads(call(*command, codes=(0, 1, 3), env=env))
    return dict(zip(CELLS, answer["targets"], strict=True))


def uv_command(python: str, platform: str) -> list[str]:
    return [
        *(find_uv_bin(), "pip", "compile", "-", "--only-binary", ":all:", "--no-header"),
        *("--no-annotate", "--python", NIGHTWHEEL[0], "--python-version", f"{python}.99"),
        *("--python-platform", PLATFORMS[platform]),
    ]


def uv_for(cell: tuple[str, str], env: dict[str, str]) -> AskUv:
    def ask(requirements: str, *flags: str) -> Pins | None:
        command = [*uv_command(*cell), *flags]
        done = subprocess.run(command, input=requirements, env=env, capture_output=True, text=True)
        if done.returncode and "No solution found" not in done.stderr:
            sys.exit(f"uv could not answer for {requirements} on {cell}:\n{done.stderr}")
        pins = re.findall(r"^(\S+)==(\S+)", done.stdout, re.MULTILINE)
        return None if done.returncode else {canonicalize_name(n): Version(v) for n, v in pins}

    return ask


def explain_uv_yes(pins: Pins, python: str) -> str | None:
    """Why pip would not install what uv chose."""
    for name, version in pins.items():
        bounds = {f.requires_python for f in list_files(name) if f.version == version}
        if all(bound and not SpecifierSet(bound).contains(f"{python}.99") for bound in bounds):
            return "uv ignores an upper bound in Requires-Python; pip and check do not"
    if any(version.is_prerelease for version in pins.values()):
        return "uv falls back on a pre-release; check names it, and counts it with --pre"
    return None


def explain_uv_no(ours: dict, ask: AskUv) -> str | None:
    """Whether uv accepts the very set that check found."""
    pins = "\n".join(f"{package['name']}=={package['version']}" for package in ours["packages"])
    if ask(pins):
        return "uv accepts check's versions when they are pinned"
    if ask(pins, "--no-deps"):
        return "uv takes dependencies from another platform's wheel; check reads the target's"
    return None


def compare(package: str, env: dict[str, str], tally: Counter[str]) -> None:
    for cell, ours in ask_nightwheel(package, env).items():
        ask = uv_for(cell, env)
        theirs = ask(package)
        if ours["available"] is (theirs is not None):
            tally["agree"] += 1
            tally["yes"] += ours["available"]
            version = theirs and Version(ours["packages"][0]["version"])
            if theirs and version != theirs[package]:
                tally["other version"] += 1
                print(f"  {package} {' '.join(cell)}: check takes {version}, uv {theirs[package]}")
            continue
        why = explain_uv_yes(theirs, cell[0]) if theirs else None
        why = explain_uv_no(ours, ask) if ours["available"] else why
        why = why if ours["available"] is not None else None
        tally["explained" if why else "unexplained"] += 1
        verdicts = f"check {ours['available']} {ours['blockers']}, uv {theirs and theirs[package]}"
        print(f"{package} {' '.join(cell)}: {verdicts}: {why or 'UNEXPLAINED'}", flush=True)


def main() -> None:
    packages = [canonicalize_name(name) for name in sys.argv[1:] or PACKAGES]
    tally: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as cache:
        for package in packages:
            print(package, file=sys.stderr, flush=True)
            compare(package, environment(cache), tally)
    cells = len(packages) * len(CELLS)
    detail = f"{tally['agree']} of {cells}; {tally['yes']} yes, {tally['other version']} of them"
    detail += " with another version of the package"
    figure("Verdicts that are uv's", 100 * tally["agree"] / cells, "%", detail=detail)
    figure("Disagreements explained", tally["explained"], "")
    figure("Disagreements not explained", tally["unexplained"], "", at_most=0)


if __name__ == "__main__":
    main()
