from dataclasses import replace

import pytest
from packaging.requirements import Requirement

from orchestrator.check.lookup import download, list_files, newest_sdist, newest_wheels
from orchestrator.errors import UnreachableError, UsageError
from orchestrator.model.target import Target
from tests.check.local_index import native


def test_the_newest_sdist_is_the_one_that_pip_would_take(index):
    index.sdist("my-lib", "1.0")
    index.sdist("my-lib", "2.0", yanked=True)
    index.sdist("my-lib", "3.0rc1")
    for text, version in (("My_Lib", "1.0"), ("my-lib==2", "2.0"), ("my-lib>2", "3.0rc1")):
        assert newest_sdist(Requirement(text), index.url).filename == f"my-lib-{version}.tar.gz"
    with pytest.raises(UsageError, match="no sdist"):
        newest_sdist(Requirement("my-lib>4"), index.url)
    with pytest.raises(UsageError, match="no project 'absent'"):
        newest_sdist(Requirement("absent"), index.url)
    with pytest.raises(UnreachableError, match=r"127\.0\.0\.1:9"):
        newest_sdist(Requirement("my-lib"))


def test_a_download_uses_the_usual_credentials_and_checks_the_hash(index, tmp_path, monkeypatch):
    index.login = "me:s3cret"
    index.sdist("lib")
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("//", "//me:s3cret@"))
    file = newest_sdist(Requirement("lib"))
    assert file.url == f"{index.root}/files/lib-1.0.tar.gz"
    with pytest.raises(UnreachableError, match="SHA-256"):
        download(replace(file, sha256="0" * 64), tmp_path / "out/lib")
    assert not list((tmp_path / "out").iterdir())
    download(file, tmp_path / "out/lib")
    assert (tmp_path / "out/lib").read_bytes() == index.blobs["/files/lib-1.0.tar.gz"]


def test_the_targets_of_a_variant_share_one_upstream_version(index):
    index.wheel("core", "1.dev1+cpu", native("cp311"), native(), on="cpu")
    index.wheel("core", "1.dev2+cpu", native(platform="manylinux_2_39_x86_64"), on="cpu")
    index.wheel("core", "1.dev2", native(platform="macosx_15_0_arm64"), on="cpu")
    index.wheel("core", "1.dev3+cpu", native(), on="cpu", yanked=True)
    index.wheel("core", "1.dev1+cu130", native(), on="cu130")
    index.wheel("core", "1.dev4+rocm5.2", native(), on="cu130")
    expected = {
        "cp311-linux_x86_64-cpu": "core 1.dev2 has wheels from cp312 on",
        "cp312-linux_x86_64-cpu": "1.dev2+cpu",
        "cp312-macosx_arm64-cpu": "1.dev2",
        "cp312-linux_x86_64-cu130": "1.dev1+cu130",
        "cp312-linux_x86_64-xpu": f"{index.root}/xpu/ has no core",
    }
    targets = list(map(Target.parse, expected))
    found = newest_wheels(Requirement("core"), index.root + "/{variant}", targets)
    assert [str(getattr(found[t], "version", found[t])) for t in targets] == [*expected.values()]


def test_a_folder_is_an_index(tmp_path):
    page = tmp_path / "an index/cpu/core/index.html"
    page.parent.mkdir(parents=True)
    page.write_text(
        '<a href="../core-1%2Bcpu-py3-none-any.whl#sha256=ab" data-requires-python="&gt;=3.9" '
        'data-core-metadata="sha256=cd">x</a><a href="other-1.tar.gz">x</a><a href="../">up</a>'
    )
    [file] = list_files("core", str(tmp_path / "an index/{variant}"))
    assert file.url == (page.parents[1] / "core-1+cpu-py3-none-any.whl").as_uri()
    assert (file.sha256, file.metadata_sha256, file.requires_python) == ("ab", "cd", ">=3.9")
