"""Alerts through the real Apprise, to a webhook on loopback."""

import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from orchestrator.model.site import AlertSettings
from orchestrator.report import delivery
from orchestrator.report.reporter import Reporter
from orchestrator.report.settings import ReportSettings
from tests.report.listener import SECRET, listening
from tests.report.nights import LINUX, WINDOWS, day, failed, finish, night, running, save, unbuilt


@pytest.fixture
def run(folder_store, listener):
    def finish_night(tonight, **settings):
        settings = AlertSettings(**{"urls": [listener.webhook], **settings})
        finish(folder_store, tonight, alerts=settings, public_url="http://127.0.0.1/wheels")

    return finish_night


def test_only_changes_are_told(run, listener):
    run(night(day(1)))
    assert listener.titles == []
    for _ in range(2):
        run(night(day(2), {LINUX: failed()}, source="b", commits=["Break it, @everyone"]))
    for number in (3, 4, 5):
        run(night(day(number), {LINUX: failed()}, source="b"))
    run(night(day(6)))
    run(night(day(7)))

    assert listener.titles == ["1 newly broken", "1 stale", "1 fixed"]
    assert [message["type"] for message in listener.messages] == ["failure", "failure", "success"]
    body = listener.messages[0]["message"]
    for part in ("undeclared", "Break it", f"rebuild {LINUX}", "/wheels/status/index.html"):
        assert part in body
    assert "@everyone" not in body


def test_a_rebuild_that_mends_the_night_is_told_as_fixed(run, listener):
    run(night(day(1), {LINUX: failed()}))
    run(night(day(1), later=5))
    assert listener.titles == ["1 newly broken", "1 fixed"]


def test_a_partly_done_night_neither_fixes_nor_breaks_the_rest(run, listener):
    run(night(day(1), {LINUX: failed()}))
    run(night(day(2), {LINUX: None}))
    run(night(day(2), {LINUX: failed()}, later=5))
    assert listener.titles == ["1 newly broken"]


def test_experimental_cancelled_and_dropped_targets_are_no_news(run, listener):
    fates = {LINUX: failed(), WINDOWS: unbuilt("cancelled")}
    run(night(day(1), fates, jobs={LINUX: {"required": False}}))
    run(night(day(2), ids=(WINDOWS,)))
    assert listener.titles == []


def test_an_earlier_night_that_is_rebuilt_is_no_news(run, listener):
    run(night(day(2)))
    run(night(day(1), {LINUX: failed()}))
    assert listener.titles == []


def test_runs_that_share_a_night_each_tell_only_what_is_new(run, listener):
    run(night(day(1), {LINUX: failed(), WINDOWS: running()}))
    run(night(day(1), {LINUX: failed(), WINDOWS: failed()}, later=5))
    assert listener.titles == ["1 newly broken", "1 newly broken"]


def test_overlapping_runs_tell_once(store, listener):
    tonight = save(store, night(day(1), {LINUX: failed()}))
    told = ReportSettings(alerts=AlertSettings(urls=[listener.webhook]))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: Reporter(store, told).finish(tonight), range(4)))
    assert listener.titles == ["1 newly broken"]


def test_the_next_run_sends_what_failed_and_only_to_that_url(run, listener, capsys):
    with listening() as other:
        urls = [listener.webhook, other.webhook]
        other.status = 500
        run(night(day(1), {LINUX: failed()}), urls=urls)
        other.status = 200
        run(night(day(2)), urls=urls)
        assert listener.titles == other.titles == ["1 newly broken", "1 fixed"]
    logged = capsys.readouterr().err
    assert "alerts.urls[2]" in logged
    assert SECRET not in logged


def test_an_alert_outlives_a_run_that_died_while_sending_it(run, listener, monkeypatch):
    def die(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(delivery, "send", die)
        with pytest.raises(KeyboardInterrupt):
            run(night(day(1), {LINUX: failed()}))
    monkeypatch.setattr("orchestrator.report.alerts._CLAIM", timedelta(0))
    run(night(day(2), {LINUX: failed()}))
    assert listener.titles == ["1 newly broken"]


def test_urls_take_variables_and_an_unset_one_is_logged(run, listener, monkeypatch, capsys):
    monkeypatch.setenv("HOOK", "")
    run(night(day(1), {LINUX: failed()}), urls=["$HOOK"], heartbeat="${BEAT}")
    logged = capsys.readouterr().err
    assert "the variable HOOK is not set" in logged
    assert "the variable BEAT is not set" in logged
    monkeypatch.setenv("HOOK", listener.webhook)
    monkeypatch.setenv("BEAT", listener.heartbeat)
    run(night(day(2), {LINUX: failed()}), urls=["$HOOK"], heartbeat="${BEAT}")
    assert (listener.titles, listener.beats) == (["1 newly broken"], 1)


def test_a_missing_extra_is_logged(run, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "apprise", None)
    run(night(day(1), {LINUX: failed()}))
    assert "needs the extra 'alerts'" in capsys.readouterr().err


def test_urls_reach_no_log_and_no_document(run, listener, folder_store, capsys):
    listener.status = 500
    urls = [listener.webhook, f"nonsense://{SECRET}"]
    run(night(day(1), {LINUX: failed()}), urls=urls, heartbeat=f"nonsense://{SECRET}")
    logged = capsys.readouterr().err
    assert "does not understand the URL" in logged
    assert "the heartbeat failed" in logged
    stored = "".join(folder_store.get(entry.key).data.decode() for entry in folder_store.list(""))
    assert SECRET not in logged + stored


def test_a_service_that_never_answers_does_not_hold_the_run(run, listener, monkeypatch, capsys):
    monkeypatch.setattr(delivery, "PATIENCE", 0.3)
    listener.answering.clear()
    run(night(day(1), {LINUX: failed()}))
    assert "no answer in 0.3 seconds" in capsys.readouterr().err


def test_the_heartbeat_is_called_after_each_run_good_or_bad(run, listener):
    for fates in ({}, {LINUX: failed()}):
        run(night(day(1), fates), urls=[], heartbeat=listener.heartbeat)
    assert listener.beats == 2


def test_the_heartbeat_logs_in_with_netrc(run, listener, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login cron password dummy\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    run(night(day(1)), urls=[], heartbeat=listener.heartbeat)
    assert listener.login == "Basic Y3JvbjpkdW1teQ=="
