"""A model of `apply`: any changes in any order keep the invariants, whatever befalls writers."""

import json
import shutil
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from urllib.parse import unquote

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from packaging.utils import parse_wheel_filename

from orchestrator.errors import RefusedError, UsageError
from orchestrator.index import changes, lookup, nightly
from orchestrator.index.apply import apply
from orchestrator.index.fsck.check import fsck
from orchestrator.index.journal import read_index
from orchestrator.index.publish import publish
from orchestrator.index.retention.prune import prune
from orchestrator.model.run_id import RunId
from orchestrator.model.site import RetentionSettings
from orchestrator.store import layout
from orchestrator.store.base import delete_below
from orchestrator.store.location import open_store
from tests.support.faults import Crash, Watched
from tests.support.index import (
    add,
    candidate,
    day,
    listed,
    night_of,
    pinned,
    run_night,
    target_of,
    version_of,
)

PYTHONS = {"core": ["cp311", "cp312"], "app": ["cp311", "cp312"], "plug": ["cp311"]}
#: `app` needs `core`, `plug` needs `app`, and an extra of `app` pins `plug`.
NEEDS, EXTRAS = {"app": "core", "plug": "app"}, {"app": "plug"}
COMMIT = "commit/" + "c" * 40
COMMANDS = [
    *("night", "night", "rebuild", "release", "promote", "commit", "final", "again"),
    *("yank", "yank", "undo", "hold", "end_hold", "prune", "prune", "discard"),
]
STEPS = st.tuples(st.sampled_from(COMMANDS), st.integers(0, 99))


def python_of(file):
    return next(iter(file.name.tags)).interpreter


class Site:
    """The commands. Each takes a store of its own, as a process does, and a number to choose by."""

    def __init__(self, location, folder):
        self.location, self.folder, self.seen = location, folder, set()
        self.today, self.days, self.plans, self.lifted = -400, {}, {}, set()

    def files(self):
        catalogs = read_index(open_store(self.location)).catalogs()
        return {file.filename: file for catalog in catalogs.values() for file in catalog.files}

    def pick(self, number, only=lambda file: True):
        files = [file for _, file in sorted(self.files().items()) if only(file)]
        if not files:
            raise UsageError("there is nothing to choose from")
        return files[number % len(files)]

    def wheel(self, project, number, python, **more):
        version, extra = version_of(number), EXTRAS.get(project)
        self.days[version] = number
        requires = [f"{extra}=={version}; extra == 'x'"] if extra else []
        pins = [NEEDS[project]] if project in NEEDS else []
        wheel = candidate(
            self.folder, project, number, python=python, pins=pins, requires=requires, **more
        )
        return replace(wheel, extra_pins={extra: version} if extra else {})

    def run(self, store, number, run_id=None, channel="nightly", projects=PYTHONS):
        """Every third day has the same inputs. Some runs lose a target."""
        self.today += 70 if number % 4 == 0 else 1
        run = night_of(self.today, PYTHONS)
        plan = run.plan.replace(night=run_id(day(self.today).day)) if run_id else run.plan
        self.plans[plan.night] = plan
        failing = {1: ("core", "cp312"), 2: ("plug", "cp311")}.get(number % 7)
        wheels = [
            replace(
                self.wheel(project, self.today, python),
                night=plan.night,
                channel=channel,
                inputs=f"{project}/{python}/{self.today % 3}",
            )
            for project in projects
            for python in PYTHONS[project]
            if (project, python) != failing
        ]
        nightly.begin(store, plan)
        publish(store, wheels, plan)
        return run

    def night(self, store, number):
        nightly.settle(store, self.run(store, number))

    def release(self, store, number):
        self.run(store, number, lambda today: RunId(today, 1001), "test")

    def commit(self, store, number):
        file = self.pick(number, lambda file: file.live and file.is_nightly and file.targets)
        plan = night_of(self.today, {file.name.project: ["cp311"]}, built=self.days[file.version])
        plan = plan.plan.replace(night=RunId(day(self.today).day, 2001), commit="c" * 40)
        self.plans.setdefault(plan.night, plan)
        nightly.keep(store, self.plans[plan.night], file.name.project, [file.filename])

    def rebuild(self, store, number):
        old = self.pick(number, lambda file: file.targets)
        project, python = old.name.project, python_of(old)
        build = lookup.next_build_number(store, project, old.version, [target_of(python)])
        tag = f"{python}-{python}-manylinux_2_{[5, 17, 28][number % 3]}_x86_64"
        wheel = self.wheel(project, self.days[old.version], python, tag=tag, build=build)
        same = {"night": old.night, "channel": old.channel, "inputs": old.inputs}
        self.lifted.add(old.inputs)
        publish(store, [replace(wheel, **same, lifts_yank=True)], self.plans[old.night])

    def final(self, store, number):
        """Two different files compete for each name."""
        version, files = f"{2 + number % 3}.0", {"core.py": f"{number % 2}"}
        publish(store, [candidate(self.folder / f"{number % 2}", version=version, files=files)])

    def again(self, store, number):
        """Other bytes under a name of an early night, which retention may have deleted."""
        night = sorted(self.days.values())[number % min(3, len(self.days))]
        wheel = candidate(self.folder / "again", night=night, python="cp311", files={"core.py": ""})
        if wheel.filename in self.seen:
            assert publish(store, [wheel])[wheel.filename].refusal

    def promote(self, store, number):
        chosen = self.pick(number, lambda file: file.channel == "test")
        files = [f for f in self.files().values() if f.live and f.version == chosen.version]
        names = [f.filename for f in files if number % 3 or f.name.project == chosen.name.project]
        changes.promote(store, names, "", dry_run=False)

    def yank(self, store, number):
        changes.yank(store, [self.pick(number).filename], "why")

    def undo(self, store, number):
        file = self.pick(number, lambda file: file.yanked)
        self.lifted |= {file.filename, file.inputs}
        changes.undo_yank(store, [file.filename])

    def hold(self, store, number):
        file = self.pick(number)
        changes.hold(store, f"{file.name.project}=={file.version}")

    def end_hold(self, store, number):
        if held := changes.holds(store):
            changes.release(store, held[number % len(held)].requirement)

    def prune(self, store, number):
        self.today += [0, 2, 70][number % 3]
        rules = RetentionSettings(grace=number % 2 * 86400, max_deletions=99 if number % 5 else 4)
        try:
            prune(store, rules, today=max(day(self.today).day, day(9000 * (number % 2)).day))
        except RefusedError as error:
            pytest.fail(f"retention asked for what may not be: {error}")

    def discard(self, store, number):
        plan = self.plans[sorted(self.plans)[number % len(self.plans)]]
        changes.discard(store, plan.night, plan.frozen_at, "", force=True, dry_run=False)


