"""How a runner that has read no recipe, as a worker, downloads an upstream."""

import json

import pytest
from uv import find_uv_bin

from orchestrator.model.job import Upstream
from orchestrator.network import urls
from tests.check.local_index import serving
from tests.support.projects import quick_project

PURE = '[build]\nkind = "pure"\n'


@pytest.fixture
def index(tmp_path, monkeypatch):
    monkeypatch.setattr(urls, "_urls", {})
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("PIP_RETRIES", "1")
    with serving(tmp_path / "wheels") as served:
        yield served


@pytest.fixture
def build(runner, source, index):
    name = index.wheel("big", "3").name
    upstream = Upstream(
        project="big", version="3", filename=name, url=f"{index.root}/files/{name}", index=index.url
    )
    quick_project(source, native=False, script="import big")
    return lambda: runner.run(source, PURE, job={"upstreams": (upstream,)})


@pytest.mark.parametrize("place", ["netrc", "pip", "recipe"])
def test_the_password_comes_from_the_runners_machine(build, index, place, tmp_path, monkeypatch):
    index.login = "me:s3cret"
    url = index.url.replace("://", "://me:s3cret@")
    if place == "netrc":
        (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password s3cret")
    elif place == "pip":
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", url)
    else:
        other = url.replace("s3cret", "other").replace("simple", "on-the-same-server")
        urls.remember_passwords([url, other, "http://me:a/b@[", "a/folder"])

    ran = build()

    assert ran.requires == ["big==3"]
    assert "s3cret" not in ran.log


@pytest.mark.parametrize("status", [401, 403])
def test_without_the_password_the_error_says_where_to_put_it(build, index, status):
    index.faults = [status]
    urls.remember_passwords(["http://me:s3cret@127.0.0.1:9/simple/"])

    outcome = build().outcome

    assert f"HTTP {status}" in outcome.reason
    assert "`machine 127.0.0.1 login USER password PASSWORD`" in outcome.reason
    assert (outcome.diagnosis.kind, outcome.diagnosis.transient) == ("dependency", False)
    assert [headers["Authorization"] for _, headers in index.requests] == [None]


def test_a_busy_server_is_asked_again_and_then_is_a_passing_fault(build, index):
    index.faults = [503] * 3

    diagnosis = build().outcome.diagnosis

    assert (diagnosis.kind, diagnosis.transient, len(index.requests)) == ("network", True, 2)
    assert build().requires == ["big==3"]


def test_a_cancellation_ends_the_pause_that_a_server_asks_for(runner, build, index):
    def busy(path, headers):
        index.requests.append(path)
        runner.cancel.set()
        return 503, {"Retry-After": "60"}, b""

    index.answer = busy

    assert (build().outcome.state, len(index.requests)) == ("cancelled", 1)


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_installers_pass_over_an_index_whose_password_they_lack(runner, source, index, installer):
    index.login, name = "me:s3cret", index.wheel("big", "3").name
    urls.remember_passwords([index.url.replace("://", "://me:s3cret@")])
    upstream = Upstream(
        project="big", version="3", filename=name, url=f"{index.root}/files/{name}", index=index.url
    )
    quick_project(source, native=False, script="import iniconfig")
    program = {"pip": "python -m pip", "uv": f"{find_uv_bin()} pip"}[installer]
    settings = f"{PURE}before = {json.dumps(f'{program} install iniconfig')}"

    assert runner.run(source, settings, job={"upstreams": (upstream,)}).requires == ["big==3"]
    assert "/simple/iniconfig/" in [path for path, _ in index.requests]
