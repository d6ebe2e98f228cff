import subprocess
import sys
from pathlib import Path

import pypi_simple
import pytest

from orchestrator.errors import UsageError
from orchestrator.network.fetch import Fetcher
from orchestrator.network.index_settings import IndexSettings, default_index, load_settings


@pytest.fixture
def pip_conf(monkeypatch, tmp_path):
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    return tmp_path / "pip.conf"


def test_without_settings_the_index_is_the_public_one():
    assert IndexSettings().main_index == pypi_simple.PYPI_SIMPLE_ENDPOINT


def test_the_public_index_costs_an_import_once_and_again_if_the_cache_is_damaged(tmp_path):
    code = (
        "import sys; from orchestrator.network.index_settings import IndexSettings;"
        "print(IndexSettings().main_index, 'pypi_simple' in sys.modules)"
    )

    def ask():
        return subprocess.check_output([sys.executable, "-c", code], text=True).split()

    public = pypi_simple.PYPI_SIMPLE_ENDPOINT
    assert (ask(), ask()) == ([public, "True"], [public, "False"])
    for file in filter(Path.is_file, (tmp_path / "cache").rglob("*")):
        file.write_bytes(b"\xff")
    assert ask() == [public, "True"]


def test_variables_come_before_files_and_pip_before_uv(pip_conf, monkeypatch):
    pip_conf.write_text("[install]\nindex_url = http://a/%40\n[global]\nindex-url = http://b/")
    assert default_index() == "http://a/%40"
    monkeypatch.setenv("UV_DEFAULT_INDEX", "name=http://c/")
    assert default_index() == "http://c/"
    monkeypatch.setenv("PIP_INDEX_URL", "http://d/")
    assert default_index() == "http://d/"


def test_uvs_indexes_come_from_the_project_with_their_credentials(tmp_path, monkeypatch):
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("UV_INDEX_OUR_OWN_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_OUR_OWN_PASSWORD", "a/b")
    (tmp_path / "pyproject.toml").write_text(
        "[tool.uv]\nindex = [{name = 'our-own', url = 'http://a/', default = true},"
        "{url = 'http://b/'}, {url = 'http://c/', explicit = true}]"
    )
    settings = load_settings()
    assert (settings.index, settings.extra_indexes[0]) == ("http://me:a%2Fb@a/", "http://b/")
    assert "http://c/" not in settings.extra_indexes


def test_a_broken_pip_file_is_named_but_not_quoted(pip_conf):
    pip_conf.write_text("index-url = http://me:s3cret@a/")
    with pytest.raises(UsageError, match=r"pip\.conf is not a valid pip configuration file$"):
        default_index()


def test_pips_extra_indexes_are_merged_as_pip_does(index, monkeypatch):
    index.wheel("app", "1")
    index.wheel("app", "2", on="extra")
    monkeypatch.setenv("PIP_INDEX_URL", index.url)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{index.root}/extra file:///no/such/folder")
    assert index.one("app", indexes=[]).install.endswith(":all: app==2")


def test_an_anonymous_fetcher_sends_only_a_password_that_it_is_handed(index, tmp_path, monkeypatch):
    index.login, url = "me:s3cret", f"{index.url}core/"
    index.wheel("core", "1")
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password s3cret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with Fetcher(IndexSettings(), cache=False) as fetcher:
        assert fetcher.ask(url).status == 200
    with Fetcher.anonymous() as fetcher:
        assert fetcher.ask(url).status == 401
        assert fetcher.ask(fetcher.admit(url.replace("://", "://me:s3cret@"))).status == 200
