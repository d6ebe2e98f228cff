"""All that happens to a site in a year. Each night has a change by day, and then a step."""

import json
import time
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, date, datetime, timedelta

from orchestrator.store import layout
from orchestrator.store.base import delete_below, in_parallel
from tests.soak.site import APP, POOLS
from tests.support.cli import wait_until
from tests.support.dying import killed_at
from tests.support.faults import faulty_proxy
from tests.support.nights import git

_DOCUMENTS = (layout.CATALOG, layout.PLANS, layout.RECORDS, layout.HISTORY, layout.JOURNAL)
_RACERS = ("run", "rebuild", "yank", "prune", "discard", "fsck")
#: What the steps must really bring about, beside being taken.
EFFECTS = [
    *(f"effect: {name} raced another command" for name in (*_RACERS, "promote")),
    *(f"effect: nights with xpu on a {pool} pool" for pool in POOLS),
    *(f"effect: {name} killed at a write" for name in ("run", "prune", "yank", "rebuild")),
    "effect: backups restored",
    "effect: nights with a late upstream",
    "effect: nights with several wheels from one build",
    "effect: nights without a pin of the upstream",
    "effect: outages",
    "effect: wheels pruned",
]
CHANGES, STEPS = [], []


def change(method):
    CHANGES.append(method)
    return method


def step(method):
    STEPS.append(method)
    return method


