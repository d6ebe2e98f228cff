import hashlib
import re
from datetime import UTC, date, datetime, timedelta

import pytest

from orchestrator.check import api
from orchestrator.check.api import Question, check
from orchestrator.cli.check_view import as_text
from orchestrator.errors import UnreachableError, UsageError
from orchestrator.index.intake import Candidate
from orchestrator.index.publish import publish
from orchestrator.model.run_id import RunId
from orchestrator.model.status import ProjectStatus, TargetStatus
from orchestrator.store import documents, layout
from orchestrator.store.location import open_store
from tests.check.local_index import reason, versions
from tests.support.wheels import make_wheel

NIGHT = date(2021, 3, 10)
VERSION = "1.0.dev20210301"


def listed(store, folder, name="core", version=VERSION, tag="py3-none-any"):
    path = make_wheel(folder, name, version, tag, {"core.py": ""})
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    candidate = Candidate(
        filename=path.name, sha256=digest, size=path.stat().st_size, origin=path, night=RunId(NIGHT)
    )
    assert publish(store, [candidate])[path.name].refusal is None


def report(store, kept_days=None, **entry):
    targets = [TargetStatus(target="cp312-manylinux_x86_64-cpu", **entry)]
    status = ProjectStatus(
        project="core", night=NIGHT, updated=datetime.now(UTC), version="1.0", targets=targets
    )
    documents.write(store, layout.project_status("core"), status.replace(kept_days=kept_days))


def ask(**options):
    usual = {"requirements": "core", "pythons": "3.12", "platforms": "linux_x86_64"}
    return check(Question(**usual | options)).targets[0]


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"state": "running"}, "building now"),
        ({"state": "running", "alive_until": "2021-03-10T01:00Z"}, "nothing has been heard of it"),
        (
            {
                "state": "failed",
                "since": "2021-03-02",
                "reason": "no nvcc",
                "last_good_version": "1",
            },
            "failed since 2021-03-02: no nvcc; last good version 1",
        ),
        (
            {"state": "blocked", "blocked_by": ["base/cp312-manylinux_x86_64-cpu"]},
            "blocked by base",
        ),
        ({"state": "skipped", "reason": "excluded"}, "not in the matrix: excluded"),
        ({"state": "retired", "since": "2021-01-01"}, "retired since 2021-01-01"),
    ],
)
def test_the_status_document_says_why_not(folder_store, entry, words):
    report(folder_store, **entry)
    target = ask(store=folder_store.location, accelerators="cu130")
    assert (target.available, target.packages[0].nightly_state) == (False, entry["state"])
    assert reason(target, "core").endswith(words)
    unplanned = ask(store=folder_store.location, pythons="3.13")
    assert reason(unplanned, "core").endswith("this target is not in the matrix")


def test_a_store_and_its_urls_give_one_answer(store, tmp_path):
    listed(store, tmp_path)
    report(store, state="failed", reason="no nvcc")
    pages = ("whl/nightly/{variant}/", "whl/nightly/cpu", "json/nightly/cpu/")
    for options in ({"store": store.location}, *({"indexes": store.url + p} for p in pages)):
        target = ask(**options)
        assert versions(target) == {"core": VERSION}
        assert reason(target, "core") == "night of 2021-03-10: failed: no nvcc"
        assert f"--index-url {store.url}" in target.install.replace("'", "")
        assert ask(requirements="absent", **options).blockers == ["absent"]


def test_a_public_bucket_needs_no_keys_and_a_missing_one_is_no_answer(
    s3_location, tmp_path, monkeypatch
):
    listed(open_store(s3_location), tmp_path)
    with pytest.raises(UnreachableError):
        ask(store="s3://no-such-bucket")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-but-wrong")
    assert ask(store=s3_location).available


def test_a_namesake_on_a_later_index_does_not_stand_in_for_a_failed_nightly(folder_store, index):
    index.wheel("core")
    report(folder_store, state="failed")
    assert ask(store=folder_store.location, indexes=index.url).blockers == ["core"]


def test_max_age_fails_on_a_stale_nightly_but_not_on_a_reused_one(folder_store, tmp_path):
    listed(folder_store, tmp_path)
    options = {"store": folder_store.location, "max_age": timedelta(days=2)}
    assert reason(ask(**options), "core") == f"{VERSION} is stale: it dates from 2021-03-01"
    yesterday = datetime.now(UTC).date() - timedelta(days=1)
    report(folder_store, state="reused", last_good_version=VERSION, last_good_night=yesterday)
    assert ask(**options).available


