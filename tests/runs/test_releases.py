"""`release` and `promote`."""

import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from orchestrator.index.fsck.check import fsck
from orchestrator.index.journal import read_catalog
from orchestrator.store import layout
from tests.support.dying import killed_at
from tests.support.nights import Project, commit, git, job, labelled_variants, posix_only

NIGHT = ("--date", "2026-03-01")
BOTH = ("core==2.0", "app==3.0")
ANSWER = "import core; print(core.answer())"
#: The writes from one kill to the next. With 1, every write is tried.
STRIDE = int(os.environ.get("KILL_STRIDE", "9"))


def answering(number):
    return {"core/__init__.py": f"def answer():\n    return {number}\n"}


def with_sdist(project, name):
    recipe = project.recipes / f"{name}.toml"
    recipe.write_text(recipe.read_text().replace("[build]", "[build]\nsdist = true"))


def uploading(project, more=""):
    """Has `after-promote` note its files, and returns what reads them."""
    notes = project.folder / "uploaded"
    notes.write_text("")
    script = "print(*map(os.path.basename, sys.argv[1:]), file=open('uploaded', 'a'))"
    (project.folder / "upload.py").write_text(
        f"import os, sys\n{script}\nsys.exit(os.path.exists('down'))"
    )
    command = json.dumps(f'"{sys.executable}" upload.py {{files}}')
    project.site(f"release.after-promote = {command}\n{more}")
    return lambda: notes.read_text().split()


def run_of(done):
    return "--date", json.loads(done.stdout)["night"]


@labelled_variants
def test_nothing_is_in_test_until_a_failed_target_is_rebuilt(pair):
    pair.call("run", *NIGHT)
    commit(pair.folder / "sources/core", answering(1))
    pair.fail("app-xpu")
    pair.call("release", *BOTH, *NIGHT, "--dry-run")
    assert not [key for key in pair.store.list("state/plans/") if ".1001" in key.key]
    run = run_of(pair.call("release", *BOTH, *NIGHT, "--reason", "for <spring>", "--json", code=1))

    assert not list(pair.store.list("whl/test/"))
    assert "is not in `test`" in pair.call("promote", *BOTH, code=1).stderr
    assert pair.states("status")[job("app", "xpu")] == "published"
    pair.mend("app-xpu")
    pair.call("rebuild", "--failed", *run)
    installed = pair.install("app", channel="test", variant="xpu")
    assert installed.versions() == {"core": "2.0+xpu", "app": "3.0+xpu"}
    assert installed.run(ANSWER) == "42"
    assert ".dev" in pair.install("app").versions()["app"]
    assert "for <spring>" in pair.call("status", *run).stdout
    assert b"spring" not in pair.store.get(f"status/nights/{run[1]}/index.html").data
    assert "already listed" in pair.call("release", *BOTH, *NIGHT, code=1).stderr


@labelled_variants
def test_promote_lists_the_same_bytes_and_hands_over_the_unlabelled_ones_once(project):
    uploaded = uploading(project)
    source = project.add("core", variants=["cpu", "xpu"], more='[version]\nunlabelled = "xpu"')
    with_sdist(project, "core")
    git(source, "tag", "v2.0")
    commit(source, answering(1))
    project.call("release", "core==2.0", "--ref", "v2.0")
    project.call("promote", "core==2.0", "--dry-run")
    assert not list(project.store.list("whl/release/"))
    (project.folder / "down").touch()
    assert (
        "promote core==2.0` tries it again"
        in project.call("promote", "core==2.0", "--reason", "ready", code=3).stderr
    )
    (project.folder / "down").unlink()
    for _ in range(2):
        files = json.loads(project.call("promote", "core==2.0", "--json").stdout)["files"]

    assert uploaded() == ["core-2.0-py3-none-any.whl", "core-2.0.tar.gz"] * 2
    assert {file["promoted"]["reason"] for file in files} == {"ready"}
    for variant, version in (("cpu", "2.0+cpu"), ("xpu", "2.0")):
        pages = [
            project.store.get(f"json/{c}/{variant}/core/index.json") for c in ("test", "release")
        ]
        assert json.loads(pages[0].data)["files"] == json.loads(pages[1].data)["files"]
        installed = project.install("core", installer="pip", channel="release", variant=variant)
        assert (installed.versions(), installed.run(ANSWER)) == ({"core": version}, "42")
    project.call(
        "check",
        "core",
        "--store",
        project.store.location,
        "--channel",
        "release",
        "--python",
        "3.11",
    )
    project.call("fsck")


