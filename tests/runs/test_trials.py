"""`build` and `bisect`: jobs outside any night."""

import json
import shutil
import zipfile

import pytest

from orchestrator.store import layout
from orchestrator.system.sandbox import kernel
from tests.support.nights import COMPILE_ERROR, commit, git, job, labelled_variants

pytestmark = labelled_variants


def wheels(folder):
    return sorted(path.name.partition("-")[0] for path in folder.glob("*.whl"))


def test_build_leaves_wheels_and_their_needs_in_a_folder_and_the_store_alone(pair):
    pair.call("build", "app/*-xpu", "--out", "my wheels")

    assert wheels(pair.folder / "my wheels") == ["app", "core"]
    assert not (pair.folder / "store").exists()


def test_a_failed_build_names_its_cause_and_leaves_its_log(project):
    project.add("core")
    project.fail("core-cpu")

    done = project.call("build", "core", "--out", "out", code=1)

    assert COMPILE_ERROR in done.stdout
    assert (
        COMPILE_ERROR in (project.folder / done.stdout.rpartition("Log: ")[2].strip()).read_text()
    )


def test_a_rejected_build_says_its_fix_once_however_long_the_cause_is(project):
    absent = "core/" + "long/" * 90 + "*.so"
    project.add("core", more=f'[verify]\ncontents = ["{absent}"]')
    [rejected] = project.jobs("build", "core", code=1).values()

    done = project.call("build", "core", code=1)

    assert done.stdout.count(rejected["findings"][0]["fix"]) == 1


def test_build_takes_a_pull_request_or_a_working_folder(project):
    source = project.add("core")
    git(source, "update-ref", "refs/pull/7/head", commit(source, {"core/pull.py": ""}))
    git(source, "reset", "--quiet", "--hard", "HEAD~")
    shutil.copytree(source, project.folder / "edited")
    (project.folder / "edited/core/edited.py").touch()
    git(project.folder / "edited", "add", "core/edited.py")

    for flags, member in [
        (("--ref", "7"), "core/pull.py"),
        (("--source", "edited"), "core/edited.py"),
    ]:
        wheel = project.jobs("build", "core", "--out", "out", *flags)[job("core")]["wheel"]
        with zipfile.ZipFile(project.folder / "out" / wheel) as archive:
            assert member in archive.namelist()


def test_a_profile_narrows_the_build_and_its_wheels_reach_no_channel(project):
    project.add("core", variants=["cpu", "xpu"], more='[profile.ci.matrix]\naccelerator = "xpu"')

    assert project.states("build", "--profile", "ci", "--out", "out") == {
        job("core", "xpu"): "staged"
    }

    done = project.call("publish", *(project.folder / "out").glob("*.whl"), code=1)
    assert "profile" in done.stdout + done.stderr
    assert not list(project.store.list(layout.FILES))


def test_bisect_finds_the_first_bad_commit_and_publishes_nothing(project):
    project.add("base")
    source = project.add("core", needs=["base"])
    project.call("run", "--date", "2026-03-01")
    changes = [{"a": ""}, {"b": ""}, {"broken": COMPILE_ERROR}, {"c": ""}, {"d": ""}]
    commits = [commit(source, files, f"Change {number}") for number, files in enumerate(changes)]
    project.call("run", "--date", "2026-03-02", code=1)
    kept = (layout.FILES, layout.RECORDS, layout.STAGING)
    before = [sorted(e.key for e in project.store.list(prefix)) for prefix in kept]

    found = json.loads(project.call("bisect", "core/*", "--json").stdout)

    assert found["culprit"] == {"sha": commits[2], "subject": "Change 2"}
    assert len(found["steps"]) <= 4
    assert before == [sorted(e.key for e in project.store.list(prefix)) for prefix in kept]


def test_bisect_tells_our_change_from_the_worlds(project):
    source = project.add("core")
    project.call("run", "--date", "2026-03-01")
    commit(source, {"a": ""})
    project.fail("core-cpu")
    project.call("run", "--date", "2026-03-02", code=1)

    assert "now fails too" in project.call("bisect", "core/*", code=1).stdout
    project.mend("core-cpu")
    assert "flaky" in project.call("bisect", "core/*", code=1).stdout


@pytest.mark.skipif(not kernel.guards(), reason="only a confined build has caches of its own")
def test_a_night_gets_nothing_that_a_trial_left_in_a_cache(project):
    mark = '"$XDG_CACHE_HOME/planted"'
    (project.add("core") / "version").write_text(
        f"ls {mark} >> {project.control}/seen; touch {mark}; echo 1.0"
    )
    script = project.folder / "sources/core/version"
    recipe = project.recipes / "core.toml"
    text = recipe.read_text().replace("[build]", "[build]\nbefore = 'sh version'")
    recipe.write_text(f"source.version.command = 'sh version'\n{text}")
    commit(script.parent)
    project.site('pools.local.cache-dir = "../cache"')
    project.for_real().call("build", "core")
    assert (project.control / "seen").read_text()  # the build saw what its planning left

    (project.control / "seen").unlink()
    project.call("run")

    [seen] = (project.control / "seen").read_text().splitlines()
    assert seen.endswith("/core/planted")
