"""Whose doing a failure is, and which failures are one."""

import shlex
from pathlib import Path

import pytest

from orchestrator.model.base import now
from orchestrator.model.finding import Finding
from orchestrator.model.job import Upstream
from orchestrator.model.record import Rebuild
from orchestrator.model.selector import select
from orchestrator.model.settings import BuildSettings, Settings
from orchestrator.report.history import HistoryStore
from orchestrator.report.markdown import markdown
from orchestrator.report.overview import Overview, read_overview
from orchestrator.report.settings import ReportSettings
from orchestrator.report.suggestions import quoted
from orchestrator.report.summary import night_json, overview_json
from orchestrator.store import layout
from tests.compatibility.stored import edit
from tests.report.nights import (
    CORE,
    LINUX,
    OLD_LINUX,
    OLD_WINDOWS,
    WINDOWS,
    day,
    failed,
    good,
    night,
    pytorch_targets,
    rejected,
    unbuilt,
)

PLUGIN = "plugin/cp313-manylinux_x86_64-cpu"
APP = "app/cp313-manylinux_x86_64-cpu"
CHAIN = {
    "ids": (*CORE, PLUGIN, APP),
    "jobs": {PLUGIN: {"needs": [LINUX]}, APP: {"needs": [PLUGIN]}},
}


@pytest.fixture
def report(folder_store):
    def last_of(*nights):
        for each in nights:
            HistoryStore(folder_store).record(each)
        return overview_json(read_overview(folder_store, nights[-1]))

    return last_of


def job(document, job_id):
    return next(each for each in document["jobs"] if each["id"] == job_id)


def test_the_summary_shows_a_recipe_that_has_only_its_sdist_left():
    run = night(day(1), ids=(LINUX, PLUGIN), jobs={PLUGIN: {"is_sdist": True}})
    assert markdown(Overview(run), ReportSettings()).endswith("### `plugin` 1.0.dev20240301\n")


def test_failures_with_one_signature_are_one_group():
    fates = {WINDOWS: failed(), OLD_WINDOWS: failed(), LINUX: failed("undefined symbol", "link")}
    windows, linux = night_json(night(day(1), fates))["groups"]
    assert windows["headline"] == "core: 2 jobs, one cause, all on Windows"
    assert windows["jobs"] == [OLD_WINDOWS, WINDOWS]
    assert (linux["headline"], linux["kind"]) == (LINUX, "link")


@pytest.mark.parametrize(
    ("selector", "common"),
    [
        ("*-win_amd64-cu*", ", all on Windows with CUDA"),
        ("*-macosx_*", ", all on macOS"),
        ("*-rocm7.2", ", all on rocm7.2"),
        ("*-manylinux_aarch64-*", ", all on manylinux_aarch64"),
        ("cp31?t-*", ", all on free-threaded Python"),
        ("cp315t-*-rocm*", ", all on ROCm with Python 3.15t"),
        ("cp31[45]*", ", all on Python 3.14 or newer"),
        ("cp31[01]-macosx_*", ", all on macOS with Python 3.11 or older"),
        ("{cp310-macosx_arm64-cpu,cp315-win_amd64-xpu}", ""),
        ("*", ""),
    ],
)
def test_a_group_says_what_sets_it_apart_and_its_command_rebuilds_just_it(selector, common):
    ids = [f"{name}/{target}" for name in ("torch", "other") for target in pytorch_targets()]
    broken = select([f"torch/{selector}"], ids)
    (group,) = night_json(night(day(1), dict.fromkeys(broken, failed()), ids=ids))["groups"]
    assert group["headline"] == f"torch: {len(broken)} jobs, one cause{common}"
    words = shlex.split(group["commands"][0]["line"])
    assert words[:2] + words[-2:] == ["nightwheel", "rebuild", "--date", "2024-03-01"]
    assert select(words[2:-2], ids) == broken
    assert len(group["commands"][0]["line"]) < 100


@pytest.mark.parametrize("word", ["a b", "$(touch x)", "it's", 'say "x"', "`x`", "a\\", "*{a,b}"])
def test_a_word_of_a_command_stays_one_word(word):
    assert shlex.split(quoted(word)) == [word]
    assert "$" not in word or quoted(word).startswith("'")


