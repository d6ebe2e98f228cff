"""Fill a folder with links to ccache, named like the compilers on PATH: `masquerade.py FOLDER`.

A further argument names a ccache to use if none is installed.
The job's own Python runs this, so it keeps to Python 3.9 and the standard library.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

COMPILER = re.compile(r"(\w+-\w+-(\w+-)*)?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+)(-[\d.]+)?|nvcc")


def compilers() -> set[str]:
    """The names of the compilers on PATH."""
    folders = [Path(folder) for folder in os.get_exec_path() if os.access(folder, os.R_OK)]
    names = {path.name for folder in folders if folder.is_dir() for path in folder.iterdir()}
    return {name for name in names if COMPILER.fullmatch(name)}


def mirror_toolkit(nvcc: Path, links: Path) -> None:
    """Link the CUDA toolkit's other folders beside the folder of links.

    Projects look for CUDA around the first nvcc on PATH, so its neighbours come along.
    """
    toolkit = nvcc.resolve().parents[1]
    if not (toolkit / "include" / "cuda_runtime.h").exists():
        toolkit = Path("/usr/local/cuda")
    for entry in toolkit.glob("*"):
        if entry.name != "bin":
            (links.parent / entry.name).symlink_to(entry)


def runs(program: str) -> bool:
    """Whether a program that was brought from another machine works on this one."""
    try:
        return subprocess.call([program, "--version"], stdout=subprocess.DEVNULL) == 0
    except OSError as error:
        sys.stdout.write(f"the runner's ccache does not run on this processor: {error}\n")
        return False


def main(links: Path, spares: list[str]) -> None:
    """Make the links, if there is a ccache."""
    installed = shutil.which("ccache")
    ccache = installed or next(filter(runs, spares), None)
    if not ccache:
        sys.stdout.write("ccache is not installed here, so nothing is cached\n")
        return
    names, nvcc = compilers(), shutil.which("nvcc")
    links.mkdir(parents=True)
    for name in names if installed else {*names, "ccache"}:
        (links / name).symlink_to(ccache)
    if nvcc:
        mirror_toolkit(Path(nvcc), links)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
