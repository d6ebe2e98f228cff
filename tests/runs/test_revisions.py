"""A plan changes only by revisions, which a run under way takes up."""

import json
import time

import pytest
from hypothesis import example, given, seed, settings
from hypothesis import strategies as st

from orchestrator.index.journal import read_catalog
from orchestrator.model.run_id import RunId
from orchestrator.store import layout, runs
from orchestrator.store.base import delete_below
from tests.support.nights import Project, commit, job, labelled_variants

NIGHT = RunId.parse("2026-03-01")
RUN = ("run", "--date", str(NIGHT))

pytestmark = labelled_variants


def plan_of(project):
    return runs.read_plan(project.store, NIGHT)


def test_each_change_adds_a_revision_and_leaves_the_earlier_ones_alone(project):
    source = project.add("core", variants=["cpu", "xpu"])
    project.call(*RUN)
    project.recipe("core", variants=["cpu", "xpu"], more='MARK = "new"')
    project.call("rebuild", "core/*-xpu", "--reason", "a wrong mark")
    (edit,) = plan_of(project).revisions
    fix = commit(source, {"fix": ""})

    project.call("rebuild", "core", "--fresh-source")

    first, respin, verdict = (plan := plan_of(project)).revisions
    assert first == edit
    assert (edit.request.reason, edit.asks) == ("a wrong mark", (job("core", "xpu"),))
    assert [each.settings.build.env["MARK"] for each in edit.jobs] == ["new"]
    assert respin.sources["core"].commit == fix == plan.recipes["core"].source.commit
    assert (verdict.decides, verdict.refusal) == (respin.id, None)


def test_a_run_under_way_builds_with_a_need_that_a_rebuild_adds(project):
    project.add("aa")
    project.add("zz")
    project.hold("aa-cpu")
    with project.started(*RUN, "--slots", "1") as run:
        project.pid_of("aa-cpu")
        project.recipe("zz", needs=["aa"])
        project.call("rebuild", "zz", "--plan-only")
        project.release("aa-cpu")
        run.finish()

    assert project.builds() == ["aa-cpu", "zz-cpu"]
    assert "aa" in project.install("zz").versions()


def test_a_run_under_way_builds_a_recipe_that_a_rebuild_brings_in(project):
    project.add("app")
    project.hold("app-cpu")
    project.add("zz")
    with project.started(*RUN, "--slots", "1") as run:
        project.pid_of("app-cpu")
        project.add("new")
        project.recipe("zz", needs=["new"])
        project.call("rebuild", "zz", "--plan-only")
        project.release("app-cpu")
        run.finish()

    assert project.builds() == ["app-cpu", "new-cpu", "zz-cpu"]


def test_a_run_under_way_leaves_a_target_that_a_rebuild_drops(project):
    project.add("core", variants=["cpu", "xpu"])
    project.hold("core-cpu")
    project.hold("core-xpu")
    with project.started(*RUN, "--slots", "1") as run:
        project.pid_of("core-cpu")
        project.recipe("core", variants=["cpu"])
        project.call("rebuild", "core/*-xpu", "--plan-only")
        project.release("core-cpu")
        run.finish()

    assert project.states("status") == {job("core"): "published"}


def test_a_dropped_target_that_the_run_still_builds_is_not_listed(project):
    project.add("app")
    project.add("core", variants=["cpu", "xpu"])
    project.hold("app-cpu")
    project.hold("core-cpu")
    with project.started(*RUN, "--slots", "2") as run:
        project.pid_of("app-cpu")
        project.pid_of("core-cpu")
        project.recipe("core", variants=["cpu"])
        project.call("rebuild", "core/*-xpu", "--plan-only")
        project.release("core-cpu")
        time.sleep(2)  # for the quick build, and a round of publishing while app still builds
        project.release("app-cpu")
        run.finish()

    assert [file.variants for file in read_catalog(project.store, "core").files] == [("cpu",)]


def test_rebuilds_at_once_each_get_their_revision(pair):
    pair.call(*RUN)
    with (
        pair.started("rebuild", "core/*-cpu", "--plan-only") as one,
        pair.started("rebuild", "app/*-xpu", "--plan-only") as other,
    ):
        one.finish()
        other.finish()

    asked = {revision.asks for revision in plan_of(pair).revisions}
    assert asked == {(job("core"),), (job("app", "xpu"),)}


