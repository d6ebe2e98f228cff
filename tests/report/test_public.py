"""What the public part of a store shows, with and without `dashboard.details`."""

import json

import pytest

from orchestrator.model.base import Value
from orchestrator.model.job import SecondSource, Source
from orchestrator.model.record import JobRecord
from orchestrator.model.site import DashboardSettings
from orchestrator.report.dashboard.gate import Gate, without_paths
from orchestrator.report.overview import Overview
from orchestrator.report.reporter import Reporter
from orchestrator.report.settings import ReportSettings
from orchestrator.store import documents, layout
from orchestrator.store.location import open_store
from tests.compatibility.stored import old_site
from tests.report.nights import LINUX, WINDOWS, day, failed, finish, night, save, unbuilt
from tests.support.cli import nightwheel
from tests.support.nights import commit, job

USER = dict.fromkeys(("LOGNAME", "USER", "USERNAME", "GITHUB_ACTOR"), "dummy-user")
PRIVATE = ("dummy-subject", "dummy-line", "dummy-user", "dummy-why")


def public(store):
    entries = (entry for entry in store.list("") if not entry.key.startswith(layout.STATE))
    return "".join(store.get(entry.key).data.decode(errors="replace") for entry in entries)


def shown(store, *more):
    text = public(store)
    return [word for word in (*PRIVATE, *more) if word in text]


def test_details_are_public_only_while_the_site_asks_and_paths_never(project):
    source = project.add("core")
    project.call("run", "--date", day(1), env=USER)
    project.call("release", "core==1.0", "--ref", "main", "--reason", "dummy-why", env=USER)
    project.call("promote", "core==1.0", "--reason", "dummy-why", env=USER)
    project.call("rebuild", "core", "--date", day(1), "--reason", "dummy-why", env=USER)
    project.call("yank", "core==1.0", "--reason", "it crashes", env=USER)
    sha = commit(source, {"core/news.py": ""}, "dummy-subject")
    project.fail("core-cpu", f"{source}/native.c:3:1: error: expected ';' before 'dummy-line'")
    said = project.call("run", "--date", day(2), code=1).stdout
    project.call("run", "--date", day(3), code=1)

    assert all(word in said for word in ("dummy-subject", "dummy-line", str(source)))
    assert shown(project.store, project.folder.name) == []
    page = project.store.get(f"status/nights/{day(2)}/index.html").data.decode()
    for part in (sha[:10], "compile", "Fix the source", "details = true", job("core")):
        assert part in page
    assert "it crashes" in public(project.store)

    project.site("dashboard.public-logs = true")
    project.call("fsck", "--repair")
    assert shown(project.store, project.folder.name) == list(PRIVATE)
    assert "…/native.c:3:1" in public(project.store)

    project.site("")
    project.call("run", "--date", day(4), code=1)
    assert shown(project.store, "Full log") == []


def test_a_run_that_began_earlier_does_not_bring_details_back(folder_store):
    tonight = save(folder_store, night(day(1), {LINUX: failed("dummy-line")}))
    earlier = Reporter(folder_store, ReportSettings(dashboard=DashboardSettings(details=True)))
    earlier.update(tonight)
    assert shown(folder_store) == ["dummy-line"]
    Reporter(folder_store, ReportSettings()).refresh()
    earlier.finish(tonight)
    assert shown(folder_store) == []


def test_a_cleaning_that_is_cut_short_is_finished_and_spares_no_page(folder_store, monkeypatch):
    for number in (1, 2, 3):
        finish(folder_store, night(day(number), {LINUX: failed("dummy-line")}))
    folder_store.put(layout.plan(day(1)), b"damaged")
    folder_store.put(layout.project_status("dropped"), b"dummy-line")
    with monkeypatch.context() as patch:
        patch.setattr(folder_store, "delete", lambda key: 1 / 0)
        Reporter(folder_store, ReportSettings()).refresh()
    assert shown(folder_store)
    Reporter(folder_store).refresh()
    assert shown(folder_store) == []


