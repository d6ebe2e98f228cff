"""`pytest --quick`: which tests it runs, and the guard that keeps them on this machine."""

import os
import socket
import sys
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from tests.support.cli import COMMAND

#: Globs over test ids, less `tests/`. Together they must stay under two minutes on two cores.
CHOSEN = (
    *("model/*", "config/*", "store/*", "plan/*", "index/*", "verify/*", "triage/*", "report/*"),
    *("check/*", "cli/*", "runs/test_order.py*"),
    *(f"runner/test_{name}.py*" for name in ("stamp", "variables", "modules")),
    *(f"test_{name}.py*" for name in ("interpreters", "process", "terminal", "manual", "quick")),
)
#: Those among them that are slow or need what the guard forbids. The marker `slow` does the same.
LEFT_OUT = (
    "check/*::test_a_private_certificate_*",
    "index/*::test_the_template_lints_*",
    "index/*::test_a_stale_mirror_*",
    "index/test_server.py*",
    "plan/*::test_init_takes_a_package_name",
    "plan/*::test_a_server_that_can_filter_*",
    "plan/*::test_a_git_password_*",
    "plan/*::test_a_git_server_*",
    "test_manual.py::test_repairing_*",
)

_SERVER_FIXTURES = {"minio", "temporal", "browser", "listener"}
_PROGRAMS = {"podman", "docker", "minio", "temporal", "chromedriver", "micromamba"}
_OUR_SERVERS = {"serve", "worker"}
_SOCKET_EVENTS = {"socket.connect", "socket.bind", "socket.sendto"}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="no network, server or container")
    parser.addoption("--not-quick", action="store_true", help="only what --quick leaves out")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: never part of --quick")
    if config.getoption("quick"):
        config.pluginmanager.register(Guard())


def pytest_collection_modifyitems(config, items):
    if (quick := config.getoption("quick")) or config.getoption("not_quick"):
        config.hook.pytest_deselected(items=[item for item in items if is_quick(item) != quick])
        items[:] = [item for item in items if is_quick(item) == quick]


def is_quick(item):
    name = item.nodeid.removeprefix("tests/")
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return (
        any(fnmatchcase(name, pattern) for pattern in CHOSEN)
        and not any(fnmatchcase(name, pattern) for pattern in LEFT_OUT)
        and not item.get_closest_marker("slow")
        and _SERVER_FIXTURES.isdisjoint(item.fixturenames)
        and not (name.startswith(("check/", "runner/")) and "index" in item.fixturenames)
        and parameters.get("store") != "s3"
    )


def forbidden(event, arguments):
    """What an audit event does that a quick test may not, if anything."""
    if event in _SOCKET_EVENTS and arguments[0].family in (socket.AF_INET, socket.AF_INET6):
        # urllib3 binds to this when it is imported, to learn whether there is IPv6.
        return None if arguments[1] == ("::1", 0) else f"uses the address {arguments[1]}"
    if event == "socket.getaddrinfo":
        return f"looks up {arguments[0]}"
    if event == "nightwheel.fork":
        event, arguments = "subprocess.Popen", (None, [*COMMAND, *arguments[0]])
    if event == "subprocess.Popen":
        command = arguments[1]
        words = command.split() if isinstance(command, str) else list(map(os.fsdecode, command))
        ours = words[1:3] == ["-m", "orchestrator"] and "--help" not in words
        if Path(words[0]).stem in _PROGRAMS or (ours and _OUR_SERVERS & set(words[3:4])):
            return f"starts {' '.join(words[:4])}"
    return None


class Guard:
    """Fails a test that opens a connection, or starts a server or a container.

    The programs that a test starts get a proxy that refuses, and installers that stay offline.
    """

    def __init__(self):
        self._breaches, self._watching = [], False
        sys.addaudithook(self._audit)

    def _audit(self, event, arguments):
        if self._watching and (breach := forbidden(event, arguments)):
            self._breaches.append(breach)
            raise PermissionError(f"a quick test {breach}")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self):
        with (
            socket.socket() as refusing,
            pytest.MonkeyPatch.context() as patch,
            tempfile.TemporaryDirectory() as empty,
        ):
            refusing.bind(("127.0.0.1", 0))
            proxy = f"http://127.0.0.1:{refusing.getsockname()[1]}"
            for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
                for spelling in (name, name.upper()):
                    patch.setenv(spelling, "" if name == "no_proxy" else proxy)
            patch.setenv("UV_OFFLINE", "1")
            # What an earlier run downloaded would hide that a test needs an index.
            patch.setenv("UV_CACHE_DIR", empty)
            self._watching = True
            try:
                return (yield)
            finally:
                self._watching = False

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self):
        """The code under test may have caught the guard's error, so the report is changed too."""
        report = yield
        if self._breaches:
            report.outcome = "failed"
            report.longrepr = f"A quick test {self._breaches[0]}; mark it `slow`."
            self._breaches.clear()
        return report
