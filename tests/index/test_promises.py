"""Any order of nights, rebuilds, yanks, holds and prunes keeps the design's promises."""

from contextlib import suppress
from itertools import count

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from packaging.utils import parse_wheel_filename

from orchestrator.errors import RefusedError
from orchestrator.index.catalog import lookup
from orchestrator.index.fsck.check import fsck
from orchestrator.index.publishing.publish import publish
from orchestrator.index.publishing.yank import undo_yank, yank
from orchestrator.index.retention.hold import hold, release
from orchestrator.index.retention.prune import prune
from orchestrator.model.site import RetentionSettings
from orchestrator.store.location import open_store
from tests.support.index import (
    assert_installable,
    candidate,
    day,
    fetch,
    listed,
    pinned,
    run_night,
    target_of,
    version_of,
)

PYTHONS = {"core": ["cp311", "cp312"], "app": ["cp311", "cp312"]}
FAILURES = [[], [], ["app/cp311"], ["core/cp312", "app/cp312"]]
PICK = st.integers(0, 30)


def about(filename):
    """Project, version and Python."""
    project, version, _, tags = parse_wheel_filename(filename)
    return project, str(version), next(iter(tags)).interpreter


class Index(RuleBasedStateMachine):
    def __init__(self, location, folder):
        super().__init__()
        self.store, self.folder = open_store(location), folder
        self.today, self.days, self.held, self.urls = 1000, {}, set(), {}

    def shown(self, channel="nightly"):
        return {k: v for p in PYTHONS for k, v in listed(self.store, p, f"{channel}/cpu").items()}

    def pick(self, number):
        return sorted(self.urls)[number % len(self.urls)]

    @initialize()
    def begin(self):
        self.night(1, [])

    @rule(gap=st.sampled_from([1, 70]), failing=st.sampled_from(FAILURES))
    def night(self, gap, failing):
        self.today += gap
        self.days[version_of(self.today)] = self.today
        names = run_night(self.store, self.folder, self.today, PYTHONS, failing=failing)
        assert all(self.shown()[name] is False for name in names)
        self.remember()

    @rule(number=PICK, glibc=st.sampled_from([5, 17, 28]))
    def rebuild(self, number, glibc):
        project, version, python = place = about(self.pick(number))
        wheel = candidate(
            self.folder,
            project,
            self.days[version],
            python=python,
            tag=f"{python}-{python}-manylinux_2_{glibc}_x86_64",
            build=lookup.next_build_number(self.store, project, version, [target_of(python)]),
            pins=["core"] * (project == "app"),
        )
        before = self.shown()
        if publish(self.store, [wheel])[wheel.filename].refusal:
            assert (project, self.shown()) == ("app", before)
        else:
            live = [name for name, yanked in self.shown().items() if yanked is False]
            assert [name for name in live if about(name) == place] == [wheel.filename]
        self.remember()

    @rule(number=PICK, undo=st.booleans())
    def yank(self, number, undo):
        name = self.pick(number)
        with suppress(RefusedError):
            (undo_yank if undo else yank)(self.store, [name], "why")
            assert undo or self.shown().get(name) is not False

    @rule(number=PICK)
    def hold_or_release(self, number):
        version = about(self.pick(number))[:2]
        (release if version in self.held else hold)(self.store, "==".join(version))
        self.held ^= {version}

    @rule(
        gap=st.sampled_from([0, 2, 70]),
        grace=st.sampled_from(["0", "1d"]),
        cap=st.sampled_from([1, 99]),
    )
    def prune(self, gap, grace, cap):
        self.today += gap
        before, stable = self.shown(), pinned(self.store)
        rules = RetentionSettings(grace=grace, max_deletions=cap)
        report = prune(self.store, rules, today=day(self.today).day)
        after = self.shown()
        for name in before.keys() - after.keys():
            assert about(name)[:2] not in self.held
            assert self.today - self.days[about(name)[1]] > 60
            assert grace == "0" or name not in report.deleted
        assert newest_live(after) == newest_live(before)
        assert pinned(self.store) == stable
        assert max(len(report.unlisted), len(report.deleted)) <= cap
        for name in report.deleted:
            del self.urls[name]
        if not self.urls:
            self.night(1, [])

    def remember(self):
        for entry in self.store.list("files/"):
            if entry.key.endswith(".whl"):
                assert self.urls.setdefault(entry.key.split("/")[2], entry.key) == entry.key

    @invariant()
    def what_is_listed_installs_and_addresses_hold(self):
        assert_installable(self.store)
        assert all(fetch(self.store.url + key) for key in self.urls.values())
        for channel in ("nightly", "complete"):
            live = {about(name) for name, why in self.shown(channel).items() if why is False}
            assert all(("core", version, python) in live for _, version, python in live)
        assert all((p, version, python) in live for p, version, _ in live for python in PYTHONS[p])

    def teardown(self):
        assert fsck(self.store, quick=True).problems == []


def newest_live(shown):
    places = sorted(about(name) for name, yanked in shown.items() if yanked is False)
    return {(project, python): version for project, version, python in places}


def test_the_promises_hold_in_any_order(store, tmp_path):
    numbers = count()

    def machine():
        # Below files/ the test bucket's policy lets anyone read a whole store.
        return Index(f"{store.location}/files/{next(numbers)}", tmp_path)

    run_state_machine_as_test(
        machine,
        settings=settings(
            max_examples=2 if store.slash_keys else 8,
            stateful_step_count=14,
            suppress_health_check=list(HealthCheck),
        ),
    )
