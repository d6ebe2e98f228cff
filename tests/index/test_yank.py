import pytest

from orchestrator.errors import RefusedError, UsageError
from orchestrator.index.catalog import lookup
from orchestrator.index.catalog.document import catalog_key, read_catalog
from orchestrator.index.publishing.publish import publish
from orchestrator.index.publishing.yank import undo_yank, yank
from tests.support.faults import Watched
from tests.support.index import BOTH, add, candidate, listed, pinned, run_night, version_of
from tests.support.installers import INSTALLERS, install


@pytest.mark.parametrize("installer", INSTALLERS)
def test_installers_fall_back_to_the_night_before(folder_store, tmp_path, installer):
    for night in (1, 2):
        core = candidate(tmp_path, night=night)
        add(folder_store, core, candidate(tmp_path, "app", night, pins=["core"]))
    yank(folder_store, [core.filename])
    url = lookup.index_url(folder_store, None, "nightly", "cpu")
    assert set(install(installer, tmp_path, url, "app").versions().values()) == {version_of(1)}


def test_dependents_go_first_at_any_depth_and_come_back_last(store, tmp_path):
    core, app, top = add(
        store,
        candidate(tmp_path),
        candidate(tmp_path, "app", pins=["core"]),
        candidate(tmp_path, "top", pins=["app"]),
    )
    written = []
    watched = Watched(store, lambda verb, key: verb == "put" and written.append(key))
    assert yank(watched, [core], 'wrong "sums"\n<b>') == [top, app, core]
    assert listed(store) == {core: 'wrong "sums" <b>'}
    assert listed(store, "top") == {top: f'needs {core}, which is yanked: wrong "sums" <b>'}
    with pytest.raises(RefusedError, match=f"pins core=={version_of(1)}, which is yanked"):
        undo_yank(store, [app])
    assert undo_yank(watched, [core], "false alarm") == [core, app, top]
    assert listed(store, "top") == {top: False}
    assert read_catalog(store, "core").files[0].restored.reason == "false alarm"
    order = map(catalog_key, ["top", "app", "core", "core", "app", "top"])
    assert [key for key in written if "catalog" in key] == list(order)


def test_only_the_last_wheel_of_a_target_takes_its_dependents(folder_store, tmp_path):
    pythons = {"core": ["cp311", "cp312"], "app": ["cp311", "cp312"]}
    replaced, _, app, _ = run_night(folder_store, tmp_path, 1, pythons)
    [rebuilt] = add(folder_store, candidate(tmp_path, python="cp311", build=1))
    assert yank(folder_store, [replaced], "old") == [replaced]
    assert yank(folder_store, [rebuilt]) == [app, rebuilt]


def test_undo_is_refused_while_the_need_is_yanked_on_one_target_of_several(folder_store, tmp_path):
    old, _ = add(folder_store, *(candidate(tmp_path, python=tag) for tag in ("cp311", "cp312")))
    [app] = add(folder_store, candidate(tmp_path, "app", pins=["core"]))
    assert yank(folder_store, [old]) == [app, old]
    with pytest.raises(RefusedError, match="undo that first"):
        undo_yank(folder_store, [app])


def test_a_yanked_rebuild_cannot_win_against_the_restored_wheel(folder_store, tmp_path):
    [old] = add(folder_store, candidate(tmp_path))
    [new] = add(folder_store, candidate(tmp_path, build=1))
    undo_yank(folder_store, [old])
    yank(folder_store, [new])
    add(folder_store, candidate(tmp_path, build=1))
    assert listed(folder_store) == {old: False}


def test_a_dependent_stays_yanked_while_another_need_is_or_for_its_own_fault(
    folder_store, tmp_path
):
    core, util, app, bad = add(
        folder_store,
        candidate(tmp_path),
        candidate(tmp_path, "util"),
        candidate(tmp_path, "app", pins=["core", "util"]),
        candidate(tmp_path, "bad", pins=["core"]),
    )
    for name in (core, util, bad):
        yank(folder_store, [name])
    assert undo_yank(folder_store, [core]) == [core]
    assert undo_yank(folder_store, [util]) == [util, app]


def test_a_yank_takes_its_night_out_of_complete_and_the_undo_puts_it_back(folder_store, tmp_path):
    first = run_night(folder_store, tmp_path, 1, BOTH)
    unpinned = run_night(folder_store, tmp_path, 2, BOTH)[1]
    assert yank(folder_store, [unpinned]) == [unpinned]
    assert list(listed(folder_store, "app", "complete/cpu")) == first[2:]
    assert pinned(folder_store) == pinned(folder_store, 1)
    undo_yank(folder_store, [unpinned])
    assert len(listed(folder_store, "app", "complete/cpu")) == 2
    assert pinned(folder_store) == pinned(folder_store, 2)


def test_a_wheel_that_pins_a_yanked_one_is_refused(folder_store, tmp_path):
    yank(folder_store, add(folder_store, candidate(tmp_path)))
    app = candidate(tmp_path, "app", pins=["core"])
    assert "which is not listed" in publish(folder_store, [app])[app.filename].refusal


def test_a_misspelt_name_gets_the_nearest(folder_store, tmp_path):
    [name] = add(folder_store, candidate(tmp_path))
    with pytest.raises(UsageError, match=f"did you mean '{name}'"):
        yank(folder_store, [name.removesuffix(".whl")])