def test_a_release_outlasts_retention_a_discard_a_rebuild_and_a_lost_catalog(project):
    project.add("core")
    with_sdist(project, "core")
    project.call("run", *NIGHT)
    project.call("release", "core==2.0rc1", *NIGHT)
    run = run_of(project.call("release", "core==2.0", *NIGHT, "--json"))
    assert "did you mean 'core'" in project.call("promote", "cor==2.0", code=1).stderr
    assert project.call("promote", "core==2.0").stdout.startswith("promoted core-2.0")

    assert project.call("promote", "core==2.0").stdout.startswith("already promoted core-2.0")
    assert f"day has {run[1]}" in project.call("status", "--date", run[1][:10], code=1).stderr
    assert "name one: core-2.0" in project.call("reproduce", "core==2.0", code=2).stderr
    refusal = project.call("discard", *run, code=1).stderr
    assert "is promoted" in refusal
    assert "hold" not in refusal
    assert "is promoted" in project.call("rebuild", "core", *run, code=1).stderr
    project.store.delete(layout.catalog("core"))
    project.call("fsck", "--repair")
    project.call("prune", "--date", "2099-01-01", "--force", "--grace", "0")
    files = read_catalog(project.store, "core").files
    assert {file.version for file in files if not file.is_nightly} == {"2.0"}
    assert project.install("core", channel="release").versions() == {"core": "2.0"}
    assert project.install("core").versions() == {"core": "1.0.1.dev20260301"}

    project.call("yank", "core==2.0", "--reason", "a bad compiler")
    project.call("rebuild", "core", *run)
    project.install("core", channel="release", ok=False)
    project.call("promote", "core==2.0")
    project.install("core", channel="release")
    project.call("fsck")


def test_a_later_release_pins_the_promoted_need_and_a_need_must_come_first(project):
    project.add("core")
    project.add("app", needs=["core"])
    project.call("run", *NIGHT)
    assert "release it too" in project.call("release", "app==3.0", *NIGHT, code=1).stderr
    project.call("release", "core==2.0", *NIGHT)
    project.call("release", "app==3.0", *NIGHT)
    assert "promote the two together" in project.call("promote", "app==3.0", code=1).stderr

    project.call("promote", *BOTH)
    project.call("release", "core==2.1rc1", *NIGHT)
    assert project.states("release", "app==3.1", *NIGHT) == {
        job("core"): "reused",
        job("app"): "published",
    }
    project.call("promote", "app==3.1")
    assert project.install("app", channel="release").versions() == {"core": "2.0", "app": "3.1"}
    assert project.builds().count("core-cpu") == 3


def test_a_requirement_on_a_dev_version_is_refused_and_a_fix_in_the_source_mends_it(project):
    project.add("extra")
    source = project.add(
        "core", needs=["extra"], dependencies=["extra", "other>=2.dev0; extra == 'x'"]
    )
    project.call("run", *NIGHT)
    done = project.call("release", "core==2.0", "extra==1.0", *NIGHT, "--json", code=1)
    assert "a release requires no .dev version" in done.stdout
    assert not list(project.store.list("whl/test/"))

    settings = (source / "pyproject.toml").read_text()
    commit(source, {"pyproject.toml": settings.replace(">=2.dev0", "<2.dev0")})
    project.call("rebuild", "core", "--ref", "main", *run_of(done))
    assert project.install("core", channel="test").versions() == {"core": "2.0", "extra": "1.0"}


def test_an_upstream_nightly_is_refused_unless_the_release_profile_names_a_release(
    project, tmp_path
):
    theirs = Project(tmp_path / "theirs")
    theirs.add("base")
    theirs.call("run", *NIGHT)
    theirs.call("release", "base==1.0", *NIGHT)
    table = '[{}upstream.base]\nindex = "' + theirs.store.url + 'whl/{}/cpu/"\n'
    project.add("core", more=table.format("", "nightly"))
    project.call("run", *NIGHT)
    assert (
        "[profile.release.upstream.base]"
        in project.call("release", "core==2.0", *NIGHT, code=1).stderr
    )

    project.recipe(
        "core", more=table.format("", "nightly") + table.format("profile.release.", "test")
    )
    project.call("release", "core==2.0", *NIGHT)
    (file,) = (f for f in read_catalog(project.store, "core").files if f.version == "2.0")
    assert b"Requires-Dist: base==1.0\n" in project.store.get(file.metadata_key).data


def test_a_discarded_release_can_be_made_again_but_its_names_stay_taken(project):
    source = project.add("core")
    with_sdist(project, "core")
    project.call(
        "discard", *run_of(project.call("release", "core==2.0", "--ref", "main", "--json"))
    )
    project.install("core", channel="test", ok=False)
    again = project.call("release", "core==2.0", "--ref", "main", "--json")
    assert [j["wheel"] for j in json.loads(again.stdout)["jobs"]] == [
        "core-2.0.tar.gz",
        "core-2.0-1-py3-none-any.whl",
    ]

    project.call("discard", *run_of(again))
    commit(source, answering(1))
    jobs = project.jobs("release", "core==2.0", "--ref", "main", code=1)
    assert "release another version" in jobs["core/sdist"]["reason"]
    project.install("core", channel="test", ok=False)


