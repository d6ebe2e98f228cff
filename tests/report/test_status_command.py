"""`nightwheel status`."""

import re
import shlex
from datetime import timedelta

import pytest

from orchestrator.model.base import now
from orchestrator.model.site import AlertSettings
from orchestrator.report.overview import Overview, read_overview, staleness
from tests.report.nights import (
    CORE,
    LINUX,
    OLD_LINUX,
    WINDOWS,
    day,
    days_ago,
    failed,
    finish,
    good,
    hostile_nights,
    night,
    running,
)
from tests.support.cli import nightwheel, nightwheel_json


@pytest.fixture
def status(folder_store, tmp_path):
    def run(*flags, how=nightwheel, site=None, **options):
        if site:
            (tmp_path / "recipes").mkdir(exist_ok=True)
            (tmp_path / "recipes" / "nightwheel.toml").write_text(site)
        return how("status", "--store", folder_store.location, *flags, cwd=tmp_path, **options)

    return run


def test_the_latest_night_is_a_grid_for_each_variant(folder_store, status):
    cuda = "core/cp313-manylinux_x86_64-cu130"
    finish(folder_store, night(day(1)))
    finish(folder_store, night(day(2), {WINDOWS: failed()}, ids=(*CORE, cuda)))
    lines = status(code=1).stdout.splitlines()
    assert [line.split() for line in lines[1:6]] == [
        ["cpu", "3.12", "3.13"],
        ["manylinux_x86_64", "published", "published"],
        ["win_amd64", "published", "failed"],
        ["cu130", "3.12", "3.13"],
        ["manylinux_x86_64", "-", "published"],
    ]
    (command,) = re.findall(r"nightwheel rebuild .*", "\n".join(lines))
    assert shlex.split(command)[2:] == [
        WINDOWS,
        "--date",
        "2024-03-02",
        "--store",
        folder_store.location,
    ]
    assert lines[-1].startswith("Night 2024-03-02. 1 of 5 required targets broken")
    assert status("--date", "2024-03-01", how=nightwheel_json)["complete"]


def test_json_has_the_fixed_keys_and_each_pools_load(folder_store, status):
    finish(folder_store, night(day(1), {LINUX: running(), WINDOWS: None}))
    site = '[pools.win]\nengine = "external"\nselect = "*-win_*"\n[pools.local]\n'
    document = status(how=nightwheel_json, site=site)
    fixed = ("id", "state", "version", "wheel", "attempts", "reason")
    wheel = "core-1.0.dev20240301-cp312-cp312-manylinux_x86_64.whl"
    assert [[job[key] for key in fixed] for job in document["jobs"][::3]] == [
        [OLD_LINUX, "published", "1.0.dev20240301", wheel, 1, ""],
        [WINDOWS, "pending", "1.0.dev20240301", None, 0, ""],
    ]
    loads = [(pool["name"], pool["running"], pool["waiting"]) for pool in document["pools"]]
    assert loads == [("win", [], [WINDOWS]), ("local", [LINUX], [])]


def test_no_night_is_a_no_and_writes_nothing(folder_store, status, tmp_path):
    assert "no night has run" in status("--max-age", "2d", code=1).stderr
    assert list(tmp_path.iterdir()) == []
    finish(folder_store, night(day(1)))
    assert "the newest are 2024-03-01" in status("--date", "2024-03-05", code=1).stderr


@pytest.mark.parametrize("flags", [("--max-age", "soon"), ("--alert",), ("--json", "--markdown")])
def test_wrong_flags_are_named(status, flags):
    assert flags[0] in status(*flags, code=2).stderr


def test_nobodys_words_steer_the_terminal(folder_store, status):
    for each in hostile_nights():
        finish(folder_store, each)
    shown = status(code=1, env={"PYTHONIOENCODING": "ascii"}).stdout
    assert "[red]x[/]" in shown
    assert "\x1b" not in shown


def test_max_age_asks_about_age_and_not_about_tonight(folder_store, status):
    finish(folder_store, night(days_ago(2)))
    finish(folder_store, night(days_ago(0), {LINUX: failed()}))
    assert "Fresh" in status("--max-age", "3d").stdout
    assert status("--max-age", "23h", how=nightwheel_json, code=1)["stale"] == [LINUX]


@pytest.mark.parametrize(
    ("nights", "silent", "stale"),
    [
        ([(0, {LINUX: good("reused")})], False, []),
        ([(4, {})], True, list(CORE)),
        ([(4, {}), (0, {LINUX: running()})], False, [LINUX]),
        ([(0, {LINUX: failed()})], False, [LINUX]),
        ([(0, {LINUX: running(), WINDOWS: None})], False, []),
        ([(0, {LINUX: running(expires_in=-1)})], False, [LINUX]),
    ],
    ids=["reused", "dead cron", "late", "never good", "first night", "first night lost"],
)
def test_what_is_stale(folder_store, nights, silent, stale):
    for age, fates in nights:
        latest = finish(folder_store, night(days_ago(age), fates))
    found = staleness(read_overview(folder_store, latest), 2 * 86400, now())
    assert (found.silent, [row.id for row in found.rows]) == (silent, stale)


def test_rebuilding_an_old_night_today_makes_nothing_fresh():
    old = night(days_ago(9), later=timedelta(days=9).total_seconds())
    assert staleness(Overview(old), 2 * 86400, now()).silent


def test_another_cron_job_tells_once_that_nights_have_stopped(folder_store, status, listener):
    finish(folder_store, night(days_ago(5)))
    for _ in range(2):
        status("--max-age", "2d", "--alert", site=f'alerts.urls = "{listener.webhook}"', code=1)
    finish(folder_store, night(days_ago(0)), alerts=AlertSettings(urls=[listener.webhook]))
    assert listener.titles == ["stale, no night ran", "nights run again"]
