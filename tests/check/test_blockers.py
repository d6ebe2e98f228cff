from datetime import date

import pytest

from orchestrator.check.solver import resolve
from orchestrator.check.solver.provider import Budget
from orchestrator.errors import UnreachableError
from tests.check.local_index import native, reason, versions

OLD = native("cp311")


def test_every_blocker_is_named_at_once_with_its_chain(index):
    index.wheel("app", requires=["vision", "runtime", "fine"])
    index.wheel("vision", "0.8", OLD, requires=["core"])
    index.wheel("core", "1.7", OLD, requires=["nowhere"])
    index.sdist("runtime")
    index.wheel("fine")
    target = index.one("app")
    assert target.available is False
    assert set(target.blockers) == {"vision", "runtime", "core", "nowhere"}
    assert {p.name: p.chain for p in target.packages}["core"] == ("app 1.0", "vision 0.8")
    assert reason(target, "core") == "1.7 has wheels up to cp311"
    assert reason(target, "nowhere") == "is not on the index"
    assert target.install is None


def test_markers_and_extras_are_the_targets(index):
    needs = ['win; sys_platform == "win32"', 'old; python_version < "3.12"', 'gpu; extra == "a-b"']
    index.wheel("app", requires=needs, extras=["a-b"])
    answer = index.ask("app", pythons="3.11,3.12", platforms="linux_x86_64,win_amd64")
    assert [t.blockers for t in answer.targets] == [["old"], ["win", "old"], [], ["win"]]
    assert index.one("app[A_B]").blockers == ["gpu"]
    assert reason(index.one("app[typo]"), "app") == "has no extra 'typo'"


def test_each_platform_gets_the_dependencies_of_its_own_wheel(index):
    index.wheel("core", "1", native(), requires=["cuda"])
    index.wheel("core", "1", native(platform="win_amd64"))
    answer = index.ask("core", platforms="linux_x86_64,win_amd64")
    assert [target.blockers for target in answer.targets] == [["cuda"], []]


def test_an_extra_is_of_the_version_that_is_installed(index):
    index.wheel("lib", "1", requires=['one; extra == "x"'], extras=["x"])
    index.wheel("lib", "2", requires=['two; extra == "x"'], extras=["x"])
    index.wheel("capper", requires=["lib<2"])
    index.wheel("one")
    index.wheel("two")
    assert versions(index.one("lib[x]", "capper")) == {"lib": "1", "capper": "1.0", "one": "1.0"}


def test_packages_that_each_have_a_wheel_may_still_conflict(index):
    index.wheel("left", requires=["core<2"])
    index.wheel("right", requires=["core>=2"])
    index.wheel("core", "1")
    index.wheel("core", "2")
    target = index.one("left", "right", "absent")
    assert set(target.blockers) == {"core", "absent"}
    assert "core<2 (needed by left 1.0)" in reason(target, "core")
    assert "core>=2 (needed by right 1.0)" in reason(target, "core")


def test_a_conflict_that_an_older_version_avoids_is_no_blocker(index):
    index.wheel("left", requires=["core<2"])
    index.wheel("right", "1", requires=["core"])
    index.wheel("right", "2", requires=["core>=2"])
    index.wheel("core", "1")
    index.wheel("core", "2")
    assert versions(index.one("left", "right")) == {"left": "1.0", "right": "1", "core": "1"}
    assert index.one("left", "right", "absent").blockers == ["absent"]


def test_an_older_version_that_is_blocked_anyway_hides_nothing(index):
    index.wheel("app", "1", requires=["first"])
    index.wheel("app", "2", requires=["first", "second"])
    assert index.one("app").blockers == ["first", "second"]


def test_an_older_release_is_shown_beside_the_newest_and_latest_refuses_it(index):
    index.wheel("text", "0.2.1")
    index.wheel("text", "0.8.0", OLD)
    index.wheel("app", requires=["text"])
    [text] = index.one("text").packages
    assert (text.state, str(text.version), str(text.newest)) == ("older", "0.2.1", "0.8.0")
    assert text.reason == "0.2.1 is not the newest: 0.8.0 has wheels up to cp311"
    strict = index.one("text", latest=True)
    assert reason(strict, "text") == "0.8.0 has wheels up to cp311; only the older 0.2.1 fits"
    assert index.one("app", latest=True).available
    assert index.one("text<0.5", latest=True).available


