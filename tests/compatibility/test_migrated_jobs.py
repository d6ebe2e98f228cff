"""Jobs and outcomes that were stored before a job kept its `publish-as`."""

from tests.compatibility.stored import edit, old_site
from tests.compatibility.test_migrated_revisions import CORE, migrated

DAY = "2026-03-01"


def test_a_renamed_job_stays_renamed_and_noted_compilations_are_dropped(tmp_path):
    def rename_core(plan):
        for job in plan["jobs"]:
            job["names"] = {"source-name": "core"}

    site = old_site(2, tmp_path / "site")
    edit(site / f"store/state/plans/{DAY}.json", rename_core)
    edit(
        site / f"store/state/records/{DAY}/{CORE}.json",
        lambda record: record["made"].update(compilations={"0a1b2c3d": 1000}),
    )

    run = migrated(site, DAY)

    assert {job.publish_as for job in run.plan.jobs if job.recipe == "core"} == {"core"}
    assert {job.publish_as for job in run.plan.jobs if job.recipe != "core"} == {None}
    assert run.records[CORE].wheel
