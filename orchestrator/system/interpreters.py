"""Find the Pythons on this machine.

python-discovery would miss conda's, and those of pyenv's that are not selected.
"""

import glob
import hashlib
import json
import os
import re
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from platform import machine
from typing import Any

from platformdirs import user_cache_path

from orchestrator.model.implementations import IMPLEMENTATIONS
from orchestrator.model.target import Python
from orchestrator.system.files import write_privately

_OLDEST = 9
_PROGRAM = re.compile(r"(python|pypy|graalpy)(3(\.(9|\d\d)t?)?)?(\.exe)?", re.IGNORECASE)
_PROBE = """
import json, os, sys, sysconfig
print(json.dumps([
    "d" not in getattr(sys, "abiflags", "") and sys.implementation.name,
    sysconfig.get_platform(),
    sys.version_info[1],
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    os.path.join(sysconfig.get_path("include"), "Python.h"),
    os.path.realpath(sys.executable),
]))
"""


@dataclass(frozen=True)
class _Interpreter:
    """A Python program that has answered the probe."""

    path: Path
    python: Python
    has_headers: bool


def find_interpreters(preferred: Sequence[str] = ()) -> dict[Python, Path]:
    """One interpreter for each CPython, PyPy and GraalPy from 3.9 on, oldest first.

    `preferred` are programs, folders or globs. After them come PATH, uv, pyenv and conda, where
    one that can compile an extension wins over one without headers. If
    `NIGHTWHEEL_INTERPRETERS` is set, what it lists takes the place of that search.
    """
    listed = filter(None, os.environ.get("NIGHTWHEEL_INTERPRETERS", "").split(os.pathsep))
    return dict(_find(tuple(preferred), tuple(listed)))


def activated_python() -> str | None:
    """The Python of the activated virtual environment, unless this program runs from that."""
    folder = Path(os.environ.get("VIRTUAL_ENV") or sys.prefix)
    programs = [] if folder == Path(sys.prefix) else _programs(folder)
    return next((str(found.python) for found in map(_probe, programs) if found), None)


@cache
def _find(preferred: tuple[str, ...], listed: tuple[str, ...]) -> dict[Python, Path]:
    named = _probe_all([path for pattern in (*preferred, *listed) for path in _named(pattern)])
    found: dict[Python, Path] = {}
    for interpreter in named if listed else (*named, *_installed()):
        found.setdefault(interpreter.python, interpreter.path)
    return dict(sorted(found.items()))


@cache
def _installed() -> list[_Interpreter]:
    programs = [_without_links(program) for folder in _folders() for program in _programs(folder)]
    return sorted(_probe_all(programs), key=lambda interpreter: not interpreter.has_headers)


def _without_links(program: Path) -> Path:
    """The program that a link leads to.

    A virtual environment's link is kept: without isolation, a build sees its packages.
    """
    if (program.parent.parent / "pyvenv.cfg").exists():
        return program.with_name(f"python{program.suffix if program.suffix == '.exe' else ''}")
    return program.resolve()


def _named(pattern: str) -> Iterator[Path]:
    for path in _expand(pattern):
        if not path.is_dir():
            yield path
        elif programs := _programs(path):
            yield from programs
        else:
            yield from (program for child in _children(path) for program in _programs(child))


def _expand(pattern: str) -> list[Path]:
    path = Path(pattern).expanduser().absolute()
    if path.exists():
        return [path]
    return _newest_first(glob.glob(str(path)))  # noqa: PTH207 - Path.glob takes no absolute pattern


def _folders() -> Iterator[Path]:
    for folder in filter(Path.is_absolute, map(Path, os.get_exec_path())):
        # A version manager's shims are slow, and answer only for the selected version.
        if folder.name == "shims":
            yield from _children(folder.parent / "versions")
            yield from _children(folder.parent / "installs" / "python")
        # The aliases of Windows open its store.
        elif folder.name != "WindowsApps":
            yield folder
    yield Path(sys.base_prefix)
    for collection in _collections():
        yield from _children(collection)
    with suppress(OSError, ValueError):
        listed = Path("~/.conda/environments.txt").expanduser().read_text(encoding="utf-8")
        yield from (Path(line) for line in listed.splitlines() if Path(line).is_absolute())


