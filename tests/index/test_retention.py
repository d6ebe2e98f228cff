import os
from dataclasses import replace
from pathlib import Path

import pytest

from orchestrator.errors import FormatError
from orchestrator.index import lookup, nightly
from orchestrator.index.changes import hold, holds, release, yank
from orchestrator.index.journal import read_catalog
from orchestrator.index.publish import publish
from orchestrator.index.retention.prune import prune
from orchestrator.model.job import Source
from orchestrator.model.plan import PlannedRecipe
from orchestrator.model.site import RetentionSettings
from orchestrator.store import documents, layout
from orchestrator.store.location import open_store
from tests.support.faults import Watched
from tests.support.index import (
    BOTH,
    add,
    assert_installable,
    candidate,
    day,
    listed,
    night_of,
    pinned,
    run_night,
    target_of,
    version_of,
)
from tests.support.servers import s3_client


def pruned(store, today, dry_run=False, **settings):
    return prune(store, RetentionSettings(**settings), today=day(today).day, dry_run=dry_run)


def nights(store, folder, *numbers):
    return add(store, *(candidate(folder, night=number) for number in numbers))


def test_a_wheel_is_unlisted_at_its_age_and_deleted_after_the_grace(store, tmp_path):
    old, edge, new = nights(store, tmp_path, 939, 940, 1000)
    assert pruned(store, 1000).unlisted == [old]
    assert listed(store).keys() == {edge, new}
    assert pruned(store, 1000).waiting == [old]
    assert len(list(store.list("files/"))) == 6
    later = pruned(store, 1001)
    assert (later.deleted, later.unlisted) == ([old], [edge])
    assert len(list(store.list("files/"))) == 4


def test_a_date_in_the_past_does_not_shorten_the_grace(folder_store, tmp_path):
    old, _ = nights(folder_store, tmp_path, -900, -800)
    assert pruned(folder_store, -800).unlisted == [old]
    assert pruned(folder_store, -700).waiting == [old]


def test_a_dry_run_says_the_same_and_changes_nothing(folder_store, tmp_path):
    for number in (1, 2):
        run_night(folder_store, tmp_path, number, BOTH)
    before = list(folder_store.list(""))
    foretold = pruned(folder_store, 300, dry_run=True, grace=0)
    assert list(folder_store.list("")) == before
    assert pruned(folder_store, 300, grace=0) == foretold
    assert len(foretold.deleted) == 3
    assert (pinned(folder_store, 1), pinned(folder_store)) == (None, pinned(folder_store, 2))


def test_the_count_and_the_cap_take_the_oldest_first(folder_store, tmp_path):
    names = nights(folder_store, tmp_path, 1, 2, 3, 4, 5)
    report = pruned(folder_store, 5, max_nights=2, max_deletions=2, grace=0)
    assert (report.deleted, report.postponed) == (names[:2], 1)
    assert pruned(folder_store, 5, max_nights=2, grace=0).deleted == names[2:3]


def test_a_reused_wheel_is_fresh(folder_store, tmp_path):
    reused, _ = nights(folder_store, tmp_path, 1, 100)
    nightly.keep(folder_store, night_of(90, BOTH, built=1).plan, "core", [reused])
    assert pruned(folder_store, 100).unlisted == []


def test_last_good_wheels_the_last_complete_night_and_their_pins_stay(folder_store, tmp_path):
    gone = run_night(folder_store, tmp_path, 1, BOTH)
    complete = run_night(folder_store, tmp_path, 2, BOTH)
    core, app = run_night(folder_store, tmp_path, 3, BOTH, failing=["core/cp312"])
    [newest] = run_night(folder_store, tmp_path, 4, BOTH, failing=["core/cp312", "app/cp311"])
    report = pruned(folder_store, 300, grace=0)
    assert sorted(report.deleted) == sorted(gone)
    assert report.kept == {
        complete[0]: "of the last complete night",
        complete[1]: "the last good wheel of its target",
        complete[2]: "of the last complete night",
        core: f"pinned by {app}",
        app: "the last good wheel of its target",
        newest: "the last good wheel of its target",
    }
    assert_installable(folder_store)


def test_a_yanked_wheel_is_not_the_last_good_one(folder_store, tmp_path):
    _, bad = nights(folder_store, tmp_path, 1, 2)
    yank(folder_store, [bad])
    assert pruned(folder_store, 300).unlisted == [bad]