def test_a_new_failure_lists_the_commits_since_the_last_good_night(report):
    (group,) = report(
        night(day(1), commits=["Fine"]),
        night(day(2), {LINUX: None}, source="b", commits=["Second", "First"]),
        night(day(3), {LINUX: failed()}, source="c", commits=["Third"]),
    )["groups"]
    assert (group["verdict"], group["last_good"]) == ("new", "2024-03-01")
    assert [commit["subject"] for commit in group["commits"]] == ["Third", "Second", "First"]
    assert [command["line"] for command in group["commands"]] == [
        'nightwheel rebuild "core/*" --ref main --date 2024-03-03',
        f"nightwheel rebuild {LINUX} --date 2024-03-03",
        f"nightwheel bisect {LINUX} --date 2024-03-03",
        f"nightwheel logs {LINUX} --date 2024-03-03",
    ]


def test_the_same_failure_again_is_ongoing_since_its_first_night(report):
    broken = [night(day(n), {LINUX: failed()}, source="b") for n in (2, 3, 5)]
    (group,) = report(night(day(1)), *broken)["groups"]
    assert (group["verdict"], group["since"]) == ("ongoing", "2024-03-02")


def test_another_cause_on_a_broken_target_is_new(report):
    earlier = night(day(2), {LINUX: failed("reset by peer", "network")})
    tonight = night(day(3), {LINUX: failed()}, source="b")
    assert report(night(day(1)), earlier, tonight)["groups"][0]["verdict"] == "new"


def test_a_failure_with_nothing_changed_is_flaky(report):
    same = {"dependencies": {"setuptools": "80"}}
    nights = night(day(1), {LINUX: good(**same)}), night(day(2), {LINUX: failed(**same)})
    assert report(*nights)["groups"][0]["verdict"] == "flaky"


def test_changed_dependencies_and_images_are_upstream(report):
    before = good(dependencies={"cython": "3.0", "wheel": "1", "unlisted": "1"}, image="a@1")
    after = failed(dependencies={"cython": "3.1", "wheel": "1", "ninja": "2"}, image="a@2")
    (group,) = report(night(day(1), {LINUX: before}), night(day(2), {LINUX: after}))["groups"]
    assert group["verdict"] == "upstream"
    assert [tuple(change.values()) for change in group["changes"]] == [
        ("cython", "3.0", "3.1"),
        ("ninja", None, "2"),
        ("image", "a@1", "a@2"),
    ]


def test_a_new_compiler_is_upstream(report):
    before, after = good(toolchain={"cc": "cc 12.2"}), failed(toolchain={"cc": "cc 14.1"})
    (group,) = report(night(day(1), {LINUX: before}), night(day(2), {LINUX: after}))["groups"]
    assert group["verdict"] == "upstream"
    assert group["changes"] == [{"name": "cc", "before": "cc 12.2", "after": "cc 14.1"}]


def test_somebody_elses_new_nightly_is_upstream(report):
    def against(version):
        torch = Upstream(project="torch", version=version, filename="", url="", index="")
        return {LINUX: {"upstreams": [torch]}}

    nights = (
        night(day(1), jobs=against("2.1")),
        night(day(2), {LINUX: failed()}, jobs=against("2.2")),
    )
    (group,) = report(*nights)["groups"]
    assert (group["verdict"], group["changes"][0]["after"]) == ("upstream", "2.2")


def test_a_needs_new_date_is_no_change_but_its_new_source_is(report):
    def tonight(number, fate, core):
        fates = {APP: fate(dependencies={"core": f"1.0.dev{number}"})}
        return night(day(number), fates, source={"core": core, "plugin": "a", "app": "a"}, **CHAIN)

    assert report(tonight(1, good, "a"), tonight(2, failed, "a"))["groups"][0]["verdict"] == "flaky"
    (group,) = report(tonight(3, good, "a"), tonight(4, failed, "b"))["groups"]
    assert group["verdict"] == "new"
    assert "core, which it needs" in group["explanation"]


def test_edited_settings_are_our_change(report):
    edited = {LINUX: {"settings": Settings(build=BuildSettings(env={"CFLAGS": "-Werror"}))}}
    (group,) = report(night(day(1)), night(day(2), {LINUX: failed()}, jobs=edited))["groups"]
    assert group["verdict"] == "new"
    assert "settings changed" in group["explanation"]