class Year:
    """Each step leaves the latest night green, and `promises` looks after each command.

    `endpoint` is that of the bucket's server, or None for a folder.
    """

    def __init__(self, site, random, endpoint, promises):
        self.site, self.fleet, self.random, self.promises = site, site.fleet, random, promises
        self.counts, self.commands = Counter(), []
        self._endpoint, self._backup, self._hold, self._files = endpoint, None, None, set()
        # The last night of the released formats' stores. `run` never prunes as of the future.
        self.day = date(2026, 3, 5)
        site.upstream_publishes(self.day)

    def live(self, change, step):
        self.commands.clear()
        self._next_day()
        change(self)
        self.site.configure()
        step(self)
        assert self.promises.front["health"] == "complete"
        assert self.promises.front["night"] == str(self.day)
        self.counts.update([f"change: {change.__name__}", f"step: {step.__name__}"])
        self._count_effects()

    # What changes by day.

    @change
    def nothing(self):
        pass

    @change
    def upstream_publishes(self):
        self.site.upstream_publishes(self.day)

    @change
    def recipe_renamed(self):
        self.site.app = self._other(self.site.app, ["app", "front"])

    @change
    def axis_changed(self):
        self.site.axis = self._other(self.site.axis, [[], ["2.8"], ["2.9"]])

    @change
    def sdists_changed(self):
        self.site.sdist = "" if self.site.sdist else self.random.choice(["sdist", "from-sdist"])

    @change
    def cache_changed(self):
        self.site.shares_cache ^= True

    @change
    def further_wheels_changed(self):
        self.site.splits ^= True

    @change
    def pin_changed(self):
        self.site.pins ^= True

    @change
    def pool_changed(self):
        self.site.pool = POOLS[POOLS.index(self.site.pool) - 1]

    @change
    def variable_changed(self):
        self.site.mark += 1

    # How the night goes.

    def first_night(self):
        """The first write to an older store migrates it, so a kill and a race meet that."""
        self.promises.public.refresh()
        self._kill_at_a_write(self._run, 60)
        self._race(self._run, self._prune)
        self._call(*self._run)

    @step
    def quiet_night(self):
        self._call(*self._run)

    @step
    def red_night(self):
        self._commit("app")
        self.fleet.fail(build := f"app-{self.site.variant('xpu')}")
        self.promises.failing = [f"{self.site.app}/*-xpu*"]
        self._call(*self._run, code=1)
        self.fleet.mend(build)
        self.promises.failing = []
        self._call("rebuild", "--failed")
        assert "the token is" in self._call("logs", f"{self.site.app}/*-xpu*").stdout

    @step
    def rotten_wheel_and_respin(self):
        rotten = {"app/rotten.py": "1 / 0", "app/__init__.py": f"import app.rotten\n{APP}"}
        self.site.commit("app", rotten)
        self.promises.failing = [f"{self.site.app}/*"]
        self._call(*self._run, code=1)
        self.site.commit("app", {"app/rotten.py": None, "app/__init__.py": APP})
        self.promises.failing, self.promises.may_build_again = [], True
        self.promises.frozen.pop(str(self.day))
        self._call("rebuild", self.site.app, "--fresh-source")

    @step
    def yank_and_a_quiet_night(self):
        self._commit("core")
        self._call(*self._run)
        job = self._some_job("core", self.site.app)
        accelerator = job["id"].rpartition("-")[2][:3]
        self.promises.failing = [job["id"], f"{self.site.app}/*-{accelerator}*"]
        self.promises.withdrawn.add(job["wheel"])
        self._call("yank", job["wheel"], "--reason", "wrong results")
        built = len(self.fleet.builds())
        self._next_day(failing=self.promises.failing)
        self._call(*self._run, code=1)
        assert all(build.startswith("tool") for build in self.fleet.builds()[built:])
        self.promises.failing, self.promises.may_build_again = [], True
        if self.random.random() < 0.5:
            self.promises.withdrawn.remove(job["wheel"])
            self._call("yank", "--undo", job["wheel"])
        else:
            self._call("rebuild", job["id"])

    @step
    def wrong_date(self):
        self._call(*self._run)
        self._commit("app")
        wrong = ("--date", datetime.now(UTC).date() + timedelta(days=self.random.randint(3, 99)))
        self._call("run", *wrong)
        self._call("discard", *wrong, "--reason", "a typo")
        self.promises.frozen.pop(str(wrong[1]))

    @step
    def hold_and_slips(self):
        self._call(*self._run)
        if self._hold:
            self.promises.held.clear()
            self._call("hold", self._hold, "--release")
        job = self._some_job(self.site.app)
        self._hold, self.promises.held = f"app=={job['version']}", {job["wheel"]}
        self._call("hold", self._hold, "--reason", "used in a paper")
        assert self._call("prune", "--date", "2099-01-01", code=None).returncode in (1, 2)
        self._call("prune", "--date", datetime.now(UTC).date(), "--max-age", "1d")

    @step
    def damaged_document(self):
        self._commit()
        self._call(*self._run)
        keys = [entry.key for entry in self.fleet.store.list(self.random.choice(_DOCUMENTS))]
        key = self.random.choice(keys[-6:])
        self.commands.append(("damage", key))
        self.fleet.store.put(key, self.fleet.store.get(key).data[:40])
        self.promises.hold()
        self._call("fsck", "--repair")
        self._call(*self._run)

    @step
    def backup(self):
        self._call(*self._run)
        keys = [entry.key for entry in self.fleet.store.list(layout.STATE)]
        self._backup = dict(zip(keys, in_parallel(self.fleet.store.get, keys), strict=True))

    @step
    def restored_backup(self):
        if not self._backup:
            self.backup()
            self._next_day()
            self._commit("app")
            self._call(*self._run)
            self._next_day()
        store, backup, self._backup = self.fleet.store, self._backup, None
        delete_below(store, layout.STATE)
        in_parallel(lambda key: store.put(key, backup[key].data), backup)
        self.counts["effect: backups restored"] += 1
        self.promises.frozen.clear()
        self._commit()
        self._call(*self._run)
        self._call("fsck", "--repair")

    @step
    def outage_as_a_build_ends(self):
        if not self._endpoint:
            return self.quiet_night()
        self._commit("core")
        away = []
        self.fleet.hold("core-cpu")
        with (
            faulty_proxy(self._endpoint, lambda *_: "expired" if away else None) as proxy,
            self.fleet.start_with(None, *self._run, env={"AWS_ENDPOINT_URL": proxy}) as run,
        ):
            self._release_when_built("core-cpu", lambda: away.append(True))
            time.sleep(2)
            away.clear()
            run.finish()
        self.counts["effect: outages"] += 1
        return self.promises.hold()

    @step
    def run_killed_in_a_build(self):
        self.promises.frozen[str(self.day)]["core"] = self._commit("core")
        self.promises.may_build_again = True
        self.fleet.hold("core-cpu")
        with self.fleet.start_with(None, *self._run) as run:
            self._release_when_built("core-cpu", run.kill)
        self.promises.hold(settled=False)
        self._commit("core")
        self._call(*self._run, env=self._another_machine)

    @step
    def commands_killed_at_a_write(self):
        self._commit("app")
        self._kill_at_a_write(self._run, 90)
        self._call(*self._run, env=self._another_machine)
        job = self._some_job(self.site.app)
        yank = ("yank", job["wheel"], "--reason", "wrong results")
        self.promises.failing = [job["id"]]
        for command, writes in ((self._prune, 12), (yank, 12), (("rebuild", job["id"]), 30)):
            self._kill_at_a_write(command, writes)
            self._call(*command, env=self._another_machine)
        self._call("fsck")

    @step
    def commit_run(self):
        self._call(*self._run)
        sha = self._commit("app")
        self._call(*self._run, "--commit", f"{self.site.app}={sha}")
        assert self.promises.public.live(f"commit/{sha}/{self.site.variant('cpu')}", "app")

    @step
    def release_from_tags(self):
        self._call(*self._run)
        number = f"{self.counts['nights'] + 2}.0"
        for name, source in self.site.sources.items():
            git(source, "tag", f"v{number}")
            self.promises.tags[name, number] = git(source, "rev-parse", "HEAD")
            self._commit(name)
        versions = [f"core=={number}", f"app=={number}"]
        run = json.loads(self._call("release", *versions, "--json").stdout)["night"]
        git(self.site.sources["app"], "tag", "--force", f"v{number}")
        self._call("promote", *versions, code=1)
        git(self.site.sources["app"], "tag", "-f", f"v{number}", self.promises.tags["app", number])
        discard = ("discard", "--date", run, "--reason", "a slip")
        rival = self.random.choice([discard, discard, self._prune, ("fsck", "--repair")])
        codes = self._race(("promote", *versions), rival)
        if rival == discard and codes[1] == 0:
            assert codes[0], "a release was both promoted and discarded"
        else:
            self._call("promote", *versions)
            assert self._call(*discard, "--force", code=None).returncode in (1, 2)
            live = self.promises.public.live(f"release/{self.site.variant('xpu')}", "app")
            assert any(name.startswith(f"app-{number}+") for name in live)

    @step
    def reproduce(self):
        self._call(*self._run)
        self.promises.may_build_again = True
        for recipe in ("core", self.site.app):
            job = self._some_job(recipe)
            wheel = self.random.choice([job["wheel"], *job["further_wheels"]])
            found = json.loads(self._call("reproduce", wheel, "--json").stdout)
            listed = {link.sha256 for *_, n, link in self.promises.public.links() if n == wheel}
            assert listed == {found["rebuilt_sha256"]}

    @step
    def upstream_vanishes_and_comes_late(self):
        self._call(*self._run)
        self.site.upstream_deletes_its_nightlies()
        self.promises.failing, self.promises.unrepaired = [f"{self.site.app}/*"], True
        self._call(*self._run, code=1 if self.site.pins else None)
        self.promises.unrepaired = False
        self._call("fsck", "--repair")
        self._next_day(failing=self.promises.failing)
        self._call(*self._run, code=1)
        self.site.upstream_publishes(self.day)
        self.promises.failing = []
        self._call(*self._run)

    @step
    def index_taken_in(self):
        """It has an old nightly and an old release of `core`, a yanked wheel and a broken one."""
        old, number = self.site.upstream, self.counts["nights"]
        wheels = [
            old.wheel("core", f"0.{number}", on="old", uploaded="2025-01-01"),
            old.wheel("core", f"0.{number}.1.dev20250102", on="old", uploaded="2025-01-02"),
            old.wheel("core", f"0.{number}.2.dev20250103", on="old", yanked="it crashed"),
            old.wheel("relic", f"0.{number}", on="old", unrecorded=[("relic_too.py", "")]),
        ]
        self._call(*self._run)
        self.promises.taken_in |= {wheel.name for wheel in wheels}
        self.promises.withdrawn.add(wheels[2].name)
        projects = ("--project", "core", "--project", "relic", "--channel", "release")
        self._call("publish", "--from-index", f"{old.root}/old/", *projects)

    def _racing(self, name):
        """Yesterday's wheels are there, and tonight has a commit to build."""
        yesterday, job = self.day - timedelta(days=1), self._some_job("core", "app", "front")
        rival = self.random.choice([n for n in _RACERS if n != name or n in ("run", "rebuild")])
        names = sorted([name, rival], key=_RACERS.index)
        night = self.random.choice([yesterday, self.day]) if "run" in names else yesterday
        commands = {
            "run": self._run,
            "rebuild": ("rebuild", job["id"], "--date", yesterday),
            "yank": ("yank", job["wheel"], "--reason", "wrong results"),
            "prune": self._prune,
            "discard": ("discard", "--date", night, "--reason", "a slip"),
            "fsck": ("fsck", "--repair"),
        }
        self._commit()
        self.promises.failing = ["*"] * bool({"yank", "discard", "rebuild"} & {*names})
        self.promises.may_build_again = bool({"rebuild", "discard"} & {*names})
        codes = self._race(*(commands[name] for name in names))
        if ("yank", 0) in zip(names, codes, strict=True):
            self.promises.withdrawn.add(job["wheel"])
        if self._call(*self._run, code=None if "yank" in names else 0).returncode:
            self.promises.may_build_again = True
            self._call("rebuild", "*-*")
        self.promises.failing = []
        self._call("fsck")

    @step
    def race_with_run(self):
        self._racing("run")

    @step
    def race_with_rebuild(self):
        self._racing("rebuild")

    @step
    def race_with_yank(self):
        self._racing("yank")

    @step
    def race_with_discard(self):
        self._racing("discard")

    @property
    def _run(self):
        return "run", "--date", self.day

    @property
    def _prune(self):
        return "prune", "--date", self.day, "--max-nights", "1"

    @property
    def _another_machine(self):
        return {"XDG_CACHE_HOME": str(self.fleet.folder / f"cache-{self.counts['commands']}")}

    def _next_day(self, failing=()):
        self.day += timedelta(days=1)
        self.counts["nights"] += 1
        self.promises.begin_night()
        self.promises.failing = [*failing]

    def _call(self, *arguments, code=0, **options):
        self.commands.append(arguments)
        done = self.fleet.call(*arguments, code=code, **options)
        assert done.returncode in (0, 1, 2), done.stderr
        self.counts["commands"] += 1
        self.promises.hold(done.stdout + done.stderr)
        return done

    def _race(self, first, second):
        """The exit codes. The second starts at once, or some way into the first's builds."""
        lines = self.random.randint(0, 12) * (first[0] in ("run", "rebuild"))
        self.commands.append((*first, f"| after {lines} lines |", *second))
        with ExitStack() as stack:
            one = stack.enter_context(self.fleet.start_with(None, *first))
            wait_until(
                lambda: one.log.count("\n") >= lines or one.process.poll() is not None, "the race"
            )
            both = one, stack.enter_context(self.fleet.start_with(None, *second))
            if one.process.poll() is None:
                self.counts.update(f"effect: {c[0]} raced another command" for c in (first, second))
            codes = [each.process.wait(300) for each in both]
            printed = "".join(each.output + each.log for each in both)
        self.commands.append(("exit codes:", *codes))
        assert {*codes} <= {0, 1, 2}, printed
        assert "Traceback (most recent call last)" not in printed, printed
        self.counts["commands"] += 2
        self.promises.hold(printed)
        return codes

    def _kill_at_a_write(self, command, most):
        write = self.random.randint(1, most)
        self.commands.append((*command, f"| killed at write {write}"))
        self.promises.may_build_again = True
        was_killed = killed_at(write, *command, cwd=self.fleet.folder)
        self.counts[f"effect: {command[0]} killed at a write"] += was_killed
        self.promises.hold(settled=not was_killed)

    def _release_when_built(self, build, then):
        self.fleet.pid_of(build)
        then()
        self.fleet.release(build)

    def _commit(self, name=None):
        return self.site.commit(name or self.random.choice(["core", "app"]))

    def _other(self, present, values):
        return self.random.choice([value for value in values if value != present])

    def _some_job(self, *recipes):
        jobs = (job for job in self.promises.front["jobs"] if "-" in job["id"])
        return self.random.choice([job for job in jobs if job["id"].partition("/")[0] in recipes])

    def _count_effects(self):
        jobs = self.promises.front["jobs"]
        upstreams = [upstream for job in jobs for upstream in job["upstreams"]]
        for upstream in upstreams:
            age = (self.day - date.fromisoformat(upstream["version"][-8:])).days
            assert (upstream["late_days"] or 0) == age * (age > 3), upstream
        is_built = any(job["state"] == "published" and job["pool"] == "farm" for job in jobs)
        nights = {
            f"with xpu on a {self.site.pool} pool": is_built,
            "with a late upstream": any(upstream["late_days"] for upstream in upstreams),
            "with several wheels from one build": any(job["further_wheels"] for job in jobs),
            "without a pin of the upstream": not all(upstream["pin"] for upstream in upstreams),
        }
        self.counts.update({f"effect: nights {name}": int(n) for name, n in nights.items()})
        files = {key for key in self.promises.public.data if key.endswith(".whl")}
        self.counts["effect: wheels pruned"] += len(self._files - files)
        self._files = files
