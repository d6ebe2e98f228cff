"""Real cibuildwheel under real podman, without an image registry.

The image is an empty shell into which this machine's /usr and Pythons are mounted. It has this
machine's glibc, so it serves tests and benchmarks, and is no manylinux image.
"""

import io
import json
import os
import platform
import subprocess
import sys
import sysconfig
import tarfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

from orchestrator.model.target import Python
from orchestrator.system.interpreters import find_interpreters
from tests.support.tools import TOOLS, missing, need

_FOLDER = TOOLS / "containers"
_CONFIGURATION = """\
[containers]
netns = "host"
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
"""
_FROM_HOST = (
    *("bin", "sbin", "lib", "lib64", "etc/passwd", "etc/group", "etc/os-release"),
    *("etc/ld.so.cache", "etc/ld.so.conf", "etc/ld.so.conf.d", "etc/alternatives"),
)
_PATH = "/opt/tools:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
IMAGE = "localhost/nightwheel-test:2"


@dataclass(frozen=True)
class Containers:
    """`pool` is a `[pools.<name>]` table, `image` is for `build.image`, `pythons` are in it."""

    image: str
    pool: dict
    pythons: tuple[Python, ...]

    @property
    def env(self):
        """What podman needs, to call it or cibuildwheel directly."""
        return self.pool["env"]

    def site_file(self, name="local"):
        """The text of a site file whose pool builds in the image."""
        return (
            f'[pools.{name}]\ncontainer-engine = "podman"\n'
            f"container-args = {json.dumps(self.pool['container-args'])}\n"
            f"env.CONTAINERS_CONF = {json.dumps(self.env['CONTAINERS_CONF'])}\n"
        )

    def made_from(self, work_dir):
        """The containers, running or not, of attempts whose pool has this `work-dir`."""
        listed = json.loads(_podman("ps", "--all", "--format=json"))
        places = {found["Id"]: (found["Labels"] or {}).get("nightwheel.place") for found in listed}
        return [name for name, place in places.items() if str(place).endswith(f":{work_dir}")]


@cache
def containers():
    """Made once, and kept in .tools and podman's storage. Skips or fails without the tools."""
    need("podman"), need("runc")
    pythons = find_interpreters()
    if Python(9) not in pythons:
        missing("cibuildwheel needs a Python 3.9 in every image, and none is installed")
    _FOLDER.mkdir(parents=True, exist_ok=True)
    with FileLock(_FOLDER / "lock"):
        _write_once(_FOLDER / "containers.conf", _CONFIGURATION)
        _import_image()
        _link_tools()
        prefixes = {_seed(python, program) for python, program in pythons.items()}
    shared = {"/usr", "/etc/ssl", sys.prefix, sys.base_prefix, *prefixes}
    arguments = [
        *("--pull=never", "--network=host"),
        *(f"--volume={folder}:{folder}:ro" for folder in sorted(shared)),
        f"--volume={_FOLDER / 'tools'}:/opt/tools:ro",
        f"--volume={_FOLDER / 'python'}:/opt/python:O",
    ]
    pool = {"container-engine": "podman", "container-args": arguments, "env": _settings()}
    return Containers(IMAGE, pool, tuple(pythons))


def _settings():
    return {"CONTAINERS_CONF": str(_FOLDER / "containers.conf")}


def _podman(*arguments, data=None):
    done = subprocess.run(
        ["podman", *arguments], input=data, env=os.environ | _settings(), capture_output=True
    )
    if done.returncode:
        missing(f"podman {arguments[0]} does not work here: {done.stderr.decode()}")
    return done.stdout.decode()


def _write_once(file, text):
    if not file.exists() or file.read_text() != text:
        file.write_text(text)


def _import_image():
    if _podman("images", "--quiet", f"--filter=reference={IMAGE}").strip():
        return
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        for name in ("usr", "etc", "opt", "root", "tmp"):
            folder = tarfile.TarInfo(name)
            folder.type, folder.mode = tarfile.DIRTYPE, 0o1777 if name == "tmp" else 0o755
            tar.addfile(folder)
        for name in _FROM_HOST:
            if os.path.lexists(f"/{name}"):
                tar.add(f"/{name}", name)
    # As in a manylinux image.
    policy = f"manylinux_{platform.libc_ver()[1].replace('.', '_')}_{platform.machine()}"
    variables = [f"--change=ENV=PATH={_PATH}", f"--change=ENV=AUDITWHEEL_PLAT={policy}"]
    _podman("import", *variables, "-", IMAGE, data=content.getvalue())


def _link_tools():
    scripts = Path(sysconfig.get_path("scripts"))
    (_FOLDER / "tools").mkdir(exist_ok=True)
    for name in ("auditwheel", "patchelf", "uv"):
        link = _FOLDER / "tools" / name
        if not link.exists():
            link.unlink(missing_ok=True)
            link.symlink_to(scripts / name)


def _seed(python, program):
    """An environment with pip and build, as in a manylinux image. Returns its Python's prefix."""
    folder = _FOLDER / "python" / f"{python.interpreter}-{python.tag}"
    if not (folder / "ready").exists() or not (folder / "bin" / "python").exists():
        uv = [find_uv_bin(), "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--relocatable", "-p", program, folder], check=True)
        options = ["--compile-bytecode", "--link-mode=copy", "-p", folder]
        subprocess.run([*uv, "pip", "install", *options, "pip", "build"], check=True)
        (folder / "ready").touch()
    return str((folder / "bin" / "python").resolve().parents[1])
