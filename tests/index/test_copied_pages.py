"""A bucket copies a large page to its other keys, and a copy has no condition."""

from contextlib import suppress
from datetime import timedelta

import pytest

from orchestrator.index import nightly
from orchestrator.index.changes import yank
from orchestrator.index.fsck.check import fsck
from orchestrator.index.pages import writing
from orchestrator.model.base import now
from orchestrator.model.plan import Plan
from orchestrator.store import layout
from orchestrator.store.base import MissingKeyError, StoreError
from orchestrator.store.location import open_store
from tests.support.faults import Crash, Watched
from tests.support.index import add, assert_installable, candidate, day

ADDRESS = "whl/nightly/cpu/core/"


@pytest.fixture
def store(s3_location, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_SENT_AGAIN", 0)
    add(store := open_store(s3_location), candidate(tmp_path))
    return store


class Overtaken(Watched):
    """Between reading the source of one copy and writing it, `meanwhile` happens."""

    def __init__(self, store, meanwhile, *, dies):
        super().__init__(store, lambda verb, key: None)
        self._meanwhile, self._dies = [meanwhile], dies

    def copy(self, source, key):
        if key != f"{ADDRESS}index.html" or not self._meanwhile:
            return super().copy(source, key)
        old = self.get(source).data
        self._meanwhile.pop()()
        self.put(key, old)
        if self._dies:
            raise Crash
        return None


def wrong_pages(store):
    return [problem.key for problem in fsck(store, quick=True).problems if problem.kind == "page"]


def test_a_page_is_sent_once_in_each_form(store, tmp_path):
    sent = []
    add(Watched(store, lambda *request: sent.append(request)), candidate(tmp_path, night=2))

    pages = [k for verb, k in sent if verb == "put" and k.startswith((layout.HTML, layout.JSON))]
    assert pages == [ADDRESS, "json/nightly/cpu/core/"]
    assert wrong_pages(store) == []
    assert not list(store.list("state/copying/"))


@pytest.mark.parametrize("dies", [False, True])
def test_a_slow_copy_does_not_undo_a_yank_for_good(store, tmp_path, monkeypatch, dies):
    wheel = candidate(tmp_path, night=2)

    with suppress(Crash):
        add(Overtaken(store, lambda: yank(store, [wheel.filename], "bad"), dies=dies), wheel)

    assert wrong_pages(store) == [f"{ADDRESS}index.html"] * dies
    monkeypatch.setattr(writing, "_LONGEST_COPYING", timedelta(hours=-1))
    nightly.begin(store, Plan(night=day(3), frozen_at=now()))
    assert wrong_pages(store) == []
    assert not list(store.list("state/copying/"))


def test_the_next_change_makes_the_copies_that_a_killed_writer_owed(store, tmp_path):
    def die(verb, key):
        if (verb, key) == ("copy", ADDRESS):
            raise Crash

    with pytest.raises(Crash):
        add(Watched(store, die), candidate(tmp_path, night=2))
    assert_installable(store)

    add(store, candidate(tmp_path, "other"))

    assert wrong_pages(store) == []


@pytest.mark.parametrize("dies", [False, True])
def test_a_slow_copy_does_not_bring_a_deleted_page_back(store, tmp_path, dies):
    def delete_the_page():
        writing._delete_pages(store, ["nightly/cpu/core"])

    with suppress(Crash):
        add(Overtaken(store, delete_the_page, dies=dies), candidate(tmp_path, night=2))
    if dies:
        writing.finish_copies(store)

    assert not any(map(store.stat, writing.page_keys(store, "nightly/cpu/core")))


@pytest.mark.parametrize("error", [MissingKeyError("no"), StoreError("no", passing=False)])
def test_a_service_that_copies_no_key_with_a_final_slash_is_sent_the_page(store, tmp_path, error):
    def refuse(verb, key):
        if verb == "copy" and key.endswith("/"):
            raise error

    add(Watched(store, refuse), candidate(tmp_path, night=2))

    assert wrong_pages(store) == []
