"""The CPU time of `check` on a 3 x 3 grid for a large application, beside uv asked for each cell.

Both read a copy of the usual index on loopback, which sends the public index's cache headers. The
copy is made on the first run and kept, so that later runs measure the same pages. Like the
public index it gives the hashes of metadata; `python -m benchmarks.check mirror` leaves them out.
"""

import hashlib
import json
import os
import statistics
import sys
import tempfile
import threading
from collections import defaultdict
from functools import cache, partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from pathlib import Path
from urllib.parse import urljoin, urlsplit

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from benchmarks.measure import CACHE, NIGHTWHEEL, call, cpu_seconds, figure
from orchestrator.check.indexes import pages
from orchestrator.check.indexes.metadata import wheel_metadata
from orchestrator.network.fetch import Fetcher
from orchestrator.network.index_settings import load_settings

APPLICATION = [
    "django",
    "djangorestframework",
    "celery[redis]",
    "sqlalchemy",
    "alembic",
    "psycopg[binary]",
    "fastapi",
    "uvicorn",
    "httpx",
    "aiohttp",
    "boto3",
    "google-cloud-storage",
    "sentry-sdk",
    "opentelemetry-sdk",
    "pandas",
    "scipy",
    "scikit-learn",
    "matplotlib",
    "pillow",
    "pyarrow",
    "polars",
    "lxml",
    "openpyxl",
    "jupyterlab",
    "pytest",
    "pytest-cov",
    "mypy",
    "ruff",
    "sphinx",
    "structlog",
    "rich",
    "typer",
    "pydantic-settings",
    "orjson",
]
PYTHONS = ("3.12", "3.13", "3.14")
PLATFORMS = {
    "manylinux_2_28_x86_64": "x86_64-manylinux_2_28",
    "macosx_14_0_arm64": "aarch64-apple-darwin",
    "win_amd64": "x86_64-pc-windows-msvc",
}
RUNS = 5


class Copy(BaseHTTPRequestHandler):
    """Serves pages and metadata from the copy, and adds to it what it lacks."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    gives_hashes = False

    def do_GET(self) -> None:
        body, etag = copied(self.path, self.headers["Host"])
        is_page, is_same = self.path.endswith("/"), self.headers["If-None-Match"] == etag
        self.send_response(404 if not body else 304 if is_same else 200)
        self.send_header("ETag", etag)
        self.send_header(
            "Cache-Control", "max-age=600" if is_page else "max-age=31536000, immutable"
        )
        self.send_header("Content-Type", pages.ACCEPT.split(",")[0] if is_page else "text/plain")
        self.send_header("Content-Length", "0" if is_same else str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if is_same else body)

    def log_message(self, *_: object) -> None:
        pass


@cache
def upstream() -> tuple[Fetcher, str]:
    settings = load_settings()
    fetcher = Fetcher(settings, cache=False)
    return fetcher, fetcher.admit(settings.main_index).rstrip("/") + "/"


def kept_at(path: str) -> Path:
    return CACHE / "check" / hashlib.sha256(path.encode()).hexdigest()


@cache
def copied(path: str, host: str) -> tuple[bytes, str]:
    kept, is_page = kept_at(path), path.startswith("/simple/")
    if not kept.exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_bytes(page(path) if is_page else metadata(path))
    if (body := kept.read_bytes()) and is_page:
        document = json.loads(body)
        for file in document["files"]:
            if file["core-metadata"] and Copy.gives_hashes:
                # Metadata that is not in the copy is never asked for, so any hash will do.
                known = kept_at(file["url"] + ".metadata")
                content = known.read_bytes() if known.exists() else known.name.encode()
                file["core-metadata"] = {"sha256": hashlib.sha256(content).hexdigest()}
            file["url"] = f"http://{host}{file['url']}"
        body = json.dumps(document).encode()
    return body, f'"{hashlib.sha256(body).hexdigest()}"'


def page(path: str) -> bytes:
    fetcher, index = upstream()
    body = fetcher.get(index + path.removeprefix("/simple/"), accept=pages.ACCEPT)
    if body is None:
        return b""
    document = json.loads(body.data)
    for file in document["files"]:
        parts = urlsplit(urljoin(body.url, file["url"]))
        file["url"] = f"/{parts.scheme}/{parts.netloc}{parts.path}"
        file["core-metadata"] = file["filename"].endswith(".whl")
    return json.dumps(document).encode()


def metadata(path: str) -> bytes:
    url, fetcher = path[1:].replace("/", "://", 1), upstream()[0]
    if not url.endswith(".whl.metadata"):
        return b""
    if body := fetcher.get(url):
        return body.data
    entry = pages.entry_for(url.removesuffix(".metadata"))
    [file] = pages.files_of([entry], canonicalize_name(entry["filename"].partition("-")[0]))
    return wheel_metadata(file, fetcher)


def with_check(index: str, env: dict[str, str]) -> list[int]:
    axes = ["--python", ",".join(PYTHONS), "--platform", ",".join(PLATFORMS)]
    answer = call(*NIGHTWHEEL, "check", *APPLICATION, *axes, "--index", index, "--json", env=env)
    return [len(target["packages"]) for target in json.loads(answer)["targets"]]


def with_uv(index: str, env: dict[str, str]) -> list[int]:
    command = [find_uv_bin(), "pip", "compile", "-", "--only-binary", ":all:", "--no-header"]
    command += ["--no-annotate", "--python", NIGHTWHEEL[0], "--default-index", index]
    cells = (
        ["--python-version", f"{python}.99", "--python-platform", platform]
        for python, platform in product(PYTHONS, PLATFORMS.values())
    )
    return [call(*command, *c, input="\n".join(APPLICATION), env=env).count("==") for c in cells]


def environment(folder: Path) -> dict[str, str]:
    """Blind to this machine's settings, with both caches below `folder`."""
    return {k: v for k, v in os.environ.items() if not k.startswith(("PIP_", "UV_"))} | {
        "PYTHONDONTWRITEBYTECODE": "",
        "PIP_CONFIG_FILE": os.devnull,
        "UV_NO_CONFIG": "1",
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_HTTP_TIMEOUT": "120",
        "UV_CACHE_DIR": str(folder / "uv"),
        "NIGHTWHEEL_CACHE_DIR": str(folder / "nightwheel"),
        "MACOSX_DEPLOYMENT_TARGET": "14.0",
    }


def main() -> None:
    ThreadingHTTPServer.request_queue_size = 128
    times = defaultdict(list)
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Copy) as server,
        tempfile.TemporaryDirectory() as tmp,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        index, first = f"http://127.0.0.1:{server.server_port}/simple/", environment(Path(tmp))
        # This also makes the copy, and Python's byte code, which pip compiles when it installs.
        print("Packages by cell:", with_check(index, first), "and for uv", with_uv(index, first))
        Copy.gives_hashes = "mirror" not in sys.argv
        copied.cache_clear()
        for run, state, tool in product(range(RUNS), ("empty", "filled"), (with_check, with_uv)):
            work = partial(tool, index, environment(Path(tmp, str(run))))
            times[state, tool].append(cpu_seconds(work))
    for state in ("empty", "filled"):
        ours, theirs = (statistics.median(times[state, tool]) for tool in (with_check, with_uv))
        what = f"CPU time of a 3 x 3 grid against uv's nine calls, {state} caches"
        figure(what, ours / theirs, at_most=1.3, detail=f"check {ours:.2f} s, uv {theirs:.2f} s")


if __name__ == "__main__":
    main()
