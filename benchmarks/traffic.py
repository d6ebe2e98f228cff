"""Requests and bytes on a site of 465 jobs with 60 nights, through a relay that adds 50 ms.

`python -m benchmarks.traffic wheel rebuild` measures only those of the `PARTS`. The site is made
once, and kept as `nightwheel-traffic` in the temporary folder; delete that to have it made again.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from benchmarks.measure import NIGHTWHEEL, call, figure
from benchmarks.relay import Traffic, relay
from benchmarks.scale import ROOT, pytorch_recipe
from orchestrator.index.apply import apply
from orchestrator.index.catalog import Catalog, File
from orchestrator.index.draft import Draft
from orchestrator.model.plan import Plan
from orchestrator.model.run_id import RunId
from orchestrator.report.history import WINDOW, Sheet
from orchestrator.store import documents, layout
from orchestrator.store.base import Store
from orchestrator.store.location import open_store
from orchestrator.store.runs import read_plan
from tests.support.cli import wait_until
from tests.support.projects import quick_project, write_files
from tests.support.servers import aws_environment, public_bucket, running_minio

TRIVIAL = [sys.executable, "-m", "benchmarks.trivial_runner"]
KEPT = Path(tempfile.gettempdir(), "nightwheel-traffic")
PROJECTS = ("torch", "torchaudio", "torchvision")
NIGHTS, LAST = 60, date(2026, 3, 1)
JOB = "torchvision/cp313-manylinux_x86_64-cu130"


def day(number: int) -> RunId:
    return RunId(LAST + timedelta(days=number))


def write_recipes(folder: Path, build: str = "", slots: int = 8) -> Path:
    """PyTorch's matrix, with a source that is one empty file."""
    site = (ROOT / "recipes/pytorch/nightwheel.toml").read_text()
    files = {f"recipes/{name}.toml": pytorch_recipe(name) + build for name in PROJECTS}
    files["recipes/nightwheel.toml"] = f"pools.local.slots = {slots}\n{site}"
    return write_files(folder, {**files, "source/pyproject.toml": ""}) / "recipes"


def earlier(text: str, back: int) -> str:
    """A document of the last night, as it would be `back` nights before."""
    then = day(-back).day
    return text.replace(f"{LAST}", f"{then}").replace(f"{LAST:%Y%m%d}", f"{then:%Y%m%d}")


def with_own_digests(file: File) -> File:
    """Repeated digests would compress better than a real site's."""
    sha256, metadata, inputs = (
        hashlib.sha256(f"{each}{file.filename}".encode()).hexdigest() for each in range(3)
    )
    return file.replace(sha256=sha256, metadata_sha256=metadata, inputs=inputs[: len(file.inputs)])


def with_history(catalog: Catalog) -> Catalog:
    nights = [
        Catalog.model_validate_json(earlier(catalog.model_dump_json(), back))
        for back in reversed(range(NIGHTS))
    ]
    files = [with_own_digests(file) for night in nights[:-1] for file in night.files]
    return catalog.replace(
        planned=day(0),
        files=(*files, *catalog.files),
        required={v: targets for night in nights for v, targets in night.required.items()},
    )


def add_history(draft: Draft) -> None:
    for project in PROJECTS:
        catalog = with_history(draft[project])
        draft.put(catalog.files)
        draft.edit(project, planned=catalog.planned, required=catalog.required)
    last = draft.head.nights[day(0)]
    nights = {
        day(-back): last.model_validate_json(earlier(last.model_dump_json(), back))
        for back in range(NIGHTS)
    }
    draft.edit_head(nights=nights)


def fabricate(store: Store) -> None:
    """Copy the one real night's catalog entries, plan, sheet and dashboard into the past."""
    apply(store, add_history)
    for key_of, kind, count in ((layout.plan, Plan, NIGHTS), (layout.sheet, Sheet, WINDOW)):
        text = documents.read(store, key_of(day(0)), kind).model_dump_json()
        for back in range(1, count):
            document = kind.model_validate_json(earlier(text, back))
            documents.write(store, key_of(day(-back)), document)
    for page in store.list(layout.night_pages(day(0))):
        for back in range(1, WINDOW):
            store.put(earlier(page.key, back), b"nightwheel:superseded")