def test_a_nightly_of_the_released_version_leaves_the_release_alone(project):
    project.add("core", more='[version]\nscheme = "project"')
    with_sdist(project, "core")
    project.call("release", "core==1.0", "--ref", "main")
    project.call("run", *NIGHT)
    assert all(file.live for file in read_catalog(project.store, "core").files)
    assert project.install("core").versions() == {"core": "1.0"}


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["release", "core==1.0.dev1"], 2, "no .dev part"),
        (["release", "core"], 2, "names no version"),
        (["release", "cor==1.0"], 2, "did you mean 'core'"),
        (["release", "core==1.0"], 2, "has no tag for 1.0"),
        (["release", "core==1.0", "core==1.1"], 2, "is given both"),
        (["promote", "core==1.0"], 1, "no release run has built"),
    ],
)
def test_a_wrong_request_stores_no_run(project, arguments, code, said):
    project.add("core")
    assert said in project.call(*arguments, code=code).stderr
    assert not list(project.store.list("state/plans/"))


@posix_only
@pytest.mark.parametrize("command", ["release", "promote"])
def test_the_same_command_finishes_after_a_kill_at_a_write(project, command):
    uploaded = uploading(project)
    project.add("core")
    project.add("app", needs=["core"], more="[need.core]\npin = true")
    project.call("run", *NIGHT)
    if command == "promote":
        project.call("release", *BOTH, *NIGHT)
    store, backup = project.folder / "store", project.folder / "backup"
    shutil.copytree(store, backup)
    channel = {"release": "test", "promote": "release"}[command]
    words = (command, *BOTH, *NIGHT * (command == "release"))

    for write in count(1, STRIDE):
        shutil.rmtree(store)
        shutil.copytree(backup, store)
        (project.folder / "uploaded").write_text("")
        if not killed_at(write, *words, cwd=project.folder):
            break
        if (store / f"whl/{channel}/cpu/app/index.html").exists():
            project.install("app", channel=channel)
        done = project.call(*words, code=None)
        assert done.returncode == 0 or "is already listed" in done.stderr, done.stderr
        assert project.install("app", channel=channel).versions() == {"core": "2.0", "app": "3.0"}
        assert fsck(project.store).ok
        assert len(set(uploaded())) == 2 * (command == "promote")
    assert write > 2 * STRIDE


def test_of_two_releases_of_one_version_at_once_only_one_is_made(project):
    source = project.add("core")
    git(source, "branch", "a")
    commit(source, answering(1))
    with ThreadPoolExecutor() as threads:
        both = threads.map(
            lambda ref: project.call("release", "core==2.0", "--ref", ref, code=None), ["a", "main"]
        )
    assert sorted(done.returncode == 0 for done in both) == [False, True]
    assert len(read_catalog(project.store, "core").files) == 1


@labelled_variants
def test_a_release_does_not_go_without_a_target_or_a_pin(project):
    project.add("core", variants=["cpu"])
    project.add("app", variants=["cpu", "xpu"], needs=["core"])
    project.add("front", dependencies=["core; extra == 'x'"])
    recipe = project.recipes / "front.toml"
    recipe.write_text('pins = "core"\n' + recipe.read_text())
    project.call("release", "core==2.0rc1", "--ref", "main")
    assert "pins the candidate" in project.call("release", "front==1.0", "--ref", "main").stdout
    assert "promote the two together" in project.call("promote", "front==1.0", code=1).stderr

    project.recipe("core", variants=["cpu", "xpu"])
    said = project.call("release", "app==3.0", "--ref", "main", code=1).stderr
    assert f"{job('core', 'xpu')} is needed, and its last release lacks it" in said


@labelled_variants
def test_a_later_variant_gets_the_root_pages_of_a_release_that_serves_it(project):
    project.add("core")
    project.call("run", *NIGHT)
    project.call("release", "core==2.0", *NIGHT)
    project.call("promote", "core==2.0")
    project.add("other", variants=["xpu"])

    project.call("run", "--date", "2026-03-02")

    assert b'href="core/"' in project.store.get("whl/release/xpu/index.html").data
    assert fsck(project.store).ok


@labelled_variants
def test_a_release_takes_every_recipe_of_its_project_however_many_runs_pass(project):
    source, other = project.add("core"), project.add("other")
    for variant in ("xpu", "cpu"):
        project.recipe("core", variants=[variant])
        recipe = project.recipes / "core.toml"
        text = recipe.read_text().replace("../sources/core", source.as_uri())
        recipe.rename(project.recipes / f"on-{variant}.toml").write_text(text)
    project.call("run", *NIGHT, "--plan-only")
    for _ in range(4):
        commit(other)
        project.call("run", "--commit", "other=main", "--plan-only")

    for name in ("core", "on-cpu"):
        planned = project.jobs("release", f"{name}==2.0", *NIGHT, "--dry-run")
        assert planned.keys() == {job("on-cpu"), job("on-xpu", "xpu")}