class Model(RuleBasedStateMachine):
    def __init__(self, location, folder):
        super().__init__()
        self.site, self.store = Site(location, folder), open_store(location)
        self.before, self.hashes, self.backup = {}, {}, {}
        self.yanked_inputs, self.is_racing = set(), False

    def do(self, step, before=lambda verb, key: None):
        command, number = step
        with suppress(RefusedError, UsageError):
            getattr(self.site, command)(Watched(open_store(self.site.location), before), number)

    @initialize()
    def begin(self):
        self.do(("night", 3))
        self.do(("release", 3))

    @rule(step=STEPS)
    def alone(self, step):
        self.do(step)

    @rule(step=STEPS, other=STEPS, at=st.sampled_from([layout.JOURNAL, "whl/", "state/catalog/"]))
    def overtaken(self, step, other, at):
        waiting = [other]

        def race(verb, key):
            if verb == "put" and key.startswith(at) and waiting:
                self.do(waiting.pop())
                self.invariants_hold()

        self.is_racing = True
        self.do(step, race)
        self.is_racing = False

    @rule(step=STEPS, writes=st.integers(0, 12))
    def killed(self, step, writes):
        left = []

        def die(verb, key):
            if verb in Watched.WRITES and (left or key.startswith(layout.JOURNAL)):
                left.append(key)
                if len(left) > writes:
                    raise Crash

        with suppress(Crash):
            self.do(step, die)

    @rule()
    def back_up(self):
        self.backup = {e.key: self.store.get(e.key).data for e in self.store.list(layout.STATE)}

    @rule()
    def restore(self):
        delete_below(self.store, layout.STATE)
        for key, data in self.backup.items():
            self.store.put(key, data)

    @rule(number=st.integers(0, 999), lost=st.booleans())
    def damage(self, number, lost):
        """One document, after all the others were repaired."""
        assert fsck(open_store(self.site.location), repair=True, quick=True).ok
        prefixes = (layout.JOURNAL, layout.JOURNAL_COPIES, layout.CATALOG)
        keys = [layout.INDEX_HEAD, *(e.key for prefix in prefixes for e in self.store.list(prefix))]
        key, before = keys[number % len(keys)], self.site.files()
        self.store.delete(key) if lost else self.store.put(key, b"{")
        assert self.site.files() == before
        assert fsck(open_store(self.site.location), repair=True, quick=True).ok

    @invariant()
    def invariants_hold(self):
        files = self.site.files()
        self.a_name_has_one_hash(files)
        self.pins_are_live_in_each_channel(files)
        self.what_is_protected_stays(files)
        self.yanks_hold(files)
        self.pages_install()
        self.before = files
        self.site.seen |= files.keys()
        if not self.is_racing:
            self.site.lifted.clear()

    def a_name_has_one_hash(self, files):
        for name, file in files.items():
            assert name in self.before or name not in self.hashes, f"{name} came back"
            assert self.hashes.setdefault(name, file.sha256) == file.sha256

    def pins_are_live_in_each_channel(self, files):
        live = [file for file in files.values() if file.live]
        for file, channel in ((each, channel) for each in live for channel in each.channels):
            there = [f for f in live if f.version == file.version and channel in f.channels]
            found = {(f.name.project, python_of(f)) for f in there}
            project = file.name.project
            assert project not in NEEDS or (NEEDS[project], python_of(file)) in found
            assert project not in EXTRAS or EXTRAS[project] in {name for name, _ in found}

    def what_is_protected_stays(self, files):
        index = read_index(store := open_store(self.site.location))
        roots = [
            file
            for file in files.values()
            if file.promoted or not file.targets or index[file.name.project].is_held(file)
        ]
        for file in roots:
            assert not file.unlisted
            assert store.stat(file.key)
        for file in self.before.values():
            assert file.filename in files or (file.targets and not file.promoted)
        # With the extra, `app` and `plug` reach all of their version that shares a Python.
        pinning = {(f.version, python_of(f)) for f in roots if f.name.project != "core"}
        for old in self.before.values():
            if old.live and (old.version, python_of(old)) in pinning:
                assert not files[old.filename].unlisted

    def yanks_hold(self, files):
        self.yanked_inputs -= self.site.lifted
        for name, file in files.items():
            old = self.before.get(name)
            if old and old.yanked and old.yanked.kind == "asked" and name not in self.site.lifted:
                assert not file.live
            if not old and file.is_nightly:
                assert file.inputs not in self.yanked_inputs
        self.yanked_inputs |= {
            file.inputs
            for name, file in files.items()
            if file.yanked and file.yanked.kind == "asked" and not file.replaced
            if file.is_nightly and file.inputs
            if name not in self.before or file.yanked != self.before[name].yanked
        }

    def pages_install(self):
        """Also while a killed writer has left them half written."""
        for channel in ("nightly", "complete", "test", "release", COMMIT):
            pages = (self.store.get(f"json/{channel}/cpu/{p}/index.json") for p in PYTHONS)
            links = [link for page in pages if page for link in json.loads(page.data)["files"]]
            assert all(self.store.stat(unquote(link["url"]).lstrip("./")) for link in links)
            names = (parse_wheel_filename(link["filename"]) for link in links if not link["yanked"])
            live = {
                (name, version, next(iter(tags)).interpreter) for name, version, _, tags in names
            }
            for project, version, python in live:
                assert project not in NEEDS or (NEEDS[project], version, python) in live

    def teardown(self):
        store = open_store(self.site.location)
        apply(store, lambda _: None)
        assert {p.kind for p in fsck(store, quick=True).problems} <= {"orphan"}


