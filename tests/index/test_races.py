import subprocess
import sys
from dataclasses import replace

import pytest

from orchestrator.errors import RefusedError
from orchestrator.index import nightly
from orchestrator.index.changes import discard, hold, promote, yank
from orchestrator.index.fsck.check import fsck
from orchestrator.index.publish import publish
from orchestrator.index.retention.prune import prune
from orchestrator.model.site import RetentionSettings
from orchestrator.store import layout
from tests.support.faults import interrupted
from tests.support.index import (
    BOTH,
    add,
    candidate,
    day,
    listed,
    night_of,
    version_of,
)
from tests.support.publishers import WHEELS
from tests.support.tools import ROOT


def prune_all(store):
    return prune(store, RetentionSettings(grace=0), today=day(300).day)


def test_sixteen_processes_publish_at_once_and_lose_nothing(store, tmp_path):
    command = [sys.executable, "-m", "tests.support.publishers", store.location, tmp_path]
    subprocess.run(command, cwd=ROOT, check=True, timeout=400)
    for variant in ("cpu", "cu130"):
        wanted = {}
        for options in WHEELS:
            if options.get("variant", variant) == variant:
                name = candidate(tmp_path, **options).filename
                wanted.setdefault(options["name"], {})[name] = False
        assert {name: listed(store, name, f"nightly/{variant}") for name in wanted} == wanted
    assert fsck(store, quick=True).problems == []


def test_a_slow_publisher_cannot_put_an_older_page_back(store, tmp_path):
    first, second = candidate(tmp_path), candidate(tmp_path, night=2)
    add(interrupted(store, "whl/nightly/cpu/core/index.html", lambda: add(store, second)), first)
    assert listed(store).keys() == {first.filename, second.filename}


def test_a_project_that_appears_while_a_variant_is_declared_gets_it(folder_store, tmp_path):
    def declare():
        add(folder_store, candidate(tmp_path, "other", variant="cu130"))

    [name] = add(interrupted(folder_store, layout.JOURNAL, declare), candidate(tmp_path))
    assert listed(folder_store, index="nightly/cu130") == {name: False}


def test_a_publisher_is_refused_if_the_prune_came_first(store, tmp_path):
    add(store, candidate(tmp_path), candidate(tmp_path, night=2))
    app = candidate(tmp_path, "app", pins=["core"])
    slow = interrupted(store, layout.JOURNAL, lambda: prune_all(store))
    assert "which is not listed" in publish(slow, [app])[app.filename].refusal
    assert listed(store, "app") == {}


def test_a_prune_sees_a_pin_a_hold_and_a_reuse_that_come_after_its_reading(folder_store, tmp_path):
    names = add(folder_store, *(candidate(tmp_path, night=n) for n in range(1, 5)))
    names += add(folder_store, candidate(tmp_path, night=300))

    def meanwhile():
        add(folder_store, candidate(tmp_path, "app", pins=["core"]))
        hold(folder_store, f"core=={version_of(2)}")
        nightly.keep(folder_store, night_of(299, BOTH, built=3).plan, "core", [names[2]])

    assert prune_all(interrupted(folder_store, layout.JOURNAL, meanwhile)).deleted == [names[3]]


def test_a_yank_also_takes_a_dependent_that_was_published_beside_it(folder_store, tmp_path):
    [core] = add(folder_store, candidate(tmp_path))
    app = candidate(tmp_path, "app", pins=["core"])
    yank(interrupted(folder_store, layout.JOURNAL, lambda: add(folder_store, app)), [core])
    assert listed(folder_store, "app")[app.filename] == f"needs {core}, which is yanked"


@pytest.mark.parametrize("first", ["promote", "discard"])
def test_of_a_promotion_and_a_discard_the_second_is_refused(folder_store, tmp_path, first):
    wheels = (candidate(tmp_path, python="cp311"), candidate(tmp_path, "app", pins=["core"]))
    names = add(folder_store, *(replace(wheel, channel="test") for wheel in wheels))
    commands = {
        "promote": lambda store: promote(store, names, "", dry_run=False),
        "discard": lambda store: discard(store, day(1), None, "", force=True, dry_run=False),
    }
    sooner = commands.pop(first)
    [later] = commands.values()

    with pytest.raises(RefusedError):
        later(interrupted(folder_store, layout.JOURNAL, lambda: sooner(folder_store)))

    assert bool(listed(folder_store, index="release/cpu")) == (first == "promote")
    assert bool(listed(folder_store, index="test/cpu")) == (first == "promote")


def test_a_run_that_is_discarded_while_it_publishes_lists_nothing(folder_store, tmp_path):
    plan = night_of(1, BOTH).plan

    def meanwhile():
        discard(folder_store, plan.night, plan.frozen_at, "", force=False, dry_run=False)

    with pytest.raises(RefusedError, match="was discarded"):
        publish(interrupted(folder_store, layout.JOURNAL, meanwhile), [candidate(tmp_path)], plan)

    assert listed(folder_store) == {}
    assert (
        not publish(folder_store, [candidate(tmp_path)], night_of(1, BOTH).plan)
        .popitem()[1]
        .refusal
    )
