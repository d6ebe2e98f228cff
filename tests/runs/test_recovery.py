"""Kill anything at any moment: the same command finishes the night."""

import signal
from collections import Counter
from datetime import date, timedelta

import pytest

from orchestrator.model.base import now
from orchestrator.model.record import JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.store import documents, layout
from tests.support.cli import wait_until
from tests.support.nights import Project, job, labelled_variants, posix_only
from tests.support.processes import has_ended

NIGHT = RunId(date(2026, 3, 1))
RUN = ("run", "--date", NIGHT)

pytestmark = [labelled_variants, posix_only]


def record_of(project, job_id):
    return documents.read(project.store, layout.record(NIGHT, job_id), JobRecord)


def edit_record(project, job_id, change):
    def revised(record):
        return record.model_copy(update={**change(record), "writes": record.writes + 1})

    documents.update(project.store, layout.record(NIGHT, job_id), JobRecord, revised)


def test_after_kill_9_the_same_command_repeats_no_finished_build(pair):
    pair.for_real()
    pair.hold("app-xpu")
    with pair.started(*RUN, "--slots", "1") as first:
        orphan = pair.pid_of("app-xpu")
        first.kill()
    pair.hold("app-xpu")
    with pair.started(*RUN) as second:
        pair.pid_of("app-xpu")
        assert has_ended(orphan)
        pair.release("app-xpu")
        second.finish()

    assert Counter(pair.builds()) == {"core-cpu": 1, "core-xpu": 1, "app-cpu": 1, "app-xpu": 2}
    assert pair.install("app", variant="xpu", channel="complete").versions()


@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_an_interrupt_ends_the_builds_and_leaves_their_jobs_pending(project, ending):
    project.for_real().add("core")
    project.hold("core-cpu")
    with project.started(*RUN) as run:
        build = project.pid_of("core-cpu")
        run.signal(getattr(signal, ending))
        run.finish(code=130)

    assert has_ended(build)
    assert record_of(project, job("core")).state == "pending"
    project.release("core-cpu")
    assert project.states(*RUN) == {job("core"): "published"}


def test_a_new_owner_adopts_an_outcome_that_was_never_recorded(project):
    project.add("core")
    project.call(*RUN, "--no-publish")

    def forget(record):
        attempt = record.attempts[0].model_copy(update={"outcome": None})
        return {"state": "running", "made": None, "attempts": (attempt,)}

    edit_record(project, job("core"), forget)

    assert project.states(*RUN) == {job("core"): "published"}
    assert project.builds() == ["core-cpu"]


def test_overlapping_runs_build_each_job_once(tmp_path, store):
    project = Project(tmp_path / "site", store)
    project.add("core", variants=["cpu", "xpu", "npu"])
    project.add("app", variants=["cpu", "xpu", "npu"], needs=["core"])

    with project.started(*RUN, "--slots", "1") as one, project.started(*RUN, "--slots", "1") as two:
        one.finish()
        two.finish()

    assert len(project.builds()) == len(set(project.builds())) == 6


def test_a_frozen_coordinator_loses_its_lease_and_its_late_result(project):
    project.add("core")
    project.site('lease = "2s"')
    project.hold("core-cpu")
    with project.started(*RUN) as sleeper:
        stale_build = project.pid_of("core-cpu")
        # A process that is frozen while it writes to a folder would keep the folder's lock.
        with project.store._lock(layout.record(NIGHT, job("core"))):
            sleeper.signal(signal.SIGSTOP)
        project.release("core-cpu")
        wait_until(lambda: has_ended(stale_build), "the first build to end")
        project.site("")
        assert project.jobs(*RUN)[job("core")]["attempts"] == 2
        published = record_of(project, job("core")).wheel
        sleeper.signal(signal.SIGCONT)
        sleeper.finish()

    assert record_of(project, job("core")).wheel == published
    assert len([e for e in project.store.list(layout.FILES) if e.key.endswith(".whl")]) == 1


def test_a_lease_from_another_machine_is_respected_until_it_lapses(project):
    project.add("core")
    project.hold("core-cpu")
    with project.started(*RUN) as first:
        project.pid_of("core-cpu")
        first.kill()
    project.release("core-cpu")
    lapses = now() + timedelta(seconds=4)

    def move_away(record):
        owner = record.lease.owner.model_copy(update={"machine": "elsewhere"})
        return {"lease": record.lease.model_copy(update={"owner": owner, "expires": lapses})}

    edit_record(project, job("core"), move_away)
    project.call(*RUN)

    assert record_of(project, job("core")).attempts[-1].claimed >= lapses


def test_cancel_from_another_terminal_ends_the_build_and_spares_the_rest(pair):
    pair.hold("core-xpu")
    with pair.started(*RUN, "--slots", "2") as run:
        build = pair.pid_of("core-xpu")
        done = pair.call("cancel", "core/*-xpu", "--reason", "wrong image")
        run.finish(code=1)

    assert done.stdout == f"Cancelled {job('core', 'xpu')}\n"
    assert has_ended(build)
    jobs = pair.jobs("status", code=1)
    assert "wrong image" in jobs[job("core", "xpu")]["reason"]
    assert [entry["state"] for entry in jobs.values()].count("published") == 2
    assert jobs[job("app", "xpu")]["state"] == "blocked"


def test_a_time_out_ends_the_build_and_is_not_retried(project):
    project.add("core", more='[[override]]\nselect = "*"\nbuild.timeout = "4s"')
    project.hold("core-cpu")

    entry = project.jobs(*RUN, code=1)[job("core")]

    assert (entry["state"], entry["attempts"]) == ("failed", 1)
    assert record_of(project, job("core")).last_outcome.diagnosis.kind == "timeout"


def test_logs_follows_a_running_build_to_its_end(project):
    project.add("core")
    project.hold("core-cpu")
    with project.started(*RUN) as run:
        project.pid_of("core-cpu")
        with project.started("logs", "core/*", "--follow") as follower:
            wait_until(lambda: "attempt 1" in follower.output, "the log's first line")
            project.release("core-cpu")
            run.finish()
            followed = follower.finish()

    assert followed == project.call("logs", "core/*").stdout


def test_an_interrupt_while_planning_ends_the_projects_command_and_freezes_nothing(project):
    project.add("core")
    slow = f"echo $$ > {project.control / 'version.pid'}; exec sleep 600"
    project.site(f'defaults.source.version.command = "{slow}"')
    with project.started(*RUN) as run:
        command = project.pid_of("version")
        run.signal(signal.SIGINT)
        run.finish(code=130)

    assert has_ended(command)
    assert not list(project.store.list(layout.PLANS))


def test_an_attempt_whose_pool_has_left_the_site_file_ends(project):
    project.add("core")
    project.hold("core-cpu")
    with project.started(*RUN) as first:
        project.pid_of("core-cpu")
        first.kill()
    project.release("core-cpu")
    project.site("pools.other.select = []")

    assert project.states(*RUN, code=1) == {job("core"): "unroutable"}