def test_a_target_that_left_the_recipe_is_retired_after_its_time(folder_store, tmp_path):
    _, dropped = run_night(folder_store, tmp_path, 1, {"core": ["cp311", "cp39"]})
    for number in (100, 120):
        run_night(folder_store, tmp_path, number, {"core": ["cp311"]})
    nightly.begin(folder_store, night_of(1, {"core": ["cp311", "cp39"]}).plan)
    assert dropped in pruned(folder_store, 130).kept
    assert pruned(folder_store, 131).unlisted == [dropped]


def test_a_hold_keeps_a_version_and_all_that_it_pins_until_released(folder_store, tmp_path):
    first = run_night(folder_store, tmp_path, 1, BOTH, variant="cu130")
    run_night(folder_store, tmp_path, 2, BOTH, variant="cu130")
    assert hold(folder_store, f"App == {version_of(1)}", "a paper").files == (first[2],)
    assert pruned(folder_store, 300).unlisted == []
    assert [each.action.reason for each in holds(folder_store)] == ["a paper"]
    release(folder_store, f"app=={version_of(1)}")
    assert sorted(pruned(folder_store, 300).unlisted) == sorted(first)


def test_a_hold_within_the_grace_lists_the_wheel_and_its_need_again(folder_store, tmp_path):
    core, _, app = run_night(folder_store, tmp_path, 1, BOTH)
    run_night(folder_store, tmp_path, 2, BOTH)
    pruned(folder_store, 900)
    assert hold(folder_store, f"app=={version_of(1)}").files == (app,)
    pruned(folder_store, 910)
    assert core in listed(folder_store)
    assert_installable(folder_store)


def test_the_name_of_a_deleted_file_is_never_used_again(folder_store, tmp_path):
    nights(folder_store, tmp_path, 1, 2)
    pruned(folder_store, 300, grace=0)
    assert len(read_catalog(folder_store, "core").files) == 1
    other = candidate(tmp_path, files={"core.py": "other"})
    assert "no name is used twice" in publish(folder_store, [other])[other.filename].refusal
    assert lookup.next_build_number(folder_store, "core", version_of(1), [target_of("cp311")]) == 1


def test_a_damaged_plan_keeps_only_the_snapshots(folder_store, tmp_path):
    old, _ = nights(folder_store, tmp_path, 1, 300)
    folder_store.put(layout.plan(day(300)), b"{")
    folder_store.put(layout.snapshot("unnamed"), b"")
    os.utime(Path(folder_store.location, layout.snapshot("unnamed")), (0, 0))

    assert pruned(folder_store, 300, grace=0).unlisted == [old]
    assert folder_store.stat(layout.snapshot("unnamed"))


@pytest.mark.parametrize("key", [layout.catalog("core"), layout.plan(day(1))])
def test_a_newer_document_stops_it_before_any_change(folder_store, tmp_path, key):
    nights(folder_store, tmp_path, 1, 2)
    folder_store.put(key, b'{"format": 99}')
    before = list(folder_store.list(""))

    with pytest.raises(FormatError):
        pruned(open_store(folder_store.location), 300, grace=0)

    assert list(folder_store.list("")) == before


def test_an_imported_final_version_and_what_it_pins_never_expire(folder_store, tmp_path):
    pinned_nightly, old, _ = nights(folder_store, tmp_path, 1, 2, 3)
    first = replace(candidate(tmp_path, "app", version="1.0rc1"), pins={"core": version_of(1)})
    add(folder_store, first, candidate(tmp_path, "app", version="2.0"))

    report = pruned(folder_store, 900, grace=0)

    assert report.deleted == [old]
    assert report.kept[first.filename] == "an imported final version"
    assert report.kept[pinned_nightly] == f"pinned by {first.filename}"


def test_a_hold_keeps_what_an_extra_pins(folder_store, tmp_path):
    for night in (1, 2):
        extra = {"core": version_of(night)}
        app = candidate(tmp_path, "app", night, requires=[f"core=={extra['core']}; extra == 'x'"])
        add(folder_store, candidate(tmp_path, night=night), replace(app, extra_pins=extra))
    hold(folder_store, f"app=={version_of(1)}")

    assert pruned(folder_store, 900, grace=0).unlisted == []


