"""A real dockerd and containerd that share nothing with any that the machine may have."""

import json
import os
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest

from tests.support.cli import wait_until
from tests.support.tools import TOOLS, missing, need

_PROGRAMS = [TOOLS / "docker/usr/bin", TOOLS / "docker/usr/sbin"]
_CONTAINERD = """\
version = 2
root = "{home}/containerd"
state = "{home}/containerd-state"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
grpc.address = "{home}/containerd.sock"
"""


def with_client(path):
    """`path`, on which `docker` is the client that belongs to our dockerd."""
    return os.pathsep.join([*map(str, _PROGRAMS), path])


@contextmanager
def running_dockerd():
    """Yields the variables that send a client to it and nowhere else."""
    if not (TOOLS / "docker").exists():
        missing("docker is not in .tools; .ci/run unpacks it there")
    if os.geteuid() != 0:
        pytest.skip("dockerd needs root")
    need("runc")
    with ExitStack() as stack:
        # pytest's folders are too deep for the name of a socket.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="docker-", dir="/tmp")))
        stack.callback(_unmount_below, home)
        (home / "containerd.toml").write_text(_CONTAINERD.format(home=home))
        (home / "daemon.json").write_text(json.dumps(_settings(home)))
        stack.enter_context(_daemon(home, "containerd", f"--config={home}/containerd.toml"))
        stack.enter_context(_daemon(home, "dockerd", f"--config-file={home}/daemon.json"))
        yield {"DOCKER_HOST": f"unix://{home}/dockerd.sock", "DOCKER_CONFIG": f"{home}/client"}


def _settings(home):
    """Containers use the machine's network, so the daemon need not change it."""
    return {
        "hosts": [f"unix://{home}/dockerd.sock"],
        "containerd": f"{home}/containerd.sock",
        "data-root": f"{home}/data",
        "exec-root": f"{home}/run",
        "pidfile": f"{home}/dockerd.pid",
        "deprecated-key-path": f"{home}/key.json",
        "bridge": "none",
        **dict.fromkeys(("iptables", "ip6tables", "ip-forward", "ip-masq"), False),
    }


@contextmanager
def _daemon(home, program, *arguments):
    """Runs it, from when `<program>.sock` exists in `home`."""
    log, variables = home / f"{program}.log", {"PATH": with_client(os.environ["PATH"])}
    with (
        log.open("wb") as output,
        subprocess.Popen([program, *arguments], env=variables, stdout=output, stderr=output) as it,
    ):
        try:
            wait_until(
                lambda: it.poll() is not None or (home / f"{program}.sock").exists(), program
            )
            assert it.poll() is None, log.read_text()
            yield
        finally:
            it.terminate()


def _unmount_below(home):
    """dockerd leaves the machine's network namespace mounted."""
    points = [mount.mountpoint for mount in psutil.disk_partitions(all=True)]
    for point in sorted((p for p in points if Path(p).is_relative_to(home)), reverse=True):
        subprocess.run(["umount", point], check=True)
