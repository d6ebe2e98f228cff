"""Monorepos, checkouts, pins, `--ref` and the version's schemes, through whole nights."""

import json
import os
import re
from pathlib import Path

import pytest

from orchestrator.config.recipe import SourceTable
from orchestrator.model.run_id import RunId
from orchestrator.plan.sources.origins import repository_of
from orchestrator.store import layout, runs
from tests.support.index import listed
from tests.support.nights import commit, git, job, labelled_variants, posix_only
from tests.support.projects import write_files
from tests.support.wheels import make_wheel

FIRST, SECOND = (("run", "--date", f"2026-03-0{day}") for day in (1, 2))


def edit(project, name, top):
    """Put keys at the top of a recipe."""
    file = project.recipes / f"{name}.toml"
    file.write_text(f"{top}\n{file.read_text()}")


def plan_of(project, day=1):
    return runs.read_plan(project.store, RunId.parse(f"2026-03-0{day}"))


def commits(project, day=1):
    return {name: each.source.commit for name, each in plan_of(project, day).recipes.items()}


def metadata(project, wheel):
    key = next(e.key for e in project.store.list(layout.FILES) if f"{wheel}.metadata" in e.key)
    return project.store.get(key).data.decode()


def join(project, name, needs=()):
    project.recipe(name, needs=needs)
    file = project.recipes / f"{name}.toml"
    text = file.read_text().replace(f"sources/{name}", "sources/all")
    file.write_text(f'source.subdirectory = "{name}"\n{text}')


@pytest.fixture
def monorepo(project):
    """`sdk` needs `api`; `late` has no recipe yet."""
    root = project.folder / "sources/all"
    root.mkdir(parents=True)
    for name, needs in (("api", []), ("sdk", ["api"]), ("late", [])):
        project.add(name, needs=needs).rename(root / name)
        (root / name / ".git").rename(project.folder / f"{name}.git")
        join(project, name, needs)
    (project.recipes / "late.toml").unlink()
    commit(root)
    return root


def test_recipes_of_one_repository_share_one_fetch_and_one_commit(project, monorepo):
    frozen = git(monorepo, "rev-parse", "HEAD")
    said = project.call(*FIRST, "--plan-only").stderr
    commit(monorepo, {"news": ""})
    join(project, "late")

    project.call(*FIRST, "--plan-only")

    assert said.count("reading the source") == 1
    assert commits(project) == dict.fromkeys(["api", "sdk", "late"], frozen)
    assert len(list(project.store.list(layout.SNAPSHOTS))) == 1


def by_folder(project, name, needs=()):
    project.recipe(name, needs=needs)
    file = project.recipes / f"{name}.toml"
    file.write_text(file.read_text().replace('git = "../sources/', 'path = "../sources/all/'))


def test_a_commit_run_builds_every_folder_that_its_repository_tracks(project, monorepo):
    project.add("untracked").rename(monorepo / "untracked")
    (monorepo / "untracked/.git").rename(project.folder / "untracked.git")
    for name, needs in (("api", []), ("sdk", ["api"]), ("late", []), ("untracked", [])):
        by_folder(project, name, needs)
    project.call(*FIRST)
    sha = commit(monorepo, {"api/api/news.py": "", ".gitignore": "untracked"})

    built = project.jobs("run", "--commit", "sdk=HEAD")

    assert {name: (each["state"], each["commit"]) for name, each in built.items()} == {
        job(name): ("published", sha) for name in ("api", "sdk", "late")
    }
    assert project.install("sdk", channel=f"commit/{sha}").run("import api.news; print(1)") == "1"
    before = project.builds()
    project.call("run", "--commit", "late=HEAD")
    assert project.builds() == before


def test_a_commit_that_has_a_run_is_still_built_for_a_recipe_of_another_ref(project, monorepo):
    join(project, "late")
    edit(project, "late", 'source.ref = "main"')
    sha = git(monorepo, "rev-parse", "HEAD")
    first = project.states("run", "--commit", f"api={sha}")

    assert project.states("run", "--commit", f"late={sha}") == {job("late"): "published"}
    assert project.states("run", "--commit", f"api={sha}") == first


def test_a_folder_that_joins_a_night_takes_the_commit_of_its_repository(project, monorepo):
    by_folder(project, "api")
    by_folder(project, "sdk", ["api"])
    chosen = git(monorepo, "rev-parse", "HEAD")
    commit(monorepo, {"news": ""})
    project.call(*FIRST, "--ref", f"sdk={chosen}", "--plan-only")
    by_folder(project, "late")

    project.call(*FIRST, "--plan-only")

    assert commits(project) == dict.fromkeys(["api", "sdk", "late"], chosen)


