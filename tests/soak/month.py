"""Two C projects, and all that can happen to them in a night."""

import json
import textwrap
from collections import Counter
from datetime import UTC, datetime, timedelta

from orchestrator.model.attempt import Outcome
from orchestrator.store import documents, layout
from tests.support.faults import faulty_proxy
from tests.support.nights import COMPILE_ERROR, PYTHON, commit, git
from tests.support.projects import write_files


class Month:
    """`cpu` is built on a local pool, `xpu` by Temporal workers, and `npu` in `containers`."""

    def __init__(self, fleet, random, endpoint, other_python, containers):
        self.fleet, self.random, self.counts = fleet, random, Counter()
        self.finished = {}
        # `run` never prunes as of a later day than today, so the nights lie in the past.
        self.day = datetime.now(UTC).date() - timedelta(days=400)
        self._endpoint, self._other_python, self._containers = endpoint, other_python, containers
        self._pythons, self._variants, self._is_broken = [PYTHON], ["cpu", "xpu", "npu"], False
        self._core = fleet.add("core", native=True)
        self._app = fleet.add("app", native=True, needs=["core"])
        self._configure()
        self._workers = [fleet.worker(), fleet.worker()]

    def night(self, change, run):
        self.day += timedelta(days=1)
        self.counts.update(["nights", change.__name__, run.__name__])
        change(self)
        run(self)
        self._note_finished_builds()

    # What happens by day.

    def quiet_day(self):
        pass

    def commit_to_core(self):
        commit(self._core, {"core/news.py": f"DAY = '{self.day}'"})

    def commit_to_app(self):
        commit(self._app, {"app/news.py": f"DAY = '{self.day}'"})

    def breaking_commit(self):
        commit(self._core, {"broken": COMPILE_ERROR})
        self._is_broken = True

    def fix(self):
        commit(self._core, {"broken": None})
        self._is_broken = False

    def python_added(self):
        self._pythons.append(self._other_python)
        self._configure()

    def target_dropped(self):
        self._variants.remove("npu")
        self._configure()

    # How the night goes.

    def plain_run(self):
        self.fleet.call(*self._run, code=self._code)

    def run_across_midnight(self):
        self.fleet.call(*self._run, "--only", "core/*-cpu", "--no-publish", code=self._code)
        frozen = git(self._core, "rev-parse", "HEAD")
        commit(self._core, {"late": str(self.day)})
        report = json.loads(self.fleet.call("run", "--json", code=self._code).stdout)
        assert report["night"] == str(self.day)
        assert report["jobs"][0]["commit"] == frozen

    def overlapping_runs(self):
        for run in [self.fleet.start(*self._run) for _ in range(2)]:
            run.finish(self._code)

    def coordinator_killed(self):
        build = self.random.choice([f"app-{variant}" for variant in self._variants[-2:]])
        self._while_building(build).kill()
        self.fleet.release(build)
        self.plain_run()

    def worker_killed(self):
        run = self._while_building("app-xpu")
        for worker in self._workers:
            worker.kill()
        self._workers = [self.fleet.worker(), self.fleet.worker()]
        self.fleet.release("app-xpu")
        run.finish()

    def store_faults(self):
        def fault(method, path):
            kinds = ["503", "drop", "lost", "lied", "409" if method == "PUT" else "503"]
            if self.random.random() > 0.05:
                return None
            self.counts["faults injected"] += 1
            return self.random.choice(kinds)

        with faulty_proxy(self._endpoint, fault) as proxy:
            self.fleet.call(*self._run, env={"AWS_ENDPOINT_URL": proxy}, code=self._code)

    def rebuild(self):
        self.plain_run()
        variant = self.random.choice(self._variants)
        flags = self.random.choice([(), ("--dependents",)])
        self.fleet.call("rebuild", f"core/*-{variant}", *flags, "--reason", "soak")

    def respin(self):
        self.plain_run()
        commit(self._app, {"app/respun.py": f"DAY = '{self.day}'"})
        self.fleet.call("rebuild", "app", "--ref", "main")

    @property
    def _run(self):
        return "run", "--date", self.day

    @property
    def _code(self):
        return int(self._is_broken)

    def _while_building(self, build):
        self.fleet.hold(build)
        run = self.fleet.start(*self._run)
        self.fleet.pid_of(build)
        return run

    def _note_finished_builds(self):
        """Read from what the runners wrote, not from the coordinator's own records."""
        for entry in self.fleet.store.list(f"{layout.STAGING}{self.day}/"):
            if entry.key.endswith(layout.OUTCOME):
                wheel = documents.read(self.fleet.store, entry.key, Outcome).wheel
                self.counts["attempts that ended"] += 1
                if wheel:
                    self.finished.setdefault(wheel.filename, []).append(entry.key)

    def _configure(self):
        work = f"work-dir = {json.dumps(str(self.fleet.folder / 'work'))}"
        pools, boxed = "", ""
        if self._containers:
            mount = f'container-args = ["--volume={self.fleet.control}:{self.fleet.control}", '
            site = self._containers.site_file("boxed").replace("container-args = [", mount)
            pools = f'{site}select = "*-npu"\n{work}\n'
            boxed = f'builder = "cibuildwheel", image = "{self._containers.image}"'
        self.fleet.pool(
            'select = "*-xpu"\nheartbeat = "10s"',
            before='retention = { max-age = "3d", retire-after = "3d", grace = 0 }',
            after=f"{pools}[pools.here]\n{work}",
        )
        for name, needs in (("core", []), ("app", ["core"])):
            recipe = f"""
                needs = {json.dumps(needs)}
                source.git = "../sources/{name}"
                matrix.python = {json.dumps(self._pythons)}
                matrix.accelerator = {json.dumps(self._variants)}
                accelerator.npu.build = {{ {boxed} }}
                build.repair = ""
                build.env.CONTROL = {json.dumps(str(self.fleet.control))}
                build.env.VARIANT = "{{variant}}"
            """
            write_files(self.fleet.recipes, {f"{name}.toml": textwrap.dedent(recipe)})
