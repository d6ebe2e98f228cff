"""Make logs/ again by really breaking the builds in breakages.toml.

    python -m tests.triage.record [NAME...]

It needs Linux, the programs that the breakages call, and the package index for PACKAGES.
The breakages themselves reach nothing but the two loopback ports that this script opens.
"""

import http.server
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import tomllib
from pathlib import Path

from tests.support.tools import TOOLS

HERE = Path(__file__).parent
VENV = TOOLS / "triage"
PACKAGES = (
    "auditwheel build cibuildwheel cython griffe maturin meson meson-python patchelf "
    "pytest pytest-xdist scikit-build-core setuptools uv"
)


class Unavailable(http.server.BaseHTTPRequestHandler):
    """Answers /503/... with 503, and so on. /flaky/... drops one request and then says 404."""

    dropped = False

    def do_GET(self):
        status = self.path.split("/")[1]
        if status == "flaky" and not Unavailable.dropped:
            Unavailable.dropped = True
            return
        self.send_error(int(status) if status.isdigit() else 404)

    def log_message(self, *arguments):
        pass


def install_tools():
    if not VENV.exists():
        subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
        subprocess.run([VENV / "bin/pip", "install", "-qU", "pip", *PACKAGES.split()], check=True)


def record(name, files, command, addresses):
    with tempfile.TemporaryDirectory() as temporary:
        project = Path(temporary, "demo")
        for path, text in files.items():
            (project / path).parent.mkdir(parents=True, exist_ok=True)
            (project / path).write_text(text)
        project.mkdir(exist_ok=True)
        done = subprocess.run(
            ["bash", "-ec", command],
            cwd=project,
            env=environment(temporary) | addresses,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=600,
            check=False,
        )
    assert done.returncode, f"{name} did not fail"
    text = anonymous(done.stdout.decode(errors="replace"), temporary)
    (HERE / "logs" / f"{name}.log").write_bytes(text.encode())


def environment(temporary):
    """No index, proxy or configuration of this machine's."""
    return {
        "PATH": f"{VENV / 'bin'}:{os.environ['PATH']}",
        "VIRTUAL_ENV": str(VENV),
        "HOME": temporary,
        "LANG": "C.UTF-8",
        "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")),
        "CARGO_NET_OFFLINE": "true",
        "MATURIN_NO_INSTALL_RUST": "1",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_NO_INDEX": "1",
        "UV_NO_CONFIG": "1",
        "UV_PYTHON_DOWNLOADS": "never",
    }


def anonymous(text, temporary):
    places = {VENV: "/venv", sys.base_prefix: "/opt/python", temporary: "/build", Path.home(): "~"}
    for place, neutral in places.items():
        text = text.replace(str(place), neutral)
    return re.sub(r"(?<=://)(?!127\.0\.0\.1)[\w.-]+|\b\w+\.io\b", "example.org", text)


def main(names):
    install_tools()
    document = tomllib.loads((HERE / "breakages.toml").read_text())
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Unavailable)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        addresses = {
            "CLOSED": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "SERVER": f"http://127.0.0.1:{server.server_port}",
        }
        for name in names or document["log"]:
            case = document["log"][name]
            files = document["project"].get(case.get("project"), {}) | case.get("files", {})
            record(name, files, case["run"], addresses)
            print(name, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
