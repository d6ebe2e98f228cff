"""What a machine has to build with. Each function says whether it is there, and in words what."""

import os
import shutil
import sys
import tempfile

from uv import find_uv_bin

from orchestrator.model.site import PoolSettings
from orchestrator.runner.container_engine import ContainerEngine
from orchestrator.runner.workspace import work_root
from orchestrator.system import process
from orchestrator.system.interpreters import find_interpreters

_VSWHERE = r"%ProgramFiles(x86)%\Microsoft Visual Studio\Installer\vswhere.exe"


def uv(pool: PoolSettings) -> tuple[bool, str]:
    """Whether uv runs, and its version."""
    try:
        return _ask([find_uv_bin(), "--version"])
    except FileNotFoundError:
        return False, "the program uv is missing from Nightwheel's environment; install it again"


def interpreters(pool: PoolSettings) -> tuple[bool, str]:
    """Whether the pool has any Python here, and which."""
    if found := find_interpreters(pool.interpreters):
        return True, ", ".join(map(str, found))
    return False, "none was found; install one, or name it in the pool's `interpreters`"


def compiler(pool: PoolSettings) -> tuple[bool, str]:
    """Whether there is a C compiler, and which."""
    if sys.platform == "win32":
        wanted = ["-requires", "Microsoft.VisualStudio.Component.VC.*", "-property", "displayName"]
        good, detail = _ask([os.path.expandvars(_VSWHERE), "-latest", "-products", "*", *wanted])
    else:
        path = pool.env.get("PATH", os.environ.get("PATH", os.defpath))
        good, detail = _ask(f"PATH={process.quote(path)} {pool.env.get('CC', 'cc')} --version")
    return good, detail if good else f"builder 'host' cannot compile C here: {detail}"


def containers(pool: PoolSettings) -> tuple[bool, str]:
    """Whether there is a container engine, and which.

    One is started only if the pool names it; a job that needs one asks for itself.
    """
    if pool.container_engine:
        container_engine = ContainerEngine.find(pool)
        return (
            (False, container_engine)
            if isinstance(container_engine, str)
            else (True, f"{container_engine.name} answers")
        )
    if installed := [name for name in ("docker", "podman") if shutil.which(name)]:
        return True, f"installed: {', '.join(installed)}"
    return sys.platform != "linux", "no docker or podman, so no cibuildwheel builds for Linux"


def work_dir(pool: PoolSettings) -> tuple[bool, str]:
    """Whether the pool's work folder can be written."""
    root = work_root(pool)
    try:
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=root):
            return True, f"{root} can be written"
    except OSError as error:
        return False, f"{root} cannot be written: {error.strerror}"


def _ask(command: process.Command) -> tuple[bool, str]:
    result = process.run(command, timeout=30)
    return result.ok and bool(result.tail), (result.tail.splitlines() or ["no answer"])[0]
