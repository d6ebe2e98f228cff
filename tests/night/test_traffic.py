"""What a run asks of the store. docs/traffic.md has the figures for a large site."""

import os

import pytest

from benchmarks.relay import relay
from orchestrator.errors import FormatError
from orchestrator.index.catalog.commit import commit, read_intact
from orchestrator.index.catalog.document import catalog_key
from orchestrator.index.pages.survey import Survey
from orchestrator.model.base import now
from orchestrator.model.plan import Plan
from orchestrator.model.record import JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.store import documents, layout, local_copies, nights, record_packs
from orchestrator.store.base import in_parallel
from orchestrator.store.location import open_store
from tests.support.nights import Project, job, labelled_variants

NIGHT = RunId.parse("2026-03-01")
PLAN = Plan(night=NIGHT, frozen_at=now())

pytestmark = labelled_variants


@pytest.fixture
def traffic(minio, s3_location, monkeypatch):
    monkeypatch.setattr("benchmarks.relay.DELAY", 0)
    with relay(minio) as counted:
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


def test_current_pages_and_a_known_catalog_are_not_fetched(s3_location, traffic):
    variants = ["npu", "tpu", "xpu"]
    commit(open_store(s3_location), "core", lambda catalog: catalog.with_variants(variants))
    store = open_store(s3_location)
    traffic.bytes.clear()

    for _ in range(3):
        read_intact(store, "core")

    assert traffic.bytes["GET", "catalog"] == store.stat(catalog_key("core")).size
    assert traffic.bytes["GET", "pages"] == 0


def test_listings_do_not_hide_a_lost_page_or_one_that_is_ahead(s3_location):
    store = open_store(s3_location)
    commit(store, "core", lambda catalog: catalog.with_variants(["npu", "tpu", "xpu"]))
    page = "whl/nightly/npu/core/index.html"
    store.delete(page)

    commit(store, "core", lambda same: same, check_all_pages=True, survey=Survey(store))
    assert store.stat(page)

    store.put(
        page, store.get(page).data.replace(b'revision" content="1"', b'revision" content="2"')
    )
    with pytest.raises(FormatError, match="older than its pages"):
        read_intact(open_store(s3_location), "core")


def test_a_pack_spares_requests_and_never_hides_a_change(s3_location, traffic):
    def write(name, state="pending"):
        record = JobRecord(id=name, night=NIGHT, state=state)
        documents.write(store, layout.record(NIGHT, name), record)

    def read():
        return nights.with_records(open_store(s3_location), PLAN).records

    store = open_store(s3_location)
    in_parallel(write, [f"p/{number}" for number in range(record_packs.MANY)])
    record_packs.pack(store, NIGHT)
    write("p/0", "failed")

    records = read()

    assert (len(records), records["p/0"].state) == (record_packs.MANY, "failed")
    assert traffic.requests["GET", "records"] == 1
    store.put(layout.record_pack(NIGHT), b"{")
    assert read() == records


def test_a_machine_keeps_a_large_catalog_while_it_is_current(
    tmp_path, s3_location, traffic, monkeypatch
):
    monkeypatch.setattr(local_copies, "user_cache_path", lambda _: tmp_path)
    key, large = catalog_key("core"), os.urandom(1_000_000)
    open_store(s3_location).put(key, large)

    assert open_store(s3_location).get(key).data == large
    assert traffic.bytes["GET", "catalog"] == 0

    open_store(s3_location).put(key, b"restored")
    assert open_store(s3_location).get(key).data == b"restored"
