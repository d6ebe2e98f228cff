import hashlib
import json
import random
import shlex
import socket
import ssl
import subprocess
import threading
import time
from collections import Counter
from contextlib import suppress

import pytest

from orchestrator.check.indexes import pages
from orchestrator.check.indexes.metadata import parse_metadata
from orchestrator.errors import UnreachableError, UsageError
from orchestrator.network.fetch import Body
from tests.check.local_index import native, reason, serving, versions
from tests.support.installers import install
from tests.support.tools import need


def test_the_first_index_that_has_a_project_answers_for_it(index):
    index.wheel("app", "1", requires=["dep"], on="first")
    index.wheel("app", "2", requires=["dep"])
    index.wheel("dep")
    both = [f"{index.root}/first", index.url]
    assert versions(index.one("app", indexes=both)) == {"app": "1", "dep": "1.0"}
    assert versions(index.one("app", indexes=both, merge_indexes=True))["app"] == "2"


def test_a_named_index_takes_the_place_of_the_usual_one(index, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", index.url)
    index.wheel("app", "1.dev1", requires=["dep"], on="nightly")
    index.wheel("dep")
    nightly = f"{index.root}/nightly"
    assert "add --index default" in reason(index.one("app", indexes=nightly), "dep")
    assert index.one("app", indexes=[nightly, "default"]).available
    assert "index-url" not in index.one("dep", indexes=[]).install


def test_the_install_command_gets_exactly_those_versions_from_pip(index, tmp_path):
    index.wheel("app", "1.dev1+cpu", requires=["dep"], on="nightly/cpu")
    index.wheel("app", "2")
    index.wheel("dep", "1")
    index.wheel("dep", "1+cu130")
    target = index.one("app", indexes=[f"{index.root}/nightly/{{variant}}", index.url])
    words = shlex.split(target.install)[4:]
    installed = install("pip", tmp_path, index.url, *words)
    assert installed.versions() == versions(target) == {"app": "1.dev1+cpu", "dep": "1"}


def test_the_accelerator_goes_into_the_url_or_comes_from_it(index):
    index.wheel("core", "1+cu130", native(), on="whl/cu130")
    answer = index.ask("core", indexes=index.root + "/whl/{variant}", accelerators="cpu,cu130")
    assert [target.available for target in answer.targets] == [False, True]
    assert index.one("core", indexes=f"{index.root}/whl/cu130").available


def test_a_grid_reads_each_page_and_each_metadata_file_once(index):
    index.wheel("app", requires=["core"])
    index.wheel("core", "1", native("cp311"), native())
    assert index.ask("app", pythons="3.11,3.12", accelerators="cpu,cu130,xpu").available
    assert sorted(Counter(path for path, _ in index.requests).values()) == [1] * 5


@pytest.mark.parametrize("is_right", [True, False])
def test_wheels_share_metadata_only_if_it_has_the_hash_that_both_list(index, is_right):
    old = index.wheel("core", "1", native("cp311"))
    index.wheel("core", "1", native(), requires=[] if is_right else ["missing"])
    digest = hashlib.sha256(index.blobs[f"/files/{old.name}.metadata"] * is_right).hexdigest()
    for file in index.pages["/simple/core/"]:
        file["core-metadata"] = {"sha256": digest}

    answer = index.ask("core", pythons="3.11,3.12")

    assert [target.available for target in answer.targets] == [True, is_right]
    assert (len(index.requests) == 2) == is_right


def test_a_second_run_only_revalidates_pages_and_sees_a_new_wheel(index):
    index.wheel("app")
    index.one("app")
    index.requests.clear()
    index.sent = 0
    assert index.one("app").available
    assert ([path for path, _ in index.requests], index.sent) == (["/simple/app/"], 0)
    index.wheel("app", "2")
    assert versions(index.one("app")) == {"app": "2"}


def test_a_damaged_or_unwritable_cache_costs_only_speed(index, tmp_path, monkeypatch):
    index.wheel("app")
    index.one("app")
    for path in (tmp_path / "cache").rglob("*"):
        if path.is_file():
            path.write_bytes(b"cc=4,\xff")
    assert index.one("app").available
    monkeypatch.setenv("NIGHTWHEEL_CACHE_DIR", str(next((tmp_path / "wheels").iterdir())))
    assert index.one("app").available


@pytest.mark.parametrize(
    ("sidecars", "ranges", "most"),
    [(True, True, 2e3), (False, True, 2e5), (False, "from the start", 2e5), (False, False, 1e7)],
)
def test_a_whole_wheel_is_the_last_resort(index, sidecars, ranges, most):
    index.sidecars, index.ranges = sidecars, ranges
    index.wheel("big", requires=["dep"], files={"data": random.Random(0).randbytes(1_000_000)})
    assert index.one("big").blockers == ["dep"]
    assert index.sent < most


def test_a_buckets_403_means_not_there(index):
    index.missing = 403
    assert index.one("absent").blockers == ["absent"]


@pytest.mark.parametrize("status", [400, 401, 429, 500, 503])
def test_an_index_that_fails_is_never_a_no(index, status):
    index.faults = [status]
    with pytest.raises(UnreachableError, match=f"HTTP {status}"):
        index.one("app")


def test_an_answer_that_only_trickles_is_cut_off(index, monkeypatch):
    def trickle():
        with server.accept()[0] as client, suppress(OSError):
            client.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
            while True:
                client.sendall(b"<br>")
                time.sleep(0.01)

    monkeypatch.setenv("PIP_TIMEOUT", "0.3")
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=trickle, daemon=True).start()
        with pytest.raises(UnreachableError, match=r"more than 3 seconds|timed out"):
            index.one("app", indexes=f"http://127.0.0.1:{server.getsockname()[1]}", cache=False)