def test_a_repository_is_the_same_however_it_is_spelt(tmp_path):
    def distinct(*places):
        return len({repository_of(SourceTable(git=p), tmp_path / "a.toml") for p in places})

    remote = ("https://u:p@Example.org/o/r.git/", "git+ssh://git@example.org/o/r")
    assert distinct(*remote, "git@example.org:o/r.git") == 1
    assert distinct("r", "./r/.git", (tmp_path / "r").as_uri()) == 1
    assert distinct(*remote, "https://example.org/o/other", "https://example.org:81/o/r") == 3


@posix_only
def test_a_respin_takes_a_repositorys_recipes_together_even_if_killed(project, monorepo):
    join(project, "late")
    project.call(*FIRST)
    before = commits(project)
    commit(monorepo, {"late/broken": "a.c:1:1: error: no"})
    project.call("rebuild", "api", "--fresh-source", code=1)
    assert commits(project) == before
    fix = commit(monorepo, {"late/broken": None, "sdk/sdk/fix.py": ""})

    project.hold("sdk-cpu")
    with project.started("rebuild", "late", "--ref", fix) as respin:
        project.pid_of("sdk-cpu")
        respin.kill()
    project.release("sdk-cpu")

    assert {entry["commit"] for entry in project.jobs(*FIRST).values()} == {fix}
    assert project.install("sdk").run("import sdk.fix; print('there')") == "there"


def test_run_freezes_from_a_chosen_commit(project, monorepo):
    good = git(monorepo, "rev-parse", "HEAD")
    commit(monorepo, {"api/broken": "no"})
    for refs, message in [
        (["nope"], "no branch, tag or commit 'nope'"),
        (["apy=main"], "no recipe 'apy'"),
        (["api=main", f"sdk={good}"], "share one commit"),
    ]:
        flags = [f"--ref={ref}" for ref in refs]
        assert message in project.call(*FIRST, *flags, code=2).stderr
    assert plan_of(project) is None

    project.call(*FIRST, "--ref", f"sdk={good}", "--plan-only")
    project.call(*FIRST, "--ref", good)

    assert commits(project) == {"api": good, "sdk": good}
    assert "rebuild api --ref main" in project.call(*FIRST, "--ref", "main", code=2).stderr


@pytest.mark.parametrize("broken", [["api"], ["api", "sdk"]], ids=len)
def test_a_good_commit_rescues_one_that_broke_planning(project, monorepo, broken):
    good = git(monorepo, "rev-parse", "HEAD")
    commit(monorepo, {f"{name}/pyproject.toml": "[" for name in broken})
    project.call(*FIRST, code=1 if len(broken) == 1 else 2)

    assert set(project.states("rebuild", "api", "--ref", good).values()) == {"published"}
    assert commits(project) == {"api": good, "sdk": good}


def test_a_refused_rescue_leaves_no_recipe_at_another_commit(project, monorepo):
    join(project, "late")
    good = git(monorepo, "rev-parse", "HEAD")
    frozen = commit(monorepo, {"late/pyproject.toml": "["})
    project.call(*FIRST, code=1)
    git(monorepo, "checkout", good, "--", "late")
    commit(monorepo, {"api/broken": "a.c:1:1: error: no"})

    project.call("rebuild", "late", "--fresh-source", code=1)

    assert project.states(*FIRST, code=1)[job("late")] == "failed"
    assert project.states("rebuild", "--failed", code=1)[job("late")] == "failed"
    assert commits(project) == {"api": frozen, "sdk": frozen, "late": None}
    fix = commit(monorepo, {"api/broken": None})
    assert set(project.states("rebuild", "late", "--fresh-source").values()) == {"published"}
    assert set(commits(project).values()) == {fix}


def test_a_checkout_is_frozen_kept_and_part_of_reuse(project):
    source = project.add("core", files={"core/xla/stale.py": ""})
    xla = project.folder / "xla"
    commit(write_files(xla, {"__init__.py": "N = 1"}))
    edit(project, "core", 'checkout.xla = { git = "../xla", into = "core/xla" }')
    look = "import core.xla as x, os; print(x.N, 'stale.py' in os.listdir(x.__path__[0]))"
    project.call(*FIRST)
    assert project.states(*SECOND) == {job("core"): "reused"}
    commit(xla, {"__init__.py": "N = 2"})

    commit(source, {"news": ""})
    project.call("rebuild", "core", "--ref", "main")
    assert project.install("core").run(look) == "1 False"
    snapshots = list(project.store.list(layout.SNAPSHOTS))
    for entry in snapshots:
        os.utime(Path(project.store.location, entry.key), (0, 0))
    project.call("prune", "--max-age", "36500d")
    assert len(list(project.store.list(layout.SNAPSHOTS))) == len(snapshots) == 3

    assert project.states("run", "--date", "2026-03-03") == {job("core"): "published"}
    assert project.install("core").run(look) == "2 False"


