"""What the reporter leaves in the store."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from orchestrator.errors import UnreachableError
from orchestrator.model.base import now
from orchestrator.model.plan import Run, Skipped
from orchestrator.model.record import Rebuild
from orchestrator.model.site import DashboardSettings
from orchestrator.model.status import ProjectStatus
from orchestrator.report.dashboard import pages
from orchestrator.report.history import HistoryStore
from orchestrator.report.reporter import Reporter
from orchestrator.store import documents, layout
from tests.report.nights import (
    CORE,
    HOSTILE,
    LINUX,
    OLD_LINUX,
    WINDOWS,
    day,
    failed,
    finish,
    good,
    hostile_nights,
    night,
    running,
    save,
    unbuilt,
)

PLUGIN = "plugin/cp313-manylinux_x86_64-cpu"


def text(store, key):
    return store.get(f"status/{key}").data.decode()


def front(store):
    return json.loads(text(store, "night.json"))


def states(store):
    return {job["id"]: job["state"] for job in front(store)["jobs"]}


def targets(store, project="core"):
    status = documents.read(store, layout.project_status(project), ProjectStatus)
    return {f"{project}/{each.target}": each for each in status.targets}


def everything_public(store):
    return "".join(store.get(entry.key).data.decode() for entry in store.list("status/"))


def calls(store, monkeypatch, method):
    keys, real = [], getattr(store, method)
    monkeypatch.setattr(store, method, lambda key, *a, **k: keys.append(key) or real(key, *a, **k))
    return keys


def test_a_night_leaves_pages_documents_and_badges(store):
    finish(store, night(day(1), {LINUX: failed()}))
    own = ["index.html", "night.json", "summary.md"]
    assert {entry.key.removeprefix("status/") for entry in store.list("status/")} >= {
        *own,
        *(f"nights/2024-03-01/{name}" for name in (*own, "recipes/core.html")),
        *("badge.svg", "badges/core.svg", "projects/core.json"),
    }
    assert (front(store)["format"], front(store)["health"]) == (1, "broken")
    badge = ElementTree.fromstring(text(store, "badges/core.svg"))
    assert badge.get("aria-label") == "core: 2024-03-01 1 broken"


def test_the_project_status_says_why_each_wheel_is_missing(folder_store):
    chain = {"jobs": {PLUGIN: {"needs": [LINUX]}}}
    finish(folder_store, night(day(1), ids=(*CORE, PLUGIN), **chain))
    fates = {LINUX: failed(), PLUGIN: unbuilt("blocked", "it needs core"), WINDOWS: running()}
    skipped = [Skipped(id="core/cp39-win_arm64-cpu", reason="there is no such Python")]
    for number in (2, 3):
        ids = (LINUX, WINDOWS, PLUGIN)
        finish(folder_store, night(day(number), fates, ids=ids, skipped=skipped, **chain))

    core = targets(folder_store)
    broken, retired = core[LINUX], core[OLD_LINUX]
    assert (broken.state, broken.since, broken.last_good_night) == (
        "failed",
        day(2).day,
        day(1).day,
    )
    assert (broken.last_good_version, "undeclared" in broken.reason) == ("1.0.dev20240301", True)
    assert (retired.state, retired.since, retired.last_good_night) == (
        "retired",
        day(2).day,
        day(1).day,
    )
    assert (core[WINDOWS].state, bool(core[WINDOWS].alive_until)) == ("running", True)
    assert core[skipped[0].id].state == "skipped"
    assert targets(folder_store, "plugin")[PLUGIN].blocked_by == (LINUX,)


def test_a_pure_dependent_is_fixed_with_its_need(folder_store):
    builder = "plugin/cp312-manylinux_x86_64-cpu"
    jobs = {builder: {"needs": [OLD_LINUX]}, PLUGIN: {"needs": [LINUX], "served_by": builder}}
    mended = good() | {"rebuilds": [Rebuild(by="jo", at=now(), after=0, was="failed")]}
    finish(folder_store, night(day(1), {LINUX: mended}, ids=(*CORE, builder, PLUGIN), jobs=jobs))
    assert front(folder_store)["fixed"] == [LINUX, PLUGIN]


def test_a_project_that_left_the_recipes_is_retired(folder_store):
    finish(folder_store, night(day(1), ids=(LINUX, PLUGIN)))
    finish(folder_store, night(day(2), ids=(LINUX,)))
    assert targets(folder_store, "plugin")[PLUGIN].state == "retired"


def test_a_job_whose_lease_expired_does_not_look_alive(folder_store):
    finish(folder_store, night(day(1), {LINUX: running(expires_in=-1)}))
    assert targets(folder_store)[LINUX].state == "pending"
    assert front(folder_store)["counts"] == {"published": 3, "lost": 1}
    assert front(folder_store)["health"] == "unfinished"


def test_rebuilding_an_earlier_night_mends_the_history_and_keeps_the_front(folder_store):
    finish(folder_store, night(day(1), {LINUX: failed()}))
    finish(folder_store, night(day(2), {LINUX: failed()}))
    assert targets(folder_store)[LINUX].since == day(1).day
    finish(folder_store, night(day(1), later=5))
    assert front(folder_store)["night"] == "2024-03-02"
    assert "2024-03-02" in text(folder_store, "badge.svg")
    assert targets(folder_store)[LINUX].since == day(2).day
    assert json.loads(text(folder_store, "nights/2024-03-01/night.json"))["complete"]


def test_an_outdated_view_does_not_undo_what_another_machine_reported(store):
    outdated = save(store, night(day(1), {LINUX: running()}, ids=(LINUX,)))
    slow = Reporter(store)
    slow.update(outdated)
    finish(store, night(day(1), later=5))
    slow.finish(outdated)
    assert states(store) == dict.fromkeys(CORE, "published")


@pytest.mark.parametrize("number", [1, 2], ids=["the same night", "the next night"])
def test_a_writer_that_is_overtaken_in_mid_write_writes_again(folder_store, monkeypatch, number):
    outdated = save(folder_store, night(day(1), {LINUX: running()}))
    others = [night(day(number), later=5)]

    def copy(source, key):
        data = folder_store.get(source).data
        if key == "status/night.json" and others:
            finish(folder_store, others.pop())
        folder_store.put(key, data)

    monkeypatch.setattr(folder_store, "copy", copy)
    Reporter(folder_store).update(outdated)
    assert (front(folder_store)["night"], front(folder_store)["complete"]) == (
        str(day(number)),
        True,
    )


def test_machines_that_each_know_one_job_add_up_to_the_night(store):
    whole = save(store, night(day(1)))
    views = [Run(whole.plan, {job_id: record}) for job_id, record in whole.records.items()]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda view: Reporter(store).finish(view), views))
    assert states(store) == dict.fromkeys(CORE, "published")


def test_only_what_changed_is_written_and_no_earlier_record_is_read(folder_store, monkeypatch):
    ids = (LINUX, PLUGIN)
    finish(folder_store, night(day(1), ids=ids))
    tonight = finish(folder_store, night(day(2), {PLUGIN: None}, ids=ids))
    written, read = calls(folder_store, monkeypatch, "put"), calls(folder_store, monkeypatch, "get")
    reporter = Reporter(folder_store)
    reporter.update(tonight)
    assert written == []
    reporter.update(night(day(2), ids=ids))
    assert "status/projects/plugin.json" in written
    assert [key for key in written if "core" in key] == []
    assert [key for key in read if key.startswith(layout.RECORDS)] == []


def test_an_update_renders_only_the_recipes_that_changed(folder_store, monkeypatch):
    ids, reporter = (LINUX, PLUGIN), Reporter(folder_store)
    reporter.update(night(day(1), {LINUX: failed(), PLUGIN: None}, ids=ids))
    rendered, real = [], pages._recipe_page
    monkeypatch.setattr(pages, "_recipe_page", lambda *a: rendered.append(a[-1]) or real(*a))
    reporter.update(night(day(1), {LINUX: failed()}, ids=ids))
    assert rendered == ["plugin"]


def test_a_recipe_page_that_was_lost_is_written_by_the_next_update(folder_store):
    ids, page = (LINUX, PLUGIN), "status/nights/2024-03-01/recipes/core.html"
    reporter, before = Reporter(folder_store), night(day(1), {PLUGIN: None}, ids=ids)
    reporter.update(before)
    written = folder_store.get(page).data
    folder_store.delete(page)
    reporter.update(night(day(1), ids=ids))
    assert folder_store.get(page).data == written


def test_a_night_that_was_killed_before_it_reported_still_counts(folder_store):
    Reporter(folder_store).update(save(folder_store, night(day(1), {LINUX: running()})))
    save(folder_store, night(day(1), later=5))
    finish(folder_store, night(day(2), {LINUX: failed()}))
    assert targets(folder_store)[LINUX].last_good_night == day(1).day


def test_old_nights_go_but_what_they_prove_stays(folder_store):
    finish(folder_store, night(day(1)))
    for number in range(2, 41):
        ids = (LINUX, WINDOWS, OLD_LINUX)[: 3 if number < 6 else 2]
        tonight = night(day(number), {LINUX: failed()} if number > 2 else {}, ids=ids)
        HistoryStore(folder_store).record(tonight)
    finish(folder_store, tonight)
    assert [kept for kept in HistoryStore(folder_store).sheets() if kept < day(11)] == [
        day(number) for number in (1, 2, 3, 5, 6)
    ]
    [note] = folder_store.list("status/nights/2024-03-01/")
    assert b"no longer shown" in folder_store.get(note.key).data

    finish(folder_store, night(day(41), {LINUX: failed()}, ids=ids))
    core = targets(folder_store)
    assert (core[LINUX].since, core[LINUX].last_good_night) == (day(3).day, day(2).day)
    assert (core[OLD_LINUX].since, core[OLD_LINUX].last_good_night) == (day(6).day, day(5).day)


def test_a_damaged_night_is_left_out_of_the_history(folder_store, capsys):
    folder_store.put("state/history/2024-03-01.json", b"{")
    finish(folder_store, night(day(2)))
    assert front(folder_store)["complete"]
    assert "2024-03-01.json, which is damaged" in capsys.readouterr().err


def test_a_newer_versions_sheet_is_not_rewritten(folder_store, capsys):
    key = "state/history/2024-03-01.json"
    folder_store.put(key, b'{"format": 99}')
    finish(folder_store, night(day(1)))
    assert folder_store.get(key).data == b'{"format": 99}'
    assert "upgrade" in capsys.readouterr().err


def test_a_store_fault_is_logged_and_made_up_for(folder_store, monkeypatch, capsys):
    tonight, reporter, real = night(day(1)), Reporter(folder_store), folder_store.put

    def put(key, data, **condition):
        if key.endswith("core.html"):
            raise UnreachableError("the store is away")
        return real(key, data, **condition)

    with monkeypatch.context() as patch:
        patch.setattr(folder_store, "put", put)
        reporter.update(tonight)
    assert "the store is away" in capsys.readouterr().err
    reporter.update(tonight)
    assert "cp313-win_amd64-cpu" in text(folder_store, "nights/2024-03-01/recipes/core.html")


def test_full_logs_are_public_only_while_the_site_opts_in(store):
    tonight = night(day(1), {LINUX: failed(), WINDOWS: failed()})
    for job_id in (LINUX, OLD_LINUX):
        store.put(layout.staging(day(1), job_id, 1) + layout.LOG, f"all of {job_id}".encode())
    finish(store, tonight)
    assert "all of" not in everything_public(store)

    finish(store, tonight, dashboard=DashboardSettings(public_logs=True))
    (link,) = re.findall(r'href="\.\./status/([^"]+\.log)"', text(store, "index.html"))
    assert text(store, link) == f"all of {LINUX}"
    assert f"all of {OLD_LINUX}" not in everything_public(store)

    finish(store, tonight)
    assert "all of" not in everything_public(store)


def test_nothing_private_reaches_the_public_part(folder_store, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "token-of-the-job")
    leak = "https://user:hunter22@127.0.0.1/x token-of-the-job dummy-secret-key"
    fates = {LINUX: failed(leak, diagnosis={"hint": leak}), WINDOWS: good(warnings=[leak])}
    finish(folder_store, night(day(1)))
    finish(folder_store, night(day(2), fates, source="b", commits=[leak], notes=[leak]))
    public = everything_public(folder_store)
    assert "https://127.0.0.1/x" in public
    private = (
        "hunter22",
        "token-of-the-job",
        "dummy-secret-key",
        "builder-7",
        "/srv/git",
        "state/",
    )
    assert [word for word in (*private, folder_store.location) if word in public] == []


def test_the_summary_is_added_to_the_step_summary_and_words_stay_words(
    folder_store, tmp_path, monkeypatch
):
    before, tonight = hostile_nights()
    finish(folder_store, before)
    file = tmp_path / "summary.md"
    file.write_text("An earlier step\n\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(file))
    finish(folder_store, tonight)

    written = file.read_text(encoding="utf-8")
    # Only the step's summary may show the store's own address.
    written, commands = re.subn(r"\nInstall \(.*\n```sh\npip install .*\n```\n", "", written)
    assert (commands, written) == (1, "An earlier step\n\n" + text(folder_store, "summary.md"))
    html = MarkdownIt("commonmark").enable("table").render(written)
    harmless = {"p", "h2", "h3", "pre", "code", "ul", "li", "strong"}
    assert set(re.findall(r"<(\w+)", html)) == harmless | {
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    assert HOSTILE[:7] not in html
    assert html.count("<h2>") == 1


def test_a_step_summary_that_cannot_be_written_fails_nothing(
    folder_store, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "missing" / "summary.md"))
    finish(folder_store, night(day(1)))
    assert "the step summary was not written" in capsys.readouterr().err


def test_a_night_without_jobs_is_reported(folder_store, capsys):
    finish(folder_store, night(day(1), ids=()))
    assert (front(folder_store)["jobs"], capsys.readouterr().err) == ([], "")
