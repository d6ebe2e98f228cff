"""The store goes away in the middle of a night."""

import shutil
import signal
import threading
from contextlib import ExitStack
from datetime import date

import pytest

from orchestrator.model.base import now
from orchestrator.model.record import Attempt
from orchestrator.model.run_id import RunId
from orchestrator.runs.records import leases, transitions
from orchestrator.runs.records.ledger import Ledger
from orchestrator.store.location import open_store
from tests.support.cli import wait_until
from tests.support.faults import Watched, faulty_proxy
from tests.support.fleet import Fleet, running_temporal
from tests.support.nights import Project, commit, job, labelled_variants, posix_only
from tests.support.projects import write_files

pytestmark = [labelled_variants, posix_only]


class Site(Project):
    """Its commands reach MinIO through a relay, which refuses the requests that `away` picks.

    It says that the keys have expired, since that is not repeated within the request.
    """

    def __init__(self, folder, store):
        super().__init__(folder, store)
        self.away, self.refused = lambda method, path: False, []
        self.settings()

    def settings(self, top="", pool=""):
        self.site(f'{top}\n[pools.local]\nwork-dir = "../work"\n{pool}')

    def fault_for(self, method, path):
        if self.away(method, path):
            self.refused.append(path)
            return "expired"
        return None

    def go_away(self, part=""):
        self.away = lambda method, path: part in path

    def come_back(self):
        self.away = lambda method, path: False


@pytest.fixture
def site(tmp_path, minio, s3_location, monkeypatch):
    site = Site(tmp_path, open_store(s3_location))
    with ExitStack() as stack:
        site.store.put("state/probe", b"It is connected before the relay stands in between.")
        monkeypatch.setenv(
            "AWS_ENDPOINT_URL", stack.enter_context(faulty_proxy(minio, site.fault_for))
        )
        yield site


def end_the_build_in_an_outage(site, run):
    site.pid_of("core-cpu")
    site.go_away()
    site.release("core-cpu")
    run.wait_for("a finished attempt waits for the store")


def test_a_finished_wheel_is_delivered_when_the_store_is_back(site):
    site.add("core")
    site.hold("core-cpu")
    with site.started("run") as run:
        end_the_build_in_an_outage(site, run)
        site.come_back()
        run.finish()

    assert site.builds() == ["core-cpu"]
    assert site.install("core", channel="complete").versions()
    assert list((site.folder / "work").iterdir()) == []


@pytest.mark.parametrize("ending", ["kill", "interrupt", "patience"])
def test_the_next_run_on_the_machine_delivers_it(site, ending):
    site.add("core")
    if ending == "patience":
        site.settings('outage = "3s"', 'delivery-wait = "1s"')
    site.hold("core-cpu")
    with site.started("run") as run:
        end_the_build_in_an_outage(site, run)
        if ending == "kill":
            run.kill()
        elif ending == "interrupt":
            run.signal(signal.SIGINT)
            run.finish(130)
        else:
            run.finish(3)
    site.come_back()

    assert site.states("run") == {job("core"): "published"}
    assert site.builds() == ["core-cpu"]