def test_pins_follow_a_sibling_that_needs_the_recipe_itself(project):
    project.for_real()
    project.add("core", dependencies=["plugin>=1; extra == 'gpu'"])
    plugin = project.add("plugin", needs=["core"])
    edit(project, "core", 'pins = ["plugin"]')
    project.call(*FIRST)
    assert set(project.states(*SECOND).values()) == {"reused"}
    commit(plugin, {"news": ""})

    wheel = project.jobs("run", "--date", "2026-03-03")[job("core")]["wheel"]

    assert 'plugin==1.0.1.dev20260303; extra == "gpu"' in metadata(project, wheel)
    assert project.builds() == ["core-cpu", "plugin-cpu"] * 2


def test_a_wheel_is_listed_only_together_with_what_its_extra_pins(project):
    project.add("core", dependencies=["plugin; extra == 'gpu'"])
    project.add("plugin", needs=["core"])
    edit(project, "core", 'pins = ["plugin"]')
    project.fail("plugin-cpu")

    waiting = project.jobs(*FIRST, code=1)[job("core")]
    assert (waiting["state"], waiting["installable"]) == ("staged", False)
    assert f"waits for {job('plugin')}" in waiting["reason"]

    project.mend("plugin-cpu")
    project.call("rebuild", "plugin")
    assert set(project.states("status").values()) == {"published"}
    assert project.builds().count("core-cpu") == 1
    assert project.install("core[gpu]", channel="complete").versions().keys() == {"core", "plugin"}


def test_a_pin_waits_for_a_version_and_outside_an_extra_for_the_wheel(project):
    project.add("core", dependencies=["plugin"])
    plugin = project.add("plugin")
    good = git(plugin, "rev-parse", "HEAD")
    commit(plugin, {"pyproject.toml": "["})
    edit(project, "core", 'pins = ["plugin"]')
    assert project.states(*FIRST, code=1)[job("core")] == "blocked"
    git(plugin, "reset", "--hard", good)

    assert "were edited" not in project.call(*FIRST).stderr

    assert project.install("core").versions()["plugin"] == "1.0.1.dev20260301"
    assert set(project.states(*SECOND).values()) == {"reused"}


def test_an_extras_pin_waits_for_a_version(project):
    project.add("core", dependencies=["plugin; extra == 'gpu'"])
    plugin = project.add("plugin")
    commit(plugin, {"pyproject.toml": "["})
    edit(project, "core", 'pins = ["plugin"]')
    assert "could not be planned" in project.jobs(*FIRST, code=1)[job("core")]["reason"]
    project.call("rebuild", "--failed", code=1)

    project.call("rebuild", "plugin", "--ref", "main~1")

    wheel = project.jobs(*FIRST)[job("core")]["wheel"]
    assert "plugin==1.0.1.dev20260301;" in metadata(project, wheel)


def test_a_tag_on_another_branch_ends_reuse_and_a_fall_is_a_warning(project):
    source = project.add("core")
    project.call(*FIRST)
    git(source, "tag", "v1.0.1", git(source, "commit-tree", "-m", "Fix", "HEAD^{tree}"))

    assert "1.0.2.dev20260302" in project.jobs(*SECOND)[job("core")]["wheel"]

    edit(project, "core", 'version.scheme = "time"')
    wheel = project.jobs("run", "--date", "2026-03-03")[job("core")]["wheel"]
    assert re.match(r"core-1\.0\.2\.dev20260303\d{4}-", wheel)
    project.recipe("core")
    for day in ("2026-03-04", "2026-03-05"):
        said = project.call("run", "--date", day, "--plan-only").stderr
        assert said.count("is lower than 1.0.2.dev20260303") == 1


def test_a_projects_own_version_is_replaced_with_its_dependents_and_stays_yanked(project):
    source = project.add("core")
    project.add("app", needs=["core"])
    edit(project, "core", 'version.scheme = "project"')
    project.call(*FIRST)
    commit(source, {"news": ""})

    assert "version is still 1.0" in project.call(*SECOND).stderr

    assert project.builds() == ["core-cpu", "app-cpu"] * 2
    assert project.jobs("status")[job("core")]["wheel"] == "core-1.0-1-py3-none-any.whl"
    project.call("yank", "core==1.0", "--reason", "bad")
    project.call("run", "--date", "2026-03-03", code=1)
    assert project.builds().count("core-cpu") == 2


def test_a_need_that_was_written_after_the_freeze_applies(project):
    project.add("app", files={"app/__init__.py": "import core"})
    project.call(*FIRST, code=1)
    project.add("core")
    project.recipe("app", needs=["core"])

    assert project.states("rebuild", "--failed")[job("app")] == "published"
    assert set(project.install("app").versions()) >= {"app", "core"}