def test_a_passing_fault_is_retried(index, monkeypatch):
    monkeypatch.setenv("PIP_RETRIES", "1")
    index.wheel("app")
    index.faults = [503]
    assert index.one("app").available


@pytest.mark.parametrize(
    "body",
    [
        *(b'{"files": 3}', b"{", b"Gone", b'<input type="password">', b"<form>Sign in"),
        pytest.param(b'{"files": ' + b"[" * 20_000, id="nested"),
    ],
)
def test_something_else_than_a_page_is_never_a_no(index, body):
    index.blobs["/simple/app/"] = body
    with pytest.raises(UnreachableError, match="not a page of a package index"):
        index.one("app")


@pytest.mark.parametrize(("content", "words"), [(None, "is not there"), (b"junk", "is damaged")])
def test_a_listed_wheel_that_cannot_be_read_is_never_a_no(index, content, words):
    index.sidecars = False
    key = f"/files/{index.wheel('app').name}"
    index.blobs = {key: content} if content else {}
    with pytest.raises(UnreachableError, match=words):
        index.one("app")


def test_a_folder_that_does_not_exist_is_never_a_no(index, tmp_path):
    with pytest.raises(UnreachableError, match="no folder"):
        index.one("app", indexes=str(tmp_path / "typo"))


def test_credentials_come_from_the_url_or_netrc_and_show_nowhere(index, tmp_path):
    index.login = "me:s3cr@t"
    index.wheel("app")
    answer = index.ask("app", indexes=index.url.replace("//", "//me:s3cr%40t@"))
    assert answer.available
    cache = [p.read_bytes() + bytes(p) for p in (tmp_path / "cache").rglob("*") if p.is_file()]
    assert "s3cr" not in f"{answer} {answer.to_json()} {cache}"
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password s3cr@t\n")
    assert index.one("app", cache=False).available


def test_credentials_go_to_their_own_server_alone(index, tmp_path):
    with serving(tmp_path) as other:
        other.wheel("app")
        index.one("app", indexes=[index.url.replace("//", "//me:s3cret@"), other.url])
    assert [headers["Authorization"] for _, headers in other.requests] == [None, None]


def test_403_to_a_password_is_a_refusal_and_no_answer(index):
    index.missing = 403
    with pytest.raises(UnreachableError, match="credentials"):
        index.one("app", indexes=index.url.replace("//", "//me:wrong@"))


@pytest.mark.parametrize(
    "url",
    [
        "http://me:s3cret@127.0.0.1:9/simple",
        "http://s3cret@127.0.0.1:9/simple",
        "http://me:x/s3cret@127.0.0.1:9/simple",
        "http://me:s3cret#x@127.0.0.1:9/simple",
        "ftp://me:s3cret@127.0.0.1:9/simple",
        "me:s3cret@127.0.0.1:9/simple",
    ],
)
def test_no_error_shows_a_password(index, url):
    with pytest.raises((UnreachableError, UsageError)) as raised:
        index.one("app", indexes=url)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize("variable", ["PIP_PROXY", "http_proxy"])
def test_a_proxy_is_used(index, monkeypatch, variable):
    index.wheel("app")
    monkeypatch.setenv(variable, index.root)
    assert index.one("app", indexes="http://127.0.0.1:9/simple").available


@pytest.mark.parametrize("variable", ["PIP_CERT", "REQUESTS_CA_BUNDLE", "PIP_TRUSTED_HOST"])
def test_a_private_certificate_is_refused_until_it_is_trusted(tmp_path, monkeypatch, variable):
    command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
    command += "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run([need("openssl"), *command.split()], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert.pem", "key.pem")
    with serving(tmp_path, tls) as index:
        index.wheel("app")
        with pytest.raises(UnreachableError, match="certificate"):
            index.one("app")
        monkeypatch.setenv(variable, "127.0.0.1" if "HOST" in variable else "cert.pem")
        assert index.one("app").available


@pytest.mark.parametrize("indent", [None, 2])
def test_each_version_of_a_page_gets_its_own_files_however_they_are_ordered(indent):
    names = ["a-1.0-py3-none-any.whl", "a-2.tar.gz", "b-1.tar.gz", "a-1.0.0.zip", "a-1.0.tar.gz"]
    files = [{"url": name, "filename": name, "yanked": "é,\n]", "size": "12"} for name in names]
    page = Body(json.dumps({"files": files}, indent=indent, ensure_ascii=False).encode(), "/")

    one, two = pages.releases_on(pages.reducer_for("a").of(page), "a", is_nightly=False)

    assert {file.filename for file in one.files} == {names[0], *names[3:]}
    assert [(f.filename, f.yanked, f.size) for f in two.files] == [("a-2.tar.gz", "é,\n]", None)]


def test_the_first_of_a_repeated_metadata_field_counts():
    found = parse_metadata(b"Name: a\nRequires-Python: >=3.12\nName: b\nRequires-Python: >=3.9\n")

    assert (found.name, found.requires_python) == ("a", ">=3.12")


def test_metadata_is_read_as_headers_that_fold_and_end():
    text = b"License: x\r\n Requires-Dist: no\nREQUIRES-DIST: b\n\t>=1\nprose\nRequires-Dist: c"

    assert parse_metadata(text).requires == ["b >=1"]