def test_a_release_held_back_by_a_dependency_names_it(index):
    index.wheel("app", "1")
    index.wheel("app", "2", requires=["core"])
    index.wheel("core", "1", OLD)
    assert reason(index.one("app"), "app") == "1 is not the newest: 2 is blocked by core"
    assert index.one("app", latest=True).blockers == ["core"]


def test_a_cap_that_excludes_a_wheel_is_named(index, tmp_path):
    index.wheel("core", "1", OLD)
    index.wheel("core", "2", native())
    index.wheel("app", requires=["core<2"])
    index.wheel("open", requires=["core"])
    (tmp_path / "c.txt").write_text("core==1\nunused==1")
    assert "your core<2 excludes 2, which has a wheel" in reason(index.one("core<2"), "core")
    assert "core<2 (needed by app 1.0) excludes 2" in reason(index.one("app"), "core")
    capped = index.one("open", constraints="c.txt")
    assert capped.blockers == ["core"]
    assert "your core==1 excludes 2" in reason(capped, "core")
    assert reason(index.one("core>5"), "core") == "no release matches your core>5; the newest is 2"


def test_no_deps_asks_only_about_those_named(index):
    index.wheel("app", "1", native(), requires=["absent"])
    target = index.one("app", deps=False)
    assert target.available
    assert "--no-deps" in target.install
    assert [path for path, _ in index.requests] == ["/simple/app/"]


def test_an_sdist_blocks_until_it_is_allowed_and_its_code_never_runs(index, tmp_path):
    members = {"setup.py": "open('ran', 'w')", "src.egg-info/requires.txt": "dep\n\n[x]\nother\n"}
    index.sdist("src", members=members)
    blocked = index.one("src")
    assert blocked.blockers == ["src", "dep"]
    assert "only an sdist (--allow-sdist src" in reason(blocked, "src")
    index.wheel("dep")
    allowed = index.one("src", allow_sdist="SRC")
    assert [package.state for package in allowed.packages] == ["sdist", "ok"]
    assert "--no-binary src" in allowed.install
    assert not list(tmp_path.rglob("ran"))


def test_a_baseline_leaves_only_what_is_new(index):
    index.sdist("always")
    index.wheel("new", "1", OLD)
    assert index.one("always", "new", baseline="3.11").blockers == ["new"]
    target = index.one("always", baseline="3.11")
    assert (target.available, target.packages[0].state, target.install) == (True, "inherited", None)


def test_a_baseline_does_not_excuse_a_misspelt_name_or_version(index):
    index.wheel("core", "1")
    assert sorted(index.one("cor", "core==9", baseline="3.11").blockers) == ["cor", "core"]


@pytest.mark.parametrize("as_json", [True, False])
def test_as_of_goes_by_upload_times_to_the_end_of_the_day(index, as_json):
    index.as_json = as_json
    index.wheel("core", "1", OLD, uploaded="2020-10-27")
    index.wheel("core", "1", native(), uploaded="2020-12-10")
    assert reason(index.one("core", as_of=date(2020, 1, 1)), "core") == "had no release yet"
    assert index.one("core", as_of=date(2020, 12, 9)).blockers == ["core"]
    assert index.one("core", as_of=date(2020, 12, 10)).available


def test_as_of_without_upload_times_cannot_tell(index):
    index.wheel("core")
    with pytest.raises(UnreachableError, match="upload times"):
        index.one("core", as_of=date(2020, 1, 1))


def test_a_cycle_resolves(index):
    index.wheel("a", requires=["b"])
    index.wheel("b", requires=["a[x]"])
    assert versions(index.one("a")) == {"a": "1.0", "b": "1.0"}


def test_a_wheel_with_invalid_metadata_is_passed_over_as_by_pip(index):
    index.wheel("app", "1")
    index.wheel("app", "2", requires=["tz>dev"])
    assert "2 has an invalid dependency, 'tz>dev'" in reason(index.one("app"), "app")


def test_a_search_that_is_cut_short_is_not_a_no(index, monkeypatch):
    index.wheel("app", "0")
    for version in range(1, 12):
        index.wheel("app", str(version), requires=["absent"])
    assert versions(index.one("app")) == {"app": "0"}
    monkeypatch.setattr(resolve, "SEARCH", Budget(rounds=100, files=5))
    answer = index.ask("app")
    assert answer.available is None
    assert "gave up after the metadata of 5 files" in answer.targets[0].undecided
    assert index.ask("app", "missing").available is False
