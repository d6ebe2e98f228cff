"""Fail unless the toolkit that a build would find is the one asked for: `toolkit.py cuda 13.0`.

The job's own Python runs this, so it keeps to Python 3.9 and the standard library.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

#: Up to here HIP's version is ROCm's. Then they part: ROCm 10.1 has HIP 7.16.
LAST_SHARED_VERSION = (7, 14)


def cuda() -> tuple[str, str] | None:
    """The version and path of the nvcc that a build would find."""
    homes = [os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH")]
    named = [os.environ.get("CUDACXX"), *(str(Path(h, "bin", "nvcc")) for h in homes if h)]
    for name in [name for name in named if name] or ["nvcc", "/usr/local/cuda/bin/nvcc"]:
        if nvcc := shutil.which(name):
            said = subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=False)
            release = re.search(r"release (\d+\.\d+)", said.stdout)
            return (release[1], nvcc) if release else None
    return None


def rocm() -> tuple[str, str] | None:
    """The version and folder of the ROCm that a build would find."""
    named = [os.environ[n] for n in ("ROCM_PATH", "ROCM_HOME", "HIP_PATH") if os.environ.get(n)]
    on_path = [str(Path(hipcc).resolve().parents[1]) for hipcc in [shutil.which("hipcc")] if hipcc]
    for root in named or [*on_path, "/opt/rocm", "/usr"]:
        if release := re.match(r"\d+(\.\d+)+", read(Path(root, ".info", "version"))):
            return release[0], root
        if own := defined(Path(root, "include", "rocm-core", "rocm_version.h"), "ROCM"):
            return ".".join(map(str, own)), root
        # Distributions and the HIP SDK for Windows ship neither, and HIP's third number is a build.
        if hip := defined(Path(root, "include", "hip", "hip_version.h"), "HIP")[:2]:
            version = ".".join(map(str, hip))
            if hip > LAST_SHARED_VERSION:
                sys.exit(
                    f"nightwheel (toolchain): {root} has HIP {version}, which does not tell its "
                    "ROCm version; install rocm-core there, or set build.check-toolkit = false"
                )
            return version, root
    return None


def defined(header: Path, name: str) -> tuple[int, ...]:
    """The major, minor and patch version that a header defines, as far as it does."""
    numbers = dict(re.findall(rf"define\s+{name}_VERSION_(\w+)\s+(\d+)", read(header)))
    return tuple(int(numbers[part]) for part in ("MAJOR", "MINOR", "PATCH") if part in numbers)


def read(file: Path) -> str:
    """A file's text; empty if there is no such file."""
    return file.read_text(errors="replace") if file.is_file() else ""


def main(toolkit: str, wanted: str) -> None:
    """Print the toolkit that was found, or exit with why it is not the one wanted."""
    name, variable = ("CUDA", "CUDA_HOME") if toolkit == "cuda" else ("ROCm", "ROCM_PATH")
    found = cuda() if toolkit == "cuda" else rocm()
    if found and (f"{found[0]}.".startswith(f"{wanted}.") or wanted.startswith(f"{found[0]}.")):
        sys.stdout.write(f"{name} {found[0]} at {found[1]}\n")
        return
    problem = f"{found[1]} is {name} {found[0]}" if found else f"no {name} toolkit was found"
    sys.exit(
        f"nightwheel (toolchain): the variant needs {name} {wanted}, but {problem}; "
        f"point {variable} at the right toolkit, or use an image that has it"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
