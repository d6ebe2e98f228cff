"""Which blockers are named, and what to do about them."""

import re

from orchestrator.check.solver import resolve
from orchestrator.check.solver.provider import Budget
from orchestrator.cli.check_view import as_text
from tests.check.local_index import native, reason

OLD = native("cp311")


def actions(target):
    return {package.name: package.action for package in target.packages if package.action}


def plan(answer, verbose=False):
    text = re.sub(r"\x1b\[\d+m", "", as_text(answer, verbose))
    return text[text.index("\n\n") + 2 : text.index("\n\nAsked")].splitlines()


def many_conflicting(index, count):
    index.wheel("base", "1")
    index.wheel("base", "2")
    index.sdist("src")
    for version in range(1, count):
        index.wheel("lib", str(version), requires=["base>=2" if version > 1 else "base"])


def test_a_conflict_that_only_a_long_search_avoids_is_no_blocker(index):
    many_conflicting(index, 72)
    for _cold_then_warm in range(2):
        answer = index.ask("base<2", "lib", "src", pythons="3.11,3.12")
        assert [target.blockers for target in answer.targets] == [["src"], ["src"]]


def test_a_suspect_that_the_search_could_not_settle_is_called_undecided(index, monkeypatch):
    many_conflicting(index, 12)
    monkeypatch.setattr(resolve, "SEARCH", Budget(rounds=100, files=5))
    answer = index.ask("base<2", "lib", "src")
    assert (answer.available, answer.blockers) == (False, ["src"])
    assert {p.name: p.state for p in answer.targets[0].packages}["base"] == "undecided"
    assert "Undecided, and may block:" in plan(answer)
    assert index.ask("base<2", "lib", "src").to_json() == answer.to_json()


def test_when_nothing_installs_the_newest_release_is_explained(index):
    index.wheel("app", "1", requires=["obsolete"])
    index.wheel("app", "2", OLD, requires=["modern"])
    index.wheel("app", "3", requires_python=">=3.13")
    index.wheel("top", requires=["app"])
    for root in ("app", "top"):
        target = index.one(root)
        assert target.blockers == ["app", "modern"]
        assert reason(target, "app").startswith("2 has wheels up to cp311; only the older 1 fits")


def test_a_blocked_package_goes_back_to_fit_the_users_bounds(index):
    index.wheel("base", "1")
    index.wheel("base", "2")
    index.wheel("app", "1", requires=["absent", "base"])
    index.wheel("app", "2", requires=["absent", "base>=2"])
    assert index.one("app", "base<2").blockers == ["absent"]


def test_the_plan_is_grouped_by_action_and_folds_what_a_blocker_brings(index):
    index.wheel("pinned", "1", OLD)
    index.wheel("pinned", "2")
    index.wheel("torch", "1", OLD, requires=[f"cuda-{n}" for n in "abcde"])
    index.sdist("src")
    index.wheel("left", requires=["core<2"])
    index.wheel("core", "1")
    index.wheel("core", "2")
    answer = index.ask("pinned==1", "torch", "src", "left", "core>=2")
    expected = {"pinned": "raise-pin", "torch": "wait", "src": "allow-sdist", "core": "conflict"}
    assert expected.items() <= actions(answer.targets[0]).items()
    assert plan(answer) == [
        *("Raise these pins:", "  pinned: from ==1 to 2", ""),
        "Wait for these projects:",
        "  torch: 1 has wheels up to cp311",
        *("    with its dependencies cuda-a, cuda-b, cuda-c and 2 more", ""),
        *(
            "Allow these sdists:",
            "  src: 1.0 has only an sdist (--allow-sdist src accepts that)",
            "",
        ),
        "Settle these conflicts:",
        "  core: conflict between your core>=2 and core<2 (needed by left 1.0)",
    ]
    assert "  cuda-e: is not on the index" in plan(answer, verbose=True)


def test_pins_are_raised_together_and_no_further_than_needed(index):
    index.wheel("core", "1", OLD)
    index.wheel("core", "2", requires=["types>=2"])
    for version in "12":
        index.wheel("model", version, requires=[f"core=={version}"])
        index.wheel("types", version)
        index.wheel("bystander", version, requires=["core", "types"])
    target = index.one("core==1", "model==1", "types==1", "bystander==1")
    assert actions(target) == {"core": "raise-pin"}
    assert {pin.name: str(pin.version) for pin in target.pins} == dict.fromkeys(
        ["core", "model", "types"], "2"
    )
    assert index.one("core==2", "model==2", "types==2", "bystander==1").available


def test_what_blocks_only_after_a_raise_is_said(index):
    index.wheel("core", "1", OLD)
    index.wheel("core", "2", requires=["absent"])
    assert plan(index.ask("core==1"))[2] == "  once they are raised, absent will block"


def test_the_nearest_platform_is_named_first(index):
    index.wheel("core", "1", *(native(platform=p) for p in ("macosx_11_0_arm64", "win_amd64")))
    assert reason(index.one("core", platforms="win_arm64"), "core").endswith(
        "win_amd64, macosx_arm64"
    )


def test_an_sdist_is_offered_beside_wheels_that_do_not_fit(index):
    for name, tag in (("pure", "py2-none-any"), ("built", OLD)):
        index.wheel(name, "1.0", tag)
        index.sdist(name)
    target = index.one("pure", "built")
    assert actions(target) == {"pure": "allow-sdist", "built": "wait"}
    assert reason(target, "built").endswith("(--allow-sdist built accepts its sdist)")
    assert index.one("pure", "built", allow_sdist=":all:").available
    assert index.one("pure", "built", allow_sdist=":all:", only_binary="pure").blockers == ["pure"]


def test_all_latest_refuses_an_old_dependency_that_only_a_missing_wheel_explains(index):
    index.wheel("app", requires=["dep", "capped<2", "moved-on"])
    index.wheel("dep", "0.1")
    index.wheel("dep", "9", OLD)
    for name, options in (("capped", {}), ("moved-on", {"requires_python": ">=3.13"})):
        index.wheel(name, "1")
        index.wheel(name, "2", **options)
    assert index.one("app", latest=True).available
    target = index.one("app", all_latest=True)
    assert target.blockers == ["dep"]
    assert reason(target, "dep") == "9 has wheels up to cp311; only the older 0.1 installs"


def test_pips_flags_for_further_indexes_merge_as_pips_do(index):
    index.wheel("app", "1")
    index.wheel("app", "2", on="extra")
    index.wheel("app", "3", on="unlisted")
    assert index.one("app", extra_indexes=f"{index.root}/extra").install.endswith("app==2")
    assert index.one("app", find_links="wheels").install.endswith("app==3")


def test_as_of_may_be_a_string(index):
    index.wheel("core", uploaded="2020-12-10")
    assert [index.one("core", as_of=f"2020-12-{d}").available for d in ("09", "10")] == [
        False,
        True,
    ]
