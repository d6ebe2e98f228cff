"""The twelve promises of docs/architecture.md, as users, installers and readers can check them."""

import json
import os
import re
import shlex
import shutil
from collections import Counter, defaultdict
from fnmatch import fnmatch
from itertools import cycle
from urllib.parse import unquote

from orchestrator.verify.wheel import verify_wheel
from tests.soak.site import ABSENT_PYTHON, FILE_SECRET, SECRETS, SUBJECT
from tests.support.cli import nightwheel
from tests.support.installers import INSTALLERS, follow, install
from tests.support.nights import PYTHON

_PROJECTS = {"core": "core", "app": "app", "front": "app", "tool": "tool"}
_BROKEN = ("failed", "rejected", "blocked", "unroutable", "cancelled")
_FRONT = "status/night.json"


class Promises:
    """`hold` checks all twelve. It remembers what it has seen, and skips what has not changed.

    The public attributes are what the site's keepers know, and the steps keep them up to date.
    """

    def __init__(self, public, site, folder):
        self.counts = Counter()
        #: By run and recipe, the commit from which it was frozen.
        self.frozen = defaultdict(dict)
        #: File names: those that somebody has yanked, has held, or has taken in.
        self.withdrawn, self.held, self.taken_in = set(), set(), set()
        #: By project and version, the commit that is to be released.
        self.tags = {}
        #: Globs over the jobs of the latest night that have a reason to be broken.
        self.failing = []
        #: Whether today's step has asked for a build again, or has killed one.
        self.may_build_again = False
        #: Whether the upstream has deleted files, and `fsck --repair` is still to come.
        self.unrepaired = False
        self.public, self._site, self._folder = public, site, folder
        self._hashes, self._verified, self._installed, self._released = {}, set(), set(), set()
        self._followed, self._finished, self._read = [], [], 0
        # pip costs as much as ten installs with uv.
        self._installers = cycle(["pip", *["uv"] * 16])
        self._private = [*SECRETS.values(), FILE_SECRET, os.environ["AWS_SECRET_ACCESS_KEY"]]
        folder.mkdir()

    def hold(self, printed="", settled=True):
        """`settled` is false after a kill or damage, when the dashboard may be behind the index."""
        self.public.refresh()
        self._printed, self._settled = printed, settled
        record = self._site.fleet.control / "finished"
        lines = record.read_text().splitlines(keepends=True) if record.exists() else []
        self._new_builds = [json.loads(line) for line in lines[self._read :] if line[-1] == "\n"]
        self._read += len(self._new_builds)
        self.a_run_is_frozen_once()
        self.nothing_unverified_is_listed()
        self.published_bytes_never_change()
        self.what_is_listed_installs()
        self.the_store_is_the_only_state()
        self.one_failure_costs_one_target()
        self.a_build_sees_only_what_it_is_given()
        self.green_means_it_installs_and_ran()
        self.a_finished_build_is_never_thrown_away()
        self.one_slip_destroys_nothing()
        self.a_wheel_follows_from_its_inputs()
        self.a_release_is_its_tag_and_for_good()
        self.counts["times that the promises were checked"] += 1

    def begin_night(self):
        self.failing, self.may_build_again, self._finished = [], False, []

    @property
    def front(self):
        return self.public.json(_FRONT) if _FRONT in self.public.data else None

    def a_run_is_frozen_once(self):
        for run, report in self.public.reports.items():
            commits = {(job["id"].partition("/")[0], job["commit"]) for job in report["jobs"]}
            for recipe, sha in commits:
                assert self.frozen[run].setdefault(recipe, sha) == sha, f"{recipe} of {run} moved"
            shared = {sha for recipe, sha in commits if _PROJECTS.get(recipe) in ("app", "tool")}
            assert len(shared) <= 1, f"one repository has two commits in {run}"

    def nothing_unverified_is_listed(self):
        for _, _, name, link in self.public.links():
            assert bool(link.taken_in) == (name in self.taken_in), f"{name} is wrongly marked"
            if link.key in self._verified or not name.endswith(".whl"):
                continue
            file = self.public.file(link.key)
            (self._folder / name).write_bytes(file.data)
            is_sound = verify_wheel(self._folder / name).ok and not file.text("/rotten.py")
            assert is_sound == (link.taken_in != "rejected"), f"{name} is listed unverified"
            self._verified.add(link.key)
            self.counts["wheels verified"] += 1

    def published_bytes_never_change(self):
        for _, _, name, link in self.public.links():
            assert self._hashes.setdefault(name, link.sha256) == link.sha256, f"{name} has 2 hashes"
            assert self.public.file(link.key).sha256 == link.sha256, f"{name} has other bytes"

    def what_is_listed_installs(self):
        for index, project, name, link in self.public.links():
            if name.endswith(".whl") and not link.yanked and not link.taken_in:
                self._pins_are_met(index, name, link)
                # One variant of each will do, since the pages' commands install them all.
                build = re.sub(r"\+[^-]*", "", name)
                if project == "app" and build not in self._installed and not self.unrepaired:
                    self._installed.add(build)
                    self._install_from(index, name)
        offers = [*self._offers()] if self._settled else []
        for run, project, commands in sorted(offers, key=lambda offer: -len(offer[2]["uv"])):
            for url in re.findall(r" @ ([^\s\"#]+)", commands["uv"]):
                assert self._answers(url), f"the page of {run} offers {url}, which is gone"
            self._follow(project, commands)

    def the_store_is_the_only_state(self):
        """A machine that has only the store's address says what the pages say."""
        if self._settled and _FRONT in self.public.changed:
            where = "--store", self._site.fleet.store.location
            said = nightwheel("status", *where, "--json", cwd=self._folder, code=None)
            assert said.returncode in (0, 1), said.stderr
            both = _conditions(json.loads(said.stdout)), _conditions(self.front)
            assert both[0] == both[1], both

    def one_failure_costs_one_target(self):
        for job in self.front["jobs"] if self._settled and self.front else ():
            if not any(fnmatch(job["id"], glob) for glob in self.failing):
                assert job["installable"] or (_is_sdist(job) and job["state"] not in _BROKEN), job

    def a_build_sees_only_what_it_is_given(self):
        for build in self._new_builds:
            assert not build["loot"], f"{build['what'][0]} got {build['loot']}"
            self.counts["builds that tried to read secrets"] += 1
        assert not [secret for secret in self._private if secret in self._printed]
        private = [*self._private, SUBJECT, str(self._site.fleet.folder)]
        for key in self.public.changed:
            is_wheel = key.endswith(".whl")
            parts = self.public.file(key).members.values() if is_wheel else [self.public.data[key]]
            for part in parts:
                assert not [text for text in private if text.encode() in part], f"{key} leaks"

    def green_means_it_installs_and_ran(self):
        for run, report, job, live in self._jobs() if self._settled else ():
            offered = [name for name in live if name.split("-")[1] == job["version"]]
            if job["installable"]:
                assert job["wheel"] in offered, (run, job)
            else:
                # After a restore, a staged wheel may wait beside an earlier build of its version.
                assert job["state"] == "staged" or self._is_stranded(job) or not offered, (run, job)
                assert report["health"] != "complete", (run, job)
            if job["installable"] and job["state"] in ("published", "reused") and "untested" in job:
                is_absent = f"/cp{ABSENT_PYTHON.replace('.', '')}-" in job["id"]
                nothing_ran = is_absent or job["tested"] == "inspected"
                assert bool(job["untested"]) == nothing_ran, (run, job)
                offer = next(o for o in self.public.pickers[run].values() if o["job"] == job["id"])
                assert offer["pip"], (run, job)
                assert ("untested" in offer.get("note", "")) == nothing_ran, (run, job)
        if self._settled and self.front:
            own = self.public.reports[self.front["night"]]
            assert _conditions(own) == _conditions(self.front)

    def a_finished_build_is_never_thrown_away(self):
        for build in self._new_builds:
            is_repeated = build["what"] in self._finished
            assert self.may_build_again or not is_repeated, f"{build['what']} was built twice"
            self._finished.append(build["what"])

    def one_slip_destroys_nothing(self):
        links = [(name, link) for _, _, name, link in self.public.links()]
        back = self.withdrawn & {name for name, link in links if not link.yanked}
        assert not back, f"{back} was yanked, and is back"
        lost = (self.held | self.taken_in) - {name for name, _ in links}
        assert not lost, f"{lost} was to be kept"
        for run, _, commands in self._offers() if self._settled else ():
            offered = {name for name in self.withdrawn if f"/{name}" in unquote(commands["uv"])}
            assert not offered, f"the page of {run} offers {offered}, which was yanked"

    def a_wheel_follows_from_its_inputs(self):
        """The step `reproduce` shows the other half: the same inputs give the same bytes."""
        for run, _, job, live in self._jobs() if self._settled else ():
            if job["installable"] and job["commit"] in self._site.news:
                wheel = self.public.file(live[job["wheel"]].key)
                assert wheel.text("/news.py") == self._site.news[job["commit"]], (run, job)
                if run == self.front["night"] and job["state"] != "staged":
                    mark = self.frozen[run].setdefault("MARK", self._site.mark)
                    # A rebuild takes the settings of its own day.
                    marks = [mark, *[self._site.mark] * bool(job["rebuilds"])]
                    assert wheel.text("/facts.py") in [f"MARK = {m}" for m in marks], (run, job)

    def a_release_is_its_tag_and_for_good(self):
        released = set()
        for index, project, name, link in self.public.links():
            sha = self.tags.get((project, name.split("-")[1].partition("+")[0]))
            if sha and name.endswith(".whl"):
                wheel = self.public.file(link.key)
                assert wheel.header("WHEEL", "Nightwheel-Commit") == [sha], name
                assert wheel.text("/news.py") == self._site.news[sha], name
            if index.startswith("release/"):
                released.add((index, name))
                assert not link.yanked or name in self.taken_in, f"{name} is released and yanked"
        assert released >= self._released, f"{self._released - released} was released"
        self._released = released

    def _jobs(self):
        """Each wheel job of the site's projects in each report, with its index's live wheels."""
        for run, report in self.public.reports.items():
            for job in report["jobs"]:
                project = _PROJECTS.get(job["id"].partition("/")[0])
                if project and "installable" in job and not _is_sdist(job):
                    index = f"{report.get('channel', 'nightly')}/{job['id'].rpartition('-')[2]}"
                    live = self.public.live(index, project)
                    yield run, report, job, {n: live[n] for n in live if n.endswith(".whl")}

    def _is_stranded(self, job):
        files = (f"/files/{upstream['filename']}" for upstream in job.get("upstreams", ()))
        return job["state"] == "blocked" and not {*files} <= self._site.upstream.blobs.keys()

    def _offers(self):
        """The run, the project and the commands of all that the Install forms offer this Python."""
        for run, offers in self.public.pickers.items():
            for (recipe, target), offer in offers.items():
                is_ours = recipe in _PROJECTS and target.startswith(f"{PYTHON} ")
                is_due = not self.unrepaired or run == self.front["night"]
                if is_ours and is_due and offer.get("uv"):
                    yield run, _PROJECTS[recipe], {each: offer[each] for each in INSTALLERS}

    def _answers(self, url):
        if url.startswith("{root}"):
            return unquote(url.removeprefix("{root}")) in self.public.data
        return unquote(url.removeprefix(self._site.upstream.root)) in self._site.upstream.blobs

    def _pins_are_met(self, index, name, link):
        for requirement in self.public.file(link.key).header("METADATA", "Requires-Dist"):
            project, _, pin = requirement.partition("==")
            if project == "base":
                names = () if self.unrepaired else self._site.upstream.blobs
                is_met = not pin or self.unrepaired or any(f"base-{pin}-" in n for n in names)
            elif name.startswith("core_data-") and not self._settled:
                continue  # it and `core` require each other, so a kill can part their pages
            else:
                wheels = (n for n in self.public.live(index, project) if n.endswith(".whl"))
                is_met = any(re.match(rf"\w+-{re.escape(pin)}[+-]", n) for n in wheels)
            assert is_met, f"{name} in {index} lacks {requirement}"

    def _install_from(self, index, name):
        version, upstream = name.split("-")[1], self._site.upstream
        base = upstream.url if ".dev" in version else f"{upstream.root}/stable/"
        url, wanted = f"{self.public.url}whl/{index}/", f"app=={version}"
        self._try(
            "app", lambda i, home: install(i, home, url, "--extra-index-url", base, wanted), "index"
        )

    def _follow(self, project, commands):
        """Type a command, unless one that named all of its files has been typed before."""
        words = set(shlex.split(commands["uv"]))
        if not any(words <= earlier for earlier in self._followed):
            self._followed.append(words)
            typed = {i: text.replace("{root}", self.public.url) for i, text in commands.items()}
            usual = f"{self._site.upstream.root}/usual/"
            self._try(project, lambda i, home: follow(typed[i], home, usual), "page's command")

    def _try(self, project, installing, how):
        installer, home = next(self._installers), self._folder / "environment"
        installing(installer, home).run(f"import {project}; assert {project}.answer() == 42")
        shutil.rmtree(home)
        self.counts[f"installs by the {how}, with {installer}"] += 1


def _is_sdist(job):
    return job["id"].endswith("/sdist")


def _conditions(report):
    facts = ("state", "installable", "wheel", "sha256")
    jobs = {job["id"]: [job.get(fact) for fact in facts] for job in report["jobs"]}
    return report["night"], report["health"], jobs
