"""A wheel whose extra pins another recipe, through yanks, rebuilds and reruns."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.nights import commit, job, labelled_variants

FIRST, SECOND = (("run", "--date", f"2026-03-0{day}") for day in (1, 2))
PLUGIN = "plugin==1.0.1.dev20260301"


@pytest.fixture(params=[(), ("core",)], ids=["apart", "in a circle"])
def site(project, request):
    """An extra of `core` pins `plugin`, and `app` needs `core`."""
    project.add("core", dependencies=["plugin; extra == 'gpu'"])
    project.add("plugin", needs=request.param)
    project.add("app", needs=["core"])
    recipe = project.recipes / "core.toml"
    recipe.write_text(f'pins = ["plugin"]\n{recipe.read_text()}')
    return project


@pytest.mark.parametrize("nights", [[], [SECOND]], ids=["at once", "a night later"])
def test_what_fell_with_a_pin_waits_for_it_and_is_rebuilt_with_it(site, nights):
    site.call(*FIRST)
    site.call("yank", PLUGIN)
    for night in nights:
        states = site.states(*night, code=1)
        assert states == {job("plugin"): "failed", job("core"): "blocked", job("app"): "blocked"}
    assert len(site.builds()) == 3

    site.call("rebuild", "plugin")

    assert set(site.states("status").values()) == {"published"}
    assert site.install("app", "core[gpu]").versions().keys() == {"app", "core", "plugin"}


def test_a_rerun_whose_wheels_wait_for_a_failed_pin_is_finished(site):
    site.site('[defaults.version]\nscheme = "time"\n')
    day = "--date", str(datetime.now(UTC).date() - timedelta(days=1))
    site.call("run", *day)
    plugin = site.folder / "sources" / "plugin"
    commit(plugin, {"broken": "no"})
    assert site.states("run", "--again", *day, code=1)[job("app")] == "staged"
    commit(plugin, {"broken": None, "news": ""})

    assert set(site.states("run", "--again", *day).values()) == {"published"}


def test_only_builds_what_an_extra_pins(site):
    assert set(site.states(*FIRST, "--only", "app").values()) == {"published"}


def pin_a_plugin_in_two_variants(project):
    project.add("core", variants=["cpu", "xpu"], dependencies=["plugin; extra == 'gpu'"])
    project.add("plugin", variants=["cpu", "xpu"])
    recipe = project.recipes / "core.toml"
    recipe.write_text(f'pins = ["plugin"]\n{recipe.read_text()}')


@labelled_variants
def test_a_wheel_waits_for_the_pin_of_its_own_target_and_says_so(project):
    pin_a_plugin_in_two_variants(project)
    project.fail("plugin-xpu")

    states = project.states(*FIRST, code=1)

    assert (states[job("core")], states[job("core", "xpu")]) == ("published", "staged")
    why = f"it waits for {job('plugin', 'xpu')}, which an extra pins and which is failed"
    assert why in project.call("status", code=1).stdout
    project.mend("plugin-xpu")
    project.call("rebuild", "--failed")
    assert set(project.states("status").values()) == {"published"}


@labelled_variants
def test_a_wheel_falls_with_the_pin_of_its_own_target(project):
    """`==` would make pip install the yanked file."""
    pin_a_plugin_in_two_variants(project)
    project.call(*FIRST)
    project.call("yank", f"{PLUGIN}+xpu")

    for command in ("status",), SECOND:
        states = project.states(*command, code=1)
        assert (states[job("core")] != "blocked", states[job("core", "xpu")]) == (True, "blocked")
    assert len(project.builds()) == 4
    project.call("rebuild", job("plugin", "xpu"))
    project.call("status")