def make_site() -> None:
    shutil.rmtree(KEPT, ignore_errors=True)
    with running_minio(KEPT / "minio") as minio:
        os.environ.update(aws_environment(minio))
        location = public_bucket(minio)
        flags = ["--recipes", write_recipes(KEPT), "--store", location]
        call(*TRIVIAL, "run", "--date", day(0), *flags)
        fabricate(open_store(location))
    (KEPT / "location").write_text(location)


@dataclass
class Site:
    """A copy of the kept site."""

    minio: str
    location: str
    folder: Path

    def command(self, recipes: Path, *words: object) -> list[str]:
        return list(map(str, [*TRIVIAL, *words, "--recipes", recipes, "--store", self.location]))

    def measure(self, command: list[object], machine: str) -> Traffic:
        """Commands with the same `machine` share a cache folder."""
        cache = {"XDG_CACHE_HOME": str(self.folder / "machines" / machine)}
        with relay(self.minio) as traffic:
            call(*command, env=os.environ | aws_environment(traffic.endpoint) | cache)
        print(traffic.table(), file=sys.stderr)
        return traffic

    @contextmanager
    def running(self, command: list[str]) -> Iterator[Traffic]:
        with relay(self.minio) as traffic:
            environment = os.environ | aws_environment(traffic.endpoint)
            with subprocess.Popen([*command, "--quiet"], env=environment) as process:
                try:
                    yield traffic
                    assert process.poll() is None, "the run ended too early"
                finally:
                    process.kill()


def rebuild(site: Site) -> None:
    traffic = site.measure(site.command(write_recipes(site.folder), "rebuild", JOB), "first")
    figure("rebuild of one job: requests", traffic.requests.total(), "", at_most=200)
    figure("rebuild of one job: bytes", traffic.megabytes(), " MB", at_most=12)


def unchanged(site: Site) -> None:
    command = site.command(write_recipes(site.folder), "run", "--date", day(1))
    traffic = site.measure(command, "first")
    detail = f"{traffic.requests.total()} requests"
    figure("A night with no change", traffic.megabytes(), " MB", at_most=10, detail=detail)


def in_rounds(site: Site, rounds: list[list[str]]) -> Iterator[Traffic]:
    """Run a whole night. Yields the count before each round, and when the run has ended."""
    recipes = write_recipes(site.folder, slots=465)
    (file := site.folder / "rounds.json").write_text(json.dumps(rounds))
    flags = ["--date", day(1), "--force", "--quiet", "--recipes", recipes, "--store", site.location]
    command = [sys.executable, "-m", "benchmarks.rounds", "run", *map(str, flags)]
    with relay(site.minio, delay=0) as traffic:
        environment = os.environ | aws_environment(traffic.endpoint) | {"ROUNDS": str(file)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=environment, **pipes) as process:
            try:
                for _ in rounds:
                    assert process.stdout.readline() == "round\n", "the run ended too early"
                    yield traffic
                    print(file=process.stdin, flush=True)
                process.communicate()
                assert process.returncode == 0
                yield traffic
            finally:
                process.kill()


def job_ids(site: Site) -> list[str]:
    return [job.id for job in read_plan(open_store(site.location), day(0)).jobs]


def wheel(site: Site) -> None:
    """Late in the night, one build ends and is listed. `cu130` has the mean page of a wheel."""
    last = [JOB, JOB.replace("cu130", "cpu"), JOB.replace("cu130", "xpu")]
    first = [job_id for job_id in job_ids(site) if job_id not in last]
    counts = in_rounds(site, [first, *([job_id] for job_id in last)])
    next(counts)
    traffic = next(counts)
    for what in ("One more wheel", "One more wheel, on the largest page"):
        traffic.bytes, traffic.requests = Counter(), Counter()
        next(counts)
        print(traffic.table(), file=sys.stderr)
        figure(what, traffic.megabytes(), " MB", at_most=3)
    counts.close()


