"""A release's requirements, and the files that go on to other indexes."""

import json
import re
import sys
from email import message_from_bytes

from orchestrator.index.journal import read_catalog
from tests.support.cli import patched
from tests.support.nights import Project, git, job, labelled_variants, posix_only

NIGHT = ("--date", "2026-03-01")
BOTH = ("core==2.0", "app==2.0")
UPLOADS = f"release.after-promote = {json.dumps(f'{sys.executable} -c pass')}"


def tagged(project, name, *, sdist=False, **options):
    source = project.add(name, **options)
    git(source, "tag", "v2.0")
    recipe = project.recipes / f"{name}.toml"
    recipe.write_text(recipe.read_text().replace("[build]", "[build]" + "\nsdist = true" * sdist))
    return source


def requirements(project, name):
    (file,) = (file for file in read_catalog(project.store, name).files if file.live)
    return message_from_bytes(project.store.get(file.metadata_key).data).get_all("Requires-Dist")


def written(project):
    return sorted(path.name for path in (project.folder / "out").iterdir())


def test_an_unpinned_wheel_keeps_its_range_and_outlives_its_need(project):
    project.add("core")
    project.add("app", needs=["core"], dependencies=["core>=0.5"], more="[need.core]\npin = false")
    project.call("run", *NIGHT)
    assert requirements(project, "app") == ["core>=0.5"]
    assert "using core-1.0.1.dev20260301" in project.call("logs", job("app")).stdout

    project.call("yank", "core", *NIGHT, "--reason", "bad")
    for night in (NIGHT, ("--date", "2026-03-02")):
        jobs = project.jobs("run", *night, code=1)
        assert [jobs[job(name)]["installable"] for name in ("core", "app")] == [False, True]
    project.call("fsck")


def test_a_narrowed_range_is_not_uploaded_until_the_recipe_chooses(project):
    project.site(UPLOADS)
    tagged(project, "core")
    tagged(project, "app", needs=["core"], dependencies=["core>=0.5"])
    made = json.loads(project.call("release", *BOTH, "--json").stdout)
    assert any("`need.core.pin` either way" in note for note in made["notes"])

    assert "requires 'core>=0.5'" in project.call("promote", *BOTH, "--force", code=1).stderr
    assert not list(project.store.list("whl/release/"))
    project.recipe("app", needs=["core"], more="[need.core]\npin = true")
    project.call("promote", *BOTH, "--dry-run")

    project.recipe("app", needs=["core"], more="[profile.release.need.core]\npin = false")
    project.call("promote", *BOTH, code=1)
    project.call("rebuild", "app", "--date", made["night"])
    project.call("promote", "app==2.0")
    assert requirements(project, "app") == ["core>=0.5"]


def test_the_advised_rebuild_also_widens_the_pin_of_an_upstream(project, tmp_path):
    theirs = Project(tmp_path / "theirs")
    tagged(theirs, "base")
    theirs.call("release", "base==2.0")
    table = f'[upstream.base]\nindex = "{theirs.store.url}whl/test/cpu/"\n'
    project.site(UPLOADS)
    tagged(project, "app", dependencies=["base>=0.5"], more=table)
    project.call("release", "app==2.0")
    refusal = project.call("promote", "app==2.0", code=1).stderr

    project.recipe("app", more=f"{table}pin = false")
    project.call(*re.search("`nightwheel (.*)`", refusal)[1].split())

    project.call("promote", "app==2.0")
    assert requirements(project, "app") == ["base>=0.5"]


def test_a_table_for_a_recipe_that_is_no_need_is_a_mistake(project):
    project.add("core", more="[need.other]\npin = false")
    assert "need.other: `needs` does not name it" in project.call("matrix", code=2).stderr


def test_what_the_public_index_refuses_is_never_listed(project):
    project.site(UPLOADS)
    tagged(project, "core", dependencies=["six @ https://example.org/a.whl ; extra == 'x'"])
    done = project.call("release", "core==2.0", "--json", code=1)
    assert "the public index would refuse" in done.stdout
    assert not list(project.store.list("whl/test/"))

    project.site(f"{UPLOADS}\nrelease.public-index = false")
    project.call("rebuild", "--failed", "--date", json.loads(done.stdout)["night"])
    assert "requires a URL" in project.call("promote", "core==2.0", "--out", "out", code=1).stderr
    project.call("promote", "core==2.0")


def test_a_release_that_outgrows_the_public_index_is_warned_of_once(project):
    project.site("release.public-index = true")
    tagged(project, "core", sdist=True)
    small = patched("from orchestrator.verify import public_index; public_index.PROJECT_BYTES = 9")
    done = project.call("release", "core==2.0", command=small)
    assert done.stderr.count("on the public index, over its default limit") == 1


@labelled_variants
def test_out_gets_exactly_the_public_files_and_an_sdist_stands_only_beside_wheels(project):
    project.site("release.public-index = true")
    tagged(
        project, "core", sdist=True, variants=["npu", "xpu"], more='[version]\nunlabelled = "xpu"'
    )
    said = project.call("release", "core==2.0")
    assert "+npu is held back" in said.stdout
    assert "14 days" in said.stdout

    for _ in range(2):
        project.call("promote", "core==2.0", "--out", "out")
        assert written(project) == ["core-2.0-py3-none-any.whl", "core-2.0.tar.gz"]
    assert "holds other files" in project.call("promote", "v2.0", "--out", ".", code=2).stderr
    assert b".tar.gz" in project.store.get("whl/release/npu/core/index.html").data
    assert not project.store.get("whl/release/cpu/core/index.html")
    project.call("fsck")


@posix_only
@labelled_variants
def test_the_rebuild_that_completes_a_version_hands_over_its_sdist(project):
    project.site('after-publish = "ls {files} >> handed"')
    tagged(project, "core", sdist=True, variants=["cpu", "xpu"])
    project.fail("core-xpu")
    project.call("run", *NIGHT, code=1)
    assert ".tar.gz" not in (project.folder / "handed").read_text()

    project.mend("core-xpu")
    project.call("rebuild", "--failed")
    assert ".tar.gz" in (project.folder / "handed").read_text()


@posix_only
def test_hooks_get_the_version_and_the_sdist_through_any_quotes(project, tmp_path):
    (odd := tmp_path / "it's here").mkdir()
    command = 'sh -c \'basename -a {files}\' >> "{project} {version}"; ls "{wheels}"'
    project.site(f"after-publish = {json.dumps(command)}")
    git(tagged(project, "core", sdist=True), "tag", "--delete", "v2.0")

    project.call("run", *NIGHT, env={"TMPDIR": str(odd)})

    version = "1.0.1.dev20260301"
    got = (project.folder / f"core {version}").read_text().split()
    assert sorted(got) == [f"core-{version}-py3-none-any.whl", f"core-{version}.tar.gz"]


@labelled_variants
def test_an_sdist_goes_public_alone_only_by_force(project):
    project.site('release.after-promote = "echo {files} > handed"')
    tagged(project, "core", sdist=True, variants=["npu", "xpu"])
    project.call("release", "core==2.0")

    assert "would get only core-2.0.tar.gz" in project.call("promote", "v2.0", code=1).stderr
    assert not (project.folder / "handed").exists()
    project.call("promote", "v2.0", "--force", "--out", "out")
    assert written(project) == ["core-2.0.tar.gz"]
