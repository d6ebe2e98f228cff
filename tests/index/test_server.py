import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import quote

import pytest

from orchestrator.index.fsck.check import fsck
from tests.support import processes
from tests.support.cli import nightwheel
from tests.support.index import add, candidate, version_of
from tests.support.installers import install

HIDDEN = [
    "/state/",
    "/state/catalog/core.json",
    "//state/catalog/core.json",
    "/./state/catalog/core.json",
    "/STATE/catalog/core.json",
    "/%73tate/catalog/core.json",
    "/whl/../state/catalog/core.json",
    "/whl/%2e%2e/state/catalog/core.json",
    "/whl/..%2fstate%2fcatalog%2fcore.json",
    "/whl/%252e%252e/state/catalog/core.json",
    "/whl/..%5cstate%5ccatalog%5ccore.json",
    "/whl/%00",
    "/whl/%ff",
    "/whl/" + "x" * 300,
    "/whl/nightly/cpu/absent/",
    "/files/",
]


@pytest.fixture
def served(store, tmp_path):
    """The address of a running `serve`, and the wheel that it has."""
    wheel = candidate(tmp_path, variant="cu130")
    add(store, wheel)
    with processes.served(store, cwd=tmp_path) as url:
        yield url, wheel


def test_it_serves_installers_and_never_state(store, served, tmp_path):
    url, wheel = served
    assert url.startswith("http://127.0.0.1:")

    def ask(path, method="GET", **headers):
        with closing(HTTPConnection(url.split("/")[2], timeout=60)) as connection:
            connection.request(method, path, headers=headers)
            answer = connection.getresponse()
            return answer.status, answer.headers, answer.read()

    assert {path: ask(path)[0] for path in HIDDEN} == dict.fromkeys(HIDDEN, 404)
    assert fsck(store, public_url=url).problems == []
    assert json.loads(ask("/json/nightly/cpu/")[2])["projects"] == [{"name": "core"}]
    assert ask("/whl/nightly/cpu/core")[1]["Location"] == "core/"
    assert ask("/")[1]["Location"] == "whl/nightly/cpu/"
    assert ask("/whl/nightly/cpu/", "PUT")[0] == 405

    path, data = quote(f"/files/{wheel.sha256}/{wheel.filename}"), wheel.origin.read_bytes()
    _, headers, body = ask(path, "HEAD")
    assert (int(headers["Content-Length"]), body) == (len(data), b"")
    assert ask(path, **{"If-None-Match": headers["ETag"]})[::2] == (304, b"")
    for span, part in {
        "0-9": data[:10],
        "-7": data[-7:],
        "5-": data[5:],
        "5-99999": data[5:],
        "-99999": data,
    }.items():
        assert ask(path, Range=f"bytes={span}")[::2] == (206, part)
    assert ask(path, Range=f"bytes={len(data)}-")[0] == 416
    assert ask(path, Range="bytes=9-1")[::2] == (200, data)

    installer, tree = ("uv", "json") if store.slash_keys else ("pip", "whl")
    installed = install(installer, tmp_path, f"{url}{tree}/nightly/cu130/", "core")
    assert installed.versions() == {"core": f"{version_of(1)}+cu130"}
    if not store.slash_keys:
        port = url.split(":")[2].rstrip("/")
        taken = nightwheel("serve", "--store", store.location, "--port", port, code=3)
        assert "choose another --host or --port" in taken.stderr
