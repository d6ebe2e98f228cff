"""Compilers for a target, as small programs in the attempt's folder."""

import json
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from orchestrator.runner.cross.pythons import TargetPython
from orchestrator.runner.cross.systems import System
from orchestrator.runner.place import ThisMachine
from orchestrator.runner.workbench import StopError
from orchestrator.runner.workspace import cache_root

_FRONT = Path(__file__).with_name("scripts") / "cc.py"
_COMPILER_VARIABLE = "NIGHTWHEEL_WINDOWS_COMPILER"
_MINGW = "x86_64-w64-mingw32-"
_NO_CPP = (
    f"the project has C++, and {_MINGW}g++ is not installed; install it (on Debian "
    f'g++-mingw-w64-x86-64), or set {_COMPILER_VARIABLE} = "zig" in build.env'
)


@dataclass(frozen=True, kw_only=True)
class Toolchain:
    """The compilers and Python headers for one cross build.

    `folder` holds cc, c++, ar and ranlib. `library` is what a Windows module links to.
    """

    system: System
    folder: Path
    include: Path
    library: Path | None
    versions: Mapping[str, str]


def find_zig() -> Path | None:
    """The zig program of the `ziglang` package; None if that is not installed."""
    spec = find_spec("ziglang")
    return Path(spec.origin).with_name("zig") if spec and spec.origin else None


def set_up(place: ThisMachine, system: System, python: TargetPython) -> Toolchain:
    """Write the compilers for a target into the attempt's folder."""
    bench, zig = place.bench, str(find_zig())
    folder, library = bench.workspace.folder("cross"), _import_library(place, system, python)
    with_mingw = _prefers_mingw(place, system)
    plan = _mingw(place) if with_mingw else _zig(place, system, zig)
    plan["compile"] += _definitions(system)
    plan["library"] += [str(library)] if library else []
    plan_file = folder / "plan.json"
    plan_file.write_text(json.dumps({**plan, "include": str(python.include), "lack": _NO_CPP}))
    front = [str(place.python), "-I", "-S", str(_FRONT), str(plan_file)]
    write_program(folder / "cc", [*front, "c"])
    write_program(folder / "c++", [*front, "c++"])
    for tool in ("ar", "ranlib"):
        write_program(folder / tool, [_MINGW + tool] if with_mingw else [zig, tool])
    versions = {} if with_mingw else {"ziglang": metadata.version("ziglang")}
    compiler = plan["c"][0] if with_mingw else f"zig {versions['ziglang']} for {system.triple}"
    bench.journal.say(f"compiling with {compiler}, and the headers in {python.include}")
    return Toolchain(
        system=system, folder=folder, include=python.include, library=library, versions=versions
    )


def write_program(file: Path, command: Sequence[str], more: str = "") -> None:
    """Write a script that becomes `command`. `more` is shell text before its arguments."""
    file.unlink(missing_ok=True)
    file.write_text(f'#!/bin/sh\nexec {shlex.join(command)} {more} "$@"\n', encoding="utf-8")
    file.chmod(0o755)


def _prefers_mingw(place: ThisMachine, system: System) -> bool:
    """Whether to compile for Windows with MinGW and not with Zig.

    Zig compiles the whole Windows runtime for its first link, which takes minutes.
    """
    if not system.windows:
        return False
    wanted, installed = (
        place.environment().get(_COMPILER_VARIABLE, ""),
        _mingw_program(place, "gcc"),
    )
    if wanted not in ("", "zig", "mingw"):
        raise StopError(f"{_COMPILER_VARIABLE} is '{wanted}'; choose 'zig' or 'mingw'", "toolchain")
    if wanted == "mingw" and not installed:
        raise StopError(
            f"{_COMPILER_VARIABLE} asks for {_MINGW}gcc, which is not installed", "toolchain"
        )
    return wanted != "zig" and bool(installed)


def _mingw_program(place: ThisMachine, name: str) -> list[str]:
    found = shutil.which(_MINGW + name, path=place.environment()["PATH"])
    return [found] if found else []


def _mingw(place: ThisMachine) -> dict[str, list[str]]:
    return {
        "c": _mingw_program(place, "gcc"),
        "c++": _mingw_program(place, "g++"),
        "compile": [],
        # Users have no libgcc, libstdc++ or winpthread.
        "link": ["-static"],
        "library": [],
        "env": [],
    }


def _zig(place: ThisMachine, system: System, zig: str) -> dict[str, list[str]]:
    bench = place.bench
    return {
        "c": [zig, "cc"],
        "c++": [zig, "c++"],
        # Without -O zig adds traps for undefined behaviour, and builds a second, debug, runtime.
        "compile": ["-target", system.triple, "-fno-sanitize=undefined"],
        "link": ["-O2", *["-Wl,-headerpad_max_install_names"] * system.macos],
        "library": ["-undefined", "dynamic_lookup"] * system.macos,
        "env": [
            f"ZIG_GLOBAL_CACHE_DIR={cache_root(bench.pool) / 'zig'}",
            # This one holds the project's own objects, and is never trimmed.
            f"ZIG_LOCAL_CACHE_DIR={bench.workspace.root / 'zig'}",
            "CCACHE_COMPILERTYPE=clang",
        ],
    }


def _definitions(system: System) -> list[str]:
    """The compiler's `-D` flags for the target.

    Windows has one pyconfig.h for all builds, and it recognises only Microsoft's compiler.
    """
    if not system.windows:
        return []
    return ["-DMS_WIN64", *["-DPy_GIL_DISABLED=1"] * system.python.free_threaded]


def _import_library(place: ThisMachine, system: System, python: TargetPython) -> Path | None:
    if not system.windows:
        return None
    abi3 = place.bench.settings.build.kind == "abi3"
    name = "python3" if abi3 else system.python.tag.replace("cp", "python")
    library = python.prefix / "libs" / f"{name}.lib"
    if not library.is_file():
        raise StopError(f"{library} is missing, and a module must link to it", "toolchain")
    return library
