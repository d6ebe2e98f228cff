"""A real Temporal server, and workers and coordinators as processes of their own."""

import json
import os
import re
import subprocess
import textwrap
import time
import uuid
from collections import Counter
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

from orchestrator.store import layout, runs
from tests.support.cli import wait_until
from tests.support.nights import Project
from tests.support.processes import background
from tests.support.projects import write_files
from tests.support.servers import free_port
from tests.support.tools import need


def temporal_environment(address):
    """The variables that send Temporal's SDK to `address` and nowhere else."""
    return {"TEMPORAL_ADDRESS": address, "TEMPORAL_CONFIG_FILE": os.devnull}


class Temporal:
    """The development server on loopback. Its workflows outlast `stop` and `start`."""

    def __init__(self, folder):
        self._folder, self._port, self._process = Path(folder), free_port(), None
        self.address = f"127.0.0.1:{self._port}"
        self.environment = temporal_environment(self.address)
        self._metrics_port = free_port()

    def start(self):
        self._folder.mkdir(parents=True, exist_ok=True)
        command = [need("temporal"), "server", "start-dev", "--headless", "--log-level", "never"]
        command += ["--ip", "127.0.0.1", "--port", str(self._port)]
        command += ["--metrics-port", str(self._metrics_port)]
        command += ["--db-filename", self._folder / "temporal.db"]
        command += ["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=OFF"]
        command += ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
        self._process = subprocess.Popen(command, env=self._variables(), stdout=subprocess.DEVNULL)
        wait_until(self._is_ready, "Temporal")

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def ask(self, *arguments):
        """The JSON answer of the `temporal` command."""
        done = self._call(*arguments, "--output", "json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout or "null")

    def actions(self):
        """By operation, the server's own count of what Temporal Cloud would bill."""
        with closing(HTTPConnection("127.0.0.1", self._metrics_port, timeout=30)) as connection:
            connection.request("GET", "/metrics")
            metrics = connection.getresponse().read().decode()
        counts = Counter()
        for kind, count in re.findall(r'(?m)^action\{.*action_type="(\w+)".* (\d+)$', metrics):
            counts[kind] += int(count)
        return counts

    def _is_ready(self):
        assert self._process.poll() is None, "Temporal did not start"
        time.sleep(0.2)
        return self._call("task-queue", "describe", "--task-queue", "probe").returncode == 0

    def _call(self, *arguments):
        command = [need("temporal"), *arguments, "--address", self.address]
        return subprocess.run(
            command, env=self._variables(), capture_output=True, text=True, timeout=120, check=False
        )

    def _variables(self):
        return {**os.environ, **self.environment, "TEMPORAL_VERSION_CHECK_DISABLED": "1"}


@contextmanager
def running_temporal(folder):
    server = Temporal(folder)
    try:
        server.start()
        yield server
    finally:
        server.stop()


@contextmanager
def running_worker(pool, *arguments, slots=1, **options):
    """A worker that has joined `pool`. The server is named by `env`, or by our own variables."""
    with background("worker", "--pool", pool, "--slots", slots, *arguments, **options) as worker:
        worker.wait_for("joined")
        yield worker


class Fleet(Project):
    """A project whose pool `farm` is on Temporal. What it starts ends with `processes`."""

    def __init__(self, folder, store, environment, processes):
        super().__init__(folder, store)
        self.environment, self._processes = environment, processes
        self.queue = f"test-{uuid.uuid4().hex}"
        self.pool()

    def pool(self, settings="", before="", after=""):
        """Write the site file: `settings` are `farm`'s, and the rest is TOML around its table."""
        farm = f'[pools.farm]\nengine = "temporal"\ntask-queue = "{self.queue}"'
        self.site(
            "\n".join(map(textwrap.dedent, ["retries.backoff = 0", before, farm, settings, after]))
        )

    def worker(self, settings="", *arguments, env=None, **options):
        """It has a site file of its own, with more `settings` for the pool, and no recipes."""
        site = f"""\
            store = {json.dumps(self.store.location)}
            [pools.farm]
            engine = "temporal"
            task-queue = "{self.queue}"
            work-dir = {json.dumps(str(self.folder / "work"))}
        """
        home = self.folder / f"worker-{uuid.uuid4().hex[:8]}"
        write_files(home, {"recipes/nightwheel.toml": textwrap.dedent(site) + settings})
        variables = self.environment | (env or {})
        started = running_worker("farm", *arguments, cwd=home, env=variables, **self.how | options)
        return self._processes.enter_context(started)

    def start(self, *arguments, cwd=None):
        started = background(*arguments, cwd=cwd or self.folder, env=self.environment, **self.how)
        return self._processes.enter_context(started)

    def start_with(self, command, *arguments, env=None):
        """A context in which it runs. `command` names another Nightwheel, if it is not None."""
        options = {"command": command} if command else self.how
        return background(
            *arguments, cwd=self.folder, env=self.environment | (env or {}), **options
        )

    def call(self, *arguments, env=None, **options):
        return super().call(*arguments, env=self.environment | (env or {}), **options)

    def record(self, job_id):
        """Of the latest night; None until it has one."""
        dates = runs.run_ids(self.store)
        return runs.read_run(self.store, dates[-1]).records.get(job_id) if dates else None

    def published(self):
        """The names of all wheels that were ever listed."""
        keys = (entry.key for entry in self.store.list(layout.FILES))
        return sorted(key.rpartition("/")[2] for key in keys if key.endswith(".whl"))