def hundred_rounds(site: Site, *, by_page: bool) -> None:
    """A round's wheels are of one variant as far as possible, or else of different ones."""
    jobs = job_ids(site)
    if by_page:
        jobs.sort(key=lambda job_id: (job_id.partition("/")[0], job_id.rpartition("-")[2]))
    rounds = [jobs[len(jobs) * n // 100 : len(jobs) * (n + 1) // 100] for n in range(100)]
    *_, traffic = in_rounds(site, rounds)
    print(traffic.table(), file=sys.stderr)
    what = f"A night in 100 rounds, {'variant by variant' if by_page else 'variants mixed'}"
    detail = f"{traffic.requests.total()} requests"
    figure(what, traffic.megabytes(), " MB", at_most=400, detail=detail)


def in_a_minute(traffic: Traffic) -> int:
    """The requests of the builds' second minute."""
    wait_until(lambda: traffic.requests["PUT", "logs"], "the first build", timeout=300)
    time.sleep(60)
    before = traffic.requests.copy()
    time.sleep(60)
    during = traffic.requests - before
    print(f"    {dict(during)}", file=sys.stderr)
    return during.total()


def hosted_runner(site: Site) -> None:
    recipes = write_recipes(
        site.folder / "silent", "build.env = { SECONDS = 900, PRINTS = 0 }", slots=149
    )
    run = site.command(recipes, "run", "--date", day(4))
    call(*run, "--plan-only", "--force")
    others = [*run, "--no-publish", "--only", "torch/*-{cpu,cu1{26,32,34},rocm*,xpu}"]
    own = [*run, "--no-publish", "--only", JOB.replace("torchvision", "torch")]
    with site.running(others), site.running(own) as traffic:
        figure("A hosted runner, silent: requests a minute", in_a_minute(traffic), "", at_most=20)
        jobs = {key.split("/", 3)[3] for key in traffic.keys if key.startswith(layout.RECORDS)}
        figure("A hosted runner: jobs whose records it asks for", len(jobs), "", at_most=1)


def coordinator(site: Site) -> None:
    recipes = write_recipes(site.folder / "loud", "build.env = { SECONDS = 900, PRINTS = 1 }")
    with site.running(site.command(recipes, "run", "--date", day(5), "--force")) as traffic:
        what = "A coordinator with eight printing builds: requests a minute"
        figure(what, in_a_minute(traffic), "", at_most=100)


def waiting(site: Site) -> None:
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda measure: measure(site), (hosted_runner, coordinator)))


def files(site: Site) -> None:
    """The real runner, on three variants of a project with 20 MB that do not compress."""
    folder = site.folder / "files"
    script = 'files["large/data.bin"] = Path("data.bin").read_bytes()'
    project = quick_project(folder / "large", "large", script=script)
    (project / "data.bin").write_bytes(os.urandom(20_000_000))
    recipe = 'source.path = "large"\nmatrix.accelerator = ["cpu", "npu", "tpu"]'
    write_files(folder, {"large.toml": recipe})
    location = public_bucket(site.minio)
    traffic = site.measure([*NIGHTWHEEL, "run", "--recipes", folder, "--store", location], "first")
    store = open_store(location)
    wheels = sum(e.size for e in store.list(layout.FILES) if e.key.endswith(".whl"))
    times = traffic.megabytes("wheels") * 1e6 / wheels
    figure("A wheel's bytes over the wire", round(times, 2), at_most=2, detail=f"{wheels} bytes")
    snapshot = sum(entry.size for entry in store.list(layout.SNAPSHOTS))
    fetched = traffic.bytes["GET", "snapshots"] / snapshot
    figure("Downloads of a snapshot, for all jobs on one machine", fetched, "", at_most=1)


PARTS = {
    "rebuild": rebuild,
    "unchanged": unchanged,
    "wheel": wheel,
    "rounds": partial(hundred_rounds, by_page=True),
    "mixed-rounds": partial(hundred_rounds, by_page=False),
    "waiting": waiting,
    "files": files,
}


def main(*chosen: str) -> None:
    if not (KEPT / "location").exists():
        make_site()
    for part in chosen or PARTS:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            with running_minio(shutil.copytree(KEPT / "minio", folder / "minio")) as minio:
                os.environ.update(aws_environment(minio))
                os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
                PARTS[part](Site(minio, (KEPT / "location").read_text(), folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
