"""Processes that a test watches or keeps in the background."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.cli import COMMAND, start, wait_until


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_for_end_of(pid, **options):
    wait_until(lambda: has_ended(pid), f"process {pid} to end", **options)


class Background:
    """A `nightwheel` process. `output` and `log` are what it has printed so far."""

    def __init__(self, process, folder):
        self.process, self._folder = process, folder

    @property
    def output(self):
        return (self._folder / "stdout").read_text(encoding="utf-8")

    @property
    def log(self):
        return (self._folder / "stderr").read_text(encoding="utf-8")

    def wait_for(self, text):
        wait_until(lambda: self.process.poll() is not None or text in self.log, repr(text))
        assert text in self.log, self.log

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def finish(self, code=0):
        """Wait for its end, assert the exit code, and return the output."""
        wait_until(lambda: self.process.poll() is not None, "the process to end", timeout=300)
        assert self.process.returncode == code, f"exit {self.process.returncode}\n{self.log}"
        assert "Traceback (most recent call last)" not in self.log, self.log
        return self.output


@contextmanager
def background(*arguments, **options):
    """On leaving, a process that still runs is made to end its builds, and then killed."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name)
        process = start(arguments, folder, **options)
        try:
            yield Background(process, folder)
        finally:
            _end(process)
            # pytest shows it for a test that failed.
            if "PYTEST_CURRENT_TEST" in os.environ:
                print(f"--- {arguments}\n{Background(process, folder).log}")


def _end(process):
    if hasattr(signal, "SIGCONT"):
        process.send_signal(signal.SIGCONT)
    deadline = time.monotonic() + 3
    while process.poll() is None and time.monotonic() < deadline:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.2)
    process.kill()
    process.wait()


@contextmanager
def served(store, cwd=None):
    """The address of `nightwheel serve`, which must exit as interrupted when it is stopped."""
    command = [*COMMAND, "serve", "--store", store.location, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=cwd) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()
    assert sys.platform == "win32" or server.returncode == 130