def run_model(store, folder, examples, steps):
    numbers = count()
    run_state_machine_as_test(
        lambda: Model(f"{store.location}/{next(numbers)}", folder),
        settings=settings(
            max_examples=examples,
            stateful_step_count=steps,
            suppress_health_check=list(HealthCheck),
        ),
    )


def test_the_invariants_hold_after_races_kills_damage_and_restores(store, tmp_path):
    run_model(store, tmp_path, 1 if store.slash_keys else 12, 25)


@pytest.mark.soak
def test_the_invariants_hold_in_many_long_histories(folder_store, tmp_path):
    run_model(folder_store, tmp_path, 50, 40)


#: Pieces of the sentences that Nightwheel itself puts on pages, and anything else.
TEXTS = st.lists(
    st.text(max_size=8)
    | st.sampled_from(
        [
            f"replaced by core-{version_of(1)}-1-cp311-cp311-manylinux_2_17_x86_64.whl",
            f"needs core-{version_of(1)}-cp311-cp311-manylinux_2_17_x86_64.whl, which is yanked",
            f"the run {day(1)} was discarded",
            "it is damaged",
            "it was built again from other source",
            "it pins",
            ": ",
            "{yank}",
        ]
    ),
    max_size=3,
).map("".join)


def after_a_history(folder, text):
    """What is live after each command of a history in which every reason is this text."""
    store, seen = open_store(str(folder / "store")), []
    core, app = run_night(store, folder, 1, {"core": ["cp311"], "app": ["cp311"]})
    rebuilt = replace(candidate(folder, python="cp311", build=1), night=day(2), reason=text)
    for command in (
        lambda: changes.yank(store, [app], text),
        lambda: changes.yank(store, [core], text),
        lambda: changes.undo_yank(store, [core], text),
        lambda: add(store, rebuilt),
        lambda: changes.yank(store, [core], text),
        lambda: changes.hold(store, f"app=={version_of(1)}", text).files,
        lambda: changes.release(store, f"app=={version_of(1)}").files,
        lambda: changes.undo_yank(store, [app], text),
        lambda: changes.discard(store, day(2), None, text, force=True, dry_run=False),
        lambda: shutil.rmtree(Path(store.location, "state")),
        lambda: fsck(open_store(store.location), repair=True).ok,
        lambda: prune(store, RetentionSettings(grace=0), today=day(9000).day).deleted,
    ):
        answer = command()
        shown = {n: why is False for p in ("core", "app") for n, why in listed(store, p).items()}
        seen.append((answer, shown, pinned(store)))
    return seen


def test_no_reason_that_a_person_types_changes_what_happens(tmp_path):
    plain, numbers = after_a_history(tmp_path / "plain", "why"), count()

    @settings(max_examples=20)
    @given(TEXTS)
    def same(text):
        assert after_a_history(tmp_path / str(next(numbers)), text) == plain

    same()
