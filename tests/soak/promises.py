"""The promises of docs/architecture.md, as somebody without credentials can check them."""

import hashlib
import json
import os
import re
import shutil
from collections import Counter
from itertools import cycle
from urllib.parse import urljoin

import requests

from orchestrator.verify.wheel import verify_wheel
from tests.support.installers import INSTALLERS, install

_INDEX = re.compile(r"json/(.+)/(core|app)/index\.json")
_PAIR = """
import importlib.metadata as m, app, core
assert app.answer() == core.answer() == 42
assert m.requires("app") == ["core==" + m.version("core").partition("+")[0]], m.requires("app")
"""


class Promises:
    """Remembers what the store has shown so far. Only the listing of its keys is privileged.

    `withdrawn` are the files that somebody has yanked.
    """

    def __init__(self, store, folder):
        self.counts, self.withdrawn = Counter(), set()
        self._store, self._folder, self._installers = store, folder, cycle(INSTALLERS)
        self._hashes, self._commits, self._released, self._installed = {}, {}, set(), set()
        self._live = {}
        folder.mkdir()

    def hold(self, reports=True):
        """`reports` is false after a kill, when the dashboard may be behind the index."""
        pages = {}
        for entry in self._store.list("json/"):
            if match := _INDEX.fullmatch(entry.key):
                pages[match[1], match[2]] = json.loads(self._get(entry.key))["files"]
        for (index, project), files in pages.items():
            for file in files:
                self._is_sound(file, f"{self._store.url}json/{index}/{project}/")
        self._live = {
            key: {file["filename"] for file in files if not file["yanked"]}
            for key, files in pages.items()
        }
        self._nothing_is_lost_or_back()
        self._what_is_listed_installs()
        if reports:
            self._reports_are_true()
        self.counts["times that the promises were checked"] += 1

    def latest_night_is_green(self):
        assert json.loads(self._get("status/night.json"))["health"] == "complete"

    def may_move(self, run):
        self._commits.pop(run, None)

    def runs_are_forgotten(self):
        self._commits.clear()

    def installs(self, index, *wanted):
        installer, home = next(self._installers), self._folder / "environment"
        install(installer, home, f"{self._store.url}whl/{index}/", *wanted or ["app"]).run(_PAIR)
        shutil.rmtree(home)
        self.counts[f"installs with {installer}"] += 1

    def _get(self, address):
        answer = requests.get(urljoin(self._store.url, address), timeout=60)
        assert answer.ok, f"{address} answers {answer.status_code}"
        assert os.environ["AWS_SECRET_ACCESS_KEY"].encode() not in answer.content
        return answer.content

    def _is_sound(self, file, page):
        name, digest = file["filename"], file["hashes"]["sha256"]
        if name not in self._hashes:
            (copy := self._folder / name).write_bytes(self._get(urljoin(page, file["url"])))
            assert hashlib.sha256(copy.read_bytes()).hexdigest() == digest
            assert name.endswith(".tar.gz") or verify_wheel(copy).ok, f"{name} does not verify"
            self.counts["files seen"] += 1
        assert self._hashes.setdefault(name, digest) == digest, f"the hash of {name} changed"

    def _nothing_is_lost_or_back(self):
        live = {name for names in self._live.values() for name in names}
        assert not live & self.withdrawn, "a yanked file is back"
        released = {(key, name) for key, names in self._live.items() for name in names}
        released = {(key, name) for key, name in released if key[0].startswith("release/")}
        assert released >= self._released, "a released file has gone"
        self._released = released

    def _what_is_listed_installs(self):
        """Every live `app` has its `core` beside it. One that is new there is really installed."""
        for (index, project), names in self._live.items():
            for name in sorted(names) if project == "app" else ():
                if name.endswith(".whl"):
                    pin = self._pin_of(name)
                    cores = (core for core in self._live[index, "core"] if core.endswith(".whl"))
                    assert any(core.startswith(f"core-{pin}+") for core in cores), (index, name)
                    if name not in self._installed:
                        self._installed.add(name)
                        self.installs(index, f"app=={name.split('-')[1]}")

    def _pin_of(self, name):
        metadata = verify_wheel(self._folder / name).metadata.decode()
        return re.search(r"Requires-Dist: core==(\S+)", metadata)[1]

    def _reports_are_true(self):
        keys = (e.key for e in self._store.list("status/") if e.key.endswith("night.json"))
        for report in (json.loads(self._get(key)) for key in keys):
            commits = {job["id"]: job["commit"] for job in report["jobs"]}
            frozen = self._commits.setdefault(report["night"], commits)
            assert all(commits.get(job, sha) == sha for job, sha in frozen.items()), report["night"]
            channel = report.get("channel", "nightly")
            for job in (job for job in report["jobs"] if "installable" in job and "-" in job["id"]):
                project = "core" if job["id"].startswith("core/") else "app"
                live = self._live.get((f"{channel}/{job['id'].rpartition('-')[2]}", project), ())
                offered = any(name.startswith(f"{project}-{job['version']}-") for name in live)
                # After a restore, a staged wheel may wait beside an earlier build of its version.
                offered = offered and (job["state"] != "staged" or job["installable"])
                assert job["installable"] == offered, (report["night"], job)
                assert not offered or job["wheel"] in live, (report["night"], job)
