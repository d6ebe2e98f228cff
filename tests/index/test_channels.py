from dataclasses import replace

import pytest

from orchestrator.index import lookup, nightly
from orchestrator.index.changes import hold
from orchestrator.index.journal import read_catalog
from orchestrator.index.retention.prune import prune
from orchestrator.model.run_id import RunId
from orchestrator.model.site import RetentionSettings
from orchestrator.store import layout
from tests.support.index import (
    BOTH,
    add,
    candidate,
    day,
    listed,
    night_of,
    pinned,
    run_night,
    version_of,
)
from tests.support.installers import INSTALLERS, install


def test_complete_waits_for_required_targets_and_for_what_is_pinned(store, tmp_path):
    first = run_night(store, tmp_path, 1, BOTH)
    run_night(store, tmp_path, 2, BOTH, failing=["core/cp312"])
    in_complete = [*listed(store, "core", "complete/cpu"), *listed(store, "app", "complete/cpu")]
    assert in_complete == first
    assert pinned(store) == [f"app=={version_of(1)}", f"core=={version_of(1)}"]
    assert pinned(store, 2) == [f"app=={version_of(2)}", f"core=={version_of(2)}"]
    run_night(store, tmp_path, 2, BOTH)
    assert listed(store, "app", "complete/cpu") == listed(store, "app")
    assert pinned(store) == pinned(store, 2)


def test_an_experimental_target_is_not_waited_for_and_joins_later(folder_store, tmp_path):
    run_night(folder_store, tmp_path, 1, BOTH, failing=["core/cp312"], experimental=["cp312"])
    assert len(listed(folder_store, "core", "complete/cpu")) == 1
    add(folder_store, candidate(tmp_path, python="cp312"))
    assert len(listed(folder_store, "core", "complete/cpu")) == 2


def test_settling_an_earlier_night_leaves_the_stable_address_alone(folder_store, tmp_path):
    run_night(folder_store, tmp_path, 2, BOTH, variant="cu130")
    run_night(folder_store, tmp_path, 1, BOTH, variant="cu130")
    assert pinned(folder_store, variant="cu130") == pinned(folder_store, 2, "cu130") != []
    assert pinned(folder_store, 2, "cpu") == []


def test_a_new_variant_gets_the_constraints_of_earlier_nights(folder_store, tmp_path):
    run_night(folder_store, tmp_path, 1, {"core": ["cp311"]}, variant="cu130")
    run_night(folder_store, tmp_path, 2, {"core": ["cp311"]}, variant="xpu")
    assert pinned(folder_store, 1, "xpu") == []


def test_a_project_without_a_wheel_is_not_in_the_constraints(folder_store, tmp_path):
    run_night(folder_store, tmp_path, 1, BOTH, failing=["app/cp311"])
    assert pinned(folder_store, 1) == [f"core=={version_of(1)}"]
    assert pinned(folder_store) is None


def test_a_reused_version_serves_the_later_night(folder_store, tmp_path):
    names = run_night(folder_store, tmp_path, 1, {"core": ["cp311"]})
    later = night_of(3, {"core": ["cp311"]}, built=1)
    assert list(nightly.keep(folder_store, later.plan, "core", [*names, "gone.whl"])) == names
    nightly.settle(folder_store, later)
    assert pinned(folder_store, 3) == [f"core=={version_of(1)}"]
    [file] = read_catalog(folder_store, "core").files
    assert (file.night, file.used) == (day(1), day(3))


@pytest.mark.parametrize("installer", INSTALLERS)
def test_a_constraints_file_installs_its_night(store, tmp_path, installer):
    for number in (1, 2):
        add(store, candidate(tmp_path, night=number, variant="cu130"))
        nightly.settle(store, night_of(number, {"core": ["cp311"]}, variant="cu130"))
    constraints = store.url + layout.constraints(day(1), "cu130")
    url = lookup.index_url(store, None, "nightly", "cu130")
    installed = install(installer, tmp_path, url, "core", "-c", constraints)
    assert installed.versions() == {"core": f"{version_of(1)}+cu130"}


def test_beginning_a_night_declares_its_variants(folder_store, tmp_path):
    [name] = add(folder_store, candidate(tmp_path))
    nightly.begin(folder_store, night_of(2, {"core": ["cp311"]}, variant="xpu").plan)
    assert listed(folder_store) == listed(folder_store, index="nightly/xpu") == {name: False}


def commit_run(store, folder):
    """Lend the first night's `core` to a commit, and list that commit's `app`."""
    [core] = add(store, candidate(folder, python="cp311"))
    run_id = RunId(day(1).day, 2001)
    plan = night_of(1, BOTH).plan.replace(night=run_id, commit="c" * 40)
    nightly.keep(store, plan, "core", [core])
    app = candidate(folder, "app", python="cp311", pins=["core"])
    add(store, replace(app, night=run_id, channel=plan.channel))
    return f"{plan.channel}/cpu"


def test_a_commit_borrows_what_a_later_build_of_its_need_pins(folder_store, tmp_path):
    index = commit_run(folder_store, tmp_path)
    [util] = add(folder_store, candidate(tmp_path, "util"))

    [core] = add(folder_store, candidate(tmp_path, python="cp311", build=1, pins=["util"]))

    assert listed(folder_store, "core", index)[core] is False
    assert listed(folder_store, "util", index) == {util: False}


def test_a_hold_lists_an_expired_commits_wheel_again_with_its_need(folder_store, tmp_path):
    index = commit_run(folder_store, tmp_path)
    add(folder_store, candidate(tmp_path, night=2, python="cp311"))
    assert len(prune(folder_store, RetentionSettings(), today=day(900).day).unlisted) == 2
    assert listed(folder_store, "core", index) == {}

    hold(folder_store, f"app=={version_of(1)}")

    for project in ("core", "app"):
        assert list(listed(folder_store, project, index).values()) == [False]
