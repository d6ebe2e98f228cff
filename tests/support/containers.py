"""Real cibuildwheel under real podman and docker, without an image registry.

The image is an empty shell into which this machine's /usr and Pythons are mounted. It has this
machine's glibc, so it serves tests and benchmarks, and is no manylinux image.
"""

import io
import json
import os
import platform
import socket
import subprocess
import sys
import sysconfig
import tarfile
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

from orchestrator.model.target import Python
from orchestrator.system.interpreters import find_interpreters
from tests.support.dockerd import running_dockerd, with_client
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
        """What the engine's client needs, to call it or cibuildwheel directly."""
        return self.pool["env"]

    def site_file(self, name="local"):
        """The text of a site file whose pool builds in the image."""
        return (
            f'[pools.{name}]\ncontainer-engine = "{self.pool["container-engine"]}"\n'
            f"container-args = {json.dumps(self.pool['container-args'])}\n"
        ) + "".join(f"env.{key} = {json.dumps(value)}\n" for key, value in self.env.items())

    def call(self, *arguments, data=None):
        """What the engine's client prints."""
        return _call(self.pool["container-engine"], self.env, *arguments, data=data)

    def import_image(self, name, *changes):
        """A further image like `image`. `changes` are instructions of a Dockerfile."""
        pythons = self.pythons if self.pool["container-engine"] == "docker" else ()
        # As in a manylinux image.
        policy = f"manylinux_{platform.libc_ver()[1].replace('.', '_')}_{platform.machine()}"
        changes = (f"ENV PATH={_PATH}", f"ENV AUDITWHEEL_PLAT={policy}", *changes)
        self.call("import", *(f"--change={c}" for c in changes), "-", name, data=_shell(pythons))

    def made_from(self, work_dir):
        """The containers, running or not, of attempts whose pool has this `work-dir`."""
        place = f"nightwheel.place={socket.gethostname()}:{work_dir}"
        return self.call("ps", "--all", "--quiet", f"--filter=label={place}").split()


@cache
def containers():
    """With podman. Made once, and kept in .tools and its storage. Skips or fails without tools."""
    need("podman"), need("runc")
    pythons, arguments = _from_this_machine()
    arguments = [*arguments, f"--volume={_FOLDER / 'python'}:/opt/python:O"]
    settings = {"CONTAINERS_CONF": str(_FOLDER / "containers.conf")}
    pool = {"container-engine": "podman", "container-args": arguments, "env": settings}
    made = Containers(IMAGE, pool, pythons)
    with FileLock(_FOLDER / "lock"):
        _write_once(_FOLDER / "containers.conf", _CONFIGURATION)
        if not made.call("images", "--quiet", f"--filter=reference={IMAGE}").strip():
            made.import_image(IMAGE)
    return made


@contextmanager
def docker_containers():
    """With a dockerd that lasts as long as this does.

    docker cannot mount a folder copy-on-write, so its image holds the Pythons' environments.
    """
    with running_dockerd() as settings:
        pythons, arguments = _from_this_machine()
        pool = {"container-engine": "docker", "container-args": list(arguments), "env": settings}
        made = Containers(IMAGE, pool, pythons)
        made.import_image(IMAGE)
        yield made


@cache
def _from_this_machine():
    """The Pythons that a container has, and the arguments that mount what it needs."""
    pythons = find_interpreters()
    if Python(9) not in pythons:
        missing("cibuildwheel needs a Python 3.9 in every image, and none is installed")
    _FOLDER.mkdir(parents=True, exist_ok=True)
    with FileLock(_FOLDER / "lock"):
        _link_tools()
        prefixes = {seed(_environment(python), program) for python, program in pythons.items()}
    shared = {"/usr", "/etc/ssl", sys.prefix, sys.base_prefix, *prefixes}
    return tuple(pythons), (
        *("--pull=never", "--network=host"),
        *(f"--volume={folder}:{folder}:ro" for folder in sorted(shared)),
        f"--volume={_FOLDER / 'tools'}:/opt/tools:ro",
    )


def _environment(python):
    return _FOLDER / "python" / f"{python.interpreter}-{python.tag}"


def _call(engine, settings, *arguments, data=None):
    variables = os.environ | settings | {"PATH": with_client(os.environ["PATH"])}
    done = subprocess.run([engine, *arguments], input=data, env=variables, capture_output=True)
    if done.returncode and arguments[0] in ("images", "import"):
        missing(f"{engine} {arguments[0]} does not work here: {done.stderr.decode()}")
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def _write_once(file, text):
    if not file.exists() or file.read_text() != text:
        file.write_text(text)


def _shell(pythons):
    """The files of the image, as a tar archive."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        for name in ("usr", "etc", "opt", "root", "tmp"):
            folder = tarfile.TarInfo(name)
            folder.type, folder.mode = tarfile.DIRTYPE, 0o1777 if name == "tmp" else 0o755
            tar.addfile(folder)
        for name in _FROM_HOST:
            if os.path.lexists(f"/{name}"):
                tar.add(f"/{name}", name)
        for folder in map(_environment, pythons):
            tar.add(folder, f"opt/python/{folder.name}")
    return content.getvalue()


def _link_tools():
    scripts = Path(sysconfig.get_path("scripts"))
    (_FOLDER / "tools").mkdir(exist_ok=True)
    for name in ("auditwheel", "patchelf", "uv"):
        link = _FOLDER / "tools" / name
        if not link.exists():
            link.unlink(missing_ok=True)
            link.symlink_to(scripts / name)


def seed(folder, program):
    """An environment with pip and build, as in a manylinux image. Returns its Python's prefix."""
    if not (folder / "ready").exists() or not (folder / "bin" / "python").exists():
        uv = [find_uv_bin(), "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--relocatable", "-p", program, folder], check=True)
        options = ["--compile-bytecode", "--link-mode=copy", "-p", folder]
        subprocess.run([*uv, "pip", "install", *options, "pip", "build"], check=True)
        (folder / "ready").touch()
    return str((folder / "bin" / "python").resolve().parents[1])