def test_a_waiting_wheel_outlives_the_temporary_folder(site, monkeypatch):
    site.add("core")
    write_files(site.recipes, {"nightwheel.toml": f'store = "{site.store.location}"'})
    (temporary := site.folder / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    site.hold("core-cpu")
    with site.started("run") as run:
        end_the_build_in_an_outage(site, run)
        run.kill()
    site.come_back()
    shutil.rmtree(temporary)
    temporary.mkdir()

    assert site.states("run") == {job("core"): "published"}
    assert site.builds() == ["core-cpu"]


def test_a_wheel_that_comes_after_its_attempt_was_given_up_is_taken(site):
    site.add("core")
    site.hold("core-cpu")
    with site.started("run") as run:
        end_the_build_in_an_outage(site, run)
        run.kill()
    site.come_back()
    site.site('pools.local.work-dir = "../another machine"')
    assert site.states("run", "--no-build", code=1) == {job("core"): "pending"}
    site.settings()

    assert site.states("run") == {job("core"): "published"}
    assert site.builds() == ["core-cpu"]


@pytest.mark.parametrize("stranded", ["wheel", "test result"])
def test_what_waits_on_disk_does_not_outlive_a_discard(site, stranded):
    began, go = site.folder / "began", site.folder / "go"
    test = f"touch {began}; until [ -e {go} ]; do sleep 0.1; done; test ! -e {{source}}/bad"
    source = site.add("core", more=f'[[test.also]]\nname = "smoke"\ncommand = "{test}"')
    site.hold("core-cpu")
    with site.started("run", "--date", "2026-03-01") as run:
        if stranded == "wheel":
            end_the_build_in_an_outage(site, run)
        else:
            site.release("core-cpu")
            wait_until(began.exists, "the test to begin")
            site.go_away()
        go.touch()
        run.wait_for("a finished attempt waits for the store")
        run.kill()
    site.come_back()
    site.call("discard", "--date", "2026-03-01")
    commit(source, {"bad": ""})

    assert site.states("run", "--date", "2026-03-01", code=1) == {job("core"): "failed"}
    assert site.builds() == ["core-cpu", "core-cpu"]


def test_jobs_start_again_while_a_long_one_is_still_building(site):
    for name in ("long", "short", "shorter"):
        site.add(name)
    site.settings('outage = "1s"', "slots = 2")
    site.hold("long-cpu")
    site.away = lambda method, path: "/records/" in path and "/short" in path
    with site.started("run") as run:
        site.pid_of("long-cpu")
        wait_until(lambda: len(site.refused) > 4, "more than the run's patience")
        site.come_back()
        for build in ("short-cpu", "shorter-cpu"):
            site.pid_of(build)
        site.release("long-cpu")
        run.finish()
    assert len(site.builds()) == 3


def test_publishing_waits_for_the_store_too(site):
    site.add("core")
    site.call("run", "--no-publish")
    site.go_away("/files/")
    with site.started("run") as run:
        run.wait_for("waiting for the store")
        site.come_back()
        run.finish()


def test_a_run_that_gives_up_alerts_and_so_does_status(site, listener):
    site.add("core")
    site.settings(f'outage = "2s"\nalerts.urls = "{listener.webhook}"')
    site.away = lambda method, path: method == "PUT" and "/records/" in path
    assert "ExpiredToken" in site.call("run", code=3).stderr
    site.go_away()
    site.call("status", code=3)
    site.call("status", "--alert", code=3)

    assert listener.titles == ["run could not do its work", "status could not do its work"]
    assert "ExpiredToken" in listener.messages[0]["message"]


def test_a_renewal_is_one_request_and_is_not_read_back(s3_location):
    requests = []
    store = Watched(open_store(s3_location), lambda verb, key: requests.append(verb))
    ledger = Ledger(store, RunId(date(2026, 3, 1)))
    attempt = Attempt(number=1, build_number=0, pool="local", staging="", claimed=now())
    ledger.change(job("core"), lambda r: transitions.claim(r, attempt, leases.lease(60)))
    requests.clear()

    ledger.change(job("core"), lambda r: transitions.renew(r, leases.lease(60)), blindly=True)
    ledger.refresh()
    assert requests == ["put", "list"]

    Ledger(store, ledger.night).change(job("core"), lambda r: transitions.interrupt(r, "theirs"))
    renewed = ledger.change(job("core"), lambda r: transitions.renew(r, None), blindly=True)
    assert renewed.last_outcome.reason == "theirs"


@pytest.mark.parametrize("restarted", [False, True])
def test_a_worker_keeps_its_wheel_and_so_does_the_next_one(tmp_path, minio, s3_location, restarted):
    away = threading.Event()
    with ExitStack() as stack:
        relay = stack.enter_context(
            faulty_proxy(minio, lambda *_: "expired" * away.is_set() or None)
        )
        temporal = stack.enter_context(running_temporal(tmp_path / "temporal"))
        fleet = Fleet(tmp_path / "site", open_store(s3_location), temporal.environment, stack)
        fleet.pool('heartbeat = "10s"')
        fleet.add("core")
        fleet.hold("core-cpu")
        behind = {"env": {"AWS_ENDPOINT_URL": relay}}
        worker, run = fleet.worker(**behind), fleet.start("run")
        fleet.pid_of("core-cpu")
        away.set()
        fleet.release("core-cpu")
        worker.wait_for("a finished attempt waits for the store")
        if restarted:
            worker.kill()
            fleet.worker()
        away.clear()
        run.finish()
    assert fleet.builds() == ["core-cpu"]
