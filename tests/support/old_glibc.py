"""An image laid out like manylinux_2_28, in which every program runs on a real glibc 2.28.

It holds only links into .tools/old-glibc, which is mounted. No program or library of this machine
is in it.
"""

import io
import platform
import tarfile
from functools import cache
from hashlib import sha256

import pytest
from filelock import FileLock

from orchestrator.model.target import Python
from tests.support.containers import Containers, containers, seed
from tests.support.tools import TOOLS, missing

HOME = (TOOLS / "old-glibc").resolve()
PYTHONS = (Python(9), Python(11))
_LINKS = {
    "bin": "usr/bin",
    "usr/bin": HOME / "shell/bin",
    "lib64": HOME / "toolchain/x86_64-conda-linux-gnu/sysroot/lib64",
    "usr/lib64/libgcc_s.so.1": HOME / "toolchain/lib/libgcc_s.so.1",
    **{f"usr/local/bin/{n}": HOME / "repair/bin" / n for n in ("auditwheel", "patchelf", "uv")},
}
_VARIABLES = (
    f"PATH=/usr/local/bin:{HOME}/toolchain/bin:/usr/bin",
    "AUDITWHEEL_PLAT=manylinux_2_28_x86_64",
    "SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt",
)


@cache
def old_glibc():
    """The image, under podman. Skips or fails without the tools."""
    if platform.machine() != "x86_64":
        pytest.skip("the sysroot is for x86_64")
    if not (HOME / "repair").exists():
        missing("there is no glibc 2.28 in .tools; .ci/run installs it")
    mounts = [f"{HOME}:{HOME}:ro", f"{HOME}/environments:/opt/python:O", "/etc/ssl:/etc/ssl:ro"]
    arguments = ["--pull=never", "--network=host", *(f"--volume={mount}" for mount in mounts)]
    files = _files()
    # The links name this checkout, and podman's storage serves all of them.
    image = f"localhost/nightwheel-old-glibc:{sha256(files).hexdigest()[:12]}"
    made = Containers(image, containers().pool | {"container-args": arguments}, PYTHONS)
    with FileLock(HOME / "lock"):
        for python in PYTHONS:
            environment = HOME / "environments" / f"{python.interpreter}-{python.tag}"
            seed(environment, HOME / f"python{python}/bin/python")
        if not made.call("images", "--quiet", f"--filter=reference={image}").strip():
            made.call("import", *(f"--change=ENV {v}" for v in _VARIABLES), "-", image, data=files)
    return made


def _files():
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        for name in ("etc", "root", "tmp", "usr", "usr/lib64", "usr/local", "usr/local/bin"):
            folder = tarfile.TarInfo(name)
            folder.type, folder.mode = tarfile.DIRTYPE, 0o1777 if name == "tmp" else 0o755
            tar.addfile(folder)
        for name, target in _LINKS.items():
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, str(target)
            tar.addfile(link)
    return content.getvalue()
