"""Real runs as their pages show them: releases, commit runs, yanks and fixes."""

import json
import shlex

import pytest

from orchestrator.report.history import HistoryStore
from orchestrator.report.reporter import Reporter
from orchestrator.store.runs import read_run, run_ids
from tests.report.browser import every, one, pick, show
from tests.report.nights import day
from tests.support.nights import commit, job


@pytest.fixture
def pair(project):
    project.site("dashboard.details = true")
    project.add("core")
    project.add("app", needs=["core"])
    return project


def page(project, name="index.html"):
    return f"{project.store.url}status/{name}"


def report(project, run):
    return json.loads(project.store.get(f"status/nights/{run}/night.json").data)


def undo(project, run):
    [group] = report(project, run)["groups"]
    project.call(*shlex.split(group["commands"][-1]["line"])[1:])
    return group


def test_the_front_leads_to_a_release_and_a_commit_run(pair, browser):
    pair.call("release", "core==1.0", "--ref", "main")
    show(browser, page(pair))
    assert "core 1.0 candidate" in " ".join(one(browser, ".runs").text.split())

    pair.call("promote", "core==1.0", "--reason", "it is spring")
    pair.call("run", "--date", day(1))
    sha = commit(pair.folder / "sources/app", {"app/news.py": ""})
    pair.call("run", "--commit", "app=main")
    show(browser, page(pair))
    one(browser, "nav a[href$=commits]").click()
    browser.find_element("link text", sha).click()
    assert one(browser, "[name=package]").get_attribute("value") == "app"
    assert pick(browser)[0].startswith('pip install "app @ ')

    one(browser, "nav a[href$=releases]").click()
    browser.find_element("link text", "core 1.0").click()
    browser.execute_script("Date.now = () => 4e12; showAge()")
    assert one(browser, "#release").text == "promoted core 1.0"
    assert "/whl/release/" in pick(browser)[0]
    assert not any(banner.is_displayed() for banner in every(browser, ".banner"))

    pair.call("yank", "core==1.0")
    browser.refresh()
    assert "it is spring" in one(browser, ".asides").text
    pair.call(*shlex.split(every(browser, ".group .command code")[-1].text)[1:])
    browser.refresh()
    assert one(browser, "#release").text == "promoted core 1.0"
    assert browser.get_log("browser") == []


def test_a_slow_writer_does_not_hide_the_yank_of_a_release(project, monkeypatch):
    project.add("core")
    project.call("release", "core==1.0", "--ref", "main")
    [run_id], store = run_ids(project.store, None), project.store
    put, yanks = store.put, [("yank", "core==1.0")]

    def overtaken(key, data, **condition):
        if key.endswith("night.json") and yanks:
            project.call(*yanks.pop())
        return put(key, data, **condition)

    store.delete(f"status/nights/{run_id}/night.json")
    monkeypatch.setattr(store, "put", overtaken)
    Reporter(store).update(read_run(store, run_id))
    assert not yanks
    assert not any(each["installable"] for each in report(project, run_id)["jobs"])


def test_a_failed_release_is_not_new_tonight_and_a_discarded_one_leaves_the_list(pair):
    pair.call("run", "--date", day(1))
    pair.fail("core-cpu")
    run = json.loads(pair.call("release", "core==1.0", "--ref", "main", "--json", code=1).stdout)
    assert b"tonight" not in pair.store.get(f"status/nights/{run['night']}/index.html").data
    assert run["night"].encode() in pair.store.get("status/runs.html").data
    pair.call("discard", "--date", run["night"])
    assert run["night"].encode() not in pair.store.get("status/runs.html").data


def test_a_yank_is_one_cause_and_leaves_earlier_nights_good(project):
    project.add("core")
    project.add("addon", needs=["core"])
    project.add("app", dependencies=["core; extra == 'more'"])
    recipe = project.recipes / "app.toml"
    recipe.write_text('pins = ["core"]\n' + recipe.read_text())
    for number in (1, 2, 3):
        wheel = project.jobs("run", "--date", day(number))[job("core")]["wheel"]
    project.call("yank", wheel)

    sheets = HistoryStore(project.store).sheets()
    assert [sheets[day(number)].broken for number in (1, 2, 3)] == [0, 0, 3]
    assert not report(project, day(1))["jobs"][0]["installable"]
    group = undo(project, day(3))
    assert (group["jobs"], len(group["blocked"])) == ([job("core")], 2)
    assert (group["since"], " UTC" in group["cause"]) == (str(day(3)), True)
    assert report(project, day(3))["complete"]


def test_the_undo_works_for_a_wheel_whose_need_was_yanked_later(pair):
    pair.call("run", "--date", day(1))
    for name in ("app", "core"):
        pair.call("yank", job(name), "--date", day(1))
    [own] = (group for group in report(pair, day(1))["groups"] if group["jobs"] == [job("app")])
    pair.call(*shlex.split(own["commands"][-1]["line"])[1:])
    assert report(pair, day(1))["complete"]


@pytest.mark.parametrize("mend", [("run", "--date", day(3)), ("rebuild", "core", "--ref", "main")])
def test_a_fix_names_its_commit_and_its_dependents(pair, mend):
    source = pair.folder / "sources/core"
    commit(source, {"broken": "native.c:3:1: error: no"})
    pair.call("run", "--date", day(2), code=1)
    sha = commit(source, {"broken": None})
    said = pair.call(*mend).stdout
    assert f"fixed: {job('core')}, {job('app')}, at core {sha[:10]}" in said
    assert f"at <code>core {sha[:10]}" in pair.store.get("status/index.html").data.decode()