def test_a_prune_within_a_run_reads_plans_only_when_it_clears_one(folder_store, tmp_path):
    nights(folder_store, tmp_path, 300)
    leave_working_files(folder_store, 300, "kept")

    def plans_read():
        read = []
        watched = Watched(folder_store, lambda verb, key: verb == "get" and read.append(key))
        prune(watched, RetentionSettings(), today=day(300).day, thorough=False)
        return sum(key.startswith(layout.PLANS) for key in read)

    assert plans_read() == 0
    leave_working_files(folder_store, 1, "old")
    assert plans_read() == 2
    leave_working_files(folder_store, 2, "older")
    assert plans_read() == 1  # only the one that no prune has seen
    assert [e.key for e in folder_store.list(layout.SNAPSHOTS)] == [layout.snapshot("kept")]


def leave_working_files(store, number, digest):
    source = Source(kind="path", origin=".", digest=digest, snapshot=layout.snapshot(digest))
    recipe = PlannedRecipe(project="core", version="1", built_on=day(number), source=source)
    plan = night_of(number, {}).plan.model_copy(update={"recipes": {"core": recipe}})
    documents.write(store, layout.plan(day(number)), plan)
    log = layout.staging(day(number), "core/t", 1) + layout.LOG
    for key in (source.snapshot, layout.record(day(number), "core/t"), log):
        store.put(key, b"")
    return {source.snapshot, layout.record(day(number), "core/t"), log, layout.plan(day(number))}


def test_old_nights_are_cleared_but_for_what_a_rebuild_needs(store, tmp_path):
    old = leave_working_files(store, 1, "own")
    shared = leave_working_files(store, 2, "shared") - {layout.snapshot("shared")}
    leave_working_files(store, 3, "shared")
    leave_working_files(store, 4, "latest")
    nights(store, tmp_path, 3)
    store.put(layout.snapshot("of-a-run-that-is-planning"), b"")
    before = {entry.key for entry in store.list("state/")}
    assert set(pruned(store, 300).cleared) == old | shared
    left = {entry.key for entry in store.list("state/")} - {layout.SNAPSHOT_USES}
    assert left == before - old - shared


def test_a_snapshot_and_an_attempt_that_no_plan_names_go_by_age(folder_store, tmp_path):
    keys = [layout.snapshot("stray"), layout.staging(day(1), "core/t", "bisect") + layout.LOG]
    for key in keys:
        folder_store.put(key, b"")
        os.utime(tmp_path / "store" / key, (0, 0))
    assert pruned(folder_store, 300).cleared == keys


def test_an_unfinished_multipart_upload_is_aborted_after_a_day(minio, s3_location):
    with s3_client(minio) as client:
        for key in ("nightlies/files/half", "someone-else/half"):
            client.create_multipart_upload(Bucket=s3_location.split("/")[2], Key=key)
    store = open_store(s3_location)
    [upload] = store.unfinished()
    assert prune(store, RetentionSettings(), today=upload.started.date()).cleared == []
    assert pruned(store, 9000).cleared == ["files/half"]
    assert list(store.unfinished()) == []


def test_a_pin_keeps_its_need_however_it_spells_the_version(folder_store, tmp_path):
    old, _ = nights(folder_store, tmp_path, 1, 1000)
    pins = {"core": version_of(1).replace("1.0", "1.0.0")}
    add(folder_store, replace(candidate(tmp_path, "app", 1000), pins=pins))

    assert pruned(folder_store, 1000).kept[old].startswith("pinned by app-")


@pytest.mark.parametrize(("cap", "nights_gone"), [(0, 0), (1, 1), (3, 1), (4, 2)])
def test_the_cap_lets_wheels_that_pin_each_other_go(folder_store, tmp_path, cap, nights_gone):
    for number in (1, 2, 3, 4, 1000):
        extra = f"app=={version_of(number)}; extra == 'x'"
        core = candidate(tmp_path, night=number, requires=[extra])
        app = candidate(tmp_path, "app", number, pins=["core"])
        add(folder_store, replace(core, extra_pins={"app": version_of(number)}), app)

    report = pruned(folder_store, 1000, max_deletions=cap)

    assert (len(report.unlisted), report.postponed) == (2 * nights_gone, 8 - 2 * nights_gone)
