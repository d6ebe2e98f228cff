"""Run the command as a user does: in a process of its own."""

import json
import os
import subprocess
import sys
import time

COMMAND = [sys.executable, "-m", "orchestrator"]


def nightwheel(*arguments, code=0, cwd=None, env=None, timeout=500):
    """Run it and assert its exit code, unless `code` is None. `env` adds variables."""
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
        check=False,
    )
    assert code in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    assert "Traceback (most recent call last)" not in done.stderr, done.stderr
    return done


def nightwheel_json(*arguments, **options):
    return json.loads(nightwheel(*arguments, "--json", **options).stdout)


def wait_until(condition, what, timeout=120):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value
