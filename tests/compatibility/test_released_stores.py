"""Stores that released versions wrote. Their archives never change; see write_store.py."""

import json
from pathlib import Path

import pytest

from orchestrator.model.target import Platform, Python
from orchestrator.system.files import unpack_tar
from orchestrator.system.interpreters import find_interpreters
from tests.support.cli import nightwheel, nightwheel_json
from tests.support.installers import install
from tests.support.tools import missing

ARCHIVES = sorted(Path(__file__).parent.glob("format-*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def site(request, tmp_path):
    unpack_tar(request.param, tmp_path / "site")
    return tmp_path / "site"


def states(report):
    return {
        job["id"].replace("cp311-manylinux_x86_64-", ""): job["state"] for job in report["jobs"]
    }


def test_it_opens_whole(site):
    assert nightwheel_json("fsck", cwd=site)["problems"] == []
    assert {
        "core/cpu": "reused",
        "app/cpu": "published",
        "app/xpu": "failed",
    }.items() <= states(nightwheel_json("status", cwd=site, code=1)).items()
    respun = nightwheel_json("status", "--date", "2026-03-02", cwd=site)["jobs"]
    assert {job["rebuilds"][0]["reason"] for job in respun} == {"a respin"}
    assert "expected ';'" in nightwheel("logs", "app/cp311-*-xpu", cwd=site).stdout
    assert "used in a paper" in nightwheel("hold", cwd=site).stdout


def test_it_is_rebuilt_from_without_the_sources_and_pruned(site):
    if Python(11) not in find_interpreters() or str(Platform.host()) != "manylinux_x86_64":
        missing("its jobs are for Python 3.11 on manylinux_x86_64")

    assert states(nightwheel_json("rebuild", "--failed", cwd=site))["app/xpu"] == "published"
    pruned = nightwheel_json("prune", "--date", "2027-01-01", "--grace", "0", cwd=site)

    assert "app-1.0.1.dev20260302+cpu-1-py3-none-any.whl" in pruned["deleted"]
    assert "app-1.0.1.dev20260301+cpu-py3-none-any.whl" in pruned["kept"]
    assert nightwheel_json("fsck", cwd=site)["problems"] == []
    installed = install("pip", site, (site / "store/whl/complete/xpu").as_uri(), "app")
    assert installed.versions() == {"app": "1.0.1.dev20260303+xpu", "core": "1.0.1.dev20260302+xpu"}
    assert installed.run("import core.respun") == ""


def test_a_document_of_a_newer_format_is_refused_and_left_alone(site):
    plan = site / "store/state/plans/2026-03-03.json"
    newer = json.dumps(json.loads(plan.read_bytes()) | {"format": 99, "novelty": 1})
    plan.write_text(newer)

    assert "upgrade Nightwheel" in nightwheel("rebuild", "--failed", cwd=site, code=3).stderr
    assert plan.read_text() == newer
