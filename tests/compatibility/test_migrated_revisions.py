"""Rebuilds, respins, reuse and yanks in stores that were written before plans had revisions."""

import pytest

from orchestrator.model.job import Obstacle
from orchestrator.model.run_id import RunId
from orchestrator.store import runs
from orchestrator.store.location import open_store
from orchestrator.store.migrations import upgrade
from tests.compatibility.stored import edit, old_site
from tests.compatibility.test_released_stores import states
from tests.support.cli import nightwheel, nightwheel_json

CORE = "core/cp311-manylinux_x86_64-cpu"


def migrated(site, day):
    upgrade.migrate(store := open_store(str(site / "store")))
    return runs.read_run(store, RunId.parse(day))


@pytest.mark.parametrize(("number", "day"), [(1, "2026-03-02"), (2, "2026-03-03")])
def test_a_respin_becomes_a_revision_and_its_verdict(tmp_path, number, day):
    run = migrated(old_site(number, tmp_path / "site"), day)

    respin, verdict, *_ = run.plan.revisions
    assert (respin.request.reason, verdict.decides, verdict.refusal) == (
        "a respin",
        respin.id,
        None,
    )
    assert respin.sources == {"core": run.plan.recipes["core"].source}
    assert CORE in respin.asks
    assert {run.records[job].rebuild_for(respin.id).verdict for job in respin.asks} == {"switched"}


def test_the_settings_of_a_rebuild_move_into_the_plan(tmp_path):
    run = migrated(old_site(2, tmp_path / "site"), "2026-03-03")

    last = run.plan.revisions[-1]
    (job,) = last.jobs
    assert (last.request.reason, last.asks) == ("other settings", (job.id,))
    assert run.jobs[job.id].settings.build.env == {"TUNED": "1"}


@pytest.mark.parametrize(
    ("said", "kind"),
    [
        ("a later respin replaced this one", "replaced"),
        ("the respin from 'main' was refused, because core/x ended failed: why", "failed"),
        (
            "the respin from 'main' was refused, because the dependency metadata of core/x "
            "changes: more; that needs a new version, so a new night",
            "metadata",
        ),
    ],
)
def test_the_sentence_of_a_refusal_becomes_a_value(tmp_path, said, kind):
    site = old_site(2, tmp_path / "site")
    refused = {"state": "abandoned", "reason": said}
    edit(site / "store/state/plans/2026-03-03.json", lambda p: p["respins"][0].update(refused))

    refusal = migrated(site, "2026-03-03").plan.revisions[1].refusal

    assert (refusal.kind, str(refusal)) == (kind, said)


@pytest.mark.parametrize(
    "obstacle",
    [
        Obstacle(kind="upstream", name="torch", detail="none for cp311"),
        Obstacle(kind="upstream", detail="the index does not answer"),
        Obstacle(kind="pin", name="app"),
        Obstacle(kind="borrowed", name="2026-03-01"),
    ],
)
def test_the_sentence_of_a_blocked_job_becomes_a_value(tmp_path, obstacle):
    site = old_site(2, tmp_path / "site")
    plan = site / "store/state/plans/2026-03-01.json"
    edit(plan, lambda stored: stored["jobs"][0].update(blocked=str(obstacle)))

    assert migrated(site, "2026-03-01").plan.jobs[0].blocked == obstacle


@pytest.mark.usefixtures("can_build")
def test_a_respin_that_was_open_at_the_upgrade_is_finished(tmp_path):
    site = old_site(2, tmp_path / "site")

    def reopen(plan):
        (done,) = plan["respins"]
        request = {"by": "test", "at": "2099-01-01T00:00:00Z"}
        jobs = [job for job in done["jobs"] if job["recipe"] == "core" and "is_sdist" not in job]
        plan["respins"] += [done | {"id": "2", "state": "open", "request": request, "jobs": jobs}]

    edit(site / "store/state/plans/2026-03-03.json", reopen)

    nightwheel("run", "--date", "2026-03-03", "--only", "core/cp*", cwd=site)

    run = migrated(site, "2026-03-03")
    assert (run.plan.open_respins, run.plan.refusal_of("2")) == ([], None)
    assert run.records[CORE].wheel.build_number == 2


@pytest.mark.usefixtures("can_build")
def test_the_yank_of_an_old_wheel_holds_until_a_rebuild_lifts_it(tmp_path):
    site = old_site(2, tmp_path / "site")
    nightwheel("yank", CORE, "--date", "2026-03-05", "--reason", "bad", cwd=site)

    def forced(day, code):
        command = ("run", "--date", f"2026-03-{day:02}", "--force", "--only", CORE)
        return states(nightwheel_json(*command, cwd=site, code=code))["core/cpu"]

    assert [forced(6, code=1), forced(7, code=1)] == ["failed", "failed"]
    nightwheel("rebuild", CORE, cwd=site, code=None)
    assert forced(8, code=0) == "published"
