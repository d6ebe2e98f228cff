"""A commit run after 2,800 others, over one after 280. It takes a minute.

The earlier runs are copies of one real run, spread over the 14 days that retention keeps. The store
is a folder, and each call to it counts as a request; a listing counts once for each 1,000 keys.
"""

import atexit
import hashlib
import os
import re
import statistics
import sys
import tempfile
from datetime import timedelta
from functools import partial
from pathlib import Path

from benchmarks.measure import call, cpu_seconds, figure, ratio
from orchestrator.cli import app
from orchestrator.index.apply import apply
from orchestrator.model.run_id import RunId
from orchestrator.report.dashboard.run_list import RunList
from orchestrator.store import documents, layout, runs
from orchestrator.store.folder import FolderStore

FEW, MANY, DAYS, TURNS = 280, 2800, 14, 5


class Site:
    """One pure project with retention, a night, and so many commit runs."""

    def __init__(self, folder: Path, earlier: int) -> None:
        from tests.support.nights import Project

        self.project = Project(folder).for_real()
        self.project.site('pools.local.sandbox-write = ["../control"]\n[retention]')
        self.source = self.project.add("core")
        self.project.call("run")
        self.run()
        copy_last_run(self.project.store, earlier - 1)

    def run(self) -> tuple[float, int]:
        """The CPU time and the requests of a new commit's run."""
        from tests.support.nights import commit

        sha, count = commit(self.source, {"note": os.urandom(8).hex()}), self.source.parent / "n"
        command = [sys.executable, "-m", "benchmarks.commits", count, "run", "--commit", sha]
        work = partial(call, *command, "--recipes", self.project.recipes)
        return cpu_seconds(work), int(count.read_text())


def copy_last_run(store, copies: int) -> None:
    """Repeat every key, index entry and line of the run list that the last run has."""
    last = runs.run_ids(store, None)[-1]
    plan, listed = runs.read_plan(store, last), documents.read(store, layout.RUN_LIST, RunList)
    [job], source = plan.jobs, plan.recipes["core"].source
    file = apply(store, lambda draft: draft["core"].files[-1], dry_run=True)[0]
    own = "|".join(map(re.escape, [str(last), plan.commit, source.digest, file.sha256]))
    keys = [entry.key for entry in store.list("") if re.search(own, entry.key)]
    stored = {k: store.get(k).data.decode("latin-1") for k in keys if not k.startswith(_PAGES)}
    files, lines = [], dict(listed.runs)
    for number in range(1, copies + 1):
        run_id = RunId(last.day - timedelta(days=number % DAYS), last.serial + 1 + number // DAYS)
        words = {w: _other(w, number) for w in (plan.commit, source.digest, file.sha256)}
        words[str(last)] = str(run_id)
        words[job.public_version] = f"{job.public_version}{number:04}"
        words[layout.plan(last)] = layout.plan(run_id)
        either = re.compile("|".join(map(re.escape, words)))
        renamed = partial(either.sub, lambda found, words=words: words[found[0]])
        for key, text in stored.items():
            path = Path(store.location, renamed(key))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(renamed(text).encode("latin-1"))
        files.append(file.model_validate_json(renamed(file.model_dump_json())))
        line = listed.runs[last]
        lines[run_id] = line.model_validate_json(renamed(line.model_dump_json()))
    documents.write(store, layout.RUN_LIST, RunList(runs=lines))
    apply(_Hasty(Path(store.location)), lambda draft: draft.put(files))


_PAGES = (layout.HTML, layout.JSON)


class _Hasty(FolderStore):
    """Writes the copies' pages without locks or waiting for the disk."""

    def _write(self, key, fill, expect=None):
        if key.startswith(layout.STATE):
            return super()._write(key, fill, expect)
        self._path(key).parent.mkdir(parents=True, exist_ok=True)
        with self._path(key).open("wb") as file:
            return fill(file)


def _other(digest: str, number: int) -> str:
    return hashlib.sha256(f"{digest}{number}".encode()).hexdigest()[: len(digest)]


def counting(count: Path) -> None:
    """Be `nightwheel`, and leave the number of requests in a file."""
    requests = []

    def counted(method):
        def request(store, *arguments, **options):
            answer = method(store, *arguments, **options)
            answer = list(answer) if method.__name__ == "list" else answer
            requests.append(1 + len(answer) // 1000 if isinstance(answer, list | dict) else 1)
            return answer

        return request

    verbs = "get put stat stream upload download copy delete list children"
    for verb in verbs.split():
        setattr(FolderStore, verb, counted(getattr(FolderStore, verb)))
    atexit.register(lambda: count.write_text(str(sum(requests))))
    app.main()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        sites = [Site(Path(folder, str(earlier)), earlier) for earlier in (MANY, FEW)]
        turns = [[site.run() for site in sites] for _ in range(TURNS)]
        report("A commit run after 2,800 others, over one after 280", turns, 1.3)
        for site in sites:
            site.project.store.delete(layout.PRUNED)
            site.run()  # this prune reads the copies' plans, which a real site did day by day
            site.project.store.delete(layout.PRUNED)
        report("The day's first, which prunes", [[site.run() for site in sites]])


def report(what: str, turns: list, at_most: float | None = None) -> None:
    many, few = (
        [statistics.median(each) for each in zip(*site, strict=True)]
        for site in zip(*turns, strict=True)
    )
    ratio(f"{what}: CPU", many[0], few[0], at_most)
    figure(f"{what}: requests", many[1] / few[1], at_most=at_most, detail=f"{many[1]}, {few[1]}")


if __name__ == "__main__":
    counting(Path(sys.argv.pop(1))) if sys.argv[1:] else main()