def test_the_pages_of_an_older_store_are_cleaned(tmp_path):
    site = old_site(2, tmp_path / "site")
    store = open_store(str(site / "store"))
    for entry in list(store.list(layout.STATUS)):
        store.put(entry.key, b"dummy-line")
    store.put("status/nights/2020-01-01/recipes/core.html", b"dummy-line")
    nightwheel("fsck", "--repair", cwd=site, code=None)
    assert shown(store) == []
    assert json.loads(store.get("status/night.json").data)["withheld"]


def test_text_that_the_gate_does_not_know_is_withheld():
    class Later(Value):
        words: dict[str, tuple[str, ...]]
        count: int

    tonight = night(day(1))
    later = tonight.plan.replace(release=Later(words={"a": ("dummy-line",)}, count=3))
    copy = Gate(details=False)(Overview(type(tonight)(later, tonight.records))).plan.release
    assert (copy.words, copy.count) == ({"a": ("(not public)",)}, 3)


def test_the_gate_keeps_which_commit_is_followed_and_which_needs_are_unpinned():
    facts = {"origin": "private", "digest": "d", "snapshot": "s"}
    checkout = SecondSource(name="tools", into="tools", commit="b" * 40, **facts)
    own = Source(kind="git", commit="a" * 40, subdirectory="python", checkouts=(checkout,), **facts)
    tonight = night(day(1))
    first = tonight.plan.jobs[0]
    plan = tonight.plan.replace(
        recipes={name: each.replace(source=own) for name, each in tonight.plan.recipes.items()},
        jobs=(first.replace(settings=first.settings.replace(unpinned=("base",))),),
    )

    public = Gate(details=False)(Overview(type(tonight)(plan, {}))).plan

    assert public.recipes[first.recipe].source.followed.commit == "a" * 40
    assert not public.jobs[0].requires_exactly("base/any")


def test_causes_stay_apart_although_their_words_are_withheld(folder_store):
    fates = {LINUX: unbuilt("unroutable", "no disk"), WINDOWS: unbuilt("unroutable", "no worker")}
    finish(folder_store, night(day(1), fates), dashboard=DashboardSettings())
    groups = json.loads(folder_store.get("status/night.json").data)["groups"]
    assert [group["cause"] for group in groups] == ["no machine could build it"] * 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/ci/src/a.c:3: error", "…/a.c:3: error"),
        ("cc -I/opt/x/include -L/opt/x/lib -c src/a.c", "cc -I…/include -L…/lib -c src/a.c"),
        ('File "/tmp/b/setup.py", line 3', 'File "…/setup.py", line 3'),
        ("PATH=/home/ci/bin:/usr/bin", "PATH=…/bin:…/bin"),
        ("-Wl,-rpath,/home/ci/lib ../../../home/ci/a.c", "-Wl,-rpath,…/lib …/a.c"),
        ("denied: /home/jo, /Users/jo", "denied: …/, …/"),
        ("from file:///srv/git/core", "from …/core"),
        (r"C:\Users\Jo Smith\src\a.c(3): error", "…/a.c(3): error"),
        (r"cl /IC:\ci\include 'D:\\a\\b.c'", "cl /I…/include '…/b.c'"),
        *((same, same) for same in ("https://example.org/a/b", "core/*-cpu and/or a / b", LINUX)),
    ],
)
def test_a_machines_paths_are_cut_short(text, expected):
    assert without_paths(text) == expected


def test_a_record_and_its_public_copy_each_hold_their_outcome_once():
    tonight = night(day(1))
    for job_id, record in tonight.records.items():
        tonight.records[job_id] = documents.decode("", documents.encode(record), JobRecord)

    public = Gate(details=False)(Overview(tonight)).run

    for job_id, record in tonight.records.items():
        shown = public.records[job_id]
        assert record.made is record.last_outcome
        assert shown.made is shown.last_outcome
        assert (shown.wheel.filename, shown.made.runner) == (record.wheel.filename, "(not public)")
