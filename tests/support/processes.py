"""Processes that a test watches or keeps in the background."""

import subprocess
import sys
from contextlib import contextmanager

import psutil

from tests.support.cli import COMMAND, wait_until


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_for_end_of(pid, **options):
    wait_until(lambda: has_ended(pid), f"process {pid} to end", **options)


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
