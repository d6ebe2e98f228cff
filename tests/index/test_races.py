import subprocess
import sys

from orchestrator.index.catalog.document import catalog_key
from orchestrator.index.fsck.check import fsck
from orchestrator.index.publishing import nightly
from orchestrator.index.publishing.publish import publish
from orchestrator.index.publishing.yank import yank
from orchestrator.index.retention.hold import hold
from orchestrator.index.retention.prune import prune
from orchestrator.model.site import RetentionSettings
from tests.support.faults import interrupted
from tests.support.index import add, assert_installable, candidate, day, listed, version_of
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

    [name] = add(interrupted(folder_store, catalog_key("core"), declare), candidate(tmp_path))
    assert listed(folder_store, index="nightly/cu130") == {name: False}


def test_a_prune_spares_a_need_whose_dependent_is_not_listed_yet(store, tmp_path):
    add(store, candidate(tmp_path), candidate(tmp_path, night=2))
    slow = interrupted(store, catalog_key("app"), lambda: prune_all(store))
    add(slow, candidate(tmp_path, "app", pins=["core"]))
    assert len(listed(store)) == 2
    assert_installable(store)


def test_a_publisher_is_refused_if_the_prune_came_first(store, tmp_path):
    add(store, candidate(tmp_path), candidate(tmp_path, night=2))
    app = candidate(tmp_path, "app", pins=["core"])
    slow = interrupted(store, catalog_key("core"), lambda: prune_all(store))
    assert "which is not listed" in publish(slow, [app])[app.filename].refusal
    assert listed(store, "app") == {}


def test_a_prune_sees_a_pin_a_hold_and_a_reuse_that_come_after_its_reading(folder_store, tmp_path):
    names = add(folder_store, *(candidate(tmp_path, night=n) for n in range(1, 5)))
    names += add(folder_store, candidate(tmp_path, night=300))

    def meanwhile():
        add(folder_store, candidate(tmp_path, "app", pins=["core"]))
        hold(folder_store, f"core=={version_of(2)}")
        nightly.keep(folder_store, "core", [names[2]], day(299), [names[2].split("-")[1]])

    assert prune_all(interrupted(folder_store, catalog_key("core"), meanwhile)).deleted == [
        names[3]
    ]


def test_a_yank_also_takes_a_dependent_that_was_published_beside_it(folder_store, tmp_path):
    [core] = add(folder_store, candidate(tmp_path))
    app = candidate(tmp_path, "app", pins=["core"])
    yank(interrupted(folder_store, catalog_key("core"), lambda: add(folder_store, app)), [core])
    assert listed(folder_store, "app")[app.filename] == f"needs {core}, which is yanked"