def test_max_age_leaves_released_dependencies_alone(index):
    index.wheel("app", "1.dev20210309", requires=["dep"], on="nightly", uploaded="2021-03-09")
    index.wheel("dep", on="nightly", uploaded="2015-01-01")
    options = {"indexes": f"{index.root}/nightly", "max_age": timedelta(days=1)}
    assert index.one("app", as_of=NIGHT, **options).available
    assert index.one("app", as_of=NIGHT + timedelta(days=1), **options).blockers == ["app"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("", "whl/nightly/{variant}/"),
        ("status/", "whl/nightly/{variant}/"),
        ("status/index.html", "whl/nightly/{variant}/"),
        ("whl/", "whl/nightly/{variant}/"),
        ("whl/complete", "whl/complete/{variant}/"),
        ("whl/cpu", "whl/nightly/cpu/"),
        ("whl/nightly/cpu/core/", "whl/nightly/cpu/"),
        ("whl/compleet/cpu/", "whl/complete/cpu/"),
        ("json/nighly/{variant}/", "json/nightly/{variant}/"),
    ],
)
def test_another_address_of_a_store_is_answered_with_the_right_one(
    folder_store, index, tmp_path, typed, meant
):
    listed(folder_store, tmp_path)
    index.wheel("core")
    question = Question(requirements="core", indexes=[folder_store.url + typed, index.url])
    with pytest.raises(UsageError, match=re.escape(f"use --index '{folder_store.url}{meant}'")):
        check(question, wait=timedelta(seconds=20))


def test_an_address_that_is_no_index_is_not_a_no(index):
    index.wheel("core")
    for typed, words in (
        (f"{index.root}/no/such/", "there is no package index at"),
        (f"{index.url}core/", f"use --index '{index.url}'"),
        ("wheels", "give it as --find-links"),
    ):
        with pytest.raises(UsageError, match=words):
            ask(indexes=typed)
    assert ask(indexes=[f"{index.root}/no/front/page/", index.url]).available


@pytest.mark.parametrize(
    "entry",
    [{"state": "failed"}, {"state": "running"}, {"state": "published", "installable": False}],
)
def test_all_latest_refuses_yesterdays_wheel(folder_store, tmp_path, entry):
    listed(folder_store, tmp_path)
    report(folder_store, **entry)
    assert ask(store=folder_store.location, latest=True).available
    assert "from an earlier night" in reason(
        ask(store=folder_store.location, all_latest=True), "core"
    )
    report(folder_store, state="reused")
    assert ask(store=folder_store.location, all_latest=True).available


@pytest.mark.parametrize("python", ["3.12", "3.13"])
def test_nobody_waits_for_a_target_that_is_not_built(folder_store, tmp_path, monkeypatch, python):
    listed(folder_store, tmp_path, tag="cp311-cp311-manylinux_2_17_x86_64")
    report(folder_store, state="retired")
    question = Question(
        requirements="core", store=folder_store.location, pythons=python, platforms="linux"
    )
    monkeypatch.setattr(api, "_log_waiting", lambda _: pytest.fail("it waits"))
    answer = check(question, wait=timedelta(seconds=20))
    assert answer.not_built == ["core"]
    assert "Ask the index's keepers to build these:\n  core: " in as_text(answer)
    assert "Wait for" not in as_text(answer)


def test_a_wheel_that_may_yet_serve_every_target_is_waited_for(folder_store):
    report(folder_store, state="running")
    question = Question(requirements="core", store=folder_store.location, pythons="3.13")
    assert check(question).not_built == []


def test_a_pinned_nightly_says_when_it_may_be_pruned_or_that_it_was(folder_store, tmp_path):
    listed(folder_store, tmp_path)
    options = {"store": folder_store.location, "requirements": f"core=={VERSION}"}
    for days, when in ((36500, "after 2121-02-05"), (30, "at any time")):
        report(folder_store, kept_days=days, state="published")
        assert f"{VERSION} may be pruned {when}" in ask(**options).packages[0].warning
    [gone] = ask(**options | {"requirements": "core==1.0.dev20210201"}).packages
    assert ("it was pruned" in gone.reason, gone.action) == (True, "raise-pin")
