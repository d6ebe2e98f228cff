"""Copy a program of this machine so that it runs in any Linux image, whatever its C library."""

import re
import shutil
import sys
from pathlib import Path, PurePath

from orchestrator.runner import repair
from orchestrator.runner.workbench import Workbench
from orchestrator.system import environment, process

#: A line of `ldd`. Only the loader has no name before its path.
_LIBRARY = re.compile(r"^\s*(?:(\S+) => )?(/.+) \(0x", re.MULTILINE)
_LOADER = re.compile(r"ld(64)?[-.]")


def copy_program(bench: Workbench, name: str, folder: Path, seen_as: PurePath) -> None:
    """Copy the program on PATH into a folder that a container sees as `seen_as`.

    A static program goes alone. Any other takes its loader and libraries along, and is made to
    use only those. Raises OSError with the reason if that cannot be done.
    """
    if sys.platform != "linux":
        raise OSError("this machine's programs do not run in a Linux container")
    if not (program := shutil.which(name)):
        raise OSError("it is not installed on this machine")
    folder.mkdir(parents=True, exist_ok=True)
    env = repair.with_tools(bench, environment.allowed())
    listed = process.run(["ldd", str(Path(program).resolve())], timeout=60, env=env, capture=True)
    libraries = {Path(n or path).name: path for n, path in _LIBRARY.findall(listed.stdout)}
    for library, path in libraries.items():
        shutil.copy(path, folder / library)
    copy = str(shutil.copy(program, folder / f"{name}.new"))
    if loader := next(filter(_LOADER.match, libraries), None):
        # patchelf can damage a program if it makes both changes at once.
        for change in (
            ["--force-rpath", "--set-rpath", str(seen_as)],
            ["--set-interpreter", str(seen_as / loader)],
        ):
            done = process.run(["patchelf", *change, copy], timeout=60, env=env, capture=True)
            if not done.ok:
                raise OSError(f"patchelf cannot adapt {program}: {done.tail}")
    Path(copy).rename(folder / name)
