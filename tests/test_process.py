import io
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.system import environment, process
from tests.support.processes import wait_for_end_of

# A grandchild in a session of its own, as a daemon is.
DAEMON = """
import subprocess, sys, time
sleeper = [sys.executable, "-c", "import time; time.sleep(600)"]
print(subprocess.Popen(sleeper, start_new_session=True).pid, flush=True)
time.sleep({})
"""


def python(code):
    return [sys.executable, "-c", code]


@pytest.mark.parametrize(("sleep", "ending"), [(0, "exited"), (600, "cancelled")])
def test_no_descendant_outlives_the_call(sleep, ending):
    cancel = threading.Event()

    result = process.run(
        python(DAEMON.format(sleep)),
        timeout=60,
        cancel=cancel,
        output=lambda _: sleep and cancel.set(),
    )

    assert result.ending == ending
    wait_for_end_of(int(result.tail), timeout=10)


def test_a_time_out_ends_the_process():
    result = process.run(python("import time; time.sleep(600)"), timeout=0.1)

    assert (result.ending, result.ok) == ("timeout", False)


def test_nothing_waits_for_input():
    assert "EOFError" in process.run(python("input()"), timeout=60).tail


def test_a_missing_program_is_a_result():
    result = process.run(["no-such-program"], timeout=60)

    assert (result.code, "command not found" in result.tail) == (127, True)


@given(st.integers(65_500, 65_560))
def test_a_secret_is_masked_wherever_a_long_line_is_cut(before):
    stream = io.BytesIO(b"x" * before + b"open-sesame" + b"y" * 50 + b"\nsecond half\n")

    masked = b"".join(process.Masker(["open-sesame", "first half\nsecond half"]).lines(stream))

    assert masked == b"x" * before + b"***" + b"y" * 50 + b"\n***\n"


def test_the_allow_list_keeps_settings_and_drops_credentials():
    kept = {"PATH": "/bin", "https_proxy": "http://me:pass-word@proxy", "LC_ALL": "C"}
    keys = {"AWS_SECRET_ACCESS_KEY": "aws-key", "TEMPORAL_API_KEY": "api-key", "GH_TOKEN": "gh-key"}

    assert environment.allowed(kept | keys | {"SSH_AUTH_SOCK": "x"}) == kept
    assert environment.credentials(kept | keys) == {"pass-word", *keys.values()}