def test_settings_that_a_migration_made_unknown_are_no_edit(report, folder_store):
    def forget_settings(sheet):
        for inputs in sheet["inputs"].values():
            del inputs["settings"]

    report(night(day(1)))
    edit(Path(folder_store.location, layout.sheet(day(1))), forget_settings)

    assert report(night(day(2), {LINUX: failed()}))["groups"][0]["verdict"] == "flaky"


@pytest.mark.parametrize(
    "fate", [failed("reset", "network"), failed("full", "disk-full"), unbuilt("unroutable", "none")]
)
def test_the_machines_faults_are_infrastructure_even_after_a_commit(report, fate):
    (group,) = report(night(day(1)), night(day(2), {LINUX: fate}, source="b"))["groups"]
    assert group["verdict"] == "infrastructure"
    assert group["commands"][0]["purpose"] == "Build again"


def test_an_unreadable_source_is_tried_again_by_run():
    why = "cannot fetch it"
    tonight = night(
        day(1),
        {LINUX: unbuilt("failed", why)},
        jobs={LINUX: {"blocked": {"kind": "unplanned", "detail": why}}},
    )
    (group,) = night_json(tonight)["groups"]
    assert [each["line"] for each in group["commands"]] == ["nightwheel run --date 2024-03-01"]


def test_blocked_jobs_belong_to_the_failure_that_blocks_them():
    fates = {LINUX: failed(), PLUGIN: unbuilt("blocked"), APP: unbuilt("blocked")}
    document = night_json(night(day(1), fates, **CHAIN))
    assert [(g["jobs"], g["blocked"]) for g in document["groups"]] == [([LINUX], [PLUGIN, APP])]
    assert job(document, APP)["blocked_by"] == [PLUGIN]


def test_reasons_that_differ_only_in_the_target_are_one_cause():
    fates = {each: unbuilt("unroutable", f"nothing builds {each}") for each in (LINUX, WINDOWS)}
    assert len(night_json(night(day(1), fates))["groups"]) == 1


def test_rejections_are_grouped_by_rule_and_give_the_fix():
    def too_new(path):
        return rejected(Finding(rule="libc", severity="error", path=path, message=path, fix="Do"))

    fates = {LINUX: too_new("a.313.so"), OLD_LINUX: too_new("a.312.so")}
    (group,) = night_json(night(day(1), fates))["groups"]
    assert (group["kind"], group["hint"], len(group["jobs"])) == ("rejected", "Do", 2)


def test_experimental_failures_come_last_and_do_not_break_the_night():
    optional = {each: {"required": False} for each in (WINDOWS, OLD_WINDOWS)}
    fates = dict.fromkeys(optional, failed())
    assert night_json(night(day(1), fates, jobs=optional))["health"] == "complete"
    groups = night_json(night(day(1), fates | {LINUX: failed("y")}, jobs=optional))["groups"]
    assert [group["required"] for group in groups] == [True, False]


def test_a_served_job_shares_its_builders_outcome():
    document = night_json(night(day(1), jobs={LINUX: {"served_by": OLD_LINUX}}))
    assert job(document, LINUX)["wheel"] == job(document, OLD_LINUX)["wheel"] is not None


def test_a_job_is_listed_as_fixed_on_one_night(report):
    assert report(night(day(1), {LINUX: failed()}), night(day(2)))["fixed"] == [LINUX]
    assert report(night(day(3)))["fixed"] == []


REBUILD = Rebuild(by="someone", at=now(), after=1)


@pytest.mark.parametrize(
    ("fate", "warning"),
    [
        (good(seconds=6000), "nears its time-out: took 1h40m of 2h"),
        (good(seconds=5000), None),
        (good("reused", seconds=6000), None),
        (good() | {"failed_rebuild": "the rebuild failed"}, "the rebuild failed"),
        (good() | {"earlier": [failed("x", "test")["outcome"]]}, "flaky: passed on a retry"),
        (good() | {"earlier": [failed()["outcome"]], "rebuilds": [REBUILD]}, None),
        (good() | {"earlier": [{"state": "cancelled"}]}, None),
    ],
)
def test_warnings_on_a_job_that_has_its_wheel(fate, warning):
    found = job(night_json(night(day(1), {LINUX: fate})), LINUX)["warnings"]
    assert [text[: len(warning or "")] for text in found] == ([warning] if warning else [])
