from datetime import date

import pytest

from orchestrator.model.job import Job, Obstacle, Source, Upstream
from orchestrator.model.plan import PlannedRecipe
from orchestrator.model.run_id import RunId
from orchestrator.model.settings import Settings
from orchestrator.model.site import PoolSettings
from orchestrator.model.target import Target
from orchestrator.plan.inputs import PlannedInputs

SOURCE = Source(kind="git", origin="core", digest="1", snapshot="1.tar.gz")
RECIPE = PlannedRecipe(project="core", version="1", built_on=RunId(date(2026, 3, 1)), source=SOURCE)
TORCH = Upstream(project="torch", version="2", filename="torch-2.whl", url="u", index="i")
LOCAL = PoolSettings(pass_env="FLAVOUR")


def planned(name="core", target="cp313-win_amd64", version="1", kind="native", **more):
    settings = Settings(build={"kind": kind, "timeout": 60})
    target = Target.parse(target)
    return Job(recipe=name, target=target, project=name, version=version, settings=settings, **more)


def inputs(*jobs, pool=LOCAL):
    """Those of the last job."""
    recipes = {job.recipe: RECIPE for job in jobs}
    return PlannedInputs(recipes, {job.id: job for job in jobs}, {"pool": pool})[jobs[-1].id]


def test_the_digest_stays_the_same_from_release_to_release():
    """Stores keep their yanks by it."""
    found = inputs(planned(upstreams=[TORCH]), pool=PoolSettings(env={"A": "1"}))
    assert found.digest == "365cfd29773e5b58327ad8e17cd55f82"


def test_neither_the_version_nor_the_recipes_name_is_an_input():
    assert inputs(planned()) == inputs(planned(version="2").replace(recipe="renamed"))


@pytest.mark.parametrize(
    ("kind", "other", "same"),
    [
        ("native", "cp312-win_amd64", False),
        ("abi3", "cp312-win_amd64", True),
        ("abi3", "cp313-win_arm64", False),
        ("pure", "cp312-win_arm64", True),
    ],
)
def test_a_shared_wheel_has_the_same_inputs_whichever_target_builds_it(kind, other, same):
    assert (inputs(planned(kind=kind)) == inputs(planned(kind=kind, target=other))) == same


@pytest.mark.parametrize("kind", ["abi3", "pure"])
def test_the_builders_needs_and_upstream_files_do_not_change_the_digest(kind):
    def built_on(target):
        torch = [TORCH.replace(filename=f"torch-2-{target}.whl")]
        base = planned("base", target, upstreams=torch)
        core = planned("core", target, needs=[base.id])
        app = planned("app", target, kind=kind, needs=[core.id], upstreams=torch)
        return inputs(base, core, app)

    one, other = built_on("cp312-win_amd64"), built_on("cp313-win_amd64")

    assert (one.digest, one.change_from(other)) == (other.digest, "upstreams")


def test_the_settings_of_a_served_job_count_whichever_job_serves():
    def shared(serving, served):
        return inputs(served.replace(served_by=serving.id), serving.replace(covers=[served.target]))

    old, new = planned(kind="pure", target="cp312-win_amd64"), planned(kind="pure")
    tested = new.replace(settings=Settings(build=new.settings.build, test={"command": "false"}))

    assert shared(old, new) == inputs(old)
    assert shared(old, tested).change_from(shared(old, new)) == "settings"
    assert shared(old, tested) == shared(tested, old)


@pytest.mark.parametrize("engine", ["local", "external"])
def test_a_passed_value_counts_on_any_pool(monkeypatch, engine):
    pool = LOCAL.replace(engine=engine)
    before = inputs(planned(), pool=pool)
    monkeypatch.setenv("FLAVOUR", "new")

    assert inputs(planned(), pool=pool).change_from(before) == "variables"


def test_a_value_that_only_a_worker_has_is_unknown_unless_volatile(monkeypatch):
    monkeypatch.setenv("SHARED", "1")
    pool = PoolSettings(engine="temporal", pass_env=["FLAVOUR", "SHARED", "JOB_ID"])
    job = planned().replace(settings=Settings(build={"volatile-env": "JOB_*"}))

    assert PlannedInputs({}, {}, {"pool": pool}).unknown(job) == ["FLAVOUR"]
    assert PlannedInputs({}, {}, {"pool": LOCAL}).unknown(job) == []


def test_the_variable_that_chooses_the_sdk_counts_unasked(monkeypatch):
    before = inputs(planned())
    monkeypatch.setenv("SDKROOT", "another")

    assert inputs(planned()).change_from(before) == "variables"


def test_a_change_in_a_need_changes_its_dependent_unless_it_is_unknown():
    app = planned("app", needs=[planned().id])
    before = inputs(planned(upstreams=[TORCH]), app)
    newer = planned(upstreams=[TORCH.replace(version="3", filename="torch-3.whl")])

    assert inputs(newer, app).change_from(before) == "needs"
    assert inputs(planned(blocked=Obstacle(kind="upstream")), app).change_from(before) is None


def test_a_needs_settings_for_one_python_count_whichever_job_serves():
    old = planned(target="cp312-win_amd64")
    new = planned().replace(settings=Settings(build={"env": {"ONLY": "here"}}))

    def shared(*needs):
        one, other = (planned("app", n.target.identifier, kind="pure", needs=[n.id]) for n in needs)
        served, serving = other.replace(served_by=one.id), one.replace(covers=[other.target])
        return inputs(old, new, served, serving)

    assert shared(old, new).digest == shared(new, old).digest