def test_an_edit_that_cannot_apply_says_why_and_what_does(project):
    project.add("core")
    project.add("app")
    project.fail("app-cpu")
    project.call(*FIRST, code=1)
    project.mend("app-cpu")
    for name in ("core", "app"):
        edit(project, name, 'version.base = "2.0"\nsource.submodules = false')

    said = project.call("rebuild", "*", "--dry-run").stderr

    assert "of core was edited, but the night has wheels" in said
    assert "`nightwheel rebuild app --fresh-source` plans it again" in said
    assert "`source.submodules` of core is not what the night was frozen from" in said
    assert "app-2.0.dev" in project.jobs("rebuild", "app", "--fresh-source")[job("app")]["wheel"]


@labelled_variants
def test_a_failed_target_that_is_excluded_leaves_the_night(project):
    for name, needs in (("core", []), ("app", ["core"])):
        project.add(name, variants=["cpu", "xpu"], needs=needs)
    project.fail("core-xpu")
    project.call(*FIRST, code=1)
    edit(project, "core", 'matrix.exclude = "*-xpu"')

    project.call("rebuild", "--failed")

    assert project.states("status") == {job("core"): "published", job("app"): "published"}


def test_a_renamed_need_is_no_edit(project):
    project.add("core")
    project.add("app", needs=["core"])
    project.fail("app-cpu")
    project.call(*FIRST, code=1)
    project.mend("app-cpu")
    (project.recipes / "core.toml").rename(project.recipes / "base.toml")
    project.recipe("app", needs=["base"])

    assert project.states("rebuild", "--failed")[job("app")] == "published"
    assert set(plan_of(project).recipes) == {"core", "app"}


@pytest.fixture
def package(project):
    """The repository of `core`, which is a checkout inside a repository of scripts."""
    package = project.add("core")
    git(package, "tag", "v1.0")
    commit(package, {"core/later.py": ""})
    commit(write_files(project.folder / "scripts", {"prepare.py": "open('core/made.py', 'w')"}))
    recipe = project.recipes / "core.toml"
    around = """source = { git = "../scripts", subdirectory = "src" }
        checkout.core = { git = "../sources/core", into = "src" }"""
    text = recipe.read_text().replace('source.git = "../sources/core"', around)
    recipe.write_text(text.replace("[build]", '[build]\nbefore = "python {source}/prepare.py"'))
    return package


def test_refs_commits_and_a_bisection_are_those_of_the_checkout_with_the_package(project, package):
    project.call(*FIRST)
    good, culprit, _ = (commit(package, f) for f in ({"a": ""}, {"backend.py": "1/0"}, {"b": ""}))
    project.call(*SECOND, code=1)
    assert [each.sha for each in plan_of(project, 2).recipes["core"].commits][1:] == [culprit, good]
    assert (
        json.loads(project.call("bisect", "core/*", "--json").stdout)["culprit"]["sha"] == culprit
    )

    commit(project.folder / "scripts", {"prepare.py": "1/0"})
    project.call("rebuild", "core", "--ref", good, *SECOND[1:])
    assert project.jobs(*SECOND, "--ref", good)[job("core")]["commit"] == good

    commit(project.folder / "scripts", {"prepare.py": ""})
    project.call("build", "core/*", "--ref", good, "--out", project.folder / "dist")
    project.call("run", "--commit", good)
    assert listed(project.store, "core", f"commit/{good}/cpu")


@pytest.mark.usefixtures("package")
def test_a_checkout_may_be_the_package_inside_a_repository_of_scripts(project):
    project.call(*FIRST)

    installed = project.install("core")
    assert installed.run("import core.made; print(1)") == "1"
    assert installed.versions()["core"].startswith("1.0.1.dev")
    project.call("release", "core==1.0")
    [wheel] = Path(project.store.location).glob("files/*/core-1.0-*.whl")
    assert b"core/made.py" in wheel.read_bytes()
    assert b"core/later.py" not in wheel.read_bytes()


def test_a_need_that_the_build_imports_does_not_keep_a_project_from_being_planned(project):
    released = make_wheel(project.folder / "released", "base", "1.0").parent
    project.add("base")
    source = project.add("user", needs=["base"])
    system = '[build-system]\nrequires = ["base"]\nbuild-backend = "asked"\nbackend-path = ["."]'
    asked = """import base, pathlib
def prepare_metadata_for_build_wheel(folder, config_settings=None):
    (info := pathlib.Path(folder, "user-7.0.dist-info")).mkdir()
    (info / "METADATA").write_text("Name: user\\nVersion: 7.0")
    return info.name
"""
    commit(source, {"pyproject.toml": system, "asked.py": asked})
    env = {"UV_FIND_LINKS": str(released), "UV_OFFLINE": "1"}

    assert "7.0" in project.call("run", "--dry-run", env=env).stdout