def test_a_rebuild_that_was_killed_before_it_told_the_records_is_finished(project):
    project.add("core")
    project.call(*RUN)
    key = layout.record(NIGHT, job("core"))
    before = project.store.get(key).data
    project.call("rebuild", "core", "--plan-only")
    project.store.put(key, before)

    assert "-1-py3" in project.jobs(*RUN)[job("core")]["wheel"]


def test_a_repaired_record_knows_its_rebuilds_and_does_not_repeat_them(project):
    project.add("core")
    project.call(*RUN)
    project.call("rebuild", "core", "--reason", "a bad image")
    project.store.put(layout.record(NIGHT, job("core")), b"{")
    project.call("fsck", "--repair")

    entry = project.jobs(*RUN)[job("core")]

    assert [each["reason"] for each in entry["rebuilds"]] == ["a bad image"]
    assert len(project.builds()) == 2


@pytest.mark.parametrize("command", [("rebuild", "core"), RUN])
def test_a_swapped_version_file_is_reported(project, command):
    project.add("core", files={"OLD": "1.0", "NEW": "2.0"})
    recipe = project.recipes / "core.toml"
    text = recipe.read_text()
    recipe.write_text(f'source.version.file = "OLD"\n{text}')
    project.call(*RUN)
    assert "was edited" not in project.call(*command).stderr
    recipe.write_text(f'source.version.file = "NEW"\n{text}')

    assert "takes effect with the next night" in project.call(*command).stderr


def test_a_run_ends_when_it_is_discarded(pair):
    pair.hold("core-cpu")
    with pair.started(*RUN, "--only", job("app")) as run:
        pair.pid_of("core-cpu")
        # `discard` refuses while a build holds its lease, but it can win a race with the claim.
        delete_below(pair.store, layout.records(NIGHT))
        pair.store.delete(layout.plan(NIGHT))
        run.wait_for("was discarded")
        run.finish(code=1)

    assert not list(pair.store.list(layout.FILES))
    assert not list(pair.store.list(layout.RECORDS))


#: Sentences that the program writes itself, which it must never recognise in what a person types.
_OWN_WORDS = (
    "that needs a new version, so a new night",
    "it pins a recipe that could not be planned",
    "replaced by a rebuild from",
    "replaced by core-1.0-1-py3-none-any.whl",
    "the run 2026-03-01 was discarded",
    "the respin from 'main' was refused, because",
    "a later respin replaced this one",
    "to be tried again:",
    "cancelled by",
    "Could not resolve host",
)
_FREE_TEXT = st.text(st.characters(exclude_categories=["Cs", "Cc"]), max_size=8)
_REASONS = st.permutations(_OWN_WORDS).flatmap(
    lambda own: _FREE_TEXT.map(lambda free: f"{own[0]} {free} {' '.join(own[1:])}")
)
_BEHAVIOUR = ("state", "installable", "wheel", "attempts", "blocked_by")


def story(folder, reason):
    """All that cancels, refused respins, a rebuild and the next night do, without any words."""
    project = Project(folder)
    source = project.add("core")
    project.add("app", needs=["core"])
    said, seen = f"--reason={reason}", []

    def step(*command, code):
        report = json.loads(project.call(*command, "--json", code=code).stdout)
        seen.append([[entry[key] for key in _BEHAVIOUR] for entry in report["jobs"]])
        seen.append([[each["purpose"] for each in g["commands"]] for g in report["groups"]])

    project.call(*RUN, "--plan-only")
    project.call("cancel", said)
    project.call("rebuild", "core", "--fresh-source", "--plan-only", said)
    project.call("cancel", said)  # its reason becomes the end of the respin's refusal
    step("status", code=1)
    commit(source, {"broken": "a fault"})
    step("rebuild", "core", "--fresh-source", said, code=1)
    step("rebuild", "--failed", said, code=0)
    step("rebuild", "core", said, code=0)
    commit(source, {"broken": None})
    step("run", "--date", "2026-03-02", code=0)
    return seen, project.builds()


@pytest.fixture(scope="module")
def plain_story(tmp_path_factory):
    return story(tmp_path_factory.mktemp("plain"), "")


@seed(1)
@settings(max_examples=3, deadline=None, database=None)
@given(reason=_REASONS)
@example(reason=_OWN_WORDS[0])
def test_no_reason_changes_what_happens(plain_story, tmp_path_factory, reason):
    assert story(tmp_path_factory.mktemp("story"), reason) == plain_story