def _collections() -> Iterator[Path]:
    """Folders that hold one installation in each sub-folder."""
    home, get = Path("~").expanduser(), os.environ.get
    data = Path(get("XDG_DATA_HOME") or get("APPDATA") or home / ".local" / "share")
    yield Path(get("UV_PYTHON_INSTALL_DIR") or data / "uv" / "python")
    pyenv = Path(get("PYENV_ROOT") or home / ".pyenv")
    yield from (pyenv / "versions", pyenv / "pyenv-win" / "versions")
    yield home / ".conda" / "envs"
    if root := get("MAMBA_ROOT_PREFIX"):
        yield Path(root) / "envs"
    if conda := get("CONDA_EXE"):
        yield Path(conda).parent.parent / "envs"
    if sys.platform == "darwin":
        yield Path("/Library/Frameworks/Python.framework/Versions")
    if local := get("LOCALAPPDATA"):
        yield Path(local) / "Programs" / "Python"


def _children(folder: Path) -> list[Path]:
    try:
        return _newest_first([str(child) for child in folder.iterdir()])
    except OSError:
        return []


def _newest_first(paths: list[str]) -> list[Path]:
    def padded(path: str) -> str:
        return re.sub(r"\d+", lambda number: number[0].zfill(8), path)

    return [Path(path) for path in sorted(paths, key=padded, reverse=True)]


def _programs(prefix: Path) -> list[Path]:
    """The interpreters in a folder of programs, or in an installation."""
    found: list[Path] = []
    for folder in (prefix, prefix / "bin", prefix / "Scripts"):
        with suppress(OSError):
            found += sorted(path for path in folder.glob("*py*") if _is_program(path))
    return found


def _is_program(path: Path) -> bool:
    return bool(_PROGRAM.fullmatch(path.name)) and path.is_file()


def _probe_all(programs: list[Path]) -> list[_Interpreter]:
    with ThreadPoolExecutor(4) as threads:
        return [found for found in threads.map(_probe, dict.fromkeys(programs)) if found]


def _probe(program: Path) -> _Interpreter | None:
    try:
        name, platform, minor, free_threaded, header, _ = _answer_of(program)
    except (OSError, ValueError, TypeError, LookupError):
        return None
    if name not in IMPLEMENTATIONS or minor < _OLDEST or not _is_native(platform):
        return None
    return _Interpreter(program, Python(minor, free_threaded, name), Path(header).exists())


def _answer_of(program: Path) -> Any:
    """A Python program's answer to the probe, cached for as long as its file stays the same.

    The answer of a script that starts another program is not cached.
    """
    file, found = program.resolve(), program.stat()
    identity = ascii((_PROBE, str(program), str(file), found.st_ctime_ns, found.st_size))
    name = hashlib.sha256(identity.encode()).hexdigest()[:32]
    kept = user_cache_path("nightwheel") / "interpreters" / name
    with suppress(OSError, ValueError):
        return json.loads(kept.read_bytes())
    # `check` comes here only for an activated environment, and has no other use for psutil.
    from orchestrator.system import process

    text = process.run([program, "-I", "-S", "-c", _PROBE], timeout=30, capture=True).stdout
    answer = json.loads(text)
    if answer[-1] == str(file):
        with suppress(OSError):
            write_privately(kept, text.encode())
    return answer


def _is_native(platform: str) -> bool:
    """Whether a Python's platform is this process's own.

    A 32-bit or emulated Python would build wheels for another platform.
    """
    its, own = (name.rpartition("-")[2] for name in (platform, sysconfig.get_platform()))
    return its in ("universal2", machine() if own == "universal2" else own)
