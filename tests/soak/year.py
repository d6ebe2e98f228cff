"""A site, and all that its keepers do to it in a year."""

import json
import textwrap
import time
from collections import Counter
from datetime import UTC, datetime, timedelta

from orchestrator.store import layout
from orchestrator.store.base import delete_below, in_parallel
from tests.support.faults import faulty_proxy
from tests.support.nights import PYTHON, commit, git
from tests.support.projects import write_files

_NO_CREDENTIALS = "\nassert not [n for n in os.environ if n.startswith(('AWS_', 'TEMPORAL_'))]\n"
_DOCUMENTS = (layout.CATALOG, layout.PLANS, layout.RECORDS, layout.HISTORY, layout.JOURNAL)


class Year:
    """`app` needs `core`. `cpu` is built here, and `xpu` by a Temporal worker.

    Each event leaves the latest night green, and `promises` looks at the store after each command.
    """

    def __init__(self, fleet, random, endpoint, promises):
        self.fleet, self.random, self.promises, self.counts = fleet, random, promises, Counter()
        self._endpoint, self._shares_cache = endpoint, False
        # `run` never prunes as of a later day than today, so the nights lie in the past.
        self.day = datetime.now(UTC).date() - timedelta(days=150)
        self._app, self._sdist, self._axis, self._backup = "app", "", [], None
        self._sources = {
            "core": fleet.add("core", native=True),
            "app": fleet.add("app", needs=["core"]),
        }
        for source in self._sources.values():
            backend = (source / "backend.py").read_text()
            commit(
                source, {"backend.py": backend.replace("\nNAME, ", f"{_NO_CREDENTIALS}NAME, ", 1)}
            )
        self._configure()
        fleet.worker()

    def live(self, event):
        self.day += timedelta(days=1)
        self.counts.update(["nights", event.__name__])
        event(self)
        self.promises.latest_night_is_green()

    def quiet_day(self):
        self._call(*self._run)

    def busy_day(self):
        self._commit()
        self._call(*self._run)

    def red_night(self):
        self._commit("app")
        self.fleet.fail(build := f"app-{self._variant('xpu')}")
        jobs = self._jobs(*self._run, code=1)
        assert [j["id"].rpartition("-")[2] for j in jobs if j["state"] == "failed"] == [build[4:]]
        assert all(j["installable"] for j in jobs if j["state"] != "failed" and "-" in j["id"])
        self.fleet.mend(build)
        self._call("rebuild", "--failed")

    def respin(self):
        self.busy_day()
        self._commit("app")
        self.promises.may_move(str(self.day))
        self._call("rebuild", self._app, "--fresh-source")

    def yank_and_quiet_days(self):
        self._commit("core")
        wheel = self.random.choice([j for j in self._jobs(*self._run) if "-" in j["id"]])["wheel"]
        self.promises.withdrawn.add(wheel)
        self._call("yank", wheel, "--reason", "wrong results")
        built = self.fleet.builds()
        for _ in range(self.random.randint(1, 2)):
            self.day += timedelta(days=1)
            self.counts["nights"] += 1
            self._call(*self._run, code=1)
        assert self.fleet.builds() == built
        if self.random.random() < 0.5:
            self.promises.withdrawn.remove(wheel)
            self._call("yank", "--undo", wheel)
        else:
            self._call("rebuild", "*-*")

    def wrong_date(self):
        self.quiet_day()
        self._commit()
        wrong = ("--date", datetime.now(UTC).date() + timedelta(days=self.random.randint(2, 99)))
        self._call("run", *wrong)
        self._call("discard", *wrong, "--reason", "a typo")

    def damaged_document(self):
        self.busy_day()
        keys = [entry.key for entry in self.fleet.store.list(self.random.choice(_DOCUMENTS))]
        key = self.random.choice(keys[-6:])
        self.fleet.store.put(key, self.fleet.store.get(key).data[:40])
        self.promises.hold()
        self._call("fsck", "--repair")
        self._call(*self._run)

    def backup(self):
        self.busy_day()
        keys = [entry.key for entry in self.fleet.store.list(layout.STATE)]
        self._backup = dict(zip(keys, in_parallel(self.fleet.store.get, keys), strict=True))

    def restored_backup(self):
        if not self._backup:
            return self.backup()
        store, backup, self._backup = self.fleet.store, self._backup, None
        delete_below(store, layout.STATE)
        in_parallel(lambda key: store.put(key, backup[key].data), backup)
        self.promises.runs_are_forgotten()
        self._commit()
        if self._call(*self._run, code=None).returncode:
            self._call("fsck", "--repair")
            self._call(*self._run)
        return self._call("fsck", "--repair")

    def outage_as_a_build_ends(self):
        self._commit("core")
        away, built = [], len(self.fleet.builds())
        self.fleet.hold("core-cpu")
        with (
            faulty_proxy(self._endpoint, lambda *_: "expired" if away else None) as proxy,
            self.fleet.start_with(None, *self._run, env={"AWS_ENDPOINT_URL": proxy}) as run,
        ):
            self._release_when_built("core-cpu", lambda: away.append(True))
            time.sleep(2)
            away.clear()
            run.finish()
        self.promises.hold()
        trials = self._sdist == "sdist"
        assert self.fleet.builds()[built:].count("core-cpu") == 1 + trials

    def killed_run(self):
        self._commit("core")
        self.fleet.hold("core-cpu")
        with self.fleet.start_with(None, *self._run) as run:
            self._release_when_built("core-cpu", run.kill)
        self.promises.hold(reports=False)
        self._commit("core")
        self._call(*self._run)

    def renamed_recipe(self):
        (self.fleet.recipes / f"{self._app}.toml").unlink()
        self._app = {"app": "front", "front": "app"}[self._app]
        self._configure()
        self._call(*self._run)

    def axis_changed(self):
        self._axis = self.random.choice([v for v in ([], ["2.8"], ["2.9"]) if v != self._axis])
        self._configure()
        self._call(*self._run)

    def sdists_changed(self):
        self._sdist = self.random.choice([k for k in ("sdist", "from-sdist") if k != self._sdist])
        self._configure()
        self._call(*self._run)

    def cache_changed(self):
        self._shares_cache = not self._shares_cache
        self._configure()
        self.busy_day()

    def commit_run(self):
        self.quiet_day()
        self._commit("app")
        sha = git(self._sources["app"], "rev-parse", "HEAD")
        self._call(*self._run, "--commit", f"{self._app}={sha}")
        self.promises.installs(f"commit/{sha}/{self._variant('cpu')}")

    def release(self):
        self.quiet_day()
        versions = [f"{name}=={self.counts['nights']}.0" for name in ("core", "app")]
        self._call("release", *versions, "--date", self.day)
        self._call("promote", *versions)
        self.promises.installs(f"release/{self._variant('xpu')}")

    @property
    def _run(self):
        return "run", "--date", self.day

    def _call(self, *arguments, code=0):
        done = self.fleet.call(*arguments, code=code)
        self.counts["commands"] += 1
        self.promises.hold(reports=done.returncode != 3)
        return done

    def _jobs(self, *arguments, code=0):
        return json.loads(self._call(*arguments, "--json", code=code).stdout)["jobs"]

    def _variant(self, accelerator):
        return accelerator + "".join(f".torch{value}" for value in self._axis)

    def _commit(self, name=None):
        name = name or self.random.choice(["core", "app"])
        commit(self._sources[name], {f"{name}/news.py": f"NEWS = {self.random.random()}"})

    def _release_when_built(self, build, then):
        self.fleet.pid_of(build)
        then()
        self.fleet.release(build)

    def _configure(self):
        work = f"work-dir = {json.dumps(str(self.fleet.folder / 'work'))}"
        cache = 'compiler-cache.max-size = "1MB"' * self._shares_cache
        self.fleet.pool(
            'select = "*-xpu*"\nheartbeat = "10s"',
            before='retention = { max-age = "4d", retire-after = "4d", grace = 0 }\n' + cache,
            after=f"[pools.here]\n{work}",
        )
        axis = f"axis.torch.values = {json.dumps(self._axis)}" * bool(self._axis)
        for name, recipe in (("core", "core"), ("app", self._app)):
            text = f"""
                needs = {json.dumps(["core"] * (name == "app"))}
                source.git = "../sources/{name}"
                matrix.python = "{PYTHON}"
                matrix.accelerator = ["cpu", "xpu"]
                build.kind = "{"pure" if name == "app" else "native"}"
                build.repair = ""
                build.env.CONTROL = {json.dumps(str(self.fleet.control))}
                build.env.VARIANT = "{{variant}}"
                {f"build.{self._sdist} = true" * bool(self._sdist)}
                {axis * (name == "app")}
            """
            write_files(self.fleet.recipes, {f"{recipe}.toml": textwrap.dedent(text)})
