"""Nightwheel in a fork of a process that has imported it already.

Starting the command costs far more than most of what tests ask of it. A fork starts in
milliseconds and is still a process of its own, with its signals, variables and exit code.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

#: Elsewhere there is no fork, or system libraries do not survive one.
CAN_FORK = sys.platform == "linux"

if CAN_FORK:
    _SERVER = multiprocessing.get_context("forkserver")
    _SERVER.set_forkserver_preload(["tests.support.preloaded"])


class Fork:
    """A running command, with as much of Popen's interface as the tests use.

    `files` take its standard output and error. It calls `prepare` first, which must be picklable.
    """

    def __init__(self, arguments, cwd, env, files, prepare):
        sys.audit("nightwheel.fork", arguments)
        self.args = arguments
        facts = (arguments, Path(cwd or "").absolute(), env, files, prepare)
        self._process = _SERVER.Process(target=_be_the_command, args=facts)
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def _be_the_command(arguments, cwd, env, files, prepare):
    from orchestrator.cli.app import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    for number, file in enumerate(files, 1):
        os.dup2(os.open(file, os.O_WRONLY), number)
    sys.argv[:] = ["nightwheel", *arguments]
    heed_interrupts()
    if prepare:
        prepare()
    main()


def heed_interrupts():
    """A shell starts background jobs with Ctrl-C ignored, as nohup does with SIGHUP."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
