import json
import sys
from datetime import UTC, datetime, timedelta

import pytest

from orchestrator.model.plan import Plan
from orchestrator.model.run_id import RunId
from orchestrator.store import documents, layout
from tests.support.installers import INSTALLERS
from tests.support.nights import HERE, PYTHON, Project, commit, job, labelled_variants
from tests.support.projects import write_files

DAY = ("--date", "2026-03-01")

pytestmark = labelled_variants


def test_installers_get_a_dependent_with_the_same_nights_need(tmp_path, store):
    project = Project(tmp_path / "site", store).for_real()
    project.add("core", version="2.15.0a0")
    project.add("app", variants=["cpu", "xpu"], needs=["core"], dependencies=["core<2"])

    jobs = project.jobs("run", *DAY)

    assert {entry["state"] for entry in jobs.values()} == {"published"}
    assert jobs[job("app", "xpu")]["wheel"] == "app-1.0.1.dev20260301+xpu-py3-none-any.whl"
    for installer in INSTALLERS:
        installed = project.install("app", installer=installer, variant="xpu")
        assert installed.versions() == {
            "app": "1.0.1.dev20260301+xpu",
            "core": "2.15.0.dev20260301",
        }
    assert not [entry.key for entry in store.list("state/") if entry.key.endswith(".whl")]


def test_one_failure_costs_one_target_and_what_needs_it(pair):
    pair.fail("core-xpu")

    jobs = pair.jobs("run", *DAY, code=1)

    assert {name: entry["state"] for name, entry in jobs.items()} == {
        job("core"): "published",
        job("core", "xpu"): "failed",
        job("app"): "published",
        job("app", "xpu"): "blocked",
    }
    assert "expected ';'" in jobs[job("core", "xpu")]["reason"]
    assert job("core", "xpu") in jobs[job("app", "xpu")]["reason"]
    assert "expected ';'" in pair.call("logs", "core/*-xpu").stdout
    assert "it is blocked" in pair.call("logs", "app/*-xpu", code=1).stderr
    pair.install("app", channel="complete", ok=False)

    again = pair.call("run", *DAY, code=1)
    assert "rebuild --failed" in again.stderr
    assert sorted(pair.builds()) == ["app-cpu", "core-cpu", "core-xpu"]


def test_an_experimental_target_is_never_required(project):
    project.add("core", variants=["cpu", "xpu"])
    project.site('defaults.matrix.experimental = "*-xpu"')
    project.fail("core-xpu")

    assert project.states("run", *DAY)[job("core", "xpu")] == "failed"
    assert project.install("core", channel="complete").versions()


def test_a_night_is_frozen_by_its_first_run(project):
    source = project.add("core", variants=["cpu"], more='MARK = "first"')
    project.call("run", *DAY, "--plan-only")
    commit(source, {"broken": "a later commit"})
    project.recipe("core", variants=["cpu", "xpu"], more='MARK = "second"')

    done = project.call("run", *DAY)

    assert "settings were edited after the freeze" in done.stderr
    mark = "import core.facts; print(core.facts.FACTS['mark'])"
    assert project.install("core").run(mark) == "first"
    assert project.install("core", variant="xpu").run(mark) == "second"


def test_only_builds_the_chosen_jobs_and_their_needs(pair):
    states = pair.states("run", *DAY, "--only", "app/*-xpu")

    assert pair.builds() == ["core-xpu", "app-xpu"]
    assert states[job("app")] == "pending"


@pytest.mark.parametrize(
    "flags", [("--dry-run",), ("--only", "nothing/*"), ("--date", "25.12.2026")], ids=str
)
def test_a_dry_run_or_a_wrong_flag_stores_nothing(pair, flags):
    pair.call("run", *flags, code=0 if "--dry-run" in flags else 2)

    assert not (pair.folder / "store").exists()


def test_a_missing_source_folder_is_a_mistake_and_stores_nothing(project):
    write_files(project.recipes, {"lost.toml": 'source.path = "../nowhere"'})

    assert "lost.toml: source.path: there is no folder" in project.call("run", code=2).stderr
    assert not (project.folder / "store").exists()


def test_a_source_that_has_vanished_since_the_last_night_costs_only_its_recipe(project):
    project.add("core")
    other = project.add("other")
    project.call("run", *DAY)
    other.rename(project.folder / "moved")

    jobs = project.jobs("run", "--date", "2026-03-02", code=1)

    assert jobs[job("core")]["state"] == "reused"
    assert "there is no repository" in jobs[job("other")]["reason"]


def test_a_site_file_beside_the_recipes_folder_is_not_passed_over(project):
    project.add("core")
    (project.recipes / "nightwheel.toml").rename(project.folder / "nightwheel.toml")

    assert "move it into 'recipes'" in project.call("run", code=2).stderr


def test_a_source_that_cannot_be_read_costs_only_its_recipe_until_it_can(project):
    project.add("other")
    source = project.add("core")
    project.add("app", needs=["core"])
    project.site('defaults.source.ref = "release"')
    for name in ("other", "app"):
        (project.folder / f"sources/{name}/.git/refs/heads/release").write_text(
            commit(project.folder / "sources" / name)
        )

    project.call("run", *DAY, "--plan-only")
    jobs = project.jobs("run", *DAY, code=1)
    assert [jobs[job(name)]["state"] for name in ("other", "core", "app")] == [
        "published",
        "failed",
        "blocked",
    ]
    assert "no branch, tag or commit 'release'" in jobs[job("core")]["reason"]

    (source / ".git/refs/heads/release").write_text(commit(source))
    assert set(project.states("run", *DAY).values()) == {"published"}
    assert project.install("app").versions()["core"] == "1.0.1.dev20260301"


