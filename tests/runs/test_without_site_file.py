"""A command that is given only the store leaves alone what the site's settings produced."""

import json

import pytest

from orchestrator.store import layout
from tests.support.nights import Project, commit, job

SITE = """
public-url = "https://wheels.example.org/"
dashboard = {title = "Kernels nightlies", public-logs = true}
alerts = {stale-after = "5d", heartbeat = "$UNSET/secret-of-the-heartbeat"}
retention = {max-age = "9000d"}
"""
FIRST, SECOND = "2024-03-01", "2024-03-02"


@pytest.fixture
def project(tmp_path):
    """Two nights, in which `core` is published and `broken` fails; then the site file is gone."""
    project = Project(tmp_path)
    project.site(SITE)
    source = project.add("core")
    project.add("broken")
    project.fail("broken-cpu")
    project.call("run", "--date", FIRST, code=1)
    commit(source, {"more": "1"})
    project.call("run", "--date", SECOND, code=1)
    (project.recipes / "nightwheel.toml").unlink()
    return project


def call(project, *arguments, **options):
    return project.call(*arguments, "--store", project.store.location, **options)


def text(project, key):
    return project.store.get(key).data.decode()


def logs(project):
    return [entry.key for entry in project.store.list("status/logs/")]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["yank", job("core"), "--date", SECOND, "--reason", "bad"], 0),
        (["hold", "core==1.0.dev20240302", "--reason", "kept"], 0),
        (["prune"], 0),
        (["run", "--date", SECOND], 1),
    ],
    ids=["yank", "hold", "prune", "run"],
)
def test_the_dashboard_and_the_wheels_stay_as_the_site_wants_them(project, arguments, code):
    before, front = logs(project), text(project, "status/index.html")
    assert len(before) == 2

    call(project, *arguments, code=code)

    assert logs(project) == before
    page = text(project, "status/index.html")
    assert (page != front) == (arguments[0] == "yank")
    for part in ("Kernels nightlies", "https://wheels.example.org/", "432000", before[-1]):
        assert part in page
    assert json.loads(text(project, layout.project_status("core")))["kept_days"] == 9000
    assert text(project, "whl/nightly/cpu/core/index.html").count(".whl<") == 2


def test_a_site_file_that_no_longer_has_a_setting_takes_it_back(project):
    (project.recipes / "nightwheel.toml").touch()
    call(project, "run", "--date", SECOND, code=1)
    (project.recipes / "nightwheel.toml").unlink()
    call(project, "run", "--date", SECOND, code=1)

    assert logs(project) == []
    assert "Kernels nightlies" not in text(project, "status/index.html")


def test_the_logs_stay_even_if_the_stores_copy_of_the_settings_is_damaged(project):
    assert "secret-of-the-heartbeat" not in text(project, layout.SETTINGS)
    project.store.put(layout.SETTINGS, b"{")
    call(project, "yank", job("core"), "--date", SECOND, "--reason", "bad")
    assert len(logs(project)) == 2
