"""What a run asks of the store. docs/traffic.md has the figures for a large site."""

import os
from contextlib import suppress
from types import SimpleNamespace

import pytest

from benchmarks.relay import relay
from orchestrator.config.load import load_config
from orchestrator.index.journal import read_catalog
from orchestrator.model.base import now
from orchestrator.model.plan import Plan
from orchestrator.model.record import JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.runs.coordinator import Coordinator, Scope
from orchestrator.runs.publishing import publisher
from orchestrator.store import documents, layout, record_packs, runs
from orchestrator.store.base import in_parallel
from orchestrator.store.location import open_store
from tests.support.index import add, candidate
from tests.support.nights import Project, job, labelled_variants

NIGHT = RunId.parse("2026-03-01")
PLAN = Plan(night=NIGHT, frozen_at=now())

pytestmark = labelled_variants


@pytest.fixture
def traffic(minio, s3_location, monkeypatch):
    with relay(minio, delay=0) as counted:
        monkeypatch.setenv("AWS_ENDPOINT_URL", counted.endpoint)
        yield counted


def test_a_hosted_job_asks_for_no_stranger_and_a_machine_for_a_snapshot_once(
    tmp_path, s3_location, traffic
):
    project = Project(tmp_path / "site", open_store(s3_location))
    project.site(f"pools.local.cache-dir = '{tmp_path / 'cache'}'")
    project.add("core", variants=["cpu", "xpu", "npu"])
    project.call("run", "--date", str(NIGHT), "--plan-only")
    traffic.keys.clear()

    for variant in ("cpu", "xpu"):
        project.call("run", "--date", str(NIGHT), "--only", job("core", variant), "--no-publish")

    assert {key for key in traffic.keys if key.startswith(layout.RECORDS)} == {
        layout.record(NIGHT, job("core", variant)) for variant in ("cpu", "xpu")
    }
    assert traffic.requests["GET", "snapshots"] == 1


def test_a_large_wheel_is_sent_once_and_fetched_once(tmp_path, s3_location, traffic):
    project = Project(tmp_path / "site", open_store(s3_location))
    project.add("core", files={"core/data.py": f"# {os.urandom(300_000).hex()}"})

    size = project.jobs("run")[job("core")]["size"]

    assert 2 * size <= traffic.megabytes("wheels") * 1e6 < 2.05 * size


def test_a_catalog_that_has_not_changed_is_not_asked_for_again(s3_location, traffic, tmp_path):
    writer, reader = open_store(s3_location), open_store(s3_location)
    add(writer, candidate(tmp_path))
    catalog = read_catalog(reader, "core")
    add(writer, candidate(tmp_path, "other"))
    traffic.keys.clear()

    assert read_catalog(reader, "core") == catalog

    assert set(traffic.keys) == {layout.INDEX_HEAD, layout.journal_entry(3)[0]}


def test_a_pack_spares_requests_and_never_hides_a_change(s3_location, traffic):
    def write(name, state="pending"):
        record = JobRecord(id=name, night=NIGHT, state=state)
        documents.write(store, layout.record(NIGHT, name), record)

    def read():
        return runs.with_records(open_store(s3_location), PLAN).records

    store = open_store(s3_location)
    in_parallel(write, [f"p/{number}" for number in range(record_packs.MANY)])
    record_packs.pack(store, NIGHT)
    write("p/0", "failed")

    records = read()

    assert (len(records), records["p/0"].state) == (record_packs.MANY, "failed")
    assert traffic.requests["GET", "records"] == 1
    store.put(layout.record_pack(NIGHT), b"{")
    assert read() == records


def test_the_dashboard_waits_with_the_wheels_of_a_large_index(project, monkeypatch):
    project.add("core")
    project.call("run", "--date", NIGHT, "--no-publish")
    clock, shown = SimpleNamespace(monotonic=lambda: 1), []
    monkeypatch.setattr(publisher, "time", clock)
    monkeypatch.setattr(publisher.Publisher, "_time_to_gather", lambda self: 100)
    coordinator = Coordinator(store=project.store, site=load_config(project.recipes).site)
    run = coordinator.open(runs.read_plan(project.store, NIGHT))
    waiting = publisher.Publisher(run, Scope(job_ids=[job("core")]))

    for moment, is_gathering in ((1, True), (100, True), (101, False), (102, False)):
        clock.monotonic = lambda moment=moment: moment
        waiting.publish_meanwhile(lambda: shown.append(run.ledger[job("core")].state))
        assert waiting.is_gathering == is_gathering

    assert shown == ["published"]

    # Wheels keep coming, and each round ends in an error before it has written the dashboard.
    monkeypatch.setattr(waiting, "_ready", lambda only=None: [run.ledger[job("core")]])
    monkeypatch.setattr(waiting, "publish", lambda only: None)
    monkeypatch.setattr(waiting, "_unfinished_recipes", lambda: 1 / 0)
    for moment in (200, 300, 301, 400):
        clock.monotonic = lambda moment=moment: moment
        with suppress(ZeroDivisionError):
            waiting.publish_meanwhile(lambda: None)
    assert not waiting.is_gathering