def test_an_unreachable_only_source_is_exit_3_with_a_recorded_reason(project):
    write_files(project.recipes, {"core.toml": 'source.git = "file:///no/such/repository"'})

    project.call("run", *DAY, code=3)

    reasons = {entry["reason"] for entry in project.jobs("status", code=1).values()}
    assert all("git fetch failed" in reason for reason in reasons)


def test_a_job_that_no_pool_can_build_is_unroutable_until_one_can(project):
    project.add("core", variants=["cpu", "xpu"])
    project.site('pools.plain.select = "*-cpu"')

    jobs = project.jobs("run", *DAY, code=1)
    assert jobs[job("core", "xpu")]["state"] == "unroutable"
    assert "no pool" in jobs[job("core", "xpu")]["reason"]

    project.site("")
    assert set(project.states("run", *DAY).values()) == {"published"}


def test_a_pure_wheel_is_built_once_for_every_target(project):
    project.add("core")
    recipe = project.recipes / "core.toml"
    matrix = f'matrix.platform = ["win_amd64", "host"]\nmatrix.python = ["3.9", "{PYTHON}"]'
    recipe.write_text(recipe.read_text().replace(f'matrix.python = "{PYTHON}"', matrix))

    jobs = project.jobs("run", *DAY)

    assert {(entry["state"], entry["wheel"]) for entry in jobs.values()} == {
        ("published", "core-1.0.1.dev20260301-py3-none-any.whl")
    }
    assert "core/cp39-win_amd64-cpu" in jobs
    assert project.builds() == ["core-cpu"]


@pytest.mark.parametrize(("hours_ago", "taken_up"), [(11, True), (13, False)])
def test_a_run_after_midnight_takes_up_a_recent_unfinished_night(project, hours_ago, taken_up):
    project.add("core")
    today = datetime.now(UTC).date()
    yesterday = today - timedelta(days=1)
    project.call("run", "--date", yesterday, "--plan-only")
    frozen = {"frozen_at": datetime.now(UTC) - timedelta(hours=hours_ago)}
    key = layout.plan(RunId(yesterday))
    documents.update(project.store, key, Plan, lambda plan: plan.model_copy(update=frozen))

    night = json.loads(project.call("run", "--json").stdout)["night"]

    assert (night == str(yesterday)) == taken_up


def test_staged_wheels_wait_for_a_run_that_publishes(pair):
    assert set(pair.states("run", *DAY, "--no-publish", "--only", "*-cpu").values()) == {
        "staged",
        "pending",
    }
    pair.install("core", ok=False)

    states = pair.states("run", *DAY, "--no-build", code=1)

    assert (states[job("app")], states[job("app", "xpu")]) == ("published", "pending")
    assert sorted(pair.builds()) == ["app-cpu", "core-cpu"]


def test_a_staged_file_that_was_tampered_with_is_not_listed(pair):
    pair.call("run", *DAY, "--no-publish")
    staged = (entry.key for entry in pair.store.list(layout.STAGING))
    pair.store.put(
        next(key for key in staged if "/core-" in key and key.endswith("xpu-py3-none-any.whl")),
        b"x",
    )

    states = pair.states("run", *DAY, code=1)

    assert (states[job("core", "xpu")], states[job("app", "xpu")]) == ("rejected", "blocked")
    assert states[job("app")] == "published"


def test_a_password_in_the_public_url_is_shown_nowhere(project):
    project.add("core")
    project.site('public-url = "https://me:s3cret@wheels.example.org"')

    done = project.call("run", *DAY)

    assert "core @ https://wheels.example.org/files/" in done.stdout
    assert b"https://wheels.example.org/files/" in project.store.get("status/index.html").data
    stored = (project.store.get(entry.key).data for entry in project.store.list(""))
    assert not [
        data for data in (*stored, (done.stdout + done.stderr).encode()) if b"s3cret" in data
    ]


def test_json_log_lines_go_to_standard_error(project):
    project.add("core")

    done = project.call("run", *DAY, "--log-format", "json")

    events = [json.loads(line) for line in done.stderr.splitlines()]
    assert {"event": "published", "job": f"core/{HERE}-cpu"}.items() <= events[-1].items()
    assert "pip install" in done.stdout


def test_after_publish_gets_each_wheel_once_and_again_only_after_it_failed(pair):
    script = """
        import pathlib, sys, zipfile
        if not pathlib.Path("ready").exists():
            sys.exit("the other index is down")
        with open("got", "a") as got:
            got.writelines(zipfile.ZipFile(name).namelist()[0][:3] + "\\n" for name in sys.argv[1:])
    """
    write_files(pair.folder, {"upload.py": script})
    pair.site(f"after-publish = {json.dumps(f'{sys.executable} upload.py {{wheels}}')}")

    assert "the other index is down" in pair.call("run", *DAY, code=3).stderr
    (pair.folder / "ready").touch()
    pair.call("run", *DAY)
    pair.call("run", *DAY)

    assert sorted((pair.folder / "got").read_text().split()) == ["app", "app", "cor", "cor"]


def test_two_recipes_cannot_build_one_project_for_one_target(project):
    project.add("core")
    write_files(project.recipes, {"twin.toml": (project.recipes / "core.toml").read_text()})

    jobs = project.jobs("run", *DAY, code=1)

    assert jobs[job("core")]["state"] == "published"
    assert "'core' builds core for the same targets" in jobs[job("twin")]["reason"]


def test_a_recipe_without_any_job_is_never_passed_over_in_silence(project):
    project.add("core", pyproject='requires-python = ">=4"')
    for command in ("run", "build"):
        assert "requires-python >=4" in project.call(command, code=2).stderr

    project.add("other")
    assert "core has no job" in project.call("run", "--plan-only").stderr
