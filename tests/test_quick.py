"""The guard of `make quick`, in a pytest of its own."""

import os
import subprocess
import sys

from tests.support.projects import write_files
from tests.support.tools import ROOT

TESTS = """
    import contextlib, socket, subprocess, sys
    import pytest

    def test_plain():
        subprocess.run([sys.executable, "-V"], check=True)

    def test_listens_and_hides_the_error():
        with socket.socket() as server, contextlib.suppress(OSError):
            server.bind(("127.0.0.1", 0))

    def test_starts_an_engine():
        subprocess.run(["podman", "--version"])

    def test_asks_for_a_server(minio):
        pass

    @pytest.mark.slow
    def test_marked():
        pass
"""


def test_a_quick_test_that_needs_a_server_or_a_container_fails(tmp_path):
    write_files(tmp_path, {"pytest.ini": "", "tests/model/test_a.py": TESTS})
    command = [sys.executable, "-m", "pytest", "-p", "tests.support.quick", "--quick"]
    alone = {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    said = subprocess.run(
        command, cwd=tmp_path, env=os.environ | alone, capture_output=True, text=True, check=False
    ).stdout

    assert "2 failed, 1 passed, 2 deselected" in said
    assert "A quick test uses the address ('127.0.0.1', 0)" in said
    assert "A quick test starts podman" in said
