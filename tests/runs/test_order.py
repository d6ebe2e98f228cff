from datetime import date, timedelta

from orchestrator.model.record import JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.pools.local import usable_cores
from orchestrator.store import documents, layout
from tests.support.nights import commit, job, labelled_variants

pytestmark = labelled_variants


def test_the_head_of_the_longest_chain_starts_first(project):
    project.add("alone")
    project.add("base")
    project.add("top", needs=["base"])

    project.call("run", "--slots", "1")

    assert project.builds()[0] == "base-cpu"


def test_the_job_that_took_longest_last_night_starts_first(project):
    source = project.add("core", variants=["cpu", "xpu"])
    project.call("run", "--date", "2026-03-01", "--slots", "1")
    key = layout.record(RunId(date(2026, 3, 1)), job("core", "xpu"))

    def slower(record):
        made = record.made.model_copy(update={"started": record.made.started - timedelta(hours=1)})
        return record.model_copy(update={"made": made})

    documents.update(project.store, key, JobRecord, slower)
    commit(source)

    project.call("run", "--date", "2026-03-02", "--slots", "1")

    assert project.builds() == ["core-cpu", "core-xpu", "core-xpu", "core-cpu"]


def test_slots_run_at_once_and_share_the_cores(project):
    project.add("core", variants=["cpu", "xpu"])
    project.hold("core-cpu")
    project.hold("core-xpu")

    with project.started("run", "--slots", "2") as run:
        assert project.pid_of("core-cpu") != project.pid_of("core-xpu")
        project.release("core-cpu")
        project.release("core-xpu")
        run.finish()

    cores = project.install("core").run("import core.facts; print(core.facts.FACTS['cores'])")
    assert int(cores) == max(1, usable_cores() // 2)
