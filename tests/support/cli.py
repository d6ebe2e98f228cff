"""Run the command as a user does: in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.forks import CAN_FORK, Fork, heed_interrupts

COMMAND = [sys.executable, "-m", "orchestrator"]


def start(arguments, folder, *, cwd=None, env=None, command=None, prepare=None):
    """Start it, printing into the files `stdout` and `stderr` of `folder`. `env` adds variables.

    It is a fork, which calls `prepare` first, unless `command` names a program to start.
    """
    words, variables = list(map(str, arguments)), {**os.environ, **(env or {})}
    with (folder / "stdout").open("wb") as out, (folder / "stderr").open("wb") as err:
        if CAN_FORK and not command:
            return Fork(words, cwd, variables, (out.name, err.name), prepare)
        heed = heed_interrupts if os.name == "posix" else None
        return subprocess.Popen(
            [*(command or COMMAND), *words],
            cwd=cwd,
            env=variables,
            stdout=out,
            stderr=err,
            preexec_fn=heed,
        )


def nightwheel(*arguments, code=0, timeout=500, **options):
    """Run it and assert its exit code, unless `code` is None. The options are those of `start`."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        process = start(arguments, Path(name), **options)
        try:
            process.wait(timeout)
        finally:
            process.kill()
        printed = (Path(name, file).read_text(encoding="utf-8") for file in ("stdout", "stderr"))
        done = subprocess.CompletedProcess(arguments, process.returncode, *printed)
    assert code in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    assert "Traceback (most recent call last)" not in done.stderr, done.stderr
    return done


def patched(code):
    """A `nightwheel` that first runs `code`, to inject a fault."""
    return [sys.executable, "-c", f"{code}\nfrom orchestrator.cli.app import main; main()"]


def nightwheel_json(*arguments, **options):
    return json.loads(nightwheel(*arguments, "--json", **options).stdout)


def wait_until(condition, what, timeout=120):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value
